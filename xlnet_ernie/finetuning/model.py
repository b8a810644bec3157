"""What the commands need of a fine-tuning task. A task is a subclass, in a file named after it."""

import hashlib
import logging
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import keras
import numpy as np
import tensorflow as tf

from xlnet_ernie.checkpoints.checkpoint import Checkpoint, HeadRecord
from xlnet_ernie.checkpoints.loading import Pretrained, load_checkpoint
from xlnet_ernie.data.examples import Columns
from xlnet_ernie.data.repeats import normalised
from xlnet_ernie.finetuning.divergence import StopIfDiverged
from xlnet_ernie.models.backbone import Backbone
from xlnet_ernie.models.weights import Weights, build_backbone, get_weights, set_weights
from xlnet_ernie.models.xlnet import XLNet
from xlnet_ernie.progress import Progress
from xlnet_ernie.training.batches import unshuffled
from xlnet_ernie.runtime.encoder import Row, TextEncoder
from xlnet_ernie.text.coverage import MAX_UNKNOWN, check_unknown_share
from xlnet_ernie.training.fitting import FittedModel
from xlnet_ernie.training.resuming import Checkpoints

log = logging.getLogger(__name__)

ROWS_PER_CALL = 256
TEXTS_SAMPLED, CHARACTERS_SAMPLED = 2_000, 1_000  # to count unknown tokens in
Outputs = Mapping[str, np.ndarray]  # of the default signature, with a row for each row asked about


class Mistake(NamedTuple):
    text: str
    expected: str
    predicted: str
    badness: float  # comparable within one review: higher is worse
    rows: tuple[int, ...] = ()  # their numbers in the file, which `review` fills in


class Review(NamedTuple):
    """How a model did on labelled rows."""

    metrics: dict[str, float]
    confusion: list[tuple[str, str]]  # (true, predicted) for each decision; empty if there are no classes
    mistakes: list[Mistake]  # the worst first


