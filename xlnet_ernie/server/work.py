"""The bounded queue between the protocols and the models."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from grpc import StatusCode

from xlnet_ernie.server.status import Refusal

T = TypeVar("T")


class WorkQueue:
    """Runs `workers` jobs at a time, in order of arrival, and refuses at once when `waiting` more wait."""

    def __init__(self, workers: int, waiting: int) -> None:
        self._waiting = waiting
        self._places = threading.Semaphore(workers + waiting)
        self._pool = ThreadPoolExecutor(workers, thread_name_prefix="model")

    def submit(self, job: Callable[[float | None], T], timeout: float | None = None) -> Future[T]:
        """`job` is given the seconds that remain. One that has expired or was cancelled never runs."""
        if not self._places.acquire(blocking=False):
            raise Refusal(StatusCode.UNAVAILABLE, f"the server is full: {self._waiting:,} requests wait")
        # Not the pool's own future: a cancelled job holds its inputs, and so its place, until its turn.
        future: Future[T] = Future()
        try:
            self._pool.submit(self._run, job, future, None if timeout is None else time.monotonic() + timeout)
        except RuntimeError:
            self._places.release()
            raise Refusal(StatusCode.UNAVAILABLE, "the server is stopping") from None
        return future

    def close(self) -> None:
        """Finish the accepted jobs, and refuse any more."""
        self._pool.shutdown()

    def _run(self, job: Callable[[float | None], T], future: Future[T], deadline: float | None) -> None:
        if not future.set_running_or_notify_cancel():
            self._places.release()
            return
        try:
            try:
                remaining = None if deadline is None else deadline - time.monotonic()
                if remaining is not None and remaining <= 0:
                    raise Refusal(StatusCode.DEADLINE_EXCEEDED, "the deadline passed in the queue")
                result = job(remaining)
            finally:
                self._places.release()  # Before the reply, so that the caller's next request finds room.
            future.set_result(result)
        except Exception as error:
            future.set_exception(error)
