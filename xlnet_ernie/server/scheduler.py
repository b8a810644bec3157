"""The bounded queue between the protocols and the models, and the workers that run batches from it."""

import math
import threading
import time
from bisect import insort
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

from grpc import StatusCode

from xlnet_ernie.server.batching import Arrays, Size, Slices, choose, count_tokens, merge, size_of, split
from xlnet_ernie.server.model import Model
from xlnet_ernie.server.settings import Batching, Limits
from xlnet_ernie.server.status import FULL, RequestError

# The model, a run's rows and requests, the seconds that its oldest request waited, and the seconds it ran.
Observer = Callable[[Model, int, int, float, float], None]
SHORT_TOKENS = 256


class PredictFuture(Future[Arrays]):
    """It can be cancelled until it is done, even once its call has begun."""

    has_begun = False


@dataclass(eq=False)
class _Call:
    model: Model
    signature: str
    inputs: Arrays
    outputs: Sequence[str]
    deadline: float
    size: Size | None  # None for a call that runs alone
    slices: Slices | None
    tokens: int  # about how many are left
    arrived: float = field(default_factory=time.monotonic)
    future: PredictFuture = field(default_factory=PredictFuture)


class BatchScheduler:
    """Holds up to `limits.waiting` calls beyond one for each worker, and refuses any more at once.

    A free worker takes the oldest call, with others that already wait. It never waits for company.
    After a turn for a call that is not short, the next turn is for the call with the fewest tokens left.
    A long run is one that exceeds a batch and cannot be split. Those never take the last worker.
    A short call to an idle server may run in its caller's thread, which then counts as a worker.
    """

    def __init__(
        self, limits: Limits, batching: Batching | None = None, observe: Observer | None = None
    ) -> None:
        self._limits, self._batching, self._observe = limits, batching or Batching(), observe
        self._changed = threading.Condition()
        self._waiting: list[_Call] = []
        self._held = 0  # calls that wait or run
        self._running = 0  # batches
        self._long_runs_left = max(limits.workers - 1, 1)
        self._is_shortests_turn = False
        self._unwanted_from = math.inf  # Until then, no waiting call has expired or been cancelled.
        self._closed = False
        self._workers = [
            threading.Thread(target=self._run_worker, name=f"model_{number}", daemon=True)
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
        may_block: bool = False,
    ) -> PredictFuture:
        """Queue a call that `model.check` has passed. One that expires or is cancelled runs no further."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        batching, slices = self._batching, None
        merges = model.is_ours if batching.enabled is None else batching.enabled
        has_own_rows = (merges or model.is_ours) and model.is_batch_major(signature)
        size = size_of(inputs, (model, signature)) if has_own_rows else None
        tokens = size.rows * size.length if size else count_tokens(inputs)
        if size and (tokens > batching.tokens or size.rows > batching.max_rows):
            slices = Slices(inputs, batching)
            size, tokens = None, slices.tokens_left
        call = _Call(model, signature, inputs, outputs, deadline, size if merges else None, slices, tokens)
        with self._changed:
            if self._closed:
                raise RequestError(StatusCode.UNAVAILABLE, "the server is stopping")
            if not self.has_capacity():
                raise RequestError(StatusCode.UNAVAILABLE, FULL)
            runs_here = may_block and model.is_ours and not (self._held or slices or tokens > SHORT_TOKENS)
            self._held += 1
            if runs_here:
                self._running += 1
            else:
                self._enqueue(call)
        if runs_here:
            self._run_turn([call], is_long=False)
        else:
            call.future.add_done_callback(self._note_cancelled)
        return call.future

    def has_capacity(self) -> bool:
        with self._changed:
            if self._is_full():
                self._drop_unwanted()
            return not self._is_full()

    def close(self, seconds: float | None = None) -> bool:
        """Refuse any more calls, and say whether the accepted ones have finished within `seconds`."""
        started = time.monotonic()
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for worker in self._workers:
            worker.join(None if seconds is None else seconds - (time.monotonic() - started))
        return not any(worker.is_alive() for worker in self._workers)

    def _is_full(self) -> bool:
        return self._held >= self._limits.workers + self._limits.waiting

    def _enqueue(self, call: _Call) -> None:
        insort(self._waiting, call, key=lambda each: each.arrived)
        self._unwanted_from = (
            -math.inf if call.future.cancelled() else min(self._unwanted_from, call.deadline)
        )
        self._changed.notify()

    def _note_cancelled(self, future: Future[Arrays]) -> None:
        if future.cancelled():
            with self._changed:
                self._unwanted_from = -math.inf
                self._changed.notify()

    def _drop_unwanted(self) -> None:
        if (now := time.monotonic()) >= self._unwanted_from:
            self._waiting = self._wanted(self._waiting, now)
            self._unwanted_from = min((call.deadline for call in self._waiting), default=math.inf)

    def _wanted(self, calls: Sequence[_Call], now: float) -> list[_Call]:
        """The others are finished."""
        kept = []
        for call in calls:
            if call.deadline > now and not call.future.cancelled():
                kept.append(call)
            else:
                self._finish(call, RequestError(StatusCode.DEADLINE_EXCEEDED, "the deadline passed"))
        return kept

    def _run_worker(self) -> None:
        while self._run_next():
            pass

    def _run_next(self) -> bool:
        """A method of its own, so that an idle worker holds no call, and so no retired model."""
        with self._changed:
            self._drop_unwanted()
            if not (calls := self._take()):
                if self._closed and not self._running:
                    self._changed.notify_all()
                    return False
                return self._changed.wait()
            is_long = self._is_long(calls[0])
            self._long_runs_left -= is_long
            self._running += 1
        self._run_turn(calls, is_long)
        return True

    def _run_turn(self, calls: Sequence[_Call], is_long: bool) -> None:
        try:
            self._run(calls)
        finally:
            with self._changed:
                self._long_runs_left += is_long
                self._running -= 1
                if self._waiting or self._closed:
                    self._changed.notify()

    def _take(self) -> list[_Call]:
        if self._running >= self._limits.workers:
            return []
        ready = [call for call in self._waiting if self._long_runs_left or not self._is_long(call)]
        if not ready:
            return []
        if self._is_shortests_turn:
            ready.sort(key=lambda call: call.tokens)
        self._is_shortests_turn = not self._is_shortests_turn and ready[0].tokens > SHORT_TOKENS
        taken = [ready[index] for index in sorted(choose([call.size for call in ready], self._batching))]
        for call in taken:
            self._waiting.remove(call)
        return taken

    def _is_long(self, call: _Call) -> bool:
        return (call.slices.longest if call.slices else call.tokens) > self._batching.tokens

    def _run(self, calls: Sequence[_Call]) -> None:
        """A batch that fails is halved until the call at fault stands alone."""
        if not (calls := self._wanted(calls, started := time.monotonic())):
            return
        try:
            results: Sequence[Arrays | Exception | None] | None = self._run_batch(calls, started)
        except Exception as error:
            results = [error] if len(calls) == 1 else None
        if results is None:
            self._run(calls[: len(calls) // 2])
            self._run(calls[len(calls) // 2 :])
            return
        for call, result in zip(calls, results, strict=True):
            if result is None:
                with self._changed:
                    self._enqueue(call)
            else:
                self._finish(call, result)

    def _run_batch(self, calls: Sequence[_Call], started: float) -> Sequence[Arrays | None] | None:
        """None for a call that needs another turn."""
        first, alone = calls[0], len(calls) == 1
        if first.slices:
            return [self._run_slice(first, first.slices, started)]
        inputs = first.inputs if alone else merge([call.inputs for call in calls])
        outputs = self._compute(calls, inputs, started)
        if (parts := [outputs] if alone else split(outputs, [_rows(call.inputs) for call in calls])) is None:
            return None
        replies = [_asked_for(call, own) for call, own in zip(calls, parts, strict=True)]
        self._limits.check_reply(max(sum(array.size for array in reply.values()) for reply in replies))
        return replies

    def _run_slice(self, call: _Call, slices: Slices, started: float) -> Arrays | None:
        outputs = _asked_for(call, self._compute([call], slices.next_inputs(), started))
        if not slices.add(outputs, may_pad=call.model.is_ours):  # Nothing says how another model pads.
            call.slices, call.tokens = None, count_tokens(call.inputs)
            return None
        self._limits.check_reply(slices.reply_values)
        call.tokens = slices.tokens_left
        return slices.joined() if slices.is_done else None

    def _compute(self, calls: Sequence[_Call], inputs: Arrays, started: float) -> Arrays:
        first, remaining = calls[0], max(call.deadline for call in calls) - started
        waited = 0 if first.future.has_begun else started - min(call.arrived for call in calls)
        for call in calls:
            call.future.has_begun = True
        timeout = None if remaining == math.inf else remaining
        outputs = first.model.run(
            first.signature, inputs, (), timeout, first.future if self._is_long(first) else None
        )
        if self._observe:
            self._observe(first.model, _rows(inputs), len(calls), waited, time.monotonic() - started)
        return outputs

    def _finish(self, call: _Call, result: Arrays | Exception) -> None:
        call.inputs, call.slices = {}, None  # An error's traceback may keep the call.
        with self._changed:
            self._held -= 1  # Before the reply, so that the caller's next request is admitted.
        if not call.future.set_running_or_notify_cancel():
            return
        if isinstance(result, Exception):
            call.future.set_exception(result)
        else:
            call.future.set_result(result)


def _rows(inputs: Arrays) -> int:
    return max((len(array) for array in inputs.values() if array.ndim), default=1)


def _asked_for(call: _Call, outputs: Arrays) -> Arrays:
    return {name: outputs[name] for name in call.outputs or outputs}
