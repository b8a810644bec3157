"""`compile` and `fit` for task models: Keras's own on one device, and to the same result on many."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from xlnet_ernie.errors import UserError
from xlnet_ernie.models.backbone import Backbone
from xlnet_ernie.training.callback_checks import check_rate_is_settable
from xlnet_ernie.training.model import ReplicatedModel
from xlnet_ernie.training.resuming import Checkpoints, Plan
from xlnet_ernie.training.supervised import SplitSteps

_OF_ARRAYS = ("y", "batch_size", "sample_weight", "validation_split")
_NOT_RESUMABLE = (*_OF_ARRAYS, "class_weight", "steps_per_epoch", "initial_epoch")


class FittedModel(ReplicatedModel):
    task: ClassVar[str]
    padding_label: ClassVar[int | None] = None  # where there is a label for each token
    backbone: Backbone
    max_length: int
    static_shapes = False  # whether training steps must have them
    _steps: SplitSteps | None = None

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
        self._steps, self._accumulate = None, accumulate
        if self.replicas.distributed or self.static_shapes or accumulate > 1:
            self._check_splittable()
            self._steps = SplitSteps(self, accumulate)

    def get_compile_config(self) -> dict[str, Any]:
        """With the weights that the optimizer has state for, some of which may have been frozen since."""
        if not (config := super().get_compile_config()):
            return config
        config |= {"accumulate": self._accumulate, "recompute": self.backbone.recompute}
        places = {id(weight): place for place, weight in enumerate(self.weights)}
        optimized = getattr(self.optimizer, "_trainable_variables", ())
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
        check_rate_is_settable(getattr(self, "optimizer", None), tf.nest.flatten(kwargs.get("callbacks")))
        is_dataset = isinstance(x, tf.data.Dataset)
        if checkpoints is None:
            return super().fit(x, *args, **{"shuffle": not is_dataset, **kwargs})
        self._assert_compile_called("fit")
        if not is_dataset or x.cardinality() < 1 or args or any(name in kwargs for name in _NOT_RESUMABLE):
            raise UserError(f"checkpoints need a dataset of known length, and no {', '.join(_NOT_RESUMABLE)}")
        if self.steps_per_execution > 1:
            raise UserError("checkpoints count single steps: compile without steps_per_execution")
        return self._fit_resuming(x, checkpoints, **kwargs)

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        """As Keras's, for a batch that is not split, but with dense gradients, as a split one has.

        An embedding's has a slice for each token, which Keras's optimizers would square before adding up.
        """
        x, y, weights = keras.utils.unpack_x_y_sample_weight(data)
        with tf.GradientTape() as tape:
            predicted = self(x, training=True)
            loss = self.compute_loss(x, y, predicted, weights, training=True)
            scaled = self.optimizer.scale_loss(loss)
        self._loss_tracker.update_state(loss, tf.shape(x["token_ids"])[0])
        gradients = tape.gradient(scaled, self.trainable_weights)
        dense = [g if g is None else tf.convert_to_tensor(g) for g in gradients]
        self.optimizer.apply(dense, self.trainable_weights)
        return self.compute_metrics(x, y, predicted, weights)

    def make_train_function(self, force: bool = False) -> None:
        if self._steps is None:
            super().make_train_function(force)
        elif force or self.train_function is None:
            self.train_function = _on_next(self._steps.train)

    def make_test_function(self, force: bool = False) -> None:
        if self._steps is None:
            super().make_test_function(force)
        else:
            self.test_function = _on_next(self._steps.test)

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
                raise UserError(f"{name} cannot be combined with a strategy, `accumulate` or `jit_compile`")

    def _fit_resuming(
        self,
        dataset: tf.data.Dataset,
        checkpoints: Checkpoints,
        epochs: int = 1,
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        **options: Any,
    ) -> keras.callbacks.History:
        self.build_optimizer()
        self.make_train_function()
        train, per_epoch, callbacks = self.train_function, len(dataset), list(callbacks or ())
        passes = _passes(dataset)
        first_pass = next(passes)
        first = next(first_pass)
        checksum = zlib.crc32(b"".join(np.asarray(x).tobytes() for x in tf.nest.flatten(first)))
        optimizer: Any = getattr(self.optimizer, "inner_optimizer", self.optimizer)
        settings = {
            "task": self.task,
            "epochs": epochs,
            "batches": per_epoch,
            "first batch": f"{checksum:08x}",
            "precision": self.dtype_policy.name,
            **self.backbone.config.model_dump(mode="json"),
            **dict(_leaves("optimizer", optimizer.get_config())),
        }
        plan = Plan(range(epochs * per_epoch), per_epoch, settings, {}, lambda _: self.task)
        with checkpoints.resumed(self, plan, callbacks) as keeper:
            epoch, done = divmod(keeper.step, per_epoch)
            later = islice(chain([chain([first], first_pass)], passes), epoch, None)
            # Each pass is left after its last batch, as in Keras's loop.
            batches = islice(chain.from_iterable(islice(each, per_epoch) for each in later), done, None)
            steps = plan.steps[len(plan.steps) if keeper.had_ended else keeper.step :]
            return self.fit_steps(lambda: train(batches), steps, per_epoch, [*callbacks, keeper], **options)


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


def _passes(dataset: tf.data.Dataset) -> Iterator[Iterator[Any]]:
    """Each epoch's batches. A dataset is shuffled for each iterator made, whether or not that is read."""
    while True:
        yield iter(dataset)
        iter(dataset)  # Keras's loop makes a spare one, and the order should not depend on `checkpoints`
