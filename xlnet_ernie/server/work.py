"""The bounded queue between the protocols and the models."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

from grpc import StatusCode

from xlnet_ernie.server.batching import Arrays, Batching, Size, choose, join, part, size_of
from xlnet_ernie.server.limits import Limits
from xlnet_ernie.server.model import Model
from xlnet_ernie.server.status import Refusal

# The model, a run's rows and requests, the seconds that its oldest request waited, and the seconds it ran.
Observer = Callable[[Model, int, int, float, float], None]
LARGEST_REQUESTS_HELD = 8  # The queue is also full when its inputs weigh as much as so many of the largest.
FULL = "the server is full. Try again shortly."


@dataclass(eq=False)
class _Call:
    model: Model
    signature: str
    inputs: Arrays
    outputs: Sequence[str]
    deadline: float
    size: Size | None  # None for a call that runs alone
    weight: int  # bytes
    arrived: float = field(default_factory=time.monotonic)
    future: Future[Arrays] = field(default_factory=Future)

    @property
    def rows(self) -> int:
        return max((len(array) for array in self.inputs.values() if array.ndim), default=1)


class WorkQueue:
    """Holds up to `limits.waiting` calls beyond one for each worker, and refuses any more at once.

    A free worker takes the oldest call, with others that already wait. It never waits for company.
    """

    def __init__(
        self, limits: Limits, batching: Batching | None = None, observe: Observer | None = None
    ) -> None:
        self._limits, self._batching, self._observe = limits, batching or Batching(), observe
        self._changed = threading.Condition()
        self._waiting: list[_Call] = []
        self._held = self._held_bytes = 0  # of the calls that wait or run
        self._unwanted_from = math.inf  # Until then, no waiting call has expired or been cancelled.
        self._closed = False
        self._workers = [
            threading.Thread(target=self._work, name=f"model_{number}", daemon=True)
            for number in range(limits.workers)
        ]
        for worker in self._workers:
            worker.start()

    @property
    def depth(self) -> int:
        return len(self._waiting)

    @property
    def is_idle(self) -> bool:
        return not self._held

    def submit(
        self,
        model: Model,
        signature: str,
        inputs: Arrays,
        outputs: Sequence[str] = (),
        timeout: float | None = None,
    ) -> Future[Arrays]:
        """Queue a call that `model.check` has passed. One that expires or is cancelled here never runs."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        enabled = model.is_ours if self._batching.enabled is None else self._batching.enabled
        size = size_of(inputs, (model, signature)) if enabled and model.is_batch_major(signature) else None
        weight = sum(sum(map(len, x.flat)) if x.dtype.kind == "O" else x.nbytes for x in inputs.values())
        call = _Call(model, signature, inputs, outputs, deadline, size, weight)
        with self._changed:
            if self._closed:
                raise Refusal(StatusCode.UNAVAILABLE, "the server is stopping")
            if not self.has_room(weight):
                raise Refusal(StatusCode.UNAVAILABLE, FULL)
            self._held, self._held_bytes = self._held + 1, self._held_bytes + weight
            self._waiting.append(call)
            self._unwanted_from = min(self._unwanted_from, deadline)
            self._changed.notify()
        call.future.add_done_callback(self._note_cancelled)
        return call.future

    def has_room(self, weight: int = 0) -> bool:
        with self._changed:
            if self._is_full(weight):
                self._drop_unwanted()
            return not self._is_full(weight)

    def close(self, seconds: float | None = None) -> bool:
        """Refuse any more calls, and say whether the accepted ones have finished within `seconds`."""
        started = time.monotonic()
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for worker in self._workers:
            worker.join(None if seconds is None else seconds - (time.monotonic() - started))
        return not any(worker.is_alive() for worker in self._workers)

    def _is_full(self, weight: int) -> bool:
        limits = self._limits
        if self._held >= limits.workers + limits.waiting:
            return True
        return self._held > 0 and self._held_bytes + weight > LARGEST_REQUESTS_HELD * limits.request_bytes

    def _note_cancelled(self, future: Future[Arrays]) -> None:
        if future.cancelled():
            with self._changed:
                self._unwanted_from = -math.inf

    def _drop_unwanted(self) -> None:
        now, kept = time.monotonic(), []
        if now < self._unwanted_from:
            return
        for call in self._waiting:
            if call.deadline > now and not call.future.cancelled():
                kept.append(call)
            elif self._start(call):
                self._finish(call, _expired())
        self._waiting = kept
        self._unwanted_from = min((call.deadline for call in kept), default=math.inf)

    def _work(self) -> None:
        while self._run_next():
            pass

    def _run_next(self) -> bool:
        """A method of its own, so that an idle worker holds no call, and so no retired model."""
        with self._changed:
            self._drop_unwanted()
            if not self._waiting:
                return not self._closed and self._changed.wait()
            chosen = choose([call.size for call in self._waiting], self._batching)
            taken = [self._waiting.pop(index) for index in sorted(chosen, reverse=True)]
        self._run([call for call in reversed(taken) if self._start(call)])
        return True

    def _run(self, calls: Sequence[_Call]) -> None:
        """A batch that fails is halved until the call at fault stands alone."""
        started = time.monotonic()
        for call in calls:
            if call.deadline <= started:
                self._finish(call, _expired())
        if not (calls := [call for call in calls if call.deadline > started]):
            return
        try:
            results: Sequence[Arrays | Exception] | None = self._answers(calls, started)
        except Exception as error:
            results = [error] if len(calls) == 1 else None
        if results is None:
            self._run(calls[: len(calls) // 2])
            self._run(calls[len(calls) // 2 :])
            return
        for call, result in zip(calls, results, strict=True):
            self._finish(call, result)

    def _answers(self, calls: Sequence[_Call], started: float) -> list[Arrays] | None:
        first, alone, rows = calls[0], len(calls) == 1, [call.rows for call in calls]
        inputs = first.inputs if alone else join([call.inputs for call in calls])
        remaining = max(call.deadline for call in calls) - started
        outputs = first.model.run(first.signature, inputs, (), None if remaining == math.inf else remaining)
        if self._observe:
            waited, ran = started - first.arrived, time.monotonic() - started
            self._observe(first.model, sum(rows), len(calls), waited, ran)
        if (parts := [outputs] if alone else part(outputs, rows)) is None:
            return None
        return [
            {name: own[name] for name in call.outputs or own} for call, own in zip(calls, parts, strict=True)
        ]

    def _start(self, call: _Call) -> bool:
        if not (wanted := call.future.set_running_or_notify_cancel()):
            self._release(call)
        return wanted

    def _finish(self, call: _Call, result: Arrays | Exception) -> None:
        self._release(call)  # Before the reply, so that the caller's next request finds room.
        if isinstance(result, Exception):
            call.future.set_exception(result)
        else:
            call.future.set_result(result)

    def _release(self, call: _Call) -> None:
        with self._changed:
            self._held, self._held_bytes = self._held - 1, self._held_bytes - call.weight


def _expired() -> Refusal:
    return Refusal(StatusCode.DEADLINE_EXCEEDED, "the deadline passed in the queue")
