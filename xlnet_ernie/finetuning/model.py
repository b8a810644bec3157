"""`TaskModel`: a text encoder with fine-tuned heads, which can be trained, scored, saved and exported."""

import logging
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import keras
import tensorflow as tf

from xlnet_ernie.checkpoints.checkpoint import WHOLE, Checkpoint
from xlnet_ernie.checkpoints.folder import save_model
from xlnet_ernie.checkpoints.lineage import data_of
from xlnet_ernie.checkpoints.loading import load_checkpoint
from xlnet_ernie.checkpoints.record import FineTuningRecord, Movement
from xlnet_ernie.config import Step
from xlnet_ernie.errors import UserError
from xlnet_ernie.finetuning.catalog import BUILT_IN, TaskSpec, members
from xlnet_ernie.finetuning.continual.material import given_rows
from xlnet_ernie.finetuning.continual.rehearsal import MAX_DROP, Earlier, Rehearsal
from xlnet_ernie.finetuning.defaults import default_optimizer
from xlnet_ernie.finetuning.divergence import StopIfDiverged
from xlnet_ernie.finetuning.head import Head, Outputs
from xlnet_ernie.finetuning.losses import KeptLosses, loss_curve
from xlnet_ernie.finetuning.sentence_head import SentenceHead
from xlnet_ernie.finetuning.served import ServedModel
from xlnet_ernie.layers.basic import Tensor, serializable
from xlnet_ernie.runtime.encoder import TextEncoder
from xlnet_ernie.runtime.language_model import LanguageModel, language_tasks
from xlnet_ernie.runtime.signature import Row, with_values
from xlnet_ernie.training.batches import BatchSource, RowBatches, rows_behind, unshuffled
from xlnet_ernie.training.keras_hooks import peak_rate
from xlnet_ernie.training.resuming import Checkpoints

log = logging.getLogger(__name__)

_OF_KERAS_ALONE = {"y", "batch_size", "sample_weight", "class_weight", "steps_per_epoch", "initial_epoch"}


@dataclass
class _Learning:
    """What a model's training involves besides its weights. Keras does not track a plain object."""

    whole: "TaskModel | None" = None  # the model that this one is a head of
    rehearsal: Rehearsal | None = None
    rows: WeakKeyDictionary[RowBatches, Sequence[Row]] = field(default_factory=WeakKeyDictionary)
    losses: list[float] = field(default_factory=list)
    record: FineTuningRecord | None = None


