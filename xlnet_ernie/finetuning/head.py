"""What a fine-tuning task is: a head that brings its reader, targets, loss, served outputs and metrics."""

import hashlib
import inspect
import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, get_args

import keras
import numpy as np
import tensorflow as tf

from xlnet_ernie.checkpoints.checkpoint import HeadRecord, Pooling
from xlnet_ernie.data.columns import Columns
from xlnet_ernie.data.readers import reader_of
from xlnet_ernie.data.repeats import normalised
from xlnet_ernie.errors import FileError, UserError
from xlnet_ernie.finetuning.defaults import GENTLE_RATE
from xlnet_ernie.finetuning.rows import Rows
from xlnet_ernie.layers.basic import Tensor
from xlnet_ernie.models.backbone import Backbone
from xlnet_ernie.models.weights import Weights, get_weights, set_weights
from xlnet_ernie.runtime.encoder import EncoderView
from xlnet_ernie.runtime.features import TOKENS_PER_CHUNK, Features, by_length
from xlnet_ernie.runtime.litert.live import Inference
from xlnet_ernie.runtime.litert.stand_in import Reach
from xlnet_ernie.runtime.signature import Row, Signature
from xlnet_ernie.runtime.sliding import Windows
from xlnet_ernie.text.coverage import MAX_UNKNOWN, check_unknown_share
from xlnet_ernie.text.tokenizer import Tokenizer
from xlnet_ernie.training.batches import RowBatches

ABSENT = -1e9  # the logit of a class or an option that takes no part
TEXTS_SAMPLED, CHARACTERS_SAMPLED = 2_000, 1_000  # to count unknown tokens in
FROZEN_ROWS = 4_000  # that a linear head is fitted to
Outputs = Mapping[str, np.ndarray]  # of a head's signature, with a row for each row asked about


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


class TokenReading(NamedTuple):
    """How a head answers some texts from their tokens' states, in steps that let heads share those."""

    windows: Windows
    lengths: tf.Tensor  # [B], of the texts in tokens
    units: int
    by_token: Callable[[Tensor], tf.Tensor]  # from states [W, T, D] to [W, T, units]
    answers: Callable[[tf.Tensor], dict[str, tf.Tensor]]  # from the `values` of all windows

    def values(self, hidden: Tensor, longest: tf.Tensor) -> tf.Tensor:
        """[W, longest * units]."""
        flat = tf.reshape(self.by_token(hidden), [tf.shape(hidden)[0], -1])
        return tf.pad(flat, [[0, 0], [0, longest * self.units - tf.shape(flat)[1]]])

    def read_by(self, backbone: Backbone) -> tf.Tensor:
        features, longest = self.windows.features, longest_of(self.windows.features)
        return by_length(lambda x: self.values(backbone(x).hidden, longest), features, longest * self.units)


