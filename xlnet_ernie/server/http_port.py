"""An HTTP port on aiohttp, in a thread of its own, that can stop without losing a request."""

import asyncio
import logging
import socket
import ssl
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from aiohttp import web

from xlnet_ernie.server.connections import Connections
from xlnet_ernie.server.options import LAST_REPLY_SECONDS

log = logging.getLogger(__name__)
Handler = Callable[[web.BaseRequest], Awaitable[web.Response]]
# aiohttp logs a malformed request by quoting it, and users' text stays out of the logs.
_SILENT = logging.Logger(__name__, logging.CRITICAL + 1)
MOST_HEADERS = 64


class HttpPort:
    """Answers on `listener` from the moment it is made."""

    def __init__(
        self,
        handler: Handler,
        listener: socket.socket,
        tls: ssl.SSLContext | None = None,
        idle_seconds: float = 0.0,
    ) -> None:
        self.port: int = listener.getsockname()[1]
        self._handler, self._open, self._stopping = handler, 0, False
        self._idle = asyncio.Event()
        app = web.Application()
        app.router.add_route("*", "/{path:(?s:.*)}", self._answer)
        self._runner = web.AppRunner(
            app,
            access_log=None,
            logger=_SILENT,
            handler_cancellation=True,
            auto_decompress=False,  # It would be done in this thread, even for a body that is refused.
            max_headers=MOST_HEADERS,
            shutdown_timeout=LAST_REPLY_SECONDS,
        )
        self._loop = asyncio.new_event_loop()
        self._loop.set_exception_handler(_log_without_text)
        self._thread = threading.Thread(target=self._loop.run_forever, name="http", daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(listener, tls, idle_seconds), self._loop).result()

    def stop(self, grace: float = 0.0) -> None:
        """Take no new connection, and return when the open requests are answered or the grace is over."""
        asyncio.run_coroutine_threadsafe(self._stop(grace), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self, listener: socket.socket, tls: ssl.SSLContext | None, idle_seconds: float) -> None:
        await self._runner.setup()
        assert self._runner.server
        self._listener, self._connections = listener, Connections(self._runner.server, tls, idle_seconds)
        self._tasks = [
            asyncio.create_task(self._connections.accept(listener)),
            asyncio.create_task(self._connections.close_idle()),
        ]

    async def _stop(self, grace: float) -> None:
        # aiohttp's own shutdown stops reading at once, which would strand a body that is still arriving.
        self._stopping = True
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        self._listener.close()
        if self._open:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._idle.wait(), grace)
        await self._runner.cleanup()
        await self._connections.close_all()

    async def _answer(self, request: web.Request) -> web.Response:
        self._open += 1
        try:
            with self._connections.answering(request):
                response = await self._handler(request)
            if self._stopping:
                response.force_close()
                await response.prepare(request)
                await response.write_eof()
            return response
        finally:
            self._open -= 1
            if self._stopping and not self._open:
                self._idle.set()


def _log_without_text(_: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    if not isinstance(error := context.get("exception"), OSError | None):
        log.error("An HTTP connection failed with %s", type(error).__name__)
