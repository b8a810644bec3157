"""Classifying one text or a pair, with one label or any number."""

import warnings
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from xlnet_ernie.checkpoints.checkpoint import HeadRecord, Pooling
from xlnet_ernie.checkpoints.loading import Pretrained, load_checkpoint
from xlnet_ernie.data.columns import Columns
from xlnet_ernie.errors import FileError, UserError, suggest
from xlnet_ernie.finetuning.head import Mistake, Outputs, SentenceHead, inherit_labels, merged_labels, shown
from xlnet_ernie.finetuning.model import TaskModel
from xlnet_ernie.finetuning.rows import Rows
from xlnet_ernie.layers.basic import serializable
from xlnet_ernie.models.weights import Weights
from xlnet_ernie.runtime.encoder import EncoderView
from xlnet_ernie.runtime.signature import Row


class ClassifyHead(SentenceHead):
    """Gives one of `labels` to a text, or with `multi_label` any number. Its `call` returns logits [B, C]."""

    task = reads = "classify"
    main_metric = "accuracy"

    def __init__(
        self,
        encoder: EncoderView,
        labels: Sequence[str | int] = (),
        multi_label: bool = False,
        **settings: Any,
    ) -> None:
        if isinstance(labels, str) or len(set(map(str, labels))) < max(len(labels), 2):
            raise UserError(f"a classifier needs a list of two or more different labels, not {labels!r}")
        super().__init__(encoder, len(labels), labels=labels, **settings)
        self.multi_label = multi_label

    @classmethod
    def read_training(cls, path: Path, columns: Columns, limit: int | None) -> Rows:
        rows = super().read_training(path, columns, limit)
        if len(labels := {label for row in rows for label in cls.labels_of(row)}) < 2:
            which = f"the first {limit:,} rows all have" if limit else "every row has"
            found = f"the label {labels.pop()!r}" if labels else "no label"
            raise FileError(path, f"{which} {found}, and a classifier needs two")
        return rows

    @classmethod
    def labels_of(cls, row: Row) -> Iterable[Hashable]:
        return [row["label"]] if isinstance(row["label"], str) else row["label"]

    @classmethod
    def settings_for(cls, rows: Sequence[Row], earlier: HeadRecord | None) -> dict[str, Any]:
        found = {str(label) for row in rows for label in cls.labels_of(row)}
        labels = sorted(found, key=lambda x: x.zfill(20) if x.isdecimal() else x)
        multi_label = not isinstance(rows[0]["label"], str)
        if earlier and not found.isdisjoint(earlier.labels):
            labels = merged_labels(labels, earlier, "classes")
            multi_label |= bool(earlier.options.get("multi_label"))
        return super().settings_for(rows, earlier) | {"labels": labels, "multi_label": multi_label}

    def options(self) -> dict[str, Any]:
        return {"multi_label": self.multi_label}

    def inherit(self, earlier: HeadRecord, weights: Weights) -> bool:
        return inherit_labels(self, earlier, weights)

    def loss(self) -> keras.Loss:
        if self.multi_label:
            return keras.losses.BinaryCrossentropy(from_logits=True)
        return keras.losses.SparseCategoricalCrossentropy(from_logits=True)

    def training_metrics(self) -> list[Any]:
        if self.multi_label:
            return [keras.metrics.BinaryAccuracy(threshold=0.0)]
        return [keras.metrics.SparseCategoricalAccuracy("accuracy")]

    def targets(self, labels: list[Any]) -> np.ndarray:
        if not self.multi_label:
            return np.array([self._class_of(label) for label in labels], np.int32)
        targets = np.zeros((len(labels), len(self.labels)), np.float32)
        for number, some in enumerate(labels):
            listed = [some] if isinstance(some, str) or not isinstance(some, Iterable) else list(some)
            classes = [self._class_of(label) for label in listed]
            if len(set(classes)) < len(classes) == len(self.labels):
                raise UserError(f"row {number} has the labels {some!r}. Give names, not zeros and ones.")
            targets[number, classes] = 1
        return targets

    def outputs(self, values: tf.Tensor) -> dict[str, tf.Tensor]:
        names = tf.constant(self.labels)
        if not self.multi_label:
            probabilities = tf.nn.softmax(values)
            return {"label": tf.gather(names, tf.argmax(probabilities, 1)), "probabilities": probabilities}
        selected, order = values > 0, tf.math.top_k(values, len(self.labels))
        return {
            "label": tf.gather(names, order.indices[:, 0]),
            "selected": selected,
            "probabilities": tf.sigmoid(values),
            "labels": tf.where(order.values > 0, tf.gather(names, order.indices), ""),
            "count": tf.reduce_sum(tf.cast(selected, tf.int32), axis=1),
        }

    def metrics_of(self, rows: Sequence[Row], outputs: Outputs) -> dict[str, float]:
        from sklearn import metrics

        true = self.targets([row["label"] for row in rows]).astype(int)
        predicted = outputs["selected"] if self.multi_label else outputs["probabilities"].argmax(axis=1)
        # A label that is neither in the file nor predicted has no F1.
        seen = np.flatnonzero((true | predicted).any(axis=0)) if self.multi_label else None
        averages = {"f1": "macro"} | ({"micro_f1": "micro"} if self.multi_label else {})
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # about a file with one class
            f1 = {
                name: metrics.f1_score(true, predicted, labels=seen, average=average)
                for name, average in averages.items()
            }
            accuracy = metrics.accuracy_score(true, predicted)
            mcc = metrics.matthews_corrcoef(true.ravel(), predicted.ravel())
        return {name: float(np.nan_to_num(x)) for name, x in {"accuracy": accuracy, **f1, "mcc": mcc}.items()}

    def confusion_of(self, rows: Sequence[Row], outputs: Outputs) -> list[tuple[str, str]]:
        if self.multi_label:
            return []
        return [(row["label"], label) for row, label in zip(rows, outputs["label"], strict=True)]

    def mistakes_of(self, rows: Sequence[Row], outputs: Outputs) -> list[Mistake]:
        mistakes, names = [], np.array(self.labels, object)
        for number, (row, probabilities) in enumerate(zip(rows, outputs["probabilities"], strict=True)):
            true = np.array([name in self.labels_of(row) for name in names])
            found = outputs["selected"][number] if self.multi_label else names == outputs["label"][number]
            if (true != found).any():
                badness = float(np.abs(true - probabilities).sum())
                mistakes.append(Mistake(shown(row), ", ".join(names[true]), ", ".join(names[found]), badness))
        return mistakes

    def _class_of(self, label: Any) -> int:
        if str(label) in self.labels:
            return self.labels.index(str(label))
        is_index = isinstance(label, int | np.integer) and not any(name.isdecimal() for name in self.labels)
        if is_index and 0 <= int(label) < len(self.labels):
            return int(label)
        if isinstance(label, list | tuple | set) and not self.multi_label:
            raise UserError(f"{label!r} is a list of labels: make the model with `multi_label=True`")
        raise UserError(f"unknown label {label!r}. {suggest(str(label), self.labels)}")


