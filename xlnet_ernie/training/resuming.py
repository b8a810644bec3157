"""`Checkpoints`: what lets a `fit` that was stopped or killed go on as if it had not been."""

import json
import logging
import math
import signal
import threading
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np

from xlnet_ernie.checkpoints.store import HEADER, State, Store, differences, other_run
from xlnet_ernie.data.stored import peek_json
from xlnet_ernie.errors import Diverged, FileError, UserError
from xlnet_ernie.files import as_path, locked, remove_partials
from xlnet_ernie.models.weights import named_variables
from xlnet_ernie.training.callbacks import KerasState, Stateful, callback_states
from xlnet_ernie.training.keras_hooks import state_names
from xlnet_ernie.training.replicas import Replicas
from xlnet_ernie.training.schedule import Schedule

log = logging.getLogger(__name__)


class Plan(NamedTuple):
    """What a trainer tells its checkpoints."""

    schedule: Schedule
    first_step: int  # if no checkpoint is found
    per_epoch: int
    settings: Mapping[str, Any]  # a run with others may not resume
    trainer: Stateful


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

    def earlier_settings(self) -> Mapping[str, Any]:
        """Those of the run in the folder, if there is one. No weight is read."""
        for step in self.store.steps:
            values = peek_json(self.store.folder / f"step-{step}" / HEADER).get("values")
            if isinstance(values, dict) and isinstance(values.get("settings"), dict):
                return values["settings"]
        return {}

    @contextmanager
    def resumed(
        self,
        model: keras.Model,
        replicas: Replicas,
        plan: Plan,
        callbacks: Sequence[keras.callbacks.Callback],
    ) -> Iterator["_Keeper"]:
        """Hold the folder, restore the newest checkpoint, and give the callback that must run last."""
        with ExitStack() as stack:
            if replicas.is_chief:
                stack.enter_context(locked(self.store.folder))
                remove_partials(self.store.folder)
            replicas.wait_for_files(self.store.folder)
            parts = {**_variables_of(model), "trainer": plan.trainer, **callback_states(callbacks)}
            keeper = _Keeper(self, replicas, plan, parts)
            self.resumed_from = keeper.restore()
            stack.enter_context(keeper.catching_signals())
            yield keeper


class _Keeper(keras.callbacks.Callback):
    def __init__(
        self, checkpoints: Checkpoints, replicas: Replicas, plan: Plan, parts: Mapping[str, Stateful]
    ) -> None:
        super().__init__()
        self.step, self._checkpoints, self._plan = plan.first_step, checkpoints, plan
        self._store, self._replicas = checkpoints.store, replicas
        self._settings = json.loads(json.dumps({**plan.settings, **checkpoints.settings}))
        self._parts = parts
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
                    other[0] += (
                        " (a dataset of your own is shuffled again each time it is read, so make it anew)"
                    )
                # A plan follows from the other settings, and says less than they do.
                raise other_run(folder, [text for text in other if not text.startswith("plan ")] or other)
            self.had_ended = state["ended"]
            if state.get("format_version") == 1:
                state = _from_version_1(state, self._parts)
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
        if self.step % self._plan.per_epoch and self.step < self._plan.schedule.steps:
            self._keep(ended=False)

    def on_epoch_end(self, epoch: int, logs: object = None) -> None:
        """An epoch's last step is kept only now, so that the epoch's scores are never lost."""
        self._keep(ended=self.step == self._plan.schedule.steps or self.model.stop_training)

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
            task = self._plan.schedule.turn(self.step - 1).task
            raise Diverged(f"weights are not finite after {task} at step {self.step:,}")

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
        raise Diverged(f"the loss of {task} is {loss} at step {step:,}")


class _Variables:
    """Variables by name. One that no attribute leads to has only its place in the list."""

    def __init__(self, variables: Sequence[keras.Variable], names: Mapping[int, str]) -> None:
        self.named = {names.get(id(variable), str(at)): variable for at, variable in enumerate(variables)}

    def get_state(self) -> State:
        return {name: np.asarray(variable.numpy()) for name, variable in self.named.items()}

    def set_state(self, state: State) -> None:
        if state.keys() != self.named.keys():
            raise KeyError
        for name, variable in self.named.items():
            variable.assign(state[name])


def _variables_of(model: keras.Model) -> dict[str, _Variables]:
    """A model's weights and random state, and its optimizer's state."""
    names = {id(variable): name for name, variable in named_variables(model, random_states=True).items()}
    own = _Variables(model.variables, names)
    names = {id(variable): name for name, variable in own.named.items()}
    optimizer = _Variables(model.optimizer.variables, state_names(model.optimizer, names))
    return {"model": own, "optimizer": optimizer}


def _from_version_1(state: State, parts: Mapping[str, Stateful]) -> State:
    """It numbered the variables in the order that they are made, and had another name for the trainer."""
    renamed: dict[str, str] = {}
    for part, variables in parts.items():
        if isinstance(variables, _Variables):
            # A regressor's scale was the model's own, and so came first.
            names = sorted(variables.named, key=lambda name: not name.endswith(".scale") or part != "model")
            renamed |= {f"{part}/{place}": f"{part}/{name}" for place, name in enumerate(names)}
    parts_now = {"course": "trainer"}
    converted = {}
    for key, value in state.items():
        part, slash, rest = key.partition("/")
        converted[renamed.get(key, parts_now.get(part, part) + slash + rest)] = value
    return converted
