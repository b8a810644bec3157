"""Callbacks for runs from the command line."""

from collections.abc import Callable
from contextlib import ExitStack
from statistics import fmean
from typing import Any, Self

import keras
import numpy as np

from xlnet_ernie.checkpoints.store import State
from xlnet_ernie.progress import Progress

RECENT_STEPS = 50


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
        self._progress.advance(note=f"loss {fmean(self._losses):.3f}")
        if len(self._losses) == 1:  # The first step traces the model.
            self._progress.restart_rate()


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
