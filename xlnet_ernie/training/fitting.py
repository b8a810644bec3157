"""`compile` and `fit` for task models: Keras's own on one device, and to the same result on many."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from xlnet_ernie.errors import UserError
from xlnet_ernie.models.backbone import Backbone
from xlnet_ernie.runtime.signature import refuse_raw_text
from xlnet_ernie.training.batches import BatchSource, source_of
from xlnet_ernie.training.callbacks import check_rate_is_settable
from xlnet_ernie.training.keras_hooks import Logs, inner, optimized_variables, track_loss
from xlnet_ernie.training.resuming import Checkpoints
from xlnet_ernie.training.schedule import Schedule
from xlnet_ernie.training.supervised import Supervised, with_labels
from xlnet_ernie.training.trainer import ReplicatedModel, Trainer
from xlnet_ernie.training.update import Update

_OF_ARRAYS = ("y", "batch_size", "sample_weight", "validation_split")
_NOT_RESUMABLE = (*_OF_ARRAYS, "class_weight", "steps_per_epoch", "initial_epoch")
_UNSPLITTABLE = "cannot be combined with a strategy, `accumulate` or `jit_compile`"


class FittedModel(ReplicatedModel):
    """A model whose `call` is scored by a compiled loss."""

    backbone: Backbone
    max_length: int
    static_shapes = False  # whether training steps must have them
    train_function: Any
    _split: "CompiledObjective | None" = None  # unless Keras's own steps will do

    @property
    def task(self) -> str:
        raise NotImplementedError

    @property
    def padding_label(self) -> int | None:
        """Where there is a label for each token."""
        return None

    def compile(self, optimizer: Any, *, accumulate: int = 1, recompute: bool = False, **kwargs: Any) -> None:
        """As Keras's, but XLA is off unless `jit_compile` asks for it, since batches vary in length.

        `accumulate` reads each batch in that many turns, and `recompute` keeps fewer activations.
        Both save memory, and neither changes the batch or the update.
        """
        if accumulate < 1:
            raise UserError(f"accumulate must be at least 1, not {accumulate}")
        super().compile(optimizer, **{"jit_compile": False, **kwargs})
        self.backbone.recompute = recompute
        self.static_shapes = bool(self.jit_compile) or self.replicas.on_tpu
        self._split, self._accumulate = None, accumulate
        if self.replicas.distributed or self.static_shapes or accumulate > 1:
            self._check_splittable()
            self._split = CompiledObjective(self, (), accumulate)

    def get_compile_config(self) -> dict[str, Any]:
        """With the weights that the optimizer has state for, some of which may have been frozen since."""
        if not (config := super().get_compile_config()):
            return config
        config |= {"accumulate": self._accumulate, "recompute": self.backbone.recompute}
        places = {id(weight): place for place, weight in enumerate(self.weights)}
        optimized = optimized_variables(self.optimizer)
        return config | {"optimized": [places[id(weight)] for weight in optimized if id(weight) in places]}

    def compile_from_config(self, config: dict[str, Any]) -> None:
        """Keras skips this for a model with its own `compile`, and would drop a `.keras` file's optimizer."""
        with self.replicas.strategy.scope():
            options, weights = keras.saving.deserialize_keras_object(config), self.weights
            places = options.pop("optimized", None)  # the first release did not keep them
            self.compile(**options)
            optimized = self.trainable_variables if places is None else [weights[place] for place in places]
            if self.optimizer is not None and optimized:
                self.optimizer.build(optimized)

    def fit(
        self, x: Any = None, *args: Any, checkpoints: Checkpoints | None = None, **kwargs: Any
    ) -> keras.callbacks.History:
        """As Keras's. A dataset shuffles itself, so Keras is not asked to. `checkpoints` makes it resume."""
        refuse_raw_text(x)
        check_rate_is_settable(getattr(self, "optimizer", None), tf.nest.flatten(kwargs.get("callbacks")))
        is_dataset = isinstance(x, tf.data.Dataset)
        if checkpoints is None:
            return super().fit(x, *args, **{"shuffle": not is_dataset, **kwargs})
        if not self.compiled:
            raise UserError("call `compile` before `fit`")
        if not is_dataset or x.cardinality() < 1 or args or any(name in kwargs for name in _NOT_RESUMABLE):
            raise UserError(f"checkpoints need a dataset of known length, and no {', '.join(_NOT_RESUMABLE)}")
        if self.steps_per_execution > 1:
            raise UserError("checkpoints count single steps: compile without steps_per_execution")
        return self._fit_resuming(x, checkpoints, **kwargs)

    def fit_as_given(self, x: Any = None, *args: Any, **kwargs: Any) -> keras.callbacks.History:
        """`fit`, without what a subclass does before and after it."""
        return FittedModel.fit(self, x, *args, **kwargs)

    def objective(self, batches: BatchSource) -> Supervised:
        """The compiled loss on `batches`, for a `Trainer` that has other objectives too."""
        return CompiledObjective(self, batches, self._accumulate, whole=self._split is None)

    def train_step(self, data: Any) -> Logs:
        """The step on a batch that is not split. Keras calls it, so it may be overridden or run eagerly."""
        x, y, weights = keras.utils.unpack_x_y_sample_weight(data)

        def loss_of() -> tuple[tf.Tensor, Any]:
            predicted = self(x, training=True)
            loss = self.compute_loss(x, y, predicted, weights, training=True)
            return loss, (loss, predicted)

        loss, predicted = Update(self.replicas, self.optimizer, [self], loss_of).at_once()
        track_loss(self, loss, tf.shape(x["token_ids"])[0])
        return self.compute_metrics(x, y, predicted, weights)

    def make_train_function(self, force: bool = False) -> None:
        self.build_optimizer()
        if self._split is None:
            super().make_train_function(force)
        elif force or self.train_function is None:
            self.train_function = _on_next(self._split.train)

    def make_test_function(self, force: bool = False) -> None:
        if self._split is None:
            super().make_test_function(force)
        else:
            self.test_function = _on_next(self._split.test)

    def _check_splittable(self) -> None:
        reductions = {loss.reduction for loss in tf.nest.flatten(self.loss) if isinstance(loss, keras.Loss)}
        obstacles = {
            "run_eagerly": self.run_eagerly,
            "steps_per_execution": self.steps_per_execution > 1,
            "a train_step of your own": type(self).train_step is not FittedModel.train_step,
            "a loss that is not a mean": self.replicas.count > 1 and reductions & {"sum", "none", None},
        }
        for name, present in obstacles.items():
            if present:
                raise UserError(f"{name} {_UNSPLITTABLE}")

    def _fit_resuming(
        self,
        dataset: tf.data.Dataset,
        checkpoints: Checkpoints,
        epochs: int = 1,
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        steps: int | None = None,  # in place of whole epochs
        **options: Any,
    ) -> keras.callbacks.History:
        batches = source_of(dataset)
        settings = {
            "task": self.task,
            "epochs": epochs,
            "precision": self.dtype_policy.name,
            **self.backbone.config.settings(),
            **dict(_leaves("optimizer", inner(self.optimizer).get_config())),
        }
        schedule = Schedule([{self.task: steps or epochs * len(batches)}])
        trainer = Trainer(self, [self.objective(batches)], schedule)
        return trainer.fit(len(batches), callbacks or (), checkpoints, settings, **options)