@serializable
class TaskModel(ServedModel):
    """An encoder with any number of named heads. Keras's methods, and `serving_default`, use the first.

    A subclass that sets `head_type` is made with one such head, which takes its further arguments.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._learning = _Learning()

    def for_head(self, name: str) -> "TaskModel":
        """One head as a model of its task, such as a `Tagger`. It shares this model's weights.

        Its `fit` therefore trains this model, and holds the other heads where they were.
        """
        head = self._named(name)
        window = {"max_length": head.encoder.max_length, "max_windows": head.encoder.max_windows}
        with self.replicas.strategy.scope():
            made = _model_type(head.task)(
                self.backbone, self.tokenizer, mem_len=head.encoder.given_mem_len, own_head=head, **window
            )
        self.backbone.pooler.trainable = self._parts_read()[0] and self.backbone.trainable
        made._learning.whole = self
        return made

    def save_pretrained(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """Write a model folder, with a record of `fit`. Of several workers, only the chief does."""
        if self.is_chief:
            save_model(self.checkpoint(), folder, self._learning.record, overwrite=overwrite)

    @property
    def earlier_heads(self) -> dict[str, dict[str, Any]]:
        """How far the last `fit` moved each other head: its `drop`, `changed` and `measured_on`."""
        found = self._learning.record.earlier_heads if self._learning.record else ()
        return {each.head: each.model_dump(exclude={"head"}) for each in found}

    @tf.autograph.experimental.do_not_convert  # rewriting the layers' source only makes tracing slow
    def call(self, inputs: Mapping[str, Tensor], training: bool = False, head: str | None = None) -> Tensor:
        """The outputs of the first head, or of the one named."""
        return self._named(head)(inputs, training=training)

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
        return self._dataset(self._texts(texts, text_pairs), labels, batch_size, shuffle, seed)

    def compile(self, optimizer: Any = None, loss: Any = None, metrics: Any = None, **kwargs: Any) -> None:
        """As Keras's, with the first head's loss and metrics as defaults, and a rate that suits the model."""
        if optimizer is None:
            with self.replicas.strategy.scope():
                optimizer = default_optimizer(self.backbone.config.width)
        if loss is None:
            loss = self.head.loss()
            kwargs["loss_weights"] = kwargs.get("loss_weights") or self.head.loss_weights
        metrics = (self.head.training_metrics() or None) if metrics is None else metrics
        super().compile(optimizer=optimizer, loss=loss, metrics=metrics, **kwargs)
        for head in self.task_heads().values():
            head.static_shapes = self.static_shapes
        self.check_windows(self.static_shapes or self.backbone.recompute)

    def check_windows(self, only_one: bool) -> None:
        if only_one and isinstance(self.head, SentenceHead) and self.head.encoder.max_windows > 1:
            raise UserError("XLA, TPUs and recomputation work on one window only: leave out max_windows")

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Tensor:
        return super().compute_loss(x, *self.head.loss_inputs(y, y_pred), sample_weight, training)

    def fit(
        self,
        x: Any = None,
        *args: Any,
        checkpoints: Checkpoints | None = None,
        rehearse: Mapping[str, Iterable[str | Row]] | None = None,
        max_drop: float = MAX_DROP,
        **kwargs: Any,
    ) -> keras.callbacks.History:
        """As Keras's. `checkpoints` makes it resume. A run that diverges ends in a `UserError`.

        On what `dataset` made, a new head is first fitted alone, and rare classes are balanced.
        Other heads that have been trained are rehearsed, and lose no more than about `max_drop`. `rehearse`
        has texts of their own by their names, or dictionaries of their signatures' inputs.
        """
        head, source = self.head, rows_behind(x)
        earlier = self._earlier(rehearse or {})
        rows = () if source is None else self._learning.rows.get(source, ())
        rehearsal = Rehearsal(self, earlier, rows, max_drop) if earlier else None
        self.backbone.note(self._lineage_step(source, earlier))
        if source is not None and self.compiled and isinstance(x.element_spec, tuple):
            if head.is_new and head.starts_fitted and head.trainable_weights:
                random, wanted = head.get_weights(), head.starts_fitted_at(peak_rate(self.optimizer))
                if head.fit_frozen(source) and not wanted:  # it has still set a classifier's `known`
                    head.set_weights(random)
            if kwargs.get("class_weight") is None:
                x = head.for_training(x)
        else:
            source = None
        kept = KeptLosses()
        if (
            not isinstance(callbacks := kwargs.get("callbacks") or [], keras.callbacks.CallbackList)
            and len(args) < 5
        ):
            kwargs["callbacks"] = [*tf.nest.flatten(callbacks), kept]
        with self.rehearsing(rehearsal):
            history = self.fit_as_given(x, *args, checkpoints=checkpoints, **kwargs)
        held_out, found = rows_behind(kwargs.get("validation_data")), None
        if source is not None and held_out is not None and (found := head.calibration(source, held_out)):
            found = found.untempered()  # the weights stay as `fit` has scored them
        self.conclude(source, found)
        self._keep_record(kept.losses, len(history.epoch), rehearsal.movements() if rehearsal else [])
        return history

    @contextmanager
    def rehearsing(self, rehearsal: Rehearsal | None) -> Iterator[None]:
        """Training holds its earlier heads meanwhile."""
        self._learning.rehearsal = rehearsal
        try:
            yield
        finally:
            self._learning.rehearsal = None

    def objective(self, batches: BatchSource) -> Any:
        own, rehearsal = super().objective(batches), self._learning.rehearsal
        return rehearsal.beside(own, self._accumulate) if rehearsal else own

    def conclude(self, training: RowBatches | None, calibration: Any = None) -> None:
        """The first head's, after which the signatures are traced again."""
        if self.head.conclude(training, calibration):
            for model in filter(None, (self, self._learning.whole)):
                model.forget_graphs()

    def fit_as_given(
        self, x: Any = None, *args: Any, checkpoints: Checkpoints | None = None, **kwargs: Any
    ) -> keras.callbacks.History:
        """`fit`, without what it does for the head before and after."""
        callbacks = kwargs.get("callbacks") or []
        listed = tf.nest.flatten(callbacks)
        # The last loss says nothing about the weights of an earlier epoch.
        going_back = any(getattr(each, "restore_best_weights", False) for each in listed)
        if not isinstance(callbacks, keras.callbacks.CallbackList) and len(args) < 5:
            guessing_loss = max(math.log(len(self.labels) or 1), 1)
            kwargs["callbacks"] = [*listed, StopIfDiverged(math.inf if going_back else guessing_loss)]
        if (rehearsal := self._learning.rehearsal) is None:
            return super().fit(x, *args, checkpoints=checkpoints, **kwargs)
        if not self.compiled:
            raise UserError("call `compile` before `fit`")
        if not isinstance(x, tf.data.Dataset) or args or _OF_KERAS_ALONE & kwargs.keys():
            raise UserError(
                f"with other heads, `fit` takes a dataset, and no {', '.join(sorted(_OF_KERAS_ALONE))}"
            )
        with rehearsal.holding(self.head):
            return self._fit_resuming(x, checkpoints, **kwargs)  # type: ignore[arg-type]

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        """As Keras's. What `dataset` made is answered in the order of its rows, even if it shuffles them."""
        return super().predict(unshuffled(x) if isinstance(x, tf.data.Dataset) else x, *args, **kwargs)

    def _texts(self, texts: Iterable[str], text_pairs: Iterable[str] | None) -> dict[str, Iterable[str]]:
        if self.head.pair and text_pairs is None:
            raise UserError("this model reads pairs: give `text_pairs` too")
        if text_pairs is not None and not (self.head.pair or self.head.takes_either):
            raise UserError("this model reads single texts: make it with `pair=True` for pairs")
        return {"text": texts} if text_pairs is None else {"text": texts, "text_pair": text_pairs}

    def _answer_texts(self, texts: Iterable[str], text_pairs: Iterable[str] | None) -> Outputs:
        inputs = self._texts(texts, text_pairs)
        return self.answer(self.default_for(inputs), **inputs)

    def _dataset(
        self,
        inputs: Mapping[str, Iterable[Any]],
        labels: Iterable[Any] | None,
        batch_size: int,
        shuffle: bool | None,
        seed: int,
    ) -> tf.data.Dataset:
        rows = self.head.signature_for(inputs).rows(inputs)
        if labels is not None:
            rows = with_values(rows, "label", labels, "labels")
        return self._batches(rows, batch_size, labels is not None if shuffle is None else shuffle, seed)

    def _batches(self, rows: Sequence[Row], batch_size: int, shuffle: bool, seed: int) -> tf.data.Dataset:
        dataset = self.head.batches(rows, batch_size, shuffle, seed)
        if (source := rows_behind(dataset)) is not None:
            source.data = (data_of("training", rows),)
            if len((self._learning.whole or self).heads) > 1:
                self._learning.rows[source] = rows  # for the other heads to rehearse
        return dataset

    def _earlier(self, own: Mapping[str, Iterable[str | Row]]) -> dict[str, Earlier]:
        heads = (self._learning.whole or self).task_heads()
        others = {name: head for name, head in heads.items() if head is not self.head and not head.is_new}
        if not isinstance(own, Mapping) or own.keys() - others.keys():
            raise UserError(f"`rehearse` takes texts by the names of other trained heads: {list(others)}")
        return {name: Earlier(head, given_rows(head, own.get(name, ()))) for name, head in others.items()}

    def _lineage_step(self, source: RowBatches | None, earlier: Mapping[str, Earlier]) -> Step:
        rehearsed = [data_of("rehearsed", each.rows) for each in earlier.values() if each.rows]
        return Step(
            action="add-head" if earlier and self.head.is_new else "finetune",
            tasks=(self.task,),
            head=self.head.name,
            data=(*(() if source is None else source.data), *rehearsed),
        )

    def _keep_record(self, losses: Sequence[float], epochs: int, movements: Sequence[Movement]) -> None:
        """The losses of one `fit` follow those of the one before."""
        if not losses:
            return
        for model in filter(None, (self, self._learning.whole)):
            learning, name = model._learning, self.head.name if len(model.task_heads()) > 1 else None
            before = learning.record if learning.record and learning.record.head == name else None
            learning.losses = [*(learning.losses if before else ()), *losses]
            stages = before.stages if before else ()
            total = max(epochs, 1) + (before.epochs if before else 0)
            learning.record = FineTuningRecord(
                task=self.task,
                head=name,
                settings={"training": "in Python", "epochs": str(total), "max_length": str(self.max_length)},
                epochs=total,
                kept_epoch=1,
                losses=loss_curve(learning.losses),
                stages=(*stages, (f"fit {len(stages) + 1}", len(learning.losses))),
                main_metric=self.head.main_metric,
                earlier_heads=tuple(movements),
            )


