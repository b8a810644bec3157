"""gRPC messages that are still arriving. grpcio tells neither their sizes nor what it holds of them."""

import mmap
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from xlnet_ernie.server.room import Room, return_free_memory

TICK_SECONDS = 0.05
SLOW_SECONDS = 0.25  # A short message has arrived by then, unless large ones hold it up.
LATEST, LATEST_SECONDS = 3, 3.0  # So this many of the latest get longer.
LEAST_GROWTH, MOST_GROWTH = 64 * 2**20, 256 * 2**20


class Arrivals:
    """Cancels the slow ones, all but the oldest, when they take too much memory or nearly every thread."""

    def __init__(self, room: Room, most_calls: int) -> None:
        self._room, self._most_calls = room, most_calls
        self._calls: set[Any] = set()
        self._arriving: dict[Any, float] = {}  # each call's context and start, oldest first
        self._closed = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._watch, name="arrivals", daemon=True).start()

    @contextmanager
    def receiving(self, messages: Iterator[bytes], context: Any) -> Iterator[list[bytes]]:
        """A call's message, if it has one, in a list from which it can be taken and so freed."""
        self._calls.add(context)
        self._arriving[context] = time.monotonic()
        received = []
        try:
            received.append(next(messages, b""))
            del self._arriving[context]
            yield received
        finally:
            received.clear()
            self._arriving.pop(context, None)
            self._calls.remove(context)

    def close(self) -> None:
        self._closed.set()

    def _watch(self) -> None:
        least: dict[Any, int] = {}  # the process's smallest size while each has been arriving
        while not self._closed.wait(TICK_SECONDS):
            now, arriving = time.monotonic(), self._arriving.copy()
            if sum(start < now - TICK_SECONDS / 2 for start in arriving.values()) < 2:
                least = {}
                continue
            size, is_crowded = _resident_bytes(), len(self._calls) > self._most_calls
            least = {call: min(least.get(call, size), size) for call in arriving}
            # Without room they would be refused anyway, and only after being copied.
            growth = min(max(2 * self._room.free, LEAST_GROWTH), MOST_GROWTH)
            latest = [call for call in list(arriving)[-LATEST:] if arriving[call] > now - LATEST_SECONDS]
            slow = [
                call for call, start in arriving.items() if start < now - SLOW_SECONDS and call not in latest
            ]
            if blamed := [call for call in slow[1:] if is_crowded or size - least[call] > growth]:
                for call in blamed[: (len(blamed) + 1) // 2]:
                    call.cancel()
                return_free_memory()


def _resident_bytes() -> int:
    with suppress(OSError):
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
    return 0
