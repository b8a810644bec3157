"""What a fine-tuning task is: a head that brings its reader, targets, loss, served outputs and metrics.

`Head` leaves all of those open. `SentenceHead` fills most of them in, for one answer to a whole text or pair.
"""

import hashlib
import inspect
import logging
import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, get_args

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from xlnet_ernie.checkpoints.checkpoint import HeadRecord, Pooling
from xlnet_ernie.data.columns import Columns
from xlnet_ernie.data.readers import reader_of
from xlnet_ernie.data.repeats import normalised
from xlnet_ernie.errors import FileError, UserError
from xlnet_ernie.finetuning.rows import Rows
from xlnet_ernie.layers.basic import Linear, Tensor
from xlnet_ernie.layers.randomness import Dropout
from xlnet_ernie.models.weights import Weights, get_weights, set_weights
from xlnet_ernie.progress import Progress
from xlnet_ernie.runtime.encoder import EncoderView
from xlnet_ernie.runtime.features import TOKENS_PER_CHUNK, by_length, padded
from xlnet_ernie.runtime.signature import Row, Signature, in_chunks
from xlnet_ernie.text.coverage import MAX_UNKNOWN, check_unknown_share
from xlnet_ernie.training.batches import RowBatches

log = logging.getLogger(__name__)

ABSENT = -1e9  # the logit of a class or an option that takes no part
LABELS_NAMED = 5
TEXTS_SAMPLED, CHARACTERS_SAMPLED = 2_000, 1_000  # to count unknown tokens in
FROZEN_ROWS = 4_000  # that a linear head is fitted to
Outputs = Mapping[str, np.ndarray]  # of a head's signature, with a row for each row asked about
Batcher = Callable[[tf.Tensor], dict[str, tf.Tensor]]  # from row numbers to a head's inputs


class Mistake(NamedTuple):
    """A wrong answer, as a report shows it. Of one model's mistakes, the worst has the highest `badness`."""

    text: str
    expected: str
    predicted: str
    badness: float
    rows: tuple[int, ...] = ()  # their numbers in the file, which `review` fills in


class Lesson(NamedTuple):
    """Batches with targets of another kind than the head's own, and the loss for them."""

    batches: tf.data.Dataset
    loss: Any