class TaskModel(TextEncoder, FittedModel):
    """A backbone with a head, and all that belongs to its task: reading, training data, metrics, outputs."""

    main_metric: ClassVar[str]  # the key of `score` that is shown first: higher is better
    head: keras.Layer
    max_unknown = MAX_UNKNOWN  # the share of a labelled dataset's tokens that may be unknown

    def __init__(self, backbone: Backbone, *args: Any, **kwargs: Any) -> None:
        super().__init__(backbone, *args, **kwargs)
        if isinstance(backbone, XLNet):
            backbone.query_embeddings.trainable = False  # only permutation LM has a query stream

    @classmethod
    def from_pretrained(
        cls, model: Pretrained, *, max_length: int | None = None, max_windows: int | None = None
    ) -> Self:
        """From a model folder or a hub name. One of the same task keeps its head, and settings not given."""
        return cls._restored(load_checkpoint(model), max_length, max_windows)

    def save_pretrained(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """Write a model folder. Of several workers, only the chief does."""
        if self.is_chief:
            super().save_pretrained(folder, overwrite=overwrite)

    def fit(
        self, x: Any = None, *args: Any, checkpoints: Checkpoints | None = None, **kwargs: Any
    ) -> keras.callbacks.History:
        """As Keras's. `checkpoints` makes it resume. A run that diverges ends in a `UserError`."""
        callbacks = kwargs.get("callbacks") or []
        listed = tf.nest.flatten(callbacks)
        # The last loss says nothing about the weights of an earlier epoch.
        going_back = any(getattr(each, "restore_best_weights", False) for each in listed)
        if not isinstance(callbacks, keras.callbacks.CallbackList) and len(args) < 5:
            guessing_loss = max(math.log(len(getattr(self, "labels", ())) or 1), 1)
            kwargs["callbacks"] = [*listed, StopIfDiverged(math.inf if going_back else guessing_loss)]
        return super().fit(x, *args, checkpoints=checkpoints, **kwargs)

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        """As Keras's. What `dataset` made is answered in the order of its rows, even if it shuffles them."""
        return super().predict(unshuffled(x) if isinstance(x, tf.data.Dataset) else x, *args, **kwargs)

    def settings(self) -> dict[str, Any]:
        """The fields of `HeadRecord` that this task sets, besides its name and its windows."""
        return {}

    def checkpoint(self) -> Checkpoint:
        settings = HeadRecord(
            task=self.task, max_length=self.max_length, max_windows=self.max_windows, **self.settings()
        )
        return replace(
            super().checkpoint(), heads={self.task: get_weights(self.head)}, fine_tuned=(settings,)
        )

    def description(self) -> dict[str, Any]:
        return {**super().description(), "task": self.task}

    @classmethod
    def read_training(cls, path: Path, columns: Columns, limit: int | None) -> list[Row]:
        raise NotImplementedError

    @classmethod
    def for_rows(cls, checkpoint: Checkpoint, rows: Sequence[Row], **windows: Any) -> Self:
        """A model to be trained on `rows`. `windows` are `max_length` and `max_windows`."""
        return cls.from_pretrained(checkpoint, **windows)

    @classmethod
    def group_of(cls, row: Row) -> Hashable | None:
        """Rows with one key stay on one side of a validation split. None is a row on its own."""
        return None

    @classmethod
    def labels_of(cls, row: Row) -> Iterable[Hashable]:
        """What a validation split must leave at least one training row of."""
        return ()

    def training_data(self, rows: Sequence[Row], batch_size: int, seed: int) -> tf.data.Dataset:
        raise NotImplementedError

    def metrics_of(self, rows: Sequence[Row], outputs: Outputs) -> dict[str, float]:
        raise NotImplementedError

    def confusion_of(self, rows: Sequence[Row], outputs: Outputs) -> list[tuple[str, str]]:
        return []

    def mistakes_of(self, rows: Sequence[Row], outputs: Outputs) -> list[Mistake]:
        raise NotImplementedError

    def scored_together(self, rows: Sequence[Row]) -> list[list[int]]:
        """The places of the rows that make up each answer: one each, unless the task compares rows."""
        return [[place] for place in range(len(rows))]

    def text_of(self, row: Row) -> tuple[str, ...]:
        """What a row has in common with its repeats: its normalised texts, in any order."""
        inputs = [row[name] for name in self.signatures()["serving_default"].inputs]
        return tuple(sorted(map(normalised, tf.nest.flatten(inputs))))

    def checksum_of(self, rows: Sequence[Row]) -> str:
        """Tells whether a file still has the same texts in the same rows."""
        names, digest = ("row", *self.signatures()["serving_default"].inputs), hashlib.sha256()
        for row in rows:
            digest.update(ascii([row.get(name) for name in names]).encode())
        return digest.hexdigest()[:16]

    def review(self, rows: Sequence[Row], seen: set[int] | None = None) -> Review:
        """Metrics and errors, from the outputs that an export would serve.

        `seen` are the places of rows that were also trained on. The metrics then count those, and are given
        again without them, as `unseen_NAME`.
        """
        parts = list(answer_rows(self, rows, "Scoring"))
        outputs = {name: _joined([part[name] for part in parts]) for name in parts[0]}

        def only(places: list[int]) -> tuple[list[Row], Outputs]:
            return [rows[at] for at in places], {name: values[places] for name, values in outputs.items()}

        answers = self.scored_together(rows)
        metrics = self.metrics_of(rows, outputs)
        metrics |= {"rows": len(rows), "truncated": int(np.sum(outputs.get("truncated", 0)))}
        if seen is not None:
            metrics["seen_rows"] = len(seen)
        if seen and (unseen := [at for places in answers if seen.isdisjoint(places) for at in places]):
            without = self.metrics_of(*only(unseen)) | {"rows": len(unseen)}
            metrics |= {f"unseen_{name}": value for name, value in without.items()}
        mistakes = [
            mistake._replace(rows=tuple(rows[at].get("row", at + 1) for at in places))
            for places in answers
            for mistake in self.mistakes_of(*only(places))
        ]
        return Review(metrics, self.confusion_of(rows, outputs), sorted(mistakes, key=lambda x: -x.badness))

    def score(self, rows: Sequence[Row]) -> dict[str, float]:
        """The task's metrics, with the number of `rows` and of those `truncated`."""
        return self.review(rows).metrics

    def _check_vocabulary(self, inputs: Sequence[tf.Tensor]) -> None:
        """Refuse to learn from string tensors that the tokenizer mostly cannot spell."""
        texts = tf.concat([tf.reshape(x[:: len(x) // TEXTS_SAMPLED + 1], [-1]) for x in inputs], 0)
        ids = self.tokenizer.tokenize(
            tf.strings.substr(texts, 0, CHARACTERS_SAMPLED, unit="UTF8_CHAR")
        ).values
        check_unknown_share(int(np.sum(ids == self.tokenizer.special.unk)), len(ids), self.max_unknown)

    @classmethod
    def _earlier(cls, checkpoint: Checkpoint) -> HeadRecord | None:
        """The checkpoint's settings, if it was fine-tuned for this task."""
        earlier = next(iter(checkpoint.fine_tuned), None)
        return earlier if earlier is not None and earlier.task == cls.task else None

    @classmethod
    def _restored(
        cls, checkpoint: Checkpoint, max_length: int | None, max_windows: int | None, **settings: Any
    ) -> Self:
        if earlier := cls._earlier(checkpoint):
            max_length = earlier.max_length if max_length is None else max_length
            max_windows = earlier.max_windows if max_windows is None else max_windows
        config = checkpoint.config.replace(segment_types=max(checkpoint.config.segment_types, 2))
        backbone = build_backbone(config, checkpoint.backbone)
        made = cls(backbone, checkpoint.tokenizer, max_length=max_length, max_windows=max_windows, **settings)
        if earlier and (head := made._kept_head(earlier, checkpoint.heads[cls.task])) is not None:
            set_weights(made.head, head)
        elif replaced := next(iter(checkpoint.fine_tuned), None):
            why = "none of its labels is asked for" if earlier else f"the task is now {cls.task}"
            log.info("The model's %s head is replaced by a new one, since %s.", replaced.task, why)
        return made

    def _kept_head(self, earlier: HeadRecord, weights: Weights) -> Weights | None:
        """An earlier head of this task as this model's, or None if it doesn't fit."""
        return weights


def answer_rows(model: TextEncoder, rows: Sequence[Row], title: str) -> Iterator[dict[str, np.ndarray]]:
    """The default signature's outputs, for some rows at a time."""
    names = model.signatures()["serving_default"].inputs
    with Progress(title, len(rows), "rows") as progress:
        for start in range(0, len(rows), ROWS_PER_CALL):
            some = rows[start : start + ROWS_PER_CALL]
            yield model.answer("serving_default", **{name: [row[name] for row in some] for name in names})
            progress.advance(len(some))


def _joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Rows one after another. Narrower ones are padded with zeros or empty strings."""
    if arrays[0].ndim == 1:
        return np.concatenate(arrays)
    width, blank = max(array.shape[1] for array in arrays), "" if arrays[0].dtype == object else 0
    return np.concatenate(
        [np.pad(array, [(0, 0), (0, width - array.shape[1])], constant_values=blank) for array in arrays]
    )
