"""The objective of labelled batches, split among replicas and micro-batches, or padded for XLA.

A part's predictions are put in their places in the global batch, and scored against all its labels. Their
gradients are then those of the global loss, whatever it is averaged over. For most losses the other places
can hold zeros. One that compares rows, as a contrastive loss does, gets the other parts' predictions there,
from a first pass without gradients.
"""

import zlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from xlnet_ernie.errors import UserError
from xlnet_ernie.training.batches import BatchSource
from xlnet_ernie.training.keras_hooks import Logs
from xlnet_ernie.training.trainer import Objective, ReplicatedModel

SHORTEST_BUCKET = 16  # tokens
PROBED_ROWS = 8


class _Batch(NamedTuple):
    parts: list[Any]  # for each micro-batch: its inputs, and its rows' places in the batch, -1 for padding
    rows: np.ndarray
    size: int
    answers: tuple[Any, ...]  # the labels, and the sample weights if there are any


class Supervised(Objective):
    """Trains `layers` so that `predict(inputs, training=)` has a low `loss(labels, predicted)`.

    `batches` are of inputs, labels and perhaps sample weights. `compares_rows` says whether the loss does;
    if it is None, the loss is probed. `padding_label` fills out labels that are given for each token.
    """

    def __init__(
        self,
        model: ReplicatedModel,
        name: str,
        batches: BatchSource,
        predict: Callable[..., Any],
        loss: Callable[[Any, Any], tf.Tensor],
        layers: Sequence[keras.Layer],
        *,
        accumulate: int = 1,
        xla: bool = False,
        compares_rows: bool | None = None,
        padding_label: int | None = None,
    ) -> None:
        self._static = xla or model.replicas.on_tpu
        super().__init__(model, name, layers, self._static, xla)
        self._batches, self._predict, self._loss = batches, predict, loss
        self._accumulate, self._padding_label = accumulate, padding_label
        self._parts = self.replicas.count * accumulate
        self._compares_rows = compares_rows if self._parts > 1 else False
        self._infer = self.replicas.function(lambda x: predict(x, training=False), self._static, xla)
        self._log = {
            training: self.replicas.for_any_length(
                tf.function(partial(self._logs, training), autograph=False), any_rows=False
            )
            for training in (False, True)
        }
        self._built = False

    def batch(self, step: int) -> Any:
        return self._batches[step]

    def train(self, batch: Any) -> Logs:
        split = self._split(batch)
        parts = [(*part, split.answers, ()) for part in split.parts]
        if self._compares_rows:
            everyone = self._gathered(split, self.update.preview(parts))
            parts = [(*part, split.answers, (everyone,)) for part in split.parts]
        return self._log[True](self._gathered(split, self.update(parts, len(parts))), split.answers)

    def test(self, batch: Any) -> Logs:
        split = self._split(batch)
        outputs = [self._infer(inputs) for inputs, _ in split.parts]
        return self._log[False](self._gathered(split, outputs), split.answers)

    def loss(self, *part: Any) -> tuple[tf.Tensor, Any]:
        x, places, answers, everyone = part
        in_place = partial(
            tf.math.unsorted_segment_sum,
            segment_ids=places,
            num_segments=tf.shape(tf.nest.flatten(answers)[0])[0],
        )
        own = self._predict(x, training=True)
        if everyone:  # all rows' values, with this part's gradients
            predicted = tf.nest.map_structure(
                lambda y, every: tf.cast(every, y.dtype) + in_place(y - tf.stop_gradient(y)), own, *everyone
            )
        else:
            predicted = tf.nest.map_structure(in_place, own)
        penalty = self._penalty()
        with self._unlogged():
            loss = self._global_loss(predicted, answers, True)
        return loss - penalty * (1 - 1 / self._parts), own

    def settings(self) -> dict[str, Any]:
        """Labels that are floats may have been computed, and would round otherwise on another machine."""
        inputs, *answers = keras.utils.unpack_x_y_sample_weight(self._batches[0])
        exact = [y for y in tf.nest.flatten(answers) if np.asarray(y).dtype.kind in "biu"]
        first = b"".join(np.asarray(x).tobytes() for x in tf.nest.flatten([inputs, exact]))
        return {
            f"batches of {self.name}": len(self._batches),
            # Not "first batch of", under which stored runs have a checksum of the floats too.
            f"first batch for {self.name}": f"{zlib.crc32(first):08x}",
        }

    def _global_loss(self, predicted: Any, answers: tuple[Any, ...], training: bool) -> tf.Tensor:
        if isinstance(self._loss, keras.Loss):  # which divides by the replicas
            return self._loss(answers[0], predicted, *answers[1:]) * self.replicas.count
        losses = self._loss(answers[0], predicted)
        return tf.reduce_mean(_weighted(losses, answers[1]) if answers[1:] else losses)

    def _unlogged(self) -> keras.StatelessScope:
        """Keeps a loss out of the logs. Regularizers read their weights from the scope."""
        return keras.StatelessScope([(x, x) for x in self.model.trainable_weights if x.regularizer])

    def _penalty(self) -> Any:
        """What the global loss has for the weights themselves. Each part bears its share."""
        return 0.0

    def _logs(self, training: bool, predicted: Any, answers: tuple[Any, ...]) -> Logs:
        with self.replicas.strategy.scope():
            return {"loss": self._global_loss(predicted, answers, training)}

    def _build(self, predicted: Any, answers: tuple[Any, ...]) -> None:
        """Called once, off the replicas, with the first rows."""

    def _split(self, data: Any) -> _Batch:
        x, y, weights = keras.utils.unpack_x_y_sample_weight(with_labels(data))
        x, answers = tf.nest.map_structure(np.asarray, (x, (y,) if weights is None else (y, weights)))
        if self._static:
            x, answers = self._padded(x, answers)
        size = len(x["token_ids"])
        undecided = self._compares_rows is None and size > 1
        if undecided or not self._built:
            few, their_answers = tf.nest.map_structure(lambda x: tf.constant(x[:PROBED_ROWS]), (x, answers))
            predicted = self._predict(few, training=False)
            if not self._built:
                self._build(predicted, their_answers)
            if undecided:
                self._compares_rows = self._is_compared(predicted, their_answers)
            self._built = True
        rows = self.replicas.rows(size, self._accumulate)

        def part(own: np.ndarray) -> tuple[Any, np.ndarray]:
            inputs = {name: values[np.minimum(own, size - 1)] for name, values in x.items()}
            return inputs, np.where(own < size, own, -1)

        parts = [self.replicas.spread([part(own) for own in micro_batch]) for micro_batch in rows]
        return _Batch(parts, rows, size, tf.nest.map_structure(tf.constant, answers))

    def _padded(self, x: dict[str, np.ndarray], answers: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]]:
        """Rows lengthened to a power of two, or to the model's window, so that few shapes ever occur."""
        length = x["token_ids"].shape[-1]
        bucket = min(max(1 << (length - 1).bit_length(), SHORTEST_BUCKET), max(self.model.max_length, length))

        def pad(array: np.ndarray, value: int = 0) -> np.ndarray:
            if array.ndim == 1 or array.shape[-1] != length:
                return array
            return np.pad(array, [*[(0, 0)] * (array.ndim - 1), (0, bucket - length)], constant_values=value)

        if self._padding_label is not None:
            answers = (pad(answers[0], self._padding_label), *map(pad, answers[1:]))
        x = {"padding_mask": np.ones_like(x["token_ids"], bool), **x}
        return {name: pad(array) for name, array in x.items()}, answers

    def _is_compared(self, predicted: Any, answers: tuple[Any, ...]) -> bool:
        """Whether the first row's gradient changes when the other rows' predictions become zeros.

        Random ones are tried, since a new head's may be zeros already. They pass for probabilities too.
        """
        rng = np.random.default_rng(0)
        drawn = tf.nest.map_structure(lambda y: tf.cast(rng.uniform(0.1, 0.9, y.shape), y.dtype), predicted)

        def first_gradient(values: Any) -> np.ndarray:
            with self.replicas.strategy.scope(), self._unlogged(), tf.GradientTape() as tape:
                tape.watch(values)
                loss = self._global_loss(values, answers, False)
            gradients = tape.gradient(loss, tf.nest.flatten(values), unconnected_gradients="zero")
            return np.concatenate([np.ravel(tf.convert_to_tensor(gradient)[0]) for gradient in gradients])

        alone = tf.nest.map_structure(lambda y: tf.concat([y[:1], tf.zeros_like(y[1:])], 0), drawn)
        return not np.allclose(first_gradient(alone), first_gradient(drawn), rtol=1e-3, equal_nan=True)

    def _gathered(self, batch: _Batch, outputs: list[Any]) -> Any:
        gathered = self.replicas.gather(outputs, batch.rows)
        return tf.nest.map_structure(lambda array: tf.constant(array[: batch.size]), gathered)