def model_for(task: type[Head], start: Checkpoint, rows: Sequence[Row], **given: Any) -> TaskModel:
    """A model to be trained on `rows`. `given` are its window, and what else the rows don't decide."""
    settings = task.settings_for(rows, start.head_of(task.task))
    given = {name: value for name, value in given.items() if value is not None}
    return _model_type(task.task).with_head(start, task, **settings | given)


def load_model(
    model: str | Path,
    max_length: int | None = None,
    max_windows: int | None = None,
    tasks: Sequence[TaskSpec] = (),
    *,
    mem_len: int | None = None,
    query_prompt: str | None = None,
    document_prompt: str | None = None,
) -> TextEncoder:
    """A fine-tuned model with all its heads, and any other as a language model or else as an encoder."""
    checkpoint = load_checkpoint(model, WHOLE).with_prompts(query_prompt, document_prompt)
    heads = checkpoint.fine_tuned
    window: dict[str, Any] = {"max_length": max_length, "max_windows": max_windows, "mem_len": mem_len}
    if not heads:
        kind = LanguageModel if language_tasks(checkpoint) else TextEncoder
        return kind.from_pretrained(checkpoint, **window)
    if len(heads) == 1 and (model_type := _model_type(heads[0].task)).head_type is not None:
        return model_type.with_head(checkpoint, model_type.head_type, **window)
    return TaskModel.from_pretrained(checkpoint, tasks=tasks, **window)


def _model_type(task: str) -> type[TaskModel]:
    """The class for one head of this task, if it has one."""
    found = members(task) if task in BUILT_IN else []
    return next((each for each in found if issubclass(each, TaskModel) and each.head_type), TaskModel)
