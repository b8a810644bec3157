"""Classifying one text or a pair, with one label or any number."""

import logging
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Self, cast

import keras
import numpy as np
import tensorflow as tf

from xlnet_ernie.checkpoints.checkpoint import HeadRecord, Pooling
from xlnet_ernie.checkpoints.loading import Pretrained, load_checkpoint
from xlnet_ernie.data.columns import Columns
from xlnet_ernie.errors import FileError, UserError, suggest
from xlnet_ernie.finetuning.defaults import is_scarce
from xlnet_ernie.finetuning.head import FROZEN_ROWS, Lesson, Mistake, Outputs
from xlnet_ernie.finetuning.inheriting import inherit_labels, merged_labels
from xlnet_ernie.finetuning.linear import Fit, logistic
from xlnet_ernie.finetuning.model import TaskModel
from xlnet_ernie.finetuning.rows import Rows
from xlnet_ernie.finetuning.self_training import (
    NOISE,
    with_tokens_dropped,
)
from xlnet_ernie.finetuning.sentence_head import SentenceHead, shown
from xlnet_ernie.finetuning.tasks.classify import scoring
from xlnet_ernie.finetuning.tasks.classify.confidence import (
    PREFIX,
    Calibration,
    Familiarity,
    calibrated,
    cross_validated,
)
from xlnet_ernie.finetuning.tasks.classify.growing import MOST_LOGITS
from xlnet_ernie.finetuning.tasks.classify.priors import class_weights, name_texts, names_fit
from xlnet_ernie.finetuning.tasks.classify.scoring import members_of
from xlnet_ernie.finetuning.tasks.classify.statistics import ClassStatistics
from xlnet_ernie.finetuning.tasks.classify.unlabelled import lesson_for
from xlnet_ernie.layers.basic import Tensor, serializable
from xlnet_ernie.models.weights import Weights
from xlnet_ernie.runtime.encoder import EncoderView
from xlnet_ernie.runtime.features import by_length
from xlnet_ernie.runtime.signature import Row, with_values
from xlnet_ernie.text.characters import constant
from xlnet_ernie.training.batches import RowBatches, mapped, rows_behind

log = logging.getLogger(__name__)

TOP_LABELS = 5
ROWS_FOR_MEANS = 1_000
ROWS_FOR_STATISTICS = 100  # of a class


class _Known:
    """What a classifier knows besides its weights. Keras does not track a plain object."""

    def __init__(self, classes: int) -> None:
        self.familiarity: Familiarity | None = None
        self.threshold = 0.0  # of familiarity, for when no held-out rows give a better one
        self.class_weights = np.ones(classes)
        self.statistics: ClassStatistics | None = None
        self.learnt = np.zeros(classes, bool)  # the classes whose weights an earlier training gave


