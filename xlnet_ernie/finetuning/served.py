"""`ServedModel`: a text encoder with fine-tuned heads, as it is made, stored, served and scored."""

import logging
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Self, cast

import keras
import numpy as np
import tensorflow as tf

from xlnet_ernie.checkpoints.checkpoint import Checkpoint, HeadRecord, TaskRecord
from xlnet_ernie.checkpoints.embedding import Embedding
from xlnet_ernie.checkpoints.loading import Pretrained, load_checkpoint
from xlnet_ernie.data.columns import Columns
from xlnet_ernie.errors import UserError, suggest
from xlnet_ernie.finetuning.all_heads import ALL_HEADS, answer_all, sharing_heads
from xlnet_ernie.finetuning.catalog import TaskSpec, head_type, stored_head_type
from xlnet_ernie.finetuning.head import Head, Outputs, joined
from xlnet_ernie.finetuning.review import Review, review_of
from xlnet_ernie.finetuning.sentence_head import SentenceHead
from xlnet_ernie.layers.training_state import with_training_state
from xlnet_ernie.models.backbone import Backbone
from xlnet_ernie.models.weights import Weights, build_backbone, get_weights
from xlnet_ernie.progress import Progress
from xlnet_ernie.runtime.encoder import EMBEDDING_SIGNATURES, EncoderView, Streamed, TextEncoder
from xlnet_ernie.runtime.names import PAIR_SIGNATURE
from xlnet_ernie.runtime.signature import Row, Signature
from xlnet_ernie.text.tokenizer import Tokenizer
from xlnet_ernie.training.fitting import FittedModel

log = logging.getLogger(__name__)

ROWS_PER_CALL = 256
WINDOW = ("max_length", "max_windows", "mem_len")  # the settings of how a head reads text


