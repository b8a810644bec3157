"""Scoring a fine-tuned model after every epoch, and ending with the best one."""

import logging
import math
from collections.abc import Sequence

import keras
import numpy as np

from xlnet_ernie.checkpoints.store import State
from xlnet_ernie.tasks.finetuning.encoder import Row
from xlnet_ernie.tasks.finetuning.task import Review

log = logging.getLogger(__name__)


class KeepBestEpoch(keras.callbacks.Callback):
    """The best has the highest `main_metric` on `rows`. On a tie, or without rows, it is the latest."""

    def __init__(self, rows: Sequence[Row]) -> None:
        super().__init__()
        self.scores: list[dict[str, float]] = []
        self.epoch, self.review = 0, Review({}, [], [])  # the best so far, counted from 1
        self._rows, self._highest = rows, -math.inf
        self._weights: list[np.ndarray] | None = None

    def on_epoch_end(self, epoch: int, logs: object = None) -> None:
        if not self._rows:
            self.epoch = epoch + 1
            return
        review, name = self.model.review(self._rows), self.model.main_metric
        self.scores.append(review.metrics)
        log.info("Epoch %d: %s %.4f", epoch + 1, name, score := review.metrics[name])
        score = -math.inf if math.isnan(score) else score
        if score >= self._highest:
            self.epoch, self.review, self._highest = epoch + 1, review, score
            self._weights = None if self.epoch == self.params["epochs"] else self.model.get_weights()

    def on_train_end(self, logs: object = None) -> None:
        if self._weights is not None:
            log.info("Keeping epoch %d, which scored best.", self.epoch)
            self.model.set_weights(self._weights)
        if self._rows and not self.review.metrics:  # that epoch came before the run was resumed
            self.review = self.model.review(self._rows)

    def get_state(self) -> State:
        weights = {f"weights/{place}": weight for place, weight in enumerate(self._weights or ())}
        return {"scores": self.scores, "epoch": self.epoch, "highest": self._highest, **weights}

    def set_state(self, state: State) -> None:
        self.scores, self.epoch, self._highest = state["scores"], state["epoch"], state["highest"]
        count = sum(name.startswith("weights/") for name in state)
        self._weights = [state[f"weights/{place}"] for place in range(count)] or None
