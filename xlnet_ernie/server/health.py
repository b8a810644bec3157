"""Health over gRPC and HTTP. Ready means that every configured model has a version, and no stop has begun."""

from collections.abc import Iterable

from aiohttp import web
from grpc_health.v1.health import HealthServicer
from grpc_health.v1.health_pb2 import HealthCheckResponse

from xlnet_ernie.server.core import Core

HEALTH_PATHS = ("/health/live", "/health/ready")


class GrpcHealth:
    """The whole server goes by the empty name and by the `services`, and each model by its own."""

    def __init__(self, core: Core, services: Iterable[str]) -> None:
        self.servicer, self._core = HealthServicer(), core
        # The stock server reports the bare names.
        self._whole = ["", *(name for full in services for name in (full, full.rpartition(".")[2]))]
        self._reported: dict[str, bool] = {}
        self.update()

    def update(self) -> None:
        states = dict.fromkeys(self._reported, False)
        states |= {name: bool(versions.loaded) for name, versions in self._core.catalog.models.items()}
        states |= dict.fromkeys(self._whole, self._core.catalog.ready)
        for name, ready in states.items() - self._reported.items():
            self.servicer.set(name, HealthCheckResponse.SERVING if ready else HealthCheckResponse.NOT_SERVING)
        self._reported = states


async def answer_health(core: Core, request: web.BaseRequest) -> web.Response:
    if request.method not in ("GET", "HEAD") or request.path not in HEALTH_PATHS:
        return web.json_response({"error": f"Use GET {' or '.join(HEALTH_PATHS)}."}, status=404)
    if request.path == "/health/live" or core.ready:
        return web.json_response({"status": "SERVING"})
    return web.json_response({"status": "NOT_SERVING"}, status=503)
