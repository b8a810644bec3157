"""Starting and stopping the parts of a server, in the right order."""

import logging
import os
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

from xlnet_ernie.errors import FileError, UserError
from xlnet_ernie.server.addresses import address, check_socket_path, listen
from xlnet_ernie.server.batching import Batching
from xlnet_ernie.server.folders import check_model_folder, local_path
from xlnet_ernie.server.limits import Limits
from xlnet_ernie.server.model_config import ModelConfig, read_config_file
from xlnet_ernie.server.options import LAST_REPLY_SECONDS, Options, check_amount
from xlnet_ernie.server.status import Refusal
from xlnet_ernie.server.tls import Tls

if TYPE_CHECKING:
    from xlnet_ernie.server.core import Core
    from xlnet_ernie.server.grpc_api import GrpcApi
    from xlnet_ernie.server.http_port import HttpPort

log = logging.getLogger(__name__)
BACKLOG_SECONDS = 1.0


class Server:
    """Serves from background threads, for the length of a `with` block.

    It serves the highest version in `folder`, or else the models in a stock `config_file`. Port 0 means any
    free port; inside the block, `port` and `rest_port` are the real ones. There is no REST API unless
    `rest_port` is given. Folders are checked for new versions every `poll_seconds`, or never if that is 0.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str] | None = None,
        name: str | None = None,
        *,
        host: str = "127.0.0.1",
        port: int = 0,
        config_file: str | os.PathLike[str] | None = None,
        rest_port: int | None = None,
        limits: Limits | None = None,
        batching: Batching | None = None,
        tls: Tls | None = None,
        poll_seconds: float = 1.0,
        options: Options | None = None,
    ) -> None:
        if folder is not None and config_file is None:
            self._config_file, self._configs = None, [_only_model(local_path(folder), name)]
        elif config_file is not None and folder is None and name is None:
            self._config_file = local_path(config_file).absolute()
            self._configs = read_config_file(self._config_file)
            for config in self._configs:
                check_model_folder(config.folder)
        else:
            raise UserError("give either a model's folder and name, or a config file")
        self.name = None if self._config_file else self._configs[0].name
        self.limits, self.batching = limits or Limits(), batching or Batching()
        self.tls, self.poll_seconds, self.options = tls, poll_seconds, options or Options()
        self.host, self.port, self.rest_port = host.strip("[]"), port, rest_port
        self.health_port = self.options.health_port
        self.accepting = False
        self.left_running = False  # whether a request outlasted the stop
        check_amount("poll_seconds", poll_seconds)
        self._check_ports()

    def __enter__(self) -> Self:
        from xlnet_ernie.server.grpc_api import GrpcApi
        from xlnet_ernie.server.health import answer_health
        from xlnet_ernie.server.http_port import HttpPort
        from xlnet_ernie.server.rest_api import RestApi
        from xlnet_ernie.server.watcher import Watcher

        core = self._load()
        with ExitStack() as undo:
            undo.callback(core.queue.close)
            rest_socket, health_socket = (
                None if port is None else undo.enter_context(listen(self.host, port))
                for port in (self.rest_port, self.health_port)
            )
            self.accepting = True
            grpc_api = GrpcApi(core, self.host, self.port, self.tls)
            undo.callback(grpc_api.stop, 0)
            self.port, rest, running = grpc_api.port, None, ExitStack()
            if rest_socket:
                context = self.tls.ssl_context() if self.tls else None
                rest = HttpPort(RestApi(core).answer, rest_socket, context, self.options.rest_timeout_seconds)
                self.rest_port = rest.port
            if health_socket:
                health = HttpPort(partial(answer_health, core), health_socket)
                self.health_port = health.port
                running.callback(health.stop)
            undo.pop_all()

        watcher = Watcher(
            core.catalog, self.poll_seconds, self._config_file, self.options.config_poll_seconds
        )
        running.callback(watcher.join)
        running.callback(self._drain, core, grpc_api, rest)
        running.callback(watcher.stop)
        self._running = running
        log.info("Serving %s: %s", ", ".join(map(repr, core.catalog.models)) or "no model", self._where())
        return self

    def __exit__(self, *_: object) -> None:
        self.accepting = False
        self._running.close()

    def _check_ports(self) -> None:
        """Ports open only when the models are ready, but one that is taken is reported before the wait."""
        ports = [port for port in (self.port, self.rest_port, self.health_port) if port is not None]
        for port in ports:
            if port and ports.count(port) > 1:
                raise UserError(f"gRPC, REST and health cannot share port {port}")
            listen(self.host, port).close()
        if self.options.grpc_socket:
            check_socket_path(self.options.grpc_socket)

    def _load(self) -> "Core":
        from xlnet_ernie.server.catalog import Catalog
        from xlnet_ernie.server.core import Core
        from xlnet_ernie.server.loading import Loader
        from xlnet_ernie.server.metrics import Metrics

        metrics = Metrics()
        catalog = Catalog(Loader(self.options, metrics), self.options.allow_unavailable_labels)
        try:
            catalog.apply(self._configs)
        except Refusal as refusal:
            problem = str(refusal)
            raise (
                FileError(self._config_file, problem) if self._config_file else UserError(problem)
            ) from None
        return Core(catalog, metrics, self.limits, self.batching, self.options)

    def _drain(self, core: "Core", grpc_api: "GrpcApi", rest: "HttpPort | None") -> None:
        core.stopping, grace = True, self.options.drain_seconds
        deadline = time.monotonic() + grace
        grpc_api.announce_stop()
        if not core.queue.is_idle:  # A busy server has calls that it has received and not yet read.
            time.sleep(min(BACKLOG_SECONDS, grace / 2))
        stopped = grpc_api.stop(remaining := max(deadline - time.monotonic(), 0))
        if rest:
            rest.stop(remaining)
        stopped.wait(LAST_REPLY_SECONDS)  # Lets requests that are still arriving reach the queue.
        self.left_running = not core.queue.close(max(deadline - time.monotonic(), LAST_REPLY_SECONDS))
        if self.left_running:
            log.warning("A request was cut off, still running after %g seconds", grace)
        # Health watches and reflection streams never end by themselves, so they don't get the whole grace.
        grpc_api.stop(LAST_REPLY_SECONDS).wait()

    def _where(self) -> str:
        places = [f"gRPC on {address(self.host, self.port)}"] if self.port else []
        if self.options.grpc_socket:
            places.append(f"gRPC on unix:{self.options.grpc_socket}")
        if self.rest_port:
            places.append(f"REST on http{'s' if self.tls else ''}://{address(self.host, self.rest_port)}")
        if self.health_port:
            places.append(f"health on http://{address(self.host, self.health_port)}")
        security = f" ({'mutual ' if self.tls.client_ca else ''}TLS)" if self.tls else ""
        return ", ".join(places) + security


def _only_model(folder: Path, name: str | None) -> ModelConfig:
    check_model_folder(folder)
    name = name or Path(os.path.normpath(folder.absolute())).name
    if not name or name != name.encode("utf-8", "replace").decode():
        raise UserError(f"{name!r} cannot be a model's name. Give another.")
    return ModelConfig(name, folder.absolute())
