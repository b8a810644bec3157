"""Accepting HTTP connections, and closing those whose callers keep them waiting."""

import asyncio
import resource
import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count

from aiohttp import web

IDLE_SECONDS = 30.0
MOST_CONNECTIONS = 1024
BACKLOG = 4096


@dataclass
class _Connection:
    socket: socket.socket
    since: float = field(default_factory=time.monotonic)
    request: web.BaseRequest | None = None
    opening: asyncio.Task[None] | None = None  # The loop keeps no task alive.

    @property
    def waits_on_caller(self) -> bool:
        """For a handshake, a request, the rest of a body, or for a reply to be read."""
        return self.request is None or not self.request.content.is_eof()


class Connections:
    """When the port is full, the connections that have waited longest on their callers make way.

    aiohttp bounds neither their number nor the time that a reply takes, and never sees a TLS handshake.
    """

    def __init__(self, server: web.Server, tls: ssl.SSLContext | None, idle_seconds: float) -> None:
        self._server, self._tls, self._idle_seconds = server, tls, max(idle_seconds, IDLE_SECONDS)
        self._open: dict[object, _Connection] = {}
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        # Two ports leave a third of the process's files to gRPC and the models.
        self._most = min(MOST_CONNECTIONS, files // 3) if files > 0 else MOST_CONNECTIONS

    async def accept(self, listener: socket.socket) -> None:
        """Until it is cancelled."""
        listener.setblocking(False)
        listener.listen(BACKLOG)
        for number in count(1):
            try:
                accepted, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:  # such as too many open files, until the closed ones are let go
                await asyncio.sleep(0.01)
                continue
            if len(self._open) >= self._most:
                self._make_way()
            if len(self._open) >= self._most:
                accepted.close()
            else:
                protocol = self._server()
                self._open[protocol] = connection = _Connection(accepted)
                connection.opening = asyncio.create_task(self._begin(protocol, accepted))
            if not number % (self._most // 32 + 1):  # so that none makes way before it has been read
                await asyncio.sleep(0)

    async def close_idle(self) -> None:
        """Until it is cancelled."""
        while True:
            await asyncio.sleep(min(self._idle_seconds / 4, 1))
            self._forget_closed()
            overdue = time.monotonic() - self._idle_seconds
            for protocol, connection in list(self._open.items()):
                if connection.since < overdue and connection.waits_on_caller:
                    self._close(protocol)

    async def close_all(self) -> None:
        openings = [connection.opening for connection in self._open.values() if connection.opening]
        for protocol in list(self._open):
            self._close(protocol)
        await asyncio.gather(*openings)

    @contextmanager
    def answering(self, request: web.BaseRequest) -> Iterator[None]:
        if (connection := self._open.get(request.protocol)) is None:
            raise ConnectionResetError
        connection.request, connection.since = request, time.monotonic()
        try:
            yield
        finally:
            connection.request, connection.since = None, time.monotonic()

    async def _begin(self, protocol: asyncio.Protocol, accepted: socket.socket) -> None:
        try:
            loop = asyncio.get_running_loop()
            await loop.connect_accepted_socket(lambda: protocol, accepted, ssl=self._tls)
        except OSError:  # a failed handshake, which has closed the socket
            self._open.pop(protocol, None)

    def _make_way(self) -> None:
        """For several at once, so that a flood of connections costs little each."""
        self._forget_closed()
        waiting = [protocol for protocol, connection in self._open.items() if connection.waits_on_caller]
        waiting.sort(key=lambda protocol: self._open[protocol].since)
        for protocol in waiting[: max(len(self._open) - self._most * 15 // 16, 0)]:
            self._close(protocol)

    def _close(self, protocol: object) -> None:
        """Unlike closing the transport, this works during a handshake, and waits for no unread reply."""
        with suppress(OSError):
            self._open.pop(protocol).socket.shutdown(socket.SHUT_RDWR)

    def _forget_closed(self) -> None:
        self._open = {protocol: each for protocol, each in self._open.items() if each.socket.fileno() >= 0}