class CompiledObjective(Supervised):
    """A model's own outputs, under the loss and metrics that it was compiled with.

    A `whole` batch goes through the model's `train_step`.
    """

    logs_epoch_means = True

    def __init__(
        self, model: FittedModel, batches: BatchSource, accumulate: int, whole: bool = False
    ) -> None:
        options: dict[str, Any] = {"accumulate": accumulate, "padding_label": model.padding_label}
        options["compares_rows"] = getattr(model.loss, "compares_rows", None)
        super().__init__(
            model, model.task, batches, model, model.loss, [model], xla=bool(model.jit_compile), **options
        )
        self._keras_step: Callable[[Any], Logs] | None = None
        if whole:
            model.build_optimizer()
            # Keras's own function would trace again for each axis of a batch that turns out to vary.
            graph = model.replicas.for_any_length(tf.function(model.train_step))
            self._keras_step = model.train_step if model.run_eagerly else graph

    def train(self, batch: Any) -> Logs:
        return super().train(batch) if self._keras_step is None else self._keras_step(with_labels(batch))

    def _global_loss(self, predicted: Any, answers: tuple[Any, ...], training: bool) -> tf.Tensor:
        loss = self.model.compute_loss(None, answers[0], predicted, *answers[1:], training=training)
        return loss * self.replicas.count  # by which Keras has divided it

    def _penalty(self) -> Any:
        """Any other loss that a layer adds is of one part's rows, and has no known share in the batch's."""
        losses = self.model.losses
        if len(losses) > sum(weight.regularizer is not None for weight in self.model.trainable_weights):
            raise UserError(f"an activity regularizer or add_loss {_UNSPLITTABLE}")
        return sum(losses)

    def _logs(self, training: bool, predicted: Any, answers: tuple[Any, ...]) -> Logs:
        with self.replicas.strategy.scope():
            size = tf.nest.flatten(answers)[0].shape[0]
            track_loss(self.model, self._global_loss(predicted, answers, training), size)
            return self.model.compute_metrics(None, answers[0], predicted, *answers[1:])

    def _build(self, predicted: Any, answers: tuple[Any, ...]) -> None:
        """Keras makes the variables of losses and metrics on first use, which must not be on a replica."""
        self._penalty()  # for its refusal, which `evaluate` needs too
        self._logs(False, predicted, answers)
        self.model.reset_metrics()


def _leaves(path: str, config: Any) -> Iterator[tuple[str, Any]]:
    """A Keras config's values one by one, without where its classes live: a later release may move them."""
    if not isinstance(config, dict):
        yield path, config
        return
    for key, value in config.items():
        if key not in ("name", "module", "registered_name"):
            yield from _leaves(path if key == "config" else f"{path} {key}", value)


def _on_next(step: Callable[[Any], Any]) -> Callable[[Iterator[Any]], Any]:
    return lambda batches: step(next(batches))
