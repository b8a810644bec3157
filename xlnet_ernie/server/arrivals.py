"""gRPC messages that are still arriving. grpcio tells neither their sizes nor what it holds of them."""

import mmap
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from xlnet_ernie.server.room import return_free_memory

TICK_SECONDS = 0.025
SLOW_SECONDS = 0.25  # A short message has arrived by then.


class Arrivals:
    """Cancels the slow ones, all but the oldest, when they take too much memory or nearly every thread."""

    def __init__(self, most_bytes: int, most_calls: int) -> None:
        self._most_bytes, self._most_calls = most_bytes, most_calls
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
        least = None  # the process's size, since several messages have been arriving
        while not self._closed.wait(TICK_SECONDS):
            if len(arriving := self._arriving.copy()) < 2:
                least = None
                continue
            size = _resident_bytes()
            least = min(least or size, size)
            if size - least > self._most_bytes or len(self._calls) > self._most_calls:
                overdue = time.monotonic() - SLOW_SECONDS
                for context in [context for context, start in arriving.items() if start < overdue][1:]:
                    context.cancel()
                return_free_memory()


def _resident_bytes() -> int:
    with suppress(OSError):
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
    return 0
