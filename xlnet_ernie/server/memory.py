"""The memory and the threads that large requests and replies share, whichever protocol carries them."""

import ctypes
import math
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from grpc import StatusCode

from xlnet_ernie.server.settings import Limits
from xlnet_ernie.server.status import FULL, RequestError

SMALL_BYTES = 64 * 2**10  # This much is never refused, as the number of requests is bounded too.
MEDIUM_BYTES = 2**20
LEAST_BUDGET_BYTES = 256 * 2**20
RETURNED_BYTES = 32 * 2**20  # Memory goes back to the system whenever this much has been let go.
REPLY_BYTES_PER_VALUE = 16
STALLED_SECONDS = 2.0


@dataclass(eq=False)
class Reservation:
    """One request's share. `abort` ends the request, from any thread."""

    abort: Callable[[], object]
    size: int = 0
    waits_from: float = math.inf  # since when its caller has been sending it, or reading its reply
    is_over: bool = False


class MemoryBudget:
    """Holds two of the largest requests. One that waits on a slow caller gives way to a newcomer."""

    def __init__(self, limits: Limits) -> None:
        self._most = max(2 * limits.request_bytes, LEAST_BUDGET_BYTES)
        self._reservations: set[Reservation] = set()
        self._lock = threading.Lock()
        self._released = 0
        # Decoding takes several times a request's size, and each busy thread slows all the others.
        self._medium, self._large = ThreadPoolExecutor(1, "medium"), ThreadPoolExecutor(1, "large")

    @property
    def free(self) -> int:
        with self._lock:
            return self._most - sum(reservation.size for reservation in self._reservations)

    def thread_for(self, size: int) -> ThreadPoolExecutor:
        return self._medium if size <= MEDIUM_BYTES else self._large

    def reserve(self, reservation: Reservation, size: int) -> None:
        """Set a reservation's size, or refuse."""
        if size <= SMALL_BYTES and not reservation.size:
            return
        with self._lock:
            others = sorted(self._reservations - {reservation}, key=lambda other: other.waits_from)
            excess = sum(other.size for other in others) + size - self._most
            while excess > 0 and others and others[0].waits_from <= time.monotonic() - STALLED_SECONDS:
                stalled = others.pop(0)
                excess -= stalled.size
                self._drop(stalled)
                stalled.abort()
            if reservation.is_over or (excess > 0 and others and size > SMALL_BYTES):
                self._released += size
                raise RequestError(StatusCode.UNAVAILABLE, FULL)
            reservation.size = size
            self._reservations.add(reservation)

    def release(self, reservation: Reservation) -> None:
        with self._lock:
            self._drop(reservation)

    def _drop(self, reservation: Reservation) -> None:
        self._reservations.discard(reservation)
        self._released += reservation.size
        reservation.size, reservation.is_over = 0, True
        if self._released >= RETURNED_BYTES:
            self._released = 0
            threading.Timer(0.1, return_free_memory).start()  # by when the request's handler has ended


def return_free_memory() -> None:
    """glibc keeps what is freed for later use, so the process would stay at its largest size."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