class Head(keras.Layer):
    """A fine-tuning task. Its `call` takes a batch's inputs, and runs the backbone through `encoder`.

    A subclass makes its layers in `__init__`. All its weights are stored with it, trainable or not.
    Any further arguments of `__init__` are stored too, if `options` returns them.
    """

    task: ClassVar[str]  # its name in a model folder
    reads: ClassVar[str | None] = None  # the built-in task whose files it takes, unless it has a `read_file`
    main_metric: ClassVar[str]  # the key of `metrics_of` that is shown first: higher is better
    loss_weights: ClassVar[dict[str, float] | None] = None  # if `loss` is a dictionary
    padding_label: ClassVar[int | None] = None  # where there is a label for each token
    pair = False
    pooling: Pooling = "cls"
    reads_pooler = False
    learns_unlabelled = False  # whether it has `self_training`
    static_shapes = False  # whether training steps must have them
    max_unknown = MAX_UNKNOWN  # the share of a labelled dataset's tokens that may be unknown

    def __init__(
        self,
        encoder: EncoderView,
        *,
        name: str | None = None,
        labels: Sequence[str | int] = (),
        pair: bool = False,
        pooling: Pooling | None = None,
    ) -> None:
        super().__init__(name=name or self.task, dtype=encoder.backbone.dtype_policy)
        self.encoder, self.labels = encoder, tuple(map(str, labels))
        self.pair, self.pooling = pair or self.pair, pooling or self.pooling
        if self.pooling not in get_args(Pooling):
            raise UserError(f'pooling is "cls", "mean" or "normalized", not {self.pooling!r}')
        self._new_weights: int | None = None  # their checksum
        self._frozen_graph = cache(self._trace_states)
        self.built = True

    # Reading

    @classmethod
    def read_file(
        cls, path: Path, columns: Columns, labelled: bool = True, limit: int | None = None, **known: Any
    ) -> Iterable[Any]:
        """A dictionary or a dataclass for each row. `known` is what a head holds the file to."""
        if cls.reads is None:
            raise UserError(f"{cls.__name__} reads no files: give it `reads` or `read_file`")
        read = reader_of(cls.reads)
        taken = {name: value for name, value in known.items() if name in inspect.signature(read).parameters}
        return read(path, columns, labelled=labelled, limit=limit, **taken).announced()

    @classmethod
    def read_training(cls, path: Path, columns: Columns, limit: int | None) -> Rows:
        """A training file. A task may refuse one that has nothing to teach."""
        if not (rows := Rows(cls.read_file(path, columns, True, limit, pair=cls.pair or None))):
            raise FileError(path, "has no rows")
        return rows

    def read(self, path: Path, columns: Columns, limit: int | None = None, labelled: bool = True) -> Rows:
        """A file to score or to predict, held to what this head takes."""
        known = {"pair": self.pair, "known_labels": self.labels or None, **self.options()}
        return Rows(self.read_file(path, columns, labelled, limit, **known))

    @classmethod
    def group_of(cls, row: Row) -> Hashable | None:
        """Rows with one key stay on one side of a validation split. With None, a row and its repeats do."""
        return None

    @classmethod
    def labels_of(cls, row: Row) -> Iterable[Hashable]:
        """What a validation split must leave at least one training row of."""
        return ()

    def text_of(self, row: Row) -> tuple[str, ...]:
        """What a row has in common with its repeats: its normalised texts, in any order."""
        return tuple(sorted(map(normalised, self.signature().texts_of(row))))

    def lacking(self, rows: Iterable[Row]) -> set[str]:
        """The labels that an earlier training gave the head, and that none of the rows has."""
        return set(self.labels).difference(str(label) for row in rows for label in self.labels_of(row))

    def split_key(self, row: Row) -> Hashable:
        """What a row shares with those that must stay on its side of a split."""
        if (group := self.group_of(row)) is None:
            return self.text_of(row)
        return normalised(group) if isinstance(group, str) else group

    def checksum_of(self, rows: Sequence[Row]) -> str:
        """Tells whether a file still has the same texts in the same rows."""
        names, digest = ("row", *self.signature().inputs), hashlib.sha256()
        for row in rows:
            digest.update(ascii([row.get(name) for name in names]).encode())
        return digest.hexdigest()[:16]

    # Making and storing

    @classmethod
    def settings_for(cls, rows: Sequence[Row], earlier: HeadRecord | None) -> dict[str, Any]:
        """The arguments of a head to be trained on `rows`. Those left out are as in the `earlier` head."""
        return {}

    def options(self) -> dict[str, Any]:
        """The subclass's own arguments of `__init__`, as JSON values."""
        return {}

    def record(self) -> HeadRecord:
        """What a model folder says of this head."""
        return HeadRecord(
            name=self.name,
            task=self.task,
            labels=self.labels,
            pair=self.pair,
            max_length=self.encoder.max_length,
            max_windows=self.encoder.max_windows,
            pooling=self.pooling,
            options=self.options(),
        )

    def stored_weights(self) -> Weights:
        """The arrays that a model folder keeps."""
        return get_weights(self)

    def inherit(self, earlier: HeadRecord, weights: Weights) -> bool:
        """Take over what an earlier head of this task has learnt. False if none of it is of use."""
        set_weights(self, weights)
        return True

    @property
    def is_new(self) -> bool:
        """Whether its weights are still the random ones that it had when it joined a model."""
        return self._new_weights == self._weights_checksum()

    def mark_new(self) -> None:
        self._new_weights = self._weights_checksum()

    def _weights_checksum(self) -> int:
        return zlib.crc32(b"".join(weight.numpy().tobytes() for weight in self.trainable_weights))

    def description(self) -> dict[str, Any]:
        """What an export records for its clients."""
        return {"task": self.task} | ({"labels": list(self.labels)} if self.labels else {})

    # Training

    def batches(
        self, rows: Sequence[Row], batch_size: int = 32, shuffle: bool = True, seed: int = 0
    ) -> tf.data.Dataset:
        """Batches of the inputs of `call`, with the targets of `loss`."""
        raise NotImplementedError

    def loss(self) -> Any:
        """A Keras loss on what `call` returns, or a dictionary of them."""
        raise NotImplementedError

    def loss_inputs(self, targets: Any, predicted: Any) -> tuple[Any, Any]:
        """What any loss is given, such as both in other units."""
        return targets, predicted

    def training_metrics(self) -> list[Any]:
        """Keras metrics on what `call` returns, which `fit` shows."""
        return []

    def states(self, inputs: Mapping[str, Tensor], training: bool = False) -> Tensor:
        """What the head's own layers read of a batch."""
        raise NotImplementedError

    def frozen_states(self, source: RowBatches, places: np.ndarray) -> Iterator[tuple[np.ndarray, Any, Any]]:
        """For a few rows of like length at a time: their numbers, their `states`, and their batch."""
        left = places[np.argsort(-source.lengths[places], kind="stable")]
        while len(left):
            some, left = np.split(left, [max(TOKENS_PER_CHUNK // source.lengths[left[0]], 1)])
            batch = source.make(some)
            inputs = batch[0] if isinstance(batch, tuple) else batch
            kinds = tuple((name, x.shape.rank, x.dtype) for name, x in sorted(inputs.items()))
            states = tf.cast(self._frozen_graph(kinds)(inputs), tf.float32).numpy()
            yield some, states, tf.nest.map_structure(np.asarray, batch)

    def _trace_states(self, kinds: tuple[tuple[str, int, tf.DType], ...]) -> Any:
        specs = {name: tf.TensorSpec([None] * rank, dtype) for name, rank, dtype in kinds}
        return tf.function(lambda inputs: self.states(inputs), input_signature=[specs], autograph=False)

    def fit_frozen(self, source: RowBatches) -> bool:
        """Fit the head alone, as a baseline and as the start of fine-tuning. False if it has no such way."""
        return False

    @property
    def starts_fitted(self) -> bool:
        """Whether fine-tuning gains by starting from `fit_frozen`. Frozen states say little of a pair."""
        return not self.pair

    def for_training(self, batches: tf.data.Dataset) -> tf.data.Dataset:
        """What `batches` made, with whatever only training should see."""
        return batches

    def held_out(self, rows: Sequence[Row]) -> RowBatches | None:
        """Validation rows as `calibration` takes them, if the task has that."""
        return None

    def calibration(self, training: RowBatches, held_out: RowBatches) -> Any:
        """What rows that were not trained on tell about the model as it is now."""
        return None

    def calibrate(self, calibration: Any) -> None:
        """Apply what `calibration` found."""

    def conclude(self, training: RowBatches | None, calibration: Any = None) -> bool:
        """Settle what is served but not learnt by gradients, if anything. `training` is None if unknown."""
        return False

    def self_training(
        self, rows: Sequence[Row], pool: Sequence[Row], batch_size: int, seed: int, calibration: Any
    ) -> Lesson | None:
        """Labelled `rows`, and the `pool` with the model's present answers. None if that is of no use."""
        raise NotImplementedError

    def check_vocabulary(self, rows: Sequence[Row]) -> None:
        """Refuse to learn from rows that the tokenizer mostly cannot spell."""
        sample, tokenizer = rows[:: len(rows) // TEXTS_SAMPLED + 1], self.encoder.tokenizer
        texts = [text[:CHARACTERS_SAMPLED] for row in sample for text in self.signature().texts_of(row)]
        ids = np.concatenate([[], *tokenizer.encode(texts)])
        check_unknown_share(int(np.sum(ids == tokenizer.special.unk)), len(ids), self.max_unknown)

    def report_truncation(self, cut: int, rows: int) -> None:
        """Warn, if any of the rows were cut."""
        self.encoder.report_truncation(cut, rows)

    # Serving and scoring

    def signature(self) -> Signature:
        """What an export serves for this head: a function from raw text to dense tensors."""
        raise NotImplementedError

    def metrics_of(self, rows: Sequence[Row], outputs: Outputs) -> dict[str, float]:
        """The scores of the signature's outputs for labelled rows."""
        raise NotImplementedError

    @property
    def score_name(self) -> str:
        return self.main_metric

    def score_of(self, rows: Sequence[Row], outputs: Outputs) -> float:
        """What a run chooses a model by."""
        return self.metrics_of(rows, outputs)[self.main_metric]

    def classes_of(self, rows: Sequence[Row], outputs: Outputs) -> dict[str, dict[str, float]]:
        """Each class's `precision`, `recall`, `f1` and `rows`."""
        return {}

    def coverage_of(self, rows: Sequence[Row], outputs: Outputs) -> list[tuple[float, float, float]]:
        """Of the most confident rows: their share of all, their accuracy, and their least confidence."""
        return []

    def confusion_of(self, rows: Sequence[Row], outputs: Outputs) -> list[tuple[str, str]]:
        """The true and the predicted class of each decision, for a report."""
        return []

    def mistakes_of(self, rows: Sequence[Row], outputs: Outputs) -> list[Mistake]:
        """The wrong answers, for a report."""
        return []

    def scored_together(self, rows: Sequence[Row]) -> list[list[int]]:
        """The places of the rows that make up each answer: one each, unless the task compares rows."""
        return [[place] for place in range(len(rows))]


class SentenceHead(Head):
    """A linear layer on a text's summary, giving [B, `units`]. A task adds its loss, outputs and metrics."""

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
        signature = self.signature()
        features, truncated = in_chunks(
            lambda some: self.encoder.features(signature.tensors_of(some)), rows, signature
        )
        return lambda places: padded(features, places), features["token_ids"].row_lengths(), truncated


def merged_labels(found: Sequence[str], earlier: HeadRecord, what: str) -> list[str]:
    """An earlier head's labels, each in its place, and then the new ones among those `found` in a file."""
    added = [label for label in found if label not in earlier.labels]
    lacking = [repr(label) for label in earlier.labels if label not in found]
    if added or lacking:
        named = ", ".join(lacking[:LABELS_NAMED]) or "none"
        named += f" and {len(lacking) - LABELS_NAMED} more" * (len(lacking) > LABELS_NAMED)
        log.info(
            "The model keeps its %d %s (not in this file: %s) and gains %d. "
            "For this file's %s alone, pass --new-head.",
            *(len(earlier.labels), what, named, len(added), what),
        )
    return [*earlier.labels, *added]


def inherit_labels(
    head: Head, earlier: HeadRecord, weights: Weights, units: Callable[[list[int]], list[int]] = list
) -> bool:
    """`inherit`, for the labels that both heads have. `units` gives the outputs of labels, by number."""
    if not (kept := [label for label in head.labels if label in earlier.labels]):
        return False
    now, before = (units([labels.index(label) for label in kept]) for labels in (head.labels, earlier.labels))
    own = get_weights(head)
    for name in ("out.kernel", "out.bias"):
        own[name][..., now] = weights[name][..., before]
    set_weights(head, own)
    return True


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
