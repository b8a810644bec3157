"""Callbacks: our own, the checks on Keras's, and the state that a resumed `fit` gives back to them."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from statistics import fmean
from typing import Any, Protocol, Self, runtime_checkable

import keras
import numpy as np

from xlnet_ernie.checkpoints.store import State
from xlnet_ernie.errors import UserError
from xlnet_ernie.progress import Progress
from xlnet_ernie.training.keras_hooks import Logs, has_schedule

RECENT_STEPS = 50
_SET_THE_RATE = (keras.callbacks.LearningRateScheduler, keras.callbacks.ReduceLROnPlateau)
_COUNTERS = ("best", "best_epoch", "wait", "cooldown_counter")
_OF_KERAS = (
    keras.callbacks.EarlyStopping,
    keras.callbacks.ModelCheckpoint,
    keras.callbacks.ReduceLROnPlateau,
    keras.callbacks.CSVLogger,
)


class ShowProgress(keras.callbacks.Callback):
    """Shows the steps done, from the one that `first` gives once training begins, and the latest losses."""

    def __init__(self, title: str, steps: int, first: Callable[[], int]) -> None:
        super().__init__()
        self._title, self._steps, self._first, self._shown = title, steps, first, ExitStack()
        self._losses: list[float] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self._shown.__exit__(*error)

    def on_train_begin(self, logs: object = None) -> None:
        if (first := self._first()) < self._steps:
            self._progress = self._shown.enter_context(Progress(self._title, self._steps, "steps", first))

    def on_train_batch_end(self, batch: int, logs: dict[str, Any]) -> None:
        self._losses = [*self._losses[1 - RECENT_STEPS :], float(logs["loss"])]
        if is_first := len(self._losses) == 1:  # It traces the model, and so says nothing of the time left.
            self._progress.restart_rate(after=1)
        self._progress.advance(0 if is_first else 1, f"loss {fmean(self._losses):.3f}")


class StepLosses(keras.callbacks.Callback):
    """Makes the `loss` in the logs each step's own, and keeps them all."""

    def __init__(self) -> None:
        super().__init__()
        self.losses: list[float] = []

    def on_train_batch_begin(self, batch: int, logs: object = None) -> None:
        self.model.reset_metrics()  # or Keras logs the mean of the epoch so far

    def on_train_batch_end(self, batch: int, logs: dict[str, Any]) -> None:
        self.losses.append(float(logs["loss"]))

    def get_state(self) -> State:
        return {"losses": np.array(self.losses, np.float32)}

    def set_state(self, state: State) -> None:
        self.losses = state["losses"].tolist()


class EpochLoss(keras.callbacks.Callback):
    """Makes an epoch's `loss` the mean over all its steps. Keras's covers only those of a compiled loss."""

    def on_epoch_begin(self, epoch: int, logs: object = None) -> None:
        self._losses: list[float] = []
        self._means: Logs = {}  # of the compiled loss and its metrics,
        self._averaged = 0  # over this many steps

    def add(self, logs: Logs, are_means: bool) -> None:
        if are_means:
            self._means, self._averaged = logs, self._averaged + 1
        else:
            self._losses.append(float(logs["loss"]))

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if self._losses:
            logs |= {name: np.asarray(mean).tolist() for name, mean in self._means.items()}
            logs["loss"] = fmean(self._losses + [logs["loss"]] * self._averaged)


def check_rate_is_settable(optimizer: keras.Optimizer, callbacks: Sequence[keras.callbacks.Callback]) -> None:
    """Keras would report this only once an epoch has been spent."""
    for callback in callbacks:
        if isinstance(callback, _SET_THE_RATE) and has_schedule(optimizer):
            raise UserError(
                f"{type(callback).__name__} sets the learning rate, and this optimizer has a schedule. "
                "First compile with one that has a plain rate, such as keras.optimizers.AdamW(1e-4)."
            )


def give_directions(callbacks: Sequence[keras.callbacks.Callback]) -> None:
    """Keras knows whether higher is better only for its own metrics, and held-out scores are none."""
    for callback in callbacks:
        if getattr(callback, "mode", None) == "auto" and getattr(callback, "monitor_op", True) is None:
            kind = callback.monitor.rpartition("_")[2]
            callback.mode = {"loss": "min", "accuracy": "max"}.get(kind, "auto")


@runtime_checkable
class Stateful(Protocol):
    """A callback with these methods is kept in checkpoints too, as arrays and JSON values by name."""

    def get_state(self) -> State: ...

    def set_state(self, state: State) -> None: ...


class KerasState:
    """What one of Keras's own callbacks remembers. It resets that as training begins, so `apply` follows."""

    def __init__(self, callback: keras.callbacks.Callback) -> None:
        self._callback = callback
        self._saved: State = {}

    def get_state(self) -> State:
        found = {name: getattr(self._callback, name, None) for name in _COUNTERS}
        weights = getattr(self._callback, "best_weights", None) or ()
        found |= {str(place): weight for place, weight in enumerate(weights)}
        return {name: np.asarray(value) for name, value in found.items() if value is not None}

    def set_state(self, state: State) -> None:
        self._saved = state
        if isinstance(self._callback, keras.callbacks.CSVLogger):
            self._callback.append = True

    def apply(self) -> None:
        saved, self._saved = self._saved, {}
        for name in saved.keys() & _COUNTERS:
            setattr(self._callback, name, saved.pop(name).item())
        if saved:
            self._callback.best_weights = [saved[str(place)] for place in range(len(saved))]


def callback_states(callbacks: Sequence[keras.callbacks.Callback]) -> dict[str, Stateful]:
    """Those that have any, by class name, with a number from the second of a class on."""
    states: dict[str, Stateful] = {}
    seen: Counter[str] = Counter()
    for callback in callbacks:
        if isinstance(callback, (Stateful, *_OF_KERAS)):
            seen[name := type(callback).__name__] += 1
            key = name if seen[name] == 1 else f"{name} {seen[name]}"
            states[key] = callback if isinstance(callback, Stateful) else KerasState(callback)
    return states