class Head(keras.Layer):
    """A fine-tuning task. Its `call` takes a batch's inputs, and runs the backbone through `encoder`.

    A subclass makes its layers in `__init__`. All its weights are stored with it, trainable or not.
    Any further arguments of `__init__` are stored too, if `options` returns them.

    It needs `task`, its name in a model folder, and `main_metric`, a key of `metrics_of`. For the commands
    it needs `read_file`, or `reads`: the built-in task whose files it takes. `pair` says that it reads
    `text_pair` too. `encoder` has the `backbone`, the `tokenizer` and the head's `max_length`.
    """

    task: ClassVar[str]  # its name in a model folder
    reads: ClassVar[str | None] = None  # the built-in task whose files it takes, unless it has a `read_file`
    main_metric: ClassVar[str]  # the key of `metrics_of` that is shown first: higher is better
    loss_weights: ClassVar[dict[str, float] | None] = None  # if `loss` is a dictionary
    padding_label: ClassVar[int | None] = None  # where there is a label for each token
    pair = False
    pooling: Pooling = "cls"
    reads_pooler = False
    reads_tokens = False  # whether it has `token_reading`
    learns_unlabelled = False  # whether it has `self_training`
    static_shapes = False  # whether training steps must have them
    max_unknown = MAX_UNKNOWN  # the share of a labelled dataset's tokens that may be unknown

    def __init__(
        self,
        encoder: EncoderView,
        *,
        name: str | None = None,
        labels: Sequence[str | int] = (),
        pair: bool | None = False,
        pooling: Pooling | None = None,
    ) -> None:
        super().__init__(name=name or self.task, dtype=encoder.backbone.dtype_policy)
        self.encoder, self.labels = encoder, tuple(map(str, labels))
        self.pair, self.pooling = pair or self.pair, pooling or self.pooling
        self.takes_either = pair is None and not self.pair  # one text or a pair, with a signature for each
        if self.pooling not in get_args(Pooling):
            raise UserError(f'pooling is "cls", "mean" or "normalized", not {self.pooling!r}')
        self._new_weights: int | None = None  # their checksum
        self._interchangeable_weights: int | None = None  # likewise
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
        known = {
            "pair": None if self.takes_either else self.pair,
            "known_labels": self.labels or None,
            **self.options(),
        }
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
        return tuple(sorted(map(normalised, self.signature_for(row).texts_of(row))))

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
    def variant(cls, settings: Mapping[str, Any]) -> "type[Head]":
        """The class that is made from these arguments, where a task has several kinds of head."""
        return cls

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
            pair=None if self.takes_either else self.pair,
            max_length=self.encoder.max_length,
            max_windows=self.encoder.max_windows,
            mem_len=self.encoder.given_mem_len,
            pooling=self.pooling,
            options=self.options(),
            interchangeable=self._interchangeable_weights is not None
            and self._interchangeable_weights == self._weights_checksum(),
        )

    def stored_weights(self) -> Weights:
        """The arrays that a model folder keeps."""
        return get_weights(self)

    def inherit(self, earlier: HeadRecord, weights: Weights) -> bool:
        """Take over what an earlier head of this task has learnt. False if none of it is of use."""
        set_weights(self, weights)
        return True

    def start_from(self, earlier: HeadRecord, weights: Weights) -> bool:
        """`inherit`. A head that can serve other tasks can do so until its weights change."""
        inherited = self.inherit(earlier, weights)
        self._interchangeable_weights = (
            self._weights_checksum() if inherited and earlier.interchangeable else None
        )
        return inherited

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
        with ExitStack() as job:
            graph = None
            while len(left):
                some, left = np.split(left, [max(TOKENS_PER_CHUNK // source.lengths[left[0]], 1)])
                batch = source.make(some)
                inputs = batch[0] if isinstance(batch, tuple) else batch
                if graph is None:
                    kinds = tuple((name, x.shape.rank, x.dtype) for name, x in sorted(inputs.items()))
                    frozen = self._frozen_graph(kinds, self.encoder.reach)
                    graph = job.enter_context(frozen.job(source.lengths[places].sum()))
                states = tf.cast(graph(dict(inputs)), tf.float32).numpy()
                yield some, states, tf.nest.map_structure(np.asarray, batch)

    def _trace_states(self, kinds: tuple[tuple[str, int, tf.DType], ...], reach: Reach) -> Inference:
        specs = {name: tf.TensorSpec([None] * rank, dtype) for name, rank, dtype in kinds}

        def trace() -> Any:
            return tf.function(lambda inputs: self.states(inputs), input_signature=[specs], autograph=False)

        return Inference(trace, self.encoder.backbone, reach, [self])

    def fit_frozen(self, source: RowBatches) -> bool:
        """Fit the head alone, as a baseline and as the start of fine-tuning. False if it has no such way."""
        return False

    def starts_fitted_at(self, rate: float) -> bool:
        """Whether training at this peak rate should begin with `fit_frozen`."""
        return self.is_new and self.starts_fitted and rate <= 1.001 * GENTLE_RATE  # it may be in float32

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
        check_sample(rows, self.signature().texts_of, self.encoder.tokenizer, self.max_unknown)

    def report_truncation(self, cut: int, rows: int) -> None:
        """Warn, if any of the rows were cut."""
        self.encoder.report_truncation(cut, rows)

    # Staying as it is while the encoder learns more

    def unlabelled(self, row: Row) -> Row | None:
        """Any task's row as `batches` takes it with no answer. None if this head cannot read it so."""
        return None

    def hints(self) -> list[str]:
        """Words that its own texts are likely to have."""
        return []

    def held(self, inputs: Mapping[str, Tensor]) -> list[Tensor]:
        """What must not change for a batch: values with a row for each, in units of about one logit."""
        return tf.nest.flatten(self(inputs))

    @property
    def held_labels(self) -> Sequence[str]:
        return self.labels

    # Serving and scoring

    def signature(self) -> Signature:
        """What an export serves for this head: a function from raw text to dense tensors."""
        raise NotImplementedError

    def token_reading(self, text: tf.Tensor) -> TokenReading:
        raise NotImplementedError

    def pair_signature(self) -> Signature:
        """The second one of a head that `takes_either`."""
        return self.signature()._replace(inputs=("text", "text_pair"))

    def signature_for(self, row: Row) -> Signature:
        is_pair = self.takes_either and row.get("text_pair") is not None
        return self.pair_signature() if is_pair else self.signature()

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

    def unused_in(self, outputs: Outputs) -> set[str]:
        """Those of the labels in `classes_of` that no row was given."""
        return set()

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


def with_text(row: Row) -> Row:
    """A question's row has no `text`, and its context serves as one."""
    return {"text": row["context"][:CHARACTERS_SAMPLED]} if "context" in row else row


def longest_of(features: Features) -> tf.Tensor:
    return tf.reduce_max(tf.pad(tf.cast(features["token_ids"].row_lengths(), tf.int32), [[0, 1]]))


def joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """An output's rows one after another. Narrower ones are padded with zeros or empty strings."""
    if arrays[0].ndim == 1:
        return np.concatenate(arrays)
    width, blank = max(array.shape[1] for array in arrays), "" if arrays[0].dtype == object else 0
    return np.concatenate(
        [np.pad(array, [(0, 0), (0, width - array.shape[1])], constant_values=blank) for array in arrays]
    )


def check_sample(
    rows: Sequence[Any], texts_of: Callable[[Any], Iterable[str]], tokenizer: Tokenizer, max_unknown: float
) -> None:
    """Check the share of unknown tokens in some of the rows, evenly spaced."""
    sample = rows[:: len(rows) // TEXTS_SAMPLED + 1]
    texts = [text[:CHARACTERS_SAMPLED] for row in sample for text in texts_of(row)]
    ids = np.concatenate([[], *tokenizer.encode(texts)])
    check_unknown_share(int(np.sum(ids == tokenizer.special.unk)), len(ids), max_unknown)
