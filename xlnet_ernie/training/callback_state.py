"""The state of callbacks, so that a resumed `fit` neither forgets its best epoch nor writes over a log."""

from collections import Counter
from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import keras
import numpy as np

from xlnet_ernie.checkpoints.store import State

_COUNTERS = ("best", "best_epoch", "wait", "cooldown_counter")
_OF_KERAS = (
    keras.callbacks.EarlyStopping,
    keras.callbacks.ModelCheckpoint,
    keras.callbacks.ReduceLROnPlateau,
    keras.callbacks.CSVLogger,
)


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
            seen[name := getattr(callback, "state_name", type(callback).__name__)] += 1
            key = name if seen[name] == 1 else f"{name} {seen[name]}"
            states[key] = callback if isinstance(callback, Stateful) else KerasState(callback)
    return states
