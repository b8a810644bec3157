"""`SentenceHead`: most of a task that gives one answer to a whole text or pair."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf
from keras import ops

from xlnet_ernie.checkpoints.checkpoint import HeadRecord, Pooling
from xlnet_ernie.errors import UserError
from xlnet_ernie.finetuning.head import Head
from xlnet_ernie.layers.basic import Linear, Tensor
from xlnet_ernie.layers.randomness import Dropout
from xlnet_ernie.progress import Progress
from xlnet_ernie.runtime.encoder import EncoderView, Streamed
from xlnet_ernie.runtime.features import by_length, padded
from xlnet_ernie.runtime.signature import Row, Signature, in_chunks
from xlnet_ernie.training.batches import RowBatches

Batcher = Callable[[tf.Tensor], dict[str, tf.Tensor]]  # from row numbers to a head's inputs


class SentenceHead(Head):
    """A linear layer on a text's summary, giving [B, `units`]. A task adds its loss, outputs and metrics.

    `pooling` makes the summary: "cls" through the backbone's pooler, "mean", or "normalized".
    """

    units = 1
    single_pooling: ClassVar[Pooling | None] = None  # the default for one text, if that is not `pooling`

    def __init__(self, encoder: EncoderView, units: int | None = None, **settings: Any) -> None:
        if not (settings.get("pooling") or settings.get("pair") or self.pair):
            settings["pooling"] = self.single_pooling
        super().__init__(encoder, **settings)
        config, dtype = encoder.backbone.config, self.dtype_policy
        self.units, self.reads_pooler = units or self.units, self.pooling == "cls"
        self.dropout = Dropout(config.dropout, dtype=dtype)
        self.out = Linear(config.width, self.units, stddev=config.initializer_range, dtype=dtype)

    @classmethod
    def reads_summary(cls) -> bool:
        """Whether it sees text only through its summary, and so can read any number of windows or pieces."""
        own = [x for x in cls.__mro__ if issubclass(x, Head) and not x.__module__.startswith("xlnet_ernie.")]
        return not any(name in vars(x) for x in own for name in ("call", "logits", "states", "signature"))

    def call(self, inputs: Mapping[str, Tensor], training: bool = False) -> Tensor:
        return self.logits(inputs, training)

    def logits(self, inputs: Mapping[str, Tensor], training: bool = False) -> Tensor:
        """[B, units] float32."""
        return self.logits_of(SentenceHead.states(self, inputs, training), training)

    def states(self, inputs: Mapping[str, Tensor], training: bool = False) -> Tensor:
        """[B, D]: each text's summary."""
        summary = self.encoder.summarize(inputs, self.pooling, training)
        return self.encoder.backbone.pool(summary) if self.reads_pooler else summary

    def logits_of(self, states: Tensor, training: bool = False) -> Tensor:
        return ops.cast(self.out(self.dropout(states, training=training)), "float32")

    def summaries(self, source: RowBatches, places: np.ndarray | None = None) -> np.ndarray:
        """[N, D]: the `states` of all rows, or of those at the ascending `places`."""
        places = np.arange(len(source.lengths)) if places is None else places
        found = np.empty((len(places), self.encoder.backbone.config.width), np.float32)
        with Progress("Encoding", len(places), "rows", brief=True) as progress:
            for some, states, _ in self.frozen_states(source, places):
                found[np.searchsorted(places, some)] = states
                progress.advance(len(some))
        return found

    def source_of(self, rows: Sequence[Row], labelled: bool = True) -> RowBatches:
        """Rows for `summaries`."""
        targets = self.targets([row["label"] for row in rows]) if labelled else None
        return RowBatches(*self._tokenized(rows)[:2], 1, targets=targets)

    def targets(self, labels: list[Any]) -> np.ndarray:
        """What the loss compares `call`'s values with, a row for each label. By default, numbers [B, 1]."""
        return as_numbers(labels).astype(np.float32)

    def outputs(self, values: tf.Tensor) -> dict[str, tf.Tensor]:
        """What is served, from what `call` returns."""
        return {"score": values[:, 0]}

    @classmethod
    def settings_for(cls, rows: Sequence[Row], earlier: HeadRecord | None) -> dict[str, Any]:
        return {"pair": rows[0].get("text_pair") is not None}

    def signature(self) -> Signature:
        return Signature(("text", "text_pair") if self.pair else ("text",), self._serve)

    def streamed(self) -> Streamed | None:
        """A pair has no one text that grows."""
        plain = self.reads_summary() and not self.pair
        return Streamed(self.encoder, self.pooling, self._of_summaries) if plain else None

    def answers(self, states: tf.Tensor) -> dict[str, tf.Tensor]:
        """What is served for texts with these `states` [B, D], in float32."""
        return self.outputs(self.logits_of(tf.cast(states, self.compute_dtype)))

    def _of_summaries(self, summaries: tf.Tensor) -> dict[str, tf.Tensor]:
        states = self.encoder.backbone.pool(summaries) if self.reads_pooler else summaries
        return self.answers(tf.cast(states, tf.float32))

    def batches(
        self, rows: Sequence[Row], batch_size: int = 32, shuffle: bool = True, seed: int = 0
    ) -> tf.data.Dataset:
        """Rows without a label give inputs alone."""
        batch, lengths, truncated = self._tokenized(rows)
        self.report_truncation(int(np.sum(truncated)), len(rows))
        if "label" not in rows[0]:
            return RowBatches(batch, lengths, batch_size, shuffle, seed).dataset()
        self.check_vocabulary(rows)
        targets = tf.constant(self.targets([row["label"] for row in rows]))

        def labelled(places: tf.Tensor) -> tuple[Any, tf.Tensor]:
            return batch(places), tf.gather(targets, places)

        return RowBatches(labelled, lengths, batch_size, shuffle, seed, targets.numpy()).dataset()

    def _serve(self, text: tf.Tensor, text_pair: tf.Tensor | None = None) -> dict[str, tf.Tensor]:
        features, truncated = self.encoder.features([text] if text_pair is None else [text, text_pair])
        return self.outputs(by_length(self, features, self.units)) | {"truncated": truncated}

    def _tokenized(self, rows: Sequence[Row]) -> tuple[Batcher, tf.Tensor, tf.Tensor]:
        """How to make a batch of some rows, and for each row its length and whether it is cut."""
        signature = self.signature_for(rows[0] if rows else {})
        features, truncated = in_chunks(
            lambda some: self.encoder.features(signature.tensors_of(some)), rows, signature
        )
        return lambda places: padded(features, places), features["token_ids"].row_lengths(), truncated


def shown(row: Row) -> str:
    """A row's text or pair, for a list of mistakes."""
    return row["text"] if row.get("text_pair") is None else f"{row['text']}\n{row['text_pair']}"


def as_numbers(labels: Sequence[Any]) -> np.ndarray:
    """[B, 1] float64, of values that float32 can hold."""
    largest = float(np.finfo(np.float32).max)
    for number, label in enumerate(labels):
        try:
            fits = abs(float(label)) <= largest
        except (TypeError, ValueError, OverflowError):
            fits = False
        if not fits:
            raise UserError(f"label {number} is {label!r}, not a finite number")
    return np.fromiter(map(float, labels), float)[:, None]