class ClassifyHead(SentenceHead):
    """Gives one of `labels` to a text, or with `multi_label` any number. Its `call` returns logits [B, C]."""

    task = reads = "classify"
    main_metric = "accuracy"
    single_pooling = "normalized"

    def __init__(
        self,
        encoder: EncoderView,
        labels: Sequence[str | int] = (),
        multi_label: bool = False,
        **settings: Any,
    ) -> None:
        if isinstance(labels, str) or len(set(map(str, labels))) < max(len(labels), 1 if multi_label else 2):
            raise UserError(f"a classifier needs a list of two or more different labels, not {labels!r}")
        super().__init__(encoder, len(labels), labels=labels, **settings)
        self.multi_label, self.learns_unlabelled = multi_label, not self.pair
        self._known = _Known(len(labels))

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

    @property
    def known(self) -> _Known:
        return self._known

    # Storing

    def stored_weights(self) -> Weights:
        familiarity, statistics = self._known.familiarity, self._known.statistics
        known = (familiarity.stored() if familiarity else {}) | (statistics.stored() if statistics else {})
        return super().stored_weights() | known

    def inherit(self, earlier: HeadRecord, weights: Weights) -> bool:
        if not inherit_labels(self, self.labels, earlier.labels, weights):
            return False
        numbers = {label: number for number, label in enumerate(earlier.labels)}
        places = [numbers.get(label, -1) for label in self.labels]
        familiarity, statistics = Familiarity.stored_in(weights), ClassStatistics.stored_in(weights)
        self._remember(familiarity and familiarity.of_classes(places))
        self._known.statistics = statistics and statistics.of_classes(places)
        self._known.learnt = np.array(places) >= 0
        return True

    def save_own_variables(self, store: Any) -> None:
        for name, values in self.stored_weights().items():
            if name.startswith(PREFIX):
                store[name] = values

    def load_own_variables(self, store: Any) -> None:
        weights = {name: store[name][...] for name in store.keys()}  # noqa: SIM118
        self._remember(Familiarity.stored_in(weights))
        self._known.statistics = ClassStatistics.stored_in(weights)

    def _remember(self, familiarity: Familiarity | None) -> None:
        self._known.familiarity = familiarity
        if familiarity:
            self._known.threshold = float(familiarity.threshold)

    # Training

    def call(self, inputs: Mapping[str, Tensor], training: bool = False) -> Tensor:
        tokens = {name: values for name, values in inputs.items() if name != "class_offsets"}
        logits = self.logits(tokens, training)
        if training and "class_offsets" in inputs:
            logits += tf.cast(inputs["class_offsets"][:, :, 0], tf.float32)
        return logits

    def fit_frozen(self, source: RowBatches) -> bool:
        """Logistic regression, with balanced classes. A telling name is one more example of its class."""
        states, members = self._sample(source, FROZEN_ROWS)
        self._known.class_weights = self._balance(source)
        self._known.threshold = cross_validated(states, members, source.seed)
        states, members = self.with_names(states, members, np.ones(self.units, bool))
        logistic(states, members, not self.multi_label, self._row_weights(source, members)).assign_to(
            self.out
        )
        return True

    def with_names(
        self, states: np.ndarray, members: np.ndarray, wanted: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows, and then the names of the `wanted` classes [C], if names lie near their classes' rows."""
        if not self.multi_label and (texts := self.hints()):
            names = self.summaries(self.source_of([{"text": text} for text in texts], labelled=False))
            if names_fit(names, states, members):
                own = np.eye(len(names), dtype=np.float32)[wanted]
                return np.concatenate([states, names[wanted]]), np.concatenate([members, own])
        return states, members

    def hints(self) -> list[str]:
        return [] if self.pair else name_texts(self.labels)

    def for_training(self, batches: tf.data.Dataset) -> tf.data.Dataset:
        """Rare classes are balanced by lowering their logits, in training only (Menon et al., 2021)."""
        if (source := rows_behind(batches)) is None:
            return batches
        if (self._known.learnt & ~members_of(self.units, source.targets).any(axis=0)).any():
            log.warning(
                "These rows lack a class that the model has learnt. `finetune --add-classes` would keep it."
            )
        weights = self._known.class_weights = self._balance(source)
        offsets = -np.log(weights, dtype=np.float32)[None, :, None]  # only a last axis is ever padded
        # One word may be all the evidence for one of several labels, or for how two texts differ.
        noisy = not (self.pair or self.takes_either or self.multi_label) and is_scarce(
            len(source.lengths), len(self.labels)
        )

        def change(inputs: dict[str, tf.Tensor], labels: tf.Tensor) -> tuple[Any, tf.Tensor]:
            if noisy:
                inputs = with_tokens_dropped(inputs, NOISE, self.encoder.tokenizer.special, source.seed)
            if offsets.any():
                inputs = inputs | {"class_offsets": tf.repeat(offsets, tf.shape(labels)[0], axis=0)}
            return inputs, labels

        return mapped(batches, change)

    def self_training(
        self,
        rows: Sequence[Row],
        pool: Sequence[Row],
        batch_size: int,
        seed: int,
        calibration: Calibration | None,
    ) -> Lesson | None:
        least_likeness = calibration.least_likeness if calibration else self._known.threshold
        return lesson_for(self, self.multi_label, rows, pool, batch_size, seed, least_likeness)

    def held_out(self, rows: Sequence[Row]) -> RowBatches:
        return self.source_of(rows)

    def calibration(self, training: RowBatches | None, held_out: RowBatches) -> Calibration:
        familiarity = (
            Familiarity.of(*self._sample(training, ROWS_FOR_MEANS)) if training else self._known.familiarity
        )
        states, members = self.summaries(held_out), members_of(self.units, held_out.targets)
        weights = self._weights_of(held_out.targets)
        return calibrated(familiarity, states, Fit.of(self.out)(states), members, weights, self.multi_label)

    def conclude(self, training: RowBatches | None, calibration: Calibration | None = None) -> bool:
        """The temperature goes into the weights, so that they give the same probabilities anywhere."""
        before, familiarity = self._known.familiarity, None
        if before and training is None:
            log.warning("`known` is now always true: `fit` renews it only on what `dataset` made, unchanged.")
        self._known.statistics = None
        if training is not None:
            rows = min(max(ROWS_FOR_STATISTICS * self.units, ROWS_FOR_MEANS), FROZEN_ROWS)
            states, members = self._sample(training, rows)
            sizes = members_of(self.units, training.targets).sum(axis=0)
            self._known.statistics = ClassStatistics.empty(self.units, states.shape[1]).merged(
                states, members, sizes
            )
            familiarity, absent = Familiarity.of(states, members, self._known.threshold), ~members.any(axis=0)
            if before:  # Classes with no rows here were learnt earlier.
                familiarity.means[absent] = before.means[absent]
                if absent.any():
                    familiarity = familiarity._replace(variance=before.variance)
            elif absent.any():
                familiarity = None
        self._remember(familiarity)
        if calibration is not None:
            self.calibrate(calibration)
        return before is not None or familiarity is not None

    def calibrate(self, calibration: Calibration) -> None:
        Fit(*(values / calibration.temperature for values in Fit.of(self.out))).assign_to(self.out)
        if familiarity := self._known.familiarity:
            self._remember(familiarity._replace(threshold=np.array(calibration.threshold, np.float32)))

    def _sample(self, source: RowBatches, rows: int) -> tuple[np.ndarray, np.ndarray]:
        """The summaries [N, D] and classes [N, C] of that many rows, or of 20 a class if those fit."""
        per_class = np.clip(MOST_LOGITS // self.units**2, 2, 20)
        places = source.sample(max(rows, per_class * self.units), evenly=True)
        return self.summaries(source, places), members_of(self.units, source.targets[places])

    def _row_weights(self, source: RowBatches, members: np.ndarray) -> np.ndarray:
        if self.multi_label:
            return np.ones(len(members))
        wanted = np.maximum(
            np.bincount(source.targets, minlength=len(self.labels)) * self._balance(source), 1
        )
        return members @ (wanted / np.maximum(members.sum(axis=0), 1))

    def _balance(self, source: RowBatches) -> np.ndarray:
        if self.multi_label:
            return np.ones(len(self.labels))
        return class_weights(np.bincount(source.targets, minlength=len(self.labels)))

    def _weights_of(self, targets: np.ndarray) -> np.ndarray:
        return np.ones(len(targets)) if self.multi_label else self._known.class_weights[targets]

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

    # Serving and scoring

    def outputs(self, values: tf.Tensor) -> dict[str, tf.Tensor]:
        names, order = _names(tuple(self.labels)), tf.math.top_k(values, len(self.labels))
        probabilities = tf.sigmoid(values) if self.multi_label else tf.nn.softmax(values)
        top = order.indices[:, :TOP_LABELS]
        top_probabilities = tf.gather(probabilities, top, batch_dims=1)
        outputs = {
            "label": tf.gather(names, top[:, 0]),
            "confidence": top_probabilities[:, 0],
            "probabilities": probabilities,
            "top_labels": tf.gather(names, top),
            "top_probabilities": top_probabilities,
        }
        if self.multi_label:
            outputs["selected"] = values > 0
            outputs["labels"] = tf.where(order.values > 0, tf.gather(names, order.indices), "")
            outputs["count"] = tf.reduce_sum(tf.cast(values > 0, tf.int32), axis=1)
        return outputs

    def _serve(self, text: tf.Tensor, text_pair: tf.Tensor | None = None) -> dict[str, tf.Tensor]:
        features, truncated = self.encoder.features([text] if text_pair is None else [text, text_pair])
        states = by_length(self.states, features, self.encoder.backbone.config.width)
        return self.answers(states) | {"truncated": truncated}

    def answers(self, states: tf.Tensor) -> dict[str, tf.Tensor]:
        outputs = super().answers(states)
        # With no class means, as for a head that was trained elsewhere, only the confidence is left.
        measure, confidence = self._known.familiarity, outputs["confidence"]
        familiarity = measure(states, confidence) if measure else tf.identity(confidence)
        known = familiarity >= (measure.threshold if measure else 0.0)
        return outputs | {"familiarity": familiarity, "known": known}

    def metrics_of(self, rows: Sequence[Row], outputs: Outputs) -> dict[str, float]:
        error = scoring.calibration_error(outputs["confidence"], self._is_right(rows, outputs))
        return scoring.overall(*self._decisions(rows, outputs)) | {"ece": error}

    @property
    def score_name(self) -> str:
        return "balanced accuracy" if self._known.class_weights.max() > 1 else "accuracy"

    def score_of(self, rows: Sequence[Row], outputs: Outputs) -> float:
        """Rows weigh as in training, so that ignoring the rare classes does not pay."""
        true, predicted = self._decisions(rows, outputs)
        right = (true == predicted).reshape(len(rows), -1).all(axis=1)
        return float(np.average(right, weights=self._weights_of(true)))

    def classes_of(self, rows: Sequence[Row], outputs: Outputs) -> dict[str, dict[str, float]]:
        return scoring.by_class(*self._decisions(rows, outputs), self.labels)

    def unused_in(self, outputs: Outputs) -> set[str]:
        return set(self.labels).difference(outputs["labels" if self.multi_label else "label"].ravel())

    def coverage_of(self, rows: Sequence[Row], outputs: Outputs) -> list[tuple[float, float, float]]:
        return scoring.coverage(outputs["confidence"], self._is_right(rows, outputs))

    def _decisions(self, rows: Sequence[Row], outputs: Outputs) -> tuple[np.ndarray, np.ndarray]:
        true = self.targets([row["label"] for row in rows]).astype(int)
        return true, outputs["selected"] if self.multi_label else outputs["probabilities"].argmax(axis=1)

    def _is_right(self, rows: Sequence[Row], outputs: Outputs) -> np.ndarray:
        """Whether each row has its likeliest label."""
        members = members_of(self.units, self.targets([row["label"] for row in rows]))
        return members[np.arange(len(rows)), outputs["probabilities"].argmax(axis=1)] > 0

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
        mem_len: int | None = None,
    ) -> Self:
        """From a folder or a hub name. A classifier keeps settings not given, and each label's weights."""
        checkpoint = load_checkpoint(model)
        if labels is None and not checkpoint.head_of(ClassifyHead.task):
            raise UserError(checkpoint.refusal or "this model is not a classifier yet: give its `labels`")
        settings = {"labels": labels, "pair": pair, "multi_label": multi_label, "pooling": pooling}
        return cls.with_head(
            checkpoint,
            ClassifyHead,
            max_length=max_length,
            max_windows=max_windows,
            mem_len=mem_len,
            **settings,
        )

    def classify(self, texts: Iterable[str], text_pairs: Iterable[str] | None = None) -> Outputs:
        """What an export serves: `label`, `confidence` and `known` [B], `probabilities` [B, C], and more."""
        return self._answer_texts(texts, text_pairs)

    def calibrate(
        self, texts: Iterable[str], labels: Iterable[Any], *, text_pairs: Iterable[str] | None = None
    ) -> None:
        """Fit `confidence` and `known` to labelled texts that were not trained on. No `label` changes."""
        head, inputs = cast(ClassifyHead, self.head), self._texts(texts, text_pairs)
        rows = with_values(head.signature_for(inputs).rows(inputs), "label", labels, "labels")
        head.calibrate(head.calibration(None, head.held_out(rows)))
        self.forget_graphs()


@lru_cache(maxsize=64)
def _names(labels: tuple[str, ...]) -> tf.Tensor:
    """One tensor for every signature that reads it, so that an export stores it once."""
    return constant(np.array(labels, object), tf.string)