@serializable
class TextClassifier(TaskModel):
    """Gives one of `labels` to a text, or with `multi_label` any number. Its `call` returns logits [B, C].

    In a dataset, a label is its name, or its index if no name is a number.
    """

    head_type = ClassifyHead

    @classmethod
    def from_pretrained(  # type: ignore[override]
        cls,
        model: Pretrained,
        labels: Sequence[str | int] | None = None,
        *,
        pair: bool | None = None,
        multi_label: bool | None = None,
        pooling: Pooling | None = None,
        max_length: int | None = None,
        max_windows: int | None = None,
    ) -> Self:
        """From a folder or a hub name. A classifier keeps settings not given, and each label's weights."""
        checkpoint = load_checkpoint(model)
        if labels is None and not checkpoint.head_of(ClassifyHead.task):
            raise UserError("this model is not a classifier yet: give its `labels`")
        settings = {"labels": labels, "pair": pair, "multi_label": multi_label, "pooling": pooling}
        return cls.with_head(
            checkpoint, ClassifyHead, max_length=max_length, max_windows=max_windows, **settings
        )

    def classify(self, texts: Iterable[str], text_pairs: Iterable[str] | None = None) -> Outputs:
        """What an export serves: `label` [B], `probabilities` [B, C], `truncated`, perhaps `selected`."""
        return self.answer("serving_default", **self._texts(texts, text_pairs))
