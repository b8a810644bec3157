"""What the gRPC and REST APIs share: finding a model, describing it and running it."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from grpc import StatusCode
from tensorflow_serving.apis.get_model_metadata_pb2 import SignatureDefMap
from tensorflow_serving.apis.get_model_status_pb2 import GetModelStatusResponse

from xlnet_ernie.server.limits import Limits
from xlnet_ernie.server.model import Arrays, Model
from xlnet_ernie.server.status import Refusal, invalid
from xlnet_ernie.server.versions import Versions
from xlnet_ernie.server.work import WorkQueue


class Core:
    """Each `spec` below is a ModelSpec message."""

    def __init__(self, models: Mapping[str, Versions], limits: Limits) -> None:
        self.models, self.limits = models, limits
        self.queue = WorkQueue(limits)

    @property
    def ready(self) -> bool:
        return all(versions.current for versions in self.models.values())

    def model(self, spec: Any) -> Model:
        model = self._versions(spec).current
        if spec.HasField("version_label"):
            raise invalid(f"Unrecognized servable version label: {spec.version_label}")
        if model is None or (spec.HasField("version") and spec.version.value != model.version):
            raise _not_found(spec)
        return model

    def predict(
        self,
        model: Model,
        signature: str,
        inputs: Arrays,
        outputs: Sequence[str] = (),
        timeout: float | None = None,
    ) -> Future[Arrays]:
        """Check a call and queue it. Cancelling the future withdraws it."""
        model.check(signature, inputs, outputs)
        for name, array in inputs.items():
            self.limits.check(name, array)
        return self.queue.submit(model, signature, inputs, outputs, timeout)

    def metadata(self, spec: Any) -> tuple[int, Any]:
        """The resolved version, and its SignatureDefMap."""
        model = self.model(spec)
        return model.version, SignatureDefMap(signature_def=model.signature_defs)

    def status(self, spec: Any) -> Any:
        """Every version seen, highest first, or the one asked for. Stock ignores labels here too."""
        reply = GetModelStatusResponse()
        for number, status in sorted(self._versions(spec).statuses.items(), reverse=True):
            if not spec.HasField("version") or spec.version.value == number:
                error = {"error_code": status.code.value[0], "error_message": status.message}
                reply.model_version_status.add(version=number, state=status.state, status=error)
        if not reply.model_version_status:
            raise _not_found(spec)
        return reply

    def _versions(self, spec: Any) -> Versions:
        if not spec.name:
            raise invalid("Missing ModelSpec name")
        if spec.name not in self.models:
            raise _not_found(spec)
        return self.models[spec.name]


def _not_found(spec: Any) -> Refusal:
    has_version = spec.HasField("version")
    wanted = f"Specific({spec.name}, {spec.version.value})" if has_version else f"Latest({spec.name})"
    return Refusal(StatusCode.NOT_FOUND, f"Servable not found for request: {wanted}")