class ServedModel(TextEncoder, FittedModel):
    """All of `TaskModel` but its training."""

    head_type: ClassVar[type[Head] | None] = None
    _refusal: str | None = None  # why the head that it came with was left behind

    def __init__(
        self,
        backbone: Backbone,
        tokenizer: Tokenizer,
        *,
        max_length: int | None = None,
        max_windows: int | None = None,
        mem_len: int | None = None,
        embedding: Embedding | None = None,
        name: str | None = None,
        head_name: str | None = None,
        own_head: Head | None = None,  # one that is made already
        **settings: Any,
    ) -> None:
        super().__init__(backbone, tokenizer, max_length, max_windows, embedding, mem_len=mem_len, name=name)
        if own_head is not None:
            self.add_head(own_head.name, own_head)
        elif self.head_type is not None:
            self.add_head(head_name or self.head_type.task, self.head_type, **settings)

    # Making and storing

    @classmethod
    def from_pretrained(  # type: ignore[override]
        cls,
        model: Pretrained,
        *,
        tasks: Sequence[TaskSpec] = (),
        max_length: int | None = None,
        max_windows: int | None = None,
        mem_len: int | None = None,
    ) -> Self:
        """From a model folder or a hub name, with its fine-tuned heads. `tasks` are the classes of your own.

        A subclass keeps the head of its own task, and its settings that are not given.
        """
        window = {"max_length": max_length, "max_windows": max_windows, "mem_len": mem_len}
        if cls.head_type is not None:
            return cls.with_head(model, cls.head_type, **window)
        checkpoint = load_checkpoint(model, ["embedding"])
        kinds = [stored_head_type(record.task, tasks) for record in checkpoint.fine_tuned]
        first = _settings(checkpoint.fine_tuned[0] if kinds else None, window)
        own, embedding = {key: first.get(key) for key in window}, _embedding(checkpoint, max_length)
        made = cls(_backbone(checkpoint), checkpoint.tokenizer, embedding=embedding, **own)
        made._refusal = checkpoint.refusal
        for kind, record in zip(kinds, checkpoint.fine_tuned, strict=True):
            made.add_head(record.name, kind, **_settings(record, window))
            made.task_heads()[record.name].start_from(record, checkpoint.heads[record.name])
        return made

    @classmethod
    def with_head(cls, model: Pretrained, task: type[Head], **given: Any) -> Self:
        """A model with one head. An earlier one of that task supplies weights, and settings that are None.

        A sentence encoder's own embedding does not outlast training for something else, and is left behind.
        """
        checkpoint, head_name = load_checkpoint(model), given.pop("head_name", None)
        earlier = checkpoint.head_of(task.task)
        settings = _settings(earlier, given)
        name = earlier.name if earlier and earlier in checkpoint.fine_tuned else head_name or task.task
        own = {key: settings.pop(key, None) for key in WINDOW}
        own["embedding"] = _embedding(checkpoint, given.get("max_length")) if earlier else None
        if cls.head_type is None:
            made = cls(_backbone(checkpoint), checkpoint.tokenizer, **own)
            made.add_head(name, task, **settings)
        else:
            made = cls(_backbone(checkpoint), checkpoint.tokenizer, head_name=name, **own, **settings)
        made._refusal = checkpoint.refusal
        if earlier and not made.head.start_from(earlier, checkpoint.heads[earlier.name]):
            why = "none of its labels is asked for"
            log.warning("The model's %s head is replaced by a new one, since %s.", name, why)
        for other in checkpoint.fine_tuned:
            if not earlier:
                made._refusal = f"the model's {other.name} head cannot serve the task {task.task}"
                log.warning(
                    "The model's %s head is replaced by a new one, since the task is now %s. "
                    "--add-head NAME would keep it.",
                    other.name,
                    task.task,
                )
            elif other.name != earlier.name:
                log.info("The model's %s head is left out, since the task is now %s.", other.name, task.task)
        return made

    def add_head(self, name: str, head: "keras.Layer | TaskSpec", **settings: Any) -> None:
        """Add a head before `compile`. `head` is a built-in task's name, or a subclass of `Head`.

        `settings` are its arguments, and `max_length`, `max_windows` and `mem_len` if not the model's.
        A layer that is not a `Head`, such as a pre-training task's, is saved but not served.
        """
        if not isinstance(head, keras.Layer):
            head = self._new_head(name, head, settings)
        if isinstance(head, Head):
            own = cast(Head, head).encoder
            if own.backbone is not self.backbone:
                other = "tokenizer" if own.tokenizer.fingerprint != self.tokenizer.fingerprint else "encoder"
                raise UserError(
                    f"the head {head.name} belongs to another {other}. Add its task, and train it here."
                )
            if name not in self.heads:
                head.name = name
        if self.heads:
            check_head_name(name, self.heads)
        before = self._parts_read() if self.heads else (True, True)
        super().add_head(name, head)
        # An optimizer should hold no state for weights that get no gradient.
        parts = (self.backbone.pooler, getattr(self.backbone, "query_embeddings", None))
        for part, was_read, is_read in zip(parts, before, self._parts_read(), strict=True):
            if part is not None and was_read != is_read:
                part.trainable = is_read and self.backbone.trainable
        if self.embedder:
            self.embedder.trainable = False

    def head_from(self, record: HeadRecord, weights: Weights) -> Head:
        """A stored head of a built-in task that reads this encoder, and is no part of this model."""
        head = self._new_head(record.name, record.task, _settings(record, {}))
        head.start_from(record, weights)
        return head

    def _new_head(self, name: str, task: TaskSpec, settings: dict[str, Any]) -> Head:
        window = {key: settings.pop(key, getattr(self, key)) for key in WINDOW}
        with self.replicas.strategy.scope():
            view = EncoderView(self.backbone, self.tokenizer, embedder=self.embedder, **window)
            made = head_type(task).variant(settings)(view, name=name, **settings)
        made.mark_new()
        return made

    def task_heads(self) -> dict[str, Head]:
        """The heads that are served, in order."""
        return {name: head for name, head in self.heads.items() if isinstance(head, Head)}

    @property
    def head(self) -> Head:
        """The first head. A `.keras` file keeps its weights under this name."""
        if not (heads := self.task_heads()):
            raise UserError("this model has no head yet: call `add_head`")
        return next(iter(heads.values()))

    @property
    def task(self) -> str:
        return self.head.task

    @property
    def labels(self) -> tuple[str, ...]:
        """The first head's classes or entity types, in the order of its outputs."""
        return self.head.labels

    @property
    def padding_label(self) -> int | None:
        return self.head.padding_label

    @property
    def max_unknown(self) -> float:
        """The share of a labelled dataset's tokens that may be unknown."""
        return self.head.max_unknown

    @max_unknown.setter
    def max_unknown(self, share: float) -> None:
        self.head.max_unknown = share

    def checkpoint(self) -> Checkpoint:
        served = self.task_heads()
        others = {name: get_weights(head) for name, head in self.heads.items() if name not in served}
        return replace(
            super().checkpoint(),
            heads={name: head.stored_weights() for name, head in served.items()} | others,
            tasks=tuple(TaskRecord(name=name, task_id=0) for name in others),  # as fine-tuning reads
            fine_tuned=tuple(head.record() for head in served.values()),
        )

    def get_config(self) -> dict[str, Any]:
        heads = self.task_heads().values()
        if len(heads) < len(self.heads):
            raise UserError("a .keras file cannot hold a pre-training head: use `save_pretrained`")
        return super().get_config() | {
            "heads": [head.record().model_dump(mode="json") for head in heads],
            "head_classes": [keras.saving.get_registered_name(type(head)) for head in heads],
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Keras must know a head of your own: register it, or pass it in `custom_objects`."""
        # The first release listed no heads, and read CLS.
        config = dict(config) if "heads" in config else {**config, "pooling": "cls"}
        records = [HeadRecord.parse(values) for values in config.pop("heads", ())]
        known = list(filter(None, map(keras.saving.get_registered_object, config.pop("head_classes", ()))))
        state = config.pop("training_state", None)
        if cls.head_type is not None and records:
            first = records.pop(0)
            config |= _settings(first, {"head_name": first.name})
        made = super().from_config(config)
        for record in records:
            made.add_head(record.name, stored_head_type(record.task, known), **_settings(record, {}))
        return with_training_state(made, state)

    # Serving and scoring

    def signatures(self) -> dict[str, Signature]:
        own = {}
        for name, head in self.task_heads().items():
            own["serving_default" if head is self.head else name] = head.signature()
            if head.takes_either:
                own[PAIR_SIGNATURE if head is self.head else f"{name}_{PAIR_SIGNATURE}"] = (
                    head.pair_signature()
                )
        if len(sharing_heads(self.task_heads())) > 1:
            own[ALL_HEADS] = Signature(("text",), self._answer_all)
        return super().signatures() | own

    def _answer_all(self, text: tf.Tensor) -> dict[str, tf.Tensor]:
        return answer_all(sharing_heads(self.task_heads()), text)

    def streamed(self) -> Streamed | None:
        if not self.task_heads():
            return super().streamed()
        return self.head.streamed() if isinstance(self.head, SentenceHead) else None

    def signature_named(self, name: str) -> Signature:
        if self._refusal and name not in EMBEDDING_SIGNATURES and self.task_heads() and self.head.is_new:
            raise UserError(f"{self._refusal}. The new head in its place must be trained before it answers.")
        return super().signature_named(name)

    def default_for(self, row: Row) -> str:
        has_pair = self.task_heads() and self.head.takes_either and row.get("text_pair") is not None
        return PAIR_SIGNATURE if has_pair else "serving_default"

    def description(self) -> dict[str, Any]:
        others = {name: head.description() for name, head in self.task_heads().items()}
        first = others.pop(self.head.name) | {"max_length": self.head.encoder.max_length} if others else {}
        first |= {"head": self.head.name} if first and self.head.name != self.task else {}
        return super().description() | first | ({"heads": others} if others else {})

    def views(self) -> list[EncoderView]:
        return [*super().views(), *(head.encoder for head in self.task_heads().values())]

    def read(
        self,
        path: Path,
        columns: Columns,
        limit: int | None = None,
        labelled: bool = True,
        signature: str = "serving_default",
    ) -> Sequence[Row]:
        if signature in (*EMBEDDING_SIGNATURES, ALL_HEADS):
            return super().read(path, columns, limit, labelled)
        heads = self.task_heads()
        head = heads.get(signature) or heads.get(signature.removesuffix(f"_{PAIR_SIGNATURE}")) or self.head
        return head.read(path, columns, limit, labelled)

    def report_truncation(self, cut: int, rows: int) -> None:
        self.head.report_truncation(cut, rows)

    def outputs_for(self, rows: Sequence[Row]) -> Outputs:
        """What an export would serve for all the rows."""
        parts = list(answer_rows(self, rows, "Scoring", brief=True))
        return {name: joined([part[name] for part in parts]) for name in parts[0]}

    def review(
        self, rows: Sequence[Row], seen: set[int] | None = None, outputs: Outputs | None = None
    ) -> Review:
        """The first head's metrics and errors, from the outputs that an export would serve."""
        return review_of(self.head, rows, outputs or self.outputs_for(rows), seen)

    def score(self, rows: Sequence[Row]) -> dict[str, float]:
        """The first head's metrics, with the number of `rows` and of those `truncated`."""
        return self.review(rows).metrics

    def _named(self, name: str | None) -> Head:
        heads = self.task_heads()
        if name is not None and name not in heads:
            raise UserError(f"the model has no head named {name!r}. {suggest(name, heads)}")
        return self.head if name is None else heads[name]

    def _parts_read(self) -> tuple[bool, bool]:
        """Whether any head reads the pooler, and the query stream. A pre-training head may read both."""
        served = self.task_heads().values()
        pretraining = len(served) < len(self.heads)
        return pretraining or any(head.reads_pooler for head in served), pretraining


def check_head_name(name: str, others: Collection[str]) -> None:
    """Refuse a name for a further head, unless its signatures are free."""
    if name in ("serving_default", PAIR_SIGNATURE, ALL_HEADS, "stream", *EMBEDDING_SIGNATURES) or any(
        f"{first}_{PAIR_SIGNATURE}" == second
        for other in others
        for first, second in ((name, other), (other, name))
    ):
        raise UserError(f"an export has its own use for a signature named {name}: give the head another name")
    if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):  # as TensorFlow's names must
        raise UserError(
            f"a head's name takes letters, digits and underscores in ASCII, a letter first, not {name!r}"
        )
    if name in others:
        raise UserError(f"the model already has a head named {name!r}")


