"""Scoring a fine-tuned model after every epoch. The scores choose nothing, so they may be reported."""

import logging
from collections.abc import Sequence

import keras

from xlnet_ernie.checkpoints.store import State
from xlnet_ernie.finetuning.model import Review
from xlnet_ernie.runtime.signature import Row

log = logging.getLogger(__name__)


class EpochScores(keras.callbacks.Callback):
    """`review` is of the last epoch. `seen` are the places in `rows` of those that are also trained on."""

    def __init__(self, rows: Sequence[Row], seen: set[int] | None = None) -> None:
        super().__init__()
        self.scores: list[dict[str, float]] = []
        self.review = Review({}, [], [])
        self._rows, self._seen = rows, seen

    def on_epoch_end(self, epoch: int, logs: object = None) -> None:
        if self._rows:
            self.review, name = self.model.review(self._rows, self._seen), self.model.head.main_metric
            self.scores.append(self.review.metrics)
            log.info("Epoch %d: %s %.4f", epoch + 1, name, self.review.metrics[name])

    def on_train_end(self, logs: object = None) -> None:
        if self._rows and not self.review.metrics:  # the last epoch came before the run was resumed
            self.review = self.model.review(self._rows, self._seen)

    def get_state(self) -> State:
        return {"scores": self.scores}

    def set_state(self, state: State) -> None:
        self.scores = state["scores"]
