"""What the tasks share that give one answer for a whole text or pair."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from xlnet_ernie.errors import UserError
from xlnet_ernie.finetuning.model import TaskModel
from xlnet_ernie.layers.basic import Tensor
from xlnet_ernie.models.backbone import Backbone
from xlnet_ernie.models.heads import ClassHead
from xlnet_ernie.runtime.encoder import Row
from xlnet_ernie.runtime.features import by_length, padded
from xlnet_ernie.runtime.signature import Signature
from xlnet_ernie.runtime.windows import summarize
from xlnet_ernie.text.tokenizer import Tokenizer
from xlnet_ernie.training.batches import RowBatches

ABSENT = -1e9  # the logit of a class or an option that takes no part
Batcher = Callable[[tf.Tensor], dict[str, tf.Tensor]]  # from row numbers to the model's inputs


class SentenceModel(TaskModel):
    """A linear head on the pooled CLS token. A task adds its targets, loss, outputs and metrics."""

    def __init__(
        self,
        backbone: Backbone,
        tokenizer: Tokenizer,
        *,
        pair: bool = True,
        units: int = 1,
        max_length: int | None = None,
        max_windows: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(backbone, tokenizer, max_length, max_windows, **kwargs)
        self.pair, self._units = pair, units
        self.head = ClassHead(backbone.config, units, pooled=True, dtype=self.dtype_policy)

    def settings(self) -> dict[str, Any]:
        return {"pair": self.pair}

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "pair": self.pair}

    @tf.autograph.experimental.do_not_convert  # rewriting the layers' source only makes tracing slow
    def call(self, inputs: Mapping[str, Tensor], training: bool = False) -> Tensor:
        return self._logits(inputs, training)

    def compile(self, optimizer: Any = "adamw", loss: Any = None, metrics: Any = None, **kwargs: Any) -> None:
        """As Keras's, with the task's loss and metrics as defaults."""
        own_loss, own_metrics = self._objective()
        metrics = own_metrics if metrics is None else metrics
        super().compile(optimizer=optimizer, loss=loss or own_loss, metrics=metrics, **kwargs)
        if self.max_windows > 1 and (self.static_shapes or self.backbone.recompute):
            raise UserError("XLA, TPUs and recomputation work on one window only: leave out max_windows")

    def dataset(
        self,
        texts: Iterable[str],
        labels: Iterable[Any] | None = None,
        *,
        text_pairs: Iterable[str] | None = None,
        batch_size: int = 32,
        shuffle: bool | None = None,
        seed: int = 0,
    ) -> tf.data.Dataset:
        """Batches for `fit`, `evaluate` and `predict`.

        With labels, and unless `shuffle` is false, rows are shuffled and batched with others of like length.
        `predict` still answers in the order of the rows.
        """
        return self._dataset(self._named(texts, text_pairs), labels, batch_size, shuffle, seed)

    def training_data(self, rows: Sequence[Row], batch_size: int, seed: int) -> tf.data.Dataset:
        inputs = {name: [row[name] for row in rows] for name in self._signature().inputs}
        return self._dataset(inputs, [row["label"] for row in rows], batch_size, True, seed)

    def signatures(self) -> dict[str, Signature]:
        return {**super().signatures(), "serving_default": self._signature()}

    def _objective(self) -> tuple[Any, list[Any]]:
        """The default loss and metrics."""
        raise NotImplementedError

    def _targets(self, labels: list[Any], inputs: Sequence[tf.Tensor]) -> np.ndarray:
        """What the loss compares the model's outputs with, a row for each label."""
        raise NotImplementedError

    def _outputs(self, values: tf.Tensor) -> dict[str, tf.Tensor]:
        """What is served, from what `call` returns."""
        return {"score": values[:, 0]}

    def _logits(self, inputs: Mapping[str, Tensor], training: bool = False) -> Tensor:
        summary = summarize(self.backbone, inputs, "cls", self.mem_len, training)
        return self.head(summary, backbone=self.backbone, training=training)

    def _signature(self) -> Signature:
        return Signature(("text", "text_pair") if self.pair else ("text",), self._serve)

    def _serve(self, text: tf.Tensor, text_pair: tf.Tensor | None = None) -> dict[str, tf.Tensor]:
        features, truncated = self.features([text] if text_pair is None else [text, text_pair])
        return self._outputs(by_length(self, features, self._units)) | {"truncated": truncated}

    def _named(self, texts: Iterable[str], text_pairs: Iterable[str] | None) -> dict[str, Iterable[str]]:
        if self.pair and text_pairs is None:
            raise UserError("this model reads pairs: give `text_pairs` too")
        if text_pairs is not None and not self.pair:
            raise UserError("this model reads single texts: make it with `pair=True` for pairs")
        return {"text": texts} if text_pairs is None else {"text": texts, "text_pair": text_pairs}

    def _prepare(self, inputs: Sequence[tf.Tensor]) -> tuple[Batcher, tf.Tensor, tf.Tensor]:
        """How to make a batch of some rows, and for each row its length and whether it is cut."""
        features, truncated = self.features(inputs)
        return lambda rows: padded(features, rows), features["token_ids"].row_lengths(), truncated

    def _dataset(
        self,
        inputs: Mapping[str, Iterable[Any]],
        labels: Iterable[Any] | None,
        batch_size: int,
        shuffle: bool | None,
        seed: int,
    ) -> tf.data.Dataset:
        tensors = self._signature().tensors(inputs)
        count = len(tensors[0])
        labels = None if labels is None else list(labels)
        if labels is not None and len(labels) != count:
            raise UserError(f"there are {count:,} texts and {len(labels):,} labels")
        batch, lengths, truncated = self._prepare(tensors)
        self.report_truncation(int(np.sum(truncated)), count)
        if not labels:  # With no rows at all, this refuses before a regressor could adapt to none.
            return RowBatches(batch, lengths, batch_size, bool(shuffle), seed).dataset()
        self._check_vocabulary(tensors)
        targets = tf.constant(self._targets(labels, tensors))
        return RowBatches(
            lambda rows: (batch(rows), tf.gather(targets, rows)),
            *(lengths, batch_size, shuffle is None or shuffle, seed, targets.numpy()),
        ).dataset()


def shown(row: Row) -> str:
    """A row's text or pair, for a list of mistakes."""
    return row["text"] if row.get("text_pair") is None else f"{row['text']}\n{row['text_pair']}"


def as_numbers(labels: Sequence[Any]) -> np.ndarray:
    """[B, 1] float64, of values that float32 can hold."""
    for number, label in enumerate(labels):
        try:
            fits = abs(float(label)) <= float(np.finfo(np.float32).max)
        except (TypeError, ValueError, OverflowError):
            fits = False
        if not fits:
            raise UserError(f"label {number} is {label!r}, not a finite number")
    return np.array([[float(label)] for label in labels])