def answer_rows(
    model: TextEncoder, rows: Sequence[Row], title: str, brief: bool = False, signature: str | None = None
) -> Iterator[dict[str, np.ndarray]]:
    """A signature's outputs, for some rows at a time. By default it is the first head's."""
    signature = signature or model.default_for(rows[0] if rows else {})
    names = model.signature_named(signature).inputs
    with Progress(title, len(rows), "rows", brief=brief) as progress, model.answering(signature, rows):
        for start in range(0, len(rows), ROWS_PER_CALL):
            some = rows[start : start + ROWS_PER_CALL]
            yield model.answer(signature, **{name: [row[name] for row in some] for name in names})
            progress.advance(len(some))


def _backbone(checkpoint: Checkpoint) -> Backbone:
    """With room for the two segments of a pair."""
    config = checkpoint.config.replace(segment_types=max(checkpoint.config.segment_types, 2))
    return build_backbone(config, checkpoint.backbone)


def _embedding(checkpoint: Checkpoint, max_length: int | None) -> Embedding | None:
    return checkpoint.embedding and checkpoint.embedding.replace(max_length=max_length)


def _settings(earlier: HeadRecord | None, given: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `add_head`: those `given`, and an earlier head's for any that are None."""
    about = {"name", "task", "options", "interchangeable"}
    stored = earlier.model_dump(exclude=about) | earlier.options if earlier else {}
    return stored | {name: value for name, value in given.items() if value is not None}
