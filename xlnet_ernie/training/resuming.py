"""`Checkpoints`: what lets a `fit` that was stopped or killed go on as if it had not been."""

import json
import logging
import math
import signal
import threading
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np

from xlnet_ernie.checkpoints.store import State, Store, differences, other_run
from xlnet_ernie.errors import FileError, UserError
from xlnet_ernie.files import as_path, locked, remove_partials
from xlnet_ernie.training.callback_state import KerasState, Stateful, callback_states
from xlnet_ernie.training.model import ReplicatedModel

log = logging.getLogger(__name__)
ADVICE = "Start a new run with a lower learning rate."


class Plan(NamedTuple):
    """What a `fit` tells its checkpoints."""

    steps: range  # those left, if no checkpoint is found
    per_epoch: int
    settings: Mapping[str, Any]  # a run with others may not resume
    parts: Mapping[str, Stateful]
    task_at: Callable[[int], str]


class Checkpoints:
    """Give this to `fit` as `checkpoints`. It then starts from the newest one in `folder`, if there is any.

    One is written `every` so many steps, on SIGTERM or Ctrl-C, and with `at_end` after the last step.
    `settings` are JSON values of your own that must be the same on resuming, as the model's must.
    """

    def __init__(
        self,
        folder: str | Path,
        *,
        every: int = 1_000,
        keep: int = 2,
        settings: Mapping[str, Any] | None = None,
        at_end: bool = True,
    ) -> None:
        if every < 1 or keep < 1:
            raise UserError(f"`every` and `keep` must be at least 1, not {every} and {keep}")
        self.store, self.every, self.at_end = Store(as_path(folder), keep), every, at_end
        self.settings = dict(settings or {})
        self.resumed_from = 0

    @contextmanager
    def resumed(
        self, model: ReplicatedModel, plan: Plan, callbacks: Sequence[keras.callbacks.Callback]
    ) -> Iterator["_Keeper"]:
        """Hold the folder, restore the newest checkpoint, and give the callback that must run last."""
        with ExitStack() as stack:
            if model.is_chief:
                stack.enter_context(locked(self.store.folder))
                remove_partials(self.store.folder)
            model.replicas.wait_for_all()
            keeper = _Keeper(self, model, plan._replace(parts={**plan.parts, **callback_states(callbacks)}))
            self.resumed_from = keeper.restore()
            stack.enter_context(keeper.catching_signals())
            yield keeper


class _Keeper(keras.callbacks.Callback):
    def __init__(self, checkpoints: Checkpoints, model: ReplicatedModel, plan: Plan) -> None:
        super().__init__()
        self.step, self._checkpoints, self._plan = plan.steps.start, checkpoints, plan
        self._store, self._replicas = checkpoints.store, model.replicas
        self._settings = json.loads(json.dumps({**plan.settings, **checkpoints.settings}))
        self._parts = {"model": _Variables(model), "optimizer": _Variables(model.optimizer), **plan.parts}
        self._signal = 0
        self._ending = False
        self.had_ended = False  # the checkpoint is of a `fit` that returned, perhaps because it stopped early

    def restore(self) -> int:
        folder = self._store.folder
        if not folder.is_dir():
            raise unshared(folder)
        if found := self._store.newest():
            self.step, state = found
            # The caller's come first, since they are often the cause of the rest.
            own = {key: self._settings[key] for key in self._checkpoints.settings}
            if other := differences(state["settings"], own) or differences(state["settings"], self._settings):
                if [text for text in other if text.startswith("first batch")] == other:
                    other[0] += " (a dataset is shuffled again each time it is read, so make it anew)"
                raise other_run(folder, other)
            self.had_ended = state["ended"]
            for name, part in self._parts.items():
                prefix = f"{name}/"
                try:
                    part.set_state(
                        {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}
                    )
                except (KeyError, ValueError):
                    raise FileError(folder, f"holds a run whose {name} does not fit this one's") from None
            log.info("Resuming at step %s.", f"{self.step:,}")
        mine = [self.step, zlib.crc32(json.dumps(self._settings, sort_keys=True).encode())]
        if (self._replicas.total(mine) != np.multiply(mine, self._replicas.workers)).any():
            raise UserError(f"the workers differ in their settings, their data, or what they see in {folder}")
        return self.step

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        def note(number: int, _frame: object) -> None:
            if self._signal == number == signal.SIGINT:
                raise KeyboardInterrupt
            self._signal = number

        on_main_thread = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGTERM, signal.SIGINT) if on_main_thread else ()
        before = {number: signal.signal(number, note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler or signal.SIG_DFL)

    def on_train_begin(self, logs: object = None) -> None:
        for part in self._parts.values():
            if isinstance(part, KerasState):
                part.apply()

    def on_train_end(self, logs: object = None) -> None:
        """The last checkpoint waits until now, when other callbacks may have put the best weights back."""
        if self._ending and self._checkpoints.at_end:
            self._save(ended=True)

    def on_train_batch_end(self, batch: int, logs: dict[str, Any]) -> None:
        self.step += 1
        check_loss(float(logs["loss"]), self._plan.task_at(self.step - 1), self.step)
        if self.step % self._plan.per_epoch and self.step < self._plan.steps.stop:
            self._keep(ended=False)

    def on_epoch_end(self, epoch: int, logs: object = None) -> None:
        """An epoch's last step is kept only now, so that the epoch's scores are never lost."""
        self._keep(ended=self.step == self._plan.steps.stop or self.model.stop_training)

    def _keep(self, ended: bool) -> None:
        # A signal to one worker stops them all at the same step.
        own = self._signal
        terminated, interrupted = self._replicas.total([own == signal.SIGTERM, own == signal.SIGINT])
        stopped, checkpoints = terminated or interrupted, self._checkpoints
        self._ending = ended
        if ended:
            self._check_weights()
        if stopped or (not ended and self.step % checkpoints.every == 0):
            self._save(ended=ended)
        if stopped:
            self._replicas.wait_for_all()
            log.warning("Stopped with a checkpoint at step %s. Run it again to resume.", f"{self.step:,}")
            raise SystemExit(128 + signal.SIGTERM) if terminated else KeyboardInterrupt

    def _check_weights(self) -> None:
        if not all(np.isfinite(value).all() for value in self.model.get_weights()):
            task = self._plan.task_at(self.step - 1)
            raise UserError(f"weights are not finite after {task} at step {self.step:,}. {ADVICE}")

    def _save(self, ended: bool) -> None:
        self._check_weights()
        state: State = {"settings": self._settings, "ended": bool(ended)}
        for name, part in self._parts.items():  # on every worker, since a part may gather from them all
            state |= {f"{name}/{key}": value for key, value in part.get_state().items()}
        if self._replicas.is_chief:
            self._store.save(self.step, state)


def unshared(folder: Path) -> FileError:
    return FileError(folder, "lacks what the chief has put there: all workers must share this folder")


def check_loss(loss: float, task: str, step: int) -> None:
    if not math.isfinite(loss):
        raise UserError(f"the loss of {task} is {loss} at step {step:,}. {ADVICE}")


class _Variables:
    """A model's weights and random state, or an optimizer's state, by position."""

    def __init__(self, owner: keras.Model | keras.Optimizer) -> None:
        self._variables = owner.variables

    def get_state(self) -> State:
        return {str(place): np.asarray(variable.numpy()) for place, variable in enumerate(self._variables)}

    def set_state(self, state: State) -> None:
        if len(state) != len(self._variables):
            raise ValueError
        for place, variable in enumerate(self._variables):
            variable.assign(state[str(place)])
