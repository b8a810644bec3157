"""A task model's steps on a batch that is split among replicas and micro-batches, or padded for XLA.

A part's predictions are put in their places among zeros, and scored against the whole batch's labels. Their
gradients are then those of the global loss, whatever it is averaged over. Logs come from all predictions.
"""

from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from xlnet_ernie.errors import UserError
from xlnet_ernie.training.update import Update

if TYPE_CHECKING:
    from xlnet_ernie.training.fitting import FittedModel

SHORTEST_BUCKET = 16  # tokens
PROBED_ROWS = 8
Logs = dict[str, tf.Tensor]


class _Batch(NamedTuple):
    parts: list[Any]  # for each micro-batch: its inputs, and its rows' places in the batch, -1 for padding
    rows: np.ndarray
    size: int
    answers: tuple[Any, ...]  # the labels, and the sample weights if there are any


class SplitSteps:
    def __init__(self, model: "FittedModel", accumulate: int) -> None:
        self._model, self._replicas, self._accumulate = model, model.replicas, accumulate
        self._static, self._xla = model.static_shapes, bool(model.jit_compile)
        self._predict = self._replicas.function(lambda x: model(x, training=False), self._static, self._xla)
        self._log = {
            training: self._replicas.for_any_length(
                tf.function(partial(self._logs, training), autograph=False), any_rows=False
            )
            for training in (False, True)
        }
        self._built = False

    def train(self, data: Any) -> Logs:
        batch = self._split(data)
        return self._report(batch, self._update([(*part, batch.answers) for part in batch.parts]), True)

    def test(self, data: Any) -> Logs:
        batch = self._split(data)
        return self._report(batch, [self._predict(inputs) for inputs, _ in batch.parts], False)

    @cached_property
    def _update(self) -> Update:
        model = self._model
        model.build_optimizer()
        return Update(self._replicas, model.optimizer, [model], self._loss, self._static, self._xla)

    def _split(self, data: Any) -> _Batch:
        x, y, weights = keras.utils.unpack_x_y_sample_weight(data)
        x, answers = tf.nest.map_structure(np.asarray, (x, (y,) if weights is None else (y, weights)))
        if self._static:
            x, answers = self._padded(x, answers)
        if not self._built:
            self._build(*tf.nest.map_structure(lambda array: tf.constant(array[:PROBED_ROWS]), (x, answers)))
        size = len(x["token_ids"])
        rows = self._replicas.rows(size, self._accumulate)

        def part(own: np.ndarray) -> tuple[Any, np.ndarray]:
            inputs = {name: values[np.minimum(own, size - 1)] for name, values in x.items()}
            return inputs, np.where(own < size, own, -1)

        parts = [self._replicas.spread([part(own) for own in micro_batch]) for micro_batch in rows]
        return _Batch(parts, rows, size, tf.nest.map_structure(tf.constant, answers))

    def _padded(self, x: dict[str, np.ndarray], answers: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]]:
        """Rows lengthened to a power of two, or to the model's window, so that few shapes ever occur."""
        model, length = self._model, x["token_ids"].shape[-1]
        bucket = min(max(1 << (length - 1).bit_length(), SHORTEST_BUCKET), max(model.max_length, length))

        def pad(array: np.ndarray, value: int = 0) -> np.ndarray:
            if array.ndim == 1 or array.shape[-1] != length:
                return array
            return np.pad(array, [*[(0, 0)] * (array.ndim - 1), (0, bucket - length)], constant_values=value)

        if model.padding_label is not None:
            answers = (pad(answers[0], model.padding_label), *map(pad, answers[1:]))
        x = {"padding_mask": np.ones_like(x["token_ids"], bool), **x}
        return {name: pad(array) for name, array in x.items()}, answers

    def _build(self, x: Any, answers: tuple[Any, ...]) -> None:
        """Keras makes the variables of losses and metrics on first use, which must not be on a replica."""
        predicted = self._model(x, training=False)
        self._logs(False, predicted, answers)
        if self._replicas.count * self._accumulate > 1:
            self._check_rows_are_apart(predicted, answers)
        self._model.reset_metrics()
        self._built = True

    def _check_rows_are_apart(self, predicted: Any, answers: tuple[Any, ...]) -> None:
        """The first row's gradient must not change when the other rows' predictions become zeros."""

        def first_gradient(values: Any) -> np.ndarray:
            with self._replicas.strategy.scope(), tf.GradientTape() as tape:
                tape.watch(values)
                loss = self._global_loss(values, answers, False)
            gradients = tape.gradient(loss, tf.nest.flatten(values), unconnected_gradients="zero")
            return np.concatenate([np.ravel(tf.convert_to_tensor(gradient)[0]) for gradient in gradients])

        alone = tf.nest.map_structure(lambda y: tf.concat([y[:1], tf.zeros_like(y[1:])], 0), predicted)
        if not np.allclose(first_gradient(alone), first_gradient(predicted), rtol=1e-3, equal_nan=True):
            raise UserError("a loss that compares rows cannot be combined with replicas or `accumulate`")

    def _loss(self, x: Any, places: tf.Tensor, answers: tuple[Any, ...]) -> tuple[tf.Tensor, Any]:
        model, size = self._model, tf.shape(tf.nest.flatten(answers)[0])[0]
        own = model(x, training=True)
        among_zeros = tf.nest.map_structure(lambda y: tf.math.unsorted_segment_sum(y, places, size), own)
        penalty = sum(model.losses)  # on weights; each part bears its share
        penalized = [(weight, weight) for weight in model.trainable_weights if weight.regularizer]
        with keras.StatelessScope(penalized):  # keeps this out of the logs
            loss = self._global_loss(among_zeros, answers, True)
        return loss - penalty * (1 - 1 / (self._replicas.count * self._accumulate)), own

    def _global_loss(self, predicted: Any, answers: tuple[Any, ...], training: bool) -> tf.Tensor:
        loss = self._model.compute_loss(None, answers[0], predicted, *answers[1:], training=training)
        return loss * self._replicas.count  # by which Keras has divided it

    def _report(self, batch: _Batch, outputs: list[Any], training: bool) -> Logs:
        gathered = self._replicas.gather(outputs, batch.rows)
        predicted = tf.nest.map_structure(lambda array: tf.constant(array[: batch.size]), gathered)
        return self._log[training](predicted, batch.answers)

    def _logs(self, training: bool, predicted: Any, answers: tuple[Any, ...]) -> Logs:
        model, size = self._model, tf.nest.flatten(answers)[0].shape[0]
        with self._replicas.strategy.scope():
            model._loss_tracker.update_state(self._global_loss(predicted, answers, training), size)
            return model.compute_metrics(None, answers[0], predicted, *answers[1:])
