"""Every use of what Keras keeps private. Each has a test that fails if Keras changes it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

import keras
import tensorflow as tf
from keras import ops

Logs = dict[str, Any]


def skip_symbolic_build(model: keras.Model) -> None:
    """Under a strategy, `fit` first builds the model on a batch, which fails on several workers."""
    model._distribute_strategy = None


class OneDevice:
    """As much of a strategy as Keras's loops use. Given this one, they hand over global batches."""

    num_replicas_in_sync = 1

    def experimental_distribute_dataset(self, dataset: tf.data.Dataset) -> tf.data.Dataset:
        return dataset

    def run(self, function: Callable[..., Any], args: Sequence[Any]) -> Any:
        return function(*args)


def fit_steps(
    model: keras.Model,
    advance: Callable[[], Logs],
    steps: range,
    per_epoch: int,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    **options: Any,
) -> keras.callbacks.History:
    """Keras's `fit`, calling `advance` for each of `steps`. Epochs end where they would from step 0."""
    calls, rest_of_epoch = count(), -steps.start % per_epoch

    def end_short_epoch(batch: int, logs: object) -> None:
        """It runs first, so no other callback hears of a step that is not taken."""
        if next(calls) == rest_of_epoch > 0:
            raise StopIteration  # Keras takes it for the end of the epoch's data

    epochs = -(-steps.stop // per_epoch)
    usual, model.train_function = model.train_function, lambda _clock: advance()
    try:
        return keras.Model.fit(
            model,
            tf.data.Dataset.range(per_epoch).batch(1),
            initial_epoch=steps.start // per_epoch if steps else epochs,
            epochs=epochs,
            callbacks=[keras.callbacks.LambdaCallback(on_train_batch_begin=end_short_epoch), *callbacks],
            **{**options, "shuffle": False},
        )
    finally:
        model.train_function = usual


def track_loss(model: keras.Model, loss: tf.Tensor, rows: Any) -> None:
    """Add a batch to the mean that the logs give as `loss`."""
    model._loss_tracker.update_state(loss, rows)


def inner(optimizer: keras.Optimizer) -> keras.Optimizer:
    """Without the wrapper that scales a float16 loss."""
    return getattr(optimizer, "inner_optimizer", optimizer)


def has_schedule(optimizer: keras.Optimizer) -> bool:
    rate = getattr(inner(optimizer), "_learning_rate", None)
    return isinstance(rate, keras.optimizers.schedules.LearningRateSchedule)


def peak_rate(optimizer: keras.Optimizer) -> float:
    """The highest rate of a schedule's first thousands of steps, or the plain one."""
    if not has_schedule(optimizer):
        return float(inner(optimizer).learning_rate.numpy())
    return max(float(inner(optimizer)._learning_rate(step)) for step in (0, *(2**n for n in range(14))))


def optimized_variables(optimizer: keras.Optimizer | None) -> list[keras.Variable]:
    """The weights that it has state for. Some may have been frozen since it was built."""
    return list(getattr(optimizer, "_trainable_variables", ()))


def state_names(optimizer: keras.Optimizer, weight_names: Mapping[int, str]) -> dict[int, str]:
    """A name for each of its variables, by id, such as `momentums/backbone.pooler.kernel`.

    Keras's own names hold those of layers, which it numbers anew in each process.
    """
    weights, names = optimized_variables(optimizer), {}
    for key, value in vars(optimizer).items():
        if isinstance(value, keras.Variable):
            names[id(value)] = key.strip("_")
        elif isinstance(value, keras.Optimizer):
            names |= {at: f"{key}/{name}" for at, name in state_names(value, weight_names).items()}
        elif isinstance(value, list) and len(value) == len(weights) and not key.endswith("_variables"):
            for slot, weight in zip(value, weights, strict=True):
                names[id(slot)] = f"{key.strip('_')}/{weight_names[id(weight)]}"
    return names


@contextmanager
def summed_already(optimizer: keras.Optimizer) -> Iterator[None]:
    """Keras would sum over the replicas itself, but only after each had clipped its own gradients."""
    attributes = vars(inner(optimizer))
    attributes["_all_reduce_sum_gradients"] = lambda pairs: pairs
    try:
        yield
    finally:
        del attributes["_all_reduce_sum_gradients"]


class FusedAdamW(keras.optimizers.AdamW):
    """Keras's arithmetic in one kernel, since its dozen passes over the weights are slow on a CPU."""

    rate_scales: Sequence[float] | None = None  # a factor of the rate for each trainable variable, in order

    def update_step(self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: tf.Tensor) -> None:
        index, rate = self._get_variable_index(variable), ops.cast(learning_rate, variable.dtype)
        if self.rate_scales is not None:
            rate = rate * self.rate_scales[index]
        if self._use_weight_decay(variable):
            self.assign_sub(variable, variable * (self.weight_decay * rate))
        step = ops.cast(self.iterations + 1, variable.dtype)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=self._momentums[index].value.handle,
            v=self._velocities[index].value.handle,
            beta1_power=self.beta_1**step,
            beta2_power=self.beta_2**step,
            lr=rate,
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=gradient,
        )

    def _apply_weight_decay(self, variables: object) -> None:
        """Left to `update_step`. Keras would ignore the scales, and trace the schedule for every variable."""
