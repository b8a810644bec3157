"""Starting and stopping the parts of a server, in the right order."""

import logging
import os
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Self

from xlnet_ernie.errors import UserError
from xlnet_ernie.server.addresses import address, listen
from xlnet_ernie.server.folders import check_model_folder
from xlnet_ernie.server.limits import Limits

if TYPE_CHECKING:
    from xlnet_ernie.server.core import Core
    from xlnet_ernie.server.grpc_api import GrpcApi
    from xlnet_ernie.server.rest_api import RestApi

log = logging.getLogger(__name__)
DRAIN_SECONDS = 25.0
LAST_REPLY_SECONDS = 2.0


class Server:
    """Serves the highest version in `folder`, from background threads, for the length of a `with` block.

    Port 0 means any free port; inside the block, `port` and `rest_port` are the real ones. There is no REST
    API unless `rest_port` is given. The folder is checked for new versions every `poll_seconds`.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        name: str | None = None,
        host: str = "127.0.0.1",
        port: int = 0,
        *,
        rest_port: int | None = None,
        limits: Limits | None = None,
        poll_seconds: float = 1.0,
    ) -> None:
        self.folder = Path(folder).absolute()
        check_model_folder(Path(folder))
        self.name = name or Path(os.path.normpath(self.folder)).name
        self.host, self.port, self.rest_port = host.strip("[]"), port, rest_port
        self.limits, self.poll_seconds = limits or Limits(), poll_seconds
        self.accepting = False
        if not poll_seconds > 0:
            raise UserError(f"poll_seconds must be above 0, not {poll_seconds}")
        if port and port == rest_port:
            raise UserError(f"gRPC and REST cannot share port {port}")
        # Ports open only when the model is ready, but one that is taken should be reported before the wait.
        for wanted in (port, rest_port or 0):
            listen(self.host, wanted).close()

    def __enter__(self) -> Self:
        from xlnet_ernie.server.core import Core
        from xlnet_ernie.server.grpc_api import GrpcApi
        from xlnet_ernie.server.rest_api import RestApi
        from xlnet_ernie.server.versions import Versions

        versions = Versions(self.name, self.folder)
        versions.load_first()
        core = Core({self.name: versions}, self.limits)
        with ExitStack() as undo:
            listener = None
            if self.rest_port is not None:
                listener = undo.enter_context(listen(self.host, self.rest_port))
            self.accepting = True
            grpc_api = GrpcApi(core, self.host, self.port)
            undo.callback(grpc_api.stop, 0)
            rest_api = RestApi(core, listener, DRAIN_SECONDS) if listener else None
            undo.pop_all()

        stopping = threading.Event()
        poller = threading.Thread(
            target=self._poll, args=(core, grpc_api, stopping), name="poll", daemon=True
        )
        poller.start()
        self._running = ExitStack()
        self._running.callback(poller.join)
        self._running.callback(_drain, core, grpc_api, rest_api)
        self._running.callback(stopping.set)

        self.port = grpc_api.port
        where = f"gRPC on {address(self.host, self.port)}"
        if rest_api:
            self.rest_port = rest_api.port
            where += f", REST on http://{address(self.host, self.rest_port)}"
        log.info("Serving %r: %s", self.name, where)
        return self

    def __exit__(self, *_: object) -> None:
        self.accepting = False
        self._running.close()

    def _poll(self, core: "Core", grpc_api: "GrpcApi", stopping: threading.Event) -> None:
        while not stopping.wait(self.poll_seconds):
            for versions in core.models.values():
                versions.refresh()
            grpc_api.set_ready(core.ready)


def _drain(core: "Core", grpc_api: "GrpcApi", rest_api: "RestApi | None") -> None:
    stopped = grpc_api.stop(DRAIN_SECONDS)
    if rest_api:
        rest_api.stop()
    stopped.wait(LAST_REPLY_SECONDS)  # Lets requests that are still arriving reach the queue.
    core.queue.close()
    # Health watches and reflection streams never end by themselves, so they don't get the whole grace.
    grpc_api.stop(LAST_REPLY_SECONDS).wait()
