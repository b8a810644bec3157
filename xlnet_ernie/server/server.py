"""Starting and stopping the parts of a server, in the right order."""

import errno
import logging
import os
import socket
import time
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Self

from xlnet_ernie.client.protocol import valid_unicode
from xlnet_ernie.errors import FileError, UserError
from xlnet_ernie.quiet import quiet_by_default
from xlnet_ernie.server.certificates import Certificates, Tls
from xlnet_ernie.server.config_files import ModelConfig, read_config_file
from xlnet_ernie.server.folders import check_model_folder, local_path
from xlnet_ernie.server.settings import LAST_REPLY_SECONDS, Batching, Limits, Options, check_amount
from xlnet_ernie.server.status import RequestError

if TYPE_CHECKING:
    from xlnet_ernie.server.core import ServerCore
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
        quiet_by_default()
        from xlnet_ernie.server.core import ServerCore
        from xlnet_ernie.server.grpc_api import GrpcApi
        from xlnet_ernie.server.http_port import HttpPort
        from xlnet_ernie.server.manager import Watcher
        from xlnet_ernie.server.rest_api import RestApi, health_port_routes

        try:
            core = ServerCore(self._configs, self.limits, self.batching, self.options)
        except RequestError as error:
            file = self._config_file
            raise (FileError(file, str(error)) if file else UserError(str(error))) from None
        with ExitStack() as undo:
            undo.callback(core.scheduler.close)
            rest_socket, health_socket = (
                None if port is None else undo.enter_context(_listen(self.host, port))
                for port in (self.rest_port, self.health_port)
            )
            self.accepting = True
            # Beside a UNIX socket, port 0 means no TCP port, as in the stock server.
            has_port = self.port or not self.options.grpc_socket
            certificates = Certificates(self.tls) if self.tls else None
            grpc_api = GrpcApi(core, _address(self.host, self.port) if has_port else None, certificates)
            undo.callback(grpc_api.stop, 0)
            self.port, rest, running = grpc_api.port, None, ExitStack()
            if rest_socket:
                context = certificates.ssl_context if certificates else None
                rest = HttpPort(
                    RestApi(core).routes(), rest_socket, context, self.options.rest_timeout_seconds
                )
                self.rest_port = rest.port
            if health_socket:
                health = HttpPort(health_port_routes(core), health_socket)
                self.health_port = health.port
                running.callback(health.stop)
            undo.pop_all()

        watcher = Watcher(
            core.manager, self.poll_seconds, self._config_file, self.options.config_poll_seconds, certificates
        )
        running.callback(watcher.join)
        running.callback(self._drain, core, grpc_api, rest)
        running.callback(watcher.stop)
        self._running = running
        log.info("Serving %s: %s", ", ".join(map(repr, core.manager.models)) or "no model", self._where())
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
            _listen(self.host, port).close()
        if self.options.grpc_socket:
            _check_socket_path(self.options.grpc_socket)

    def _drain(self, core: "ServerCore", grpc_api: "GrpcApi", rest: "HttpPort | None") -> None:
        core.stopping, grace = True, self.options.drain_seconds
        deadline = time.monotonic() + grace
        grpc_api.announce_stop()
        if not core.scheduler.is_idle:  # A busy server has calls that it has received and not yet read.
            time.sleep(min(BACKLOG_SECONDS, grace / 2))
        stopped = grpc_api.stop(remaining := max(deadline - time.monotonic(), 0))
        if rest:
            rest.stop(remaining)
        stopped.wait(LAST_REPLY_SECONDS)  # Lets requests that are still arriving reach the queue.
        self.left_running = not core.scheduler.close(max(deadline - time.monotonic(), LAST_REPLY_SECONDS))
        if self.left_running:
            log.warning("A request was cut off, still running after %g seconds", grace)
        # Health watches and reflection streams never end by themselves, so they don't get the whole grace.
        grpc_api.stop(LAST_REPLY_SECONDS).wait()

    def _where(self) -> str:
        places = [f"gRPC on {_address(self.host, self.port)}"] if self.port else []
        if self.options.grpc_socket:
            places.append(f"gRPC on unix:{self.options.grpc_socket}")
        if self.rest_port:
            places.append(f"REST on http{'s' if self.tls else ''}://{_address(self.host, self.rest_port)}")
        if self.health_port:
            places.append(f"health on http://{_address(self.host, self.health_port)}")
        security = f" ({'mutual ' if self.tls.client_ca else ''}TLS)" if self.tls else ""
        return ", ".join(places) + security + (" (API key)" if self.options.api_key else "")


def _only_model(folder: Path, name: str | None) -> ModelConfig:
    check_model_folder(folder)
    name = name or Path(os.path.normpath(folder.absolute())).name
    if not name or name != valid_unicode(name):
        raise UserError(f"{name!r} cannot be a model's name. Give another.")
    return ModelConfig(name, folder.absolute())


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _check_socket_path(path: str) -> None:
    """gRPC deletes a UNIX socket that is in its way, even one that another server listens on."""
    if not Path(path).parent.is_dir():
        raise FileError(path, "the folder for this socket does not exist")
    if Path(path).exists() and not Path(path).is_socket():
        raise FileError(path, "exists, and is not a socket")
    if Path(path).exists():
        with socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(1)
            if probe.connect_ex(path) != errno.ECONNREFUSED:
                raise FileError(path, "the socket is in use")


def _listen(host: str, port: int) -> socket.socket:
    """A listening socket, or an error that says why there can be none."""
    if not host:
        raise UserError("the host is empty. Use 127.0.0.1 for this machine only, or 0.0.0.0 for everyone.")
    if not 0 <= port < 65536:
        raise UserError(f"a port must be between 0 and 65535, not {port}")
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:  # TypeError: a host name that cannot be encoded
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            problem = "the port is in use. Choose another, or 0 for any free one."
        else:
            problem = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise UserError(f"cannot listen on {_address(host, port)}: {problem}") from None