class Taught:
    """Batches whose labels are what another model, the `teacher`, makes of their inputs.

    Batches are made ahead of their steps, and the teacher may share weights with its student. So in place of
    labels a batch has a function, which `with_labels` calls as the step begins.
    """

    def __init__(self, inputs: BatchSource, teacher: Callable[[Any], Any]) -> None:
        self._inputs, self._teacher = inputs, tf.function(teacher, autograph=False, reduce_retracing=True)

    def __len__(self) -> int:
        return len(self._inputs)

    def __getitem__(self, step: int) -> Any:
        inputs = self._inputs[step]
        return inputs, partial(self._teacher, inputs)


def with_labels(batch: Any) -> Any:
    """The batch, with its teacher's present answers if it is a `Taught` one."""
    inputs, labels, _ = keras.utils.unpack_x_y_sample_weight(batch)
    return (inputs, labels()) if callable(labels) else batch


def _weighted(losses: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """A row's weight goes to all its losses."""
    if (missing := len(losses.shape) - len(weights.shape)) < 0:
        axes = f"their rank is {len(weights.shape)}, and the loss's is {len(losses.shape)}"
        raise UserError(f"sample weights need a loss for each: {axes}")
    return losses * tf.cast(weights, losses.dtype)[(..., *[None] * missing)]
