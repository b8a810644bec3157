"""Classifying one text or a pair, with one label or any number."""

import logging
import warnings
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from xlnet_ernie.checkpoints.checkpoint import Checkpoint, HeadRecord
from xlnet_ernie.checkpoints.loading import Pretrained, load_checkpoint
from xlnet_ernie.data.examples import Columns, read_examples
from xlnet_ernie.errors import FileError, UserError, suggest
from xlnet_ernie.finetuning.model import Mistake, Outputs
from xlnet_ernie.finetuning.tasks.sentences import SentenceModel, shown
from xlnet_ernie.layers.basic import serializable
from xlnet_ernie.models.backbone import Backbone
from xlnet_ernie.models.weights import Weights, get_weights
from xlnet_ernie.runtime.encoder import Row
from xlnet_ernie.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)


@serializable
class TextClassifier(SentenceModel):
    """Gives one of `labels` to a text, or with `multi_label` any number. Its `call` returns logits [B, C].

    In a dataset, a label is its name, or its index if no name is a number.
    """

    task = "classify"
    main_metric = "accuracy"

    def __init__(
        self,
        backbone: Backbone,
        tokenizer: Tokenizer,
        labels: Sequence[str | int],
        pair: bool = False,
        max_length: int | None = None,
        multi_label: bool = False,
        **kwargs: Any,
    ) -> None:
        names = tuple(map(str, labels))
        if isinstance(labels, str) or len(set(names)) < max(len(names), 2):
            raise UserError(f"a classifier needs a list of two or more different labels, not {labels!r}")
        super().__init__(backbone, tokenizer, pair=pair, units=len(names), max_length=max_length, **kwargs)
        self.labels, self.multi_label = names, multi_label
        self._learnt = np.zeros(len(names), bool)  # the classes whose weights an earlier training gave

    @classmethod
    def from_pretrained(
        cls,
        model: Pretrained,
        labels: Sequence[str | int] | None = None,
        *,
        pair: bool | None = None,
        multi_label: bool | None = None,
        max_length: int | None = None,
        max_windows: int | None = None,
    ) -> Self:
        """From a folder or a hub name. A classifier keeps settings not given, and each label's weights."""
        checkpoint = load_checkpoint(model)
        if earlier := cls._earlier(checkpoint):
            labels = earlier.labels if labels is None else labels
            pair = earlier.pair if pair is None else pair
            multi_label = earlier.options.get("multi_label") if multi_label is None else multi_label
        elif labels is None:
            raise UserError("this model is not a classifier yet: give its `labels`")
        return cls._restored(
            checkpoint, max_length, max_windows, labels=labels, pair=bool(pair), multi_label=bool(multi_label)
        )

    def classify(self, texts: Iterable[str], text_pairs: Iterable[str] | None = None) -> Outputs:
        """What an export serves: `label` [B], `probabilities` [B, C], `truncated`, perhaps `selected`."""
        return self.answer("serving_default", **self._named(texts, text_pairs))

    def settings(self) -> dict[str, Any]:
        options = {"multi_label": True} if self.multi_label else {}
        return {**super().settings(), "labels": self.labels, "options": options}

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "labels": list(self.labels), "multi_label": self.multi_label}

    def description(self) -> dict[str, Any]:
        return {**super().description(), "labels": list(self.labels)}

    @classmethod
    def read_training(cls, path: Path, columns: Columns, limit: int | None) -> list[Row]:
        rows: list[Row] = [asdict(example) for example in read_examples(path, columns, limit=limit)]
        if len(labels := {label for row in rows for label in cls.labels_of(row)}) < 2:
            which = f"the first {limit:,} rows all have" if limit else "every row has"
            found = f"the label {labels.pop()!r}" if labels else "no label"
            raise FileError(path, f"{which} {found}, and a classifier needs two")
        return rows

    @classmethod
    def for_rows(cls, checkpoint: Checkpoint, rows: Sequence[Row], **windows: Any) -> Self:
        found = {str(label) for row in rows for label in cls.labels_of(row)}
        labels = sorted(found, key=lambda x: x.zfill(20) if x.isdecimal() else x)
        pair, multi_label = rows[0]["text_pair"] is not None, not isinstance(rows[0]["label"], str)
        if (earlier := cls._earlier(checkpoint)) and not found.isdisjoint(earlier.labels):
            added = [label for label in labels if label not in earlier.labels]
            labels, multi_label = [*earlier.labels, *added], multi_label or "multi_label" in earlier.options
            if added or len(found) < len(labels):
                log.info(
                    "The model keeps its %d classes (not in this file: %d) and gains %d. "
                    "For this file's classes alone, pass --new-head.",
                    *(len(earlier.labels), len(labels) - len(found), len(added)),
                )
        return cls.from_pretrained(checkpoint, labels, pair=pair, multi_label=multi_label, **windows)

    @classmethod
    def labels_of(cls, row: Row) -> Iterable[Hashable]:
        return [row["label"]] if isinstance(row["label"], str) else row["label"]

    def read(
        self, path: Path, columns: Columns, limit: int | None = None, labelled: bool = True
    ) -> list[Row]:
        kind = {"pair": self.pair, "multi_label": self.multi_label}
        examples = read_examples(
            path, columns, labelled=labelled, known_labels=self.labels, limit=limit, **kind
        )
        return [asdict(example) for example in examples]

    def metrics_of(self, rows: Sequence[Row], outputs: Outputs) -> dict[str, float]:
        from sklearn import metrics

        true = self._targets([row["label"] for row in rows], ()).astype(int)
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

    def _kept_head(self, earlier: HeadRecord, weights: Weights) -> Weights | None:
        self._learnt = np.isin(self.labels, earlier.labels)
        if not self._learnt.any():
            return None
        order = [earlier.labels.index(label) for label in self.labels if label in earlier.labels]
        head = get_weights(self.head)
        for name, weight in head.items():
            weight[..., self._learnt] = weights[name][..., order]
        return head

    def _objective(self) -> tuple[Any, list[Any]]:
        if self.multi_label:
            return keras.losses.BinaryCrossentropy(True), [keras.metrics.BinaryAccuracy(threshold=0.0)]
        accuracy = keras.metrics.SparseCategoricalAccuracy("accuracy")
        return keras.losses.SparseCategoricalCrossentropy(from_logits=True), [accuracy]

    def _targets(self, labels: list[Any], inputs: Sequence[tf.Tensor]) -> np.ndarray:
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

    def _outputs(self, values: tf.Tensor) -> dict[str, tf.Tensor]:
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

    def _class_of(self, label: Any) -> int:
        if str(label) in self.labels:
            return self.labels.index(str(label))
        is_index = isinstance(label, int | np.integer) and not any(name.isdecimal() for name in self.labels)
        if is_index and 0 <= int(label) < len(self.labels):
            return int(label)
        if isinstance(label, list | tuple | set) and not self.multi_label:
            raise UserError(f"{label!r} is a list of labels: make the model with `multi_label=True`")
        raise UserError(f"unknown label {label!r}. {suggest(str(label), self.labels)}")
