"""Giving a number to one text or a pair."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from xlnet_ernie.checkpoints.checkpoint import Checkpoint
from xlnet_ernie.checkpoints.loading import Pretrained, load_checkpoint
from xlnet_ernie.data.examples import Columns
from xlnet_ernie.data.scores import read_scored
from xlnet_ernie.errors import FileError
from xlnet_ernie.finetuning.model import Mistake, Outputs
from xlnet_ernie.finetuning.tasks.sentences import SentenceModel, as_numbers, shown
from xlnet_ernie.layers.basic import Tensor, serializable
from xlnet_ernie.models.backbone import Backbone
from xlnet_ernie.runtime.encoder import Row
from xlnet_ernie.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

NEAR = 5  # a scale still serves scores whose mean and deviation are within this many times its deviation


@serializable
class TextRegressor(SentenceModel):
    """Scores a text, or with `pair` two. Its `call` returns scores [B, 1], on the scale of the labels.

    The head works in standard units, so one learning rate suits stars, prices and probabilities alike.
    `scale` is the labels' mean and deviation. If it is None, the first labelled dataset sets it.
    """

    task = "regress"
    main_metric = "pearson"

    def __init__(
        self,
        backbone: Backbone,
        tokenizer: Tokenizer,
        pair: bool = False,
        scale: Sequence[float] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(backbone, tokenizer, pair=pair, **kwargs)
        self._has_scale = scale is not None
        # A variable, so that graphs traced before the scale is known use it too.
        self._scale = self.add_weight(name="scale", shape=(2,), trainable=False, autocast=False)
        self._scale.assign(list(scale or (0.0, 1.0)))

    @classmethod
    def from_pretrained(
        cls,
        model: Pretrained,
        *,
        pair: bool | None = None,
        max_length: int | None = None,
        max_windows: int | None = None,
    ) -> Self:
        """From a folder or a hub name. A regressor keeps its head, its scale, and settings not given."""
        checkpoint = load_checkpoint(model)
        scale = None
        if earlier := cls._earlier(checkpoint):
            pair = earlier.pair if pair is None else pair
            scale = earlier.options.get("scale", (0.0, 1.0))  # an imported head gives scores as they are
        return cls._restored(checkpoint, max_length, max_windows, pair=bool(pair), scale=scale)

    def regress(self, texts: Iterable[str], text_pairs: Iterable[str] | None = None) -> Outputs:
        """What an export serves: `score` [B] and `truncated` [B]."""
        return self.answer("serving_default", **self._named(texts, text_pairs))

    @property
    def scale(self) -> list[float] | None:
        return self._scale.numpy().tolist() if self._has_scale else None

    def adapt(self, labels: Iterable[float]) -> None:
        """Take the scale from these labels, to train on with scores of another kind."""
        values = as_numbers(list(labels))
        self._scale.assign([values.mean(), float(values.std().astype(np.float32)) or 1.0])
        self._has_scale = True

    def settings(self) -> dict[str, Any]:
        return {**super().settings(), "options": {"scale": self.scale}}

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "scale": self.scale}

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Tensor:
        """The compiled loss, with errors measured in deviations of the labels."""
        y, y_pred = (
            (tf.cast(values, tf.float32) - self._scale[0]) / self._scale[1] for values in (y, y_pred)
        )
        return super().compute_loss(x, y, y_pred, sample_weight, training)

    @classmethod
    def read_training(cls, path: Path, columns: Columns, limit: int | None) -> list[Row]:
        rows = read_scored(path, columns, limit=limit)
        if len({row.label for row in rows}) < 2:
            which = f"the first {limit:,} rows all have" if limit else "every row has"
            raise FileError(path, f"{which} the score {rows[0].label:g}, so there is nothing to learn")
        return [asdict(row) for row in rows]

    @classmethod
    def for_rows(cls, checkpoint: Checkpoint, rows: Sequence[Row], **windows: Any) -> Self:
        pair, labels = rows[0]["text_pair"] is not None, np.array([row["label"] for row in rows])
        made = cls.from_pretrained(checkpoint, pair=pair, **windows)
        if made.scale:
            mean, deviation = made.scale
            if abs(labels.mean() - mean) < NEAR * deviation and 1 / NEAR < labels.std() / deviation < NEAR:
                return made
            log.info("These scores are on another scale than the model's, so it moves to theirs.")
        made.adapt(labels)
        return made

    def read(
        self, path: Path, columns: Columns, limit: int | None = None, labelled: bool = True
    ) -> list[Row]:
        rows = read_scored(path, columns, labelled=labelled, pair=self.pair, limit=limit)
        return [asdict(row) for row in rows]

    def metrics_of(self, rows: Sequence[Row], outputs: Outputs) -> dict[str, float]:
        from scipy.stats import rankdata

        true, predicted = np.array([row["label"] for row in rows], float), outputs["score"].astype(float)
        return {
            "pearson": _correlation(true, predicted),
            "spearman": _correlation(rankdata(true), rankdata(predicted)),
            "rmse": float(np.sqrt(np.mean((true - predicted) ** 2))),
        }

    def mistakes_of(self, rows: Sequence[Row], outputs: Outputs) -> list[Mistake]:
        return [
            Mistake(shown(row), f"{row['label']:g}", f"{score:g}", abs(score - row["label"]))
            for row, score in zip(rows, outputs["score"].tolist(), strict=True)
        ]

    def _logits(self, inputs: Mapping[str, Tensor], training: bool = False) -> Tensor:
        return super()._logits(inputs, training) * self._scale[1] + self._scale[0]

    def _objective(self) -> tuple[Any, list[Any]]:
        return keras.losses.MeanSquaredError(), [keras.metrics.MeanAbsoluteError("mae")]

    def _targets(self, labels: list[Any], inputs: Sequence[tf.Tensor]) -> np.ndarray:
        if not self._has_scale:
            self.adapt(labels)
        return as_numbers(labels).astype(np.float32)


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Pearson's, and 0 where one side never varies."""
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) and np.ptp(second) else 0.0
