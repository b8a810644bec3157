"""One update from a global batch: add up the gradients of its parts, and only then clip and apply."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import keras
import tensorflow as tf

from xlnet_ernie.layers.randomness import random_states
from xlnet_ernie.training.keras_hooks import summed_already
from xlnet_ernie.training.replicas import Replicas

SEED_STRIDE = 1_000_003  # between one replica's dropout and the next's
Gradients = dict[int, tf.Tensor]  # by the variable's place; one that the loss does not reach is left out


class Update:
    """Trains `layers`. `loss_of(*part)` gives a part's share of the global batch's loss, and any outputs.

    With `static`, or `xla`, it is traced again for each new shape.
    """

    def __init__(
        self,
        replicas: Replicas,
        optimizer: keras.Optimizer,
        layers: Sequence[keras.Layer],
        loss_of: Callable[..., tuple[tf.Tensor, Any]],
        static: bool = False,
        xla: bool = False,
    ) -> None:
        self._replicas, self._optimizer, self._loss_of = replicas, optimizer, loss_of
        self._variables = [variable for layer in layers for variable in layer.trainable_variables]
        self._random = [state for layer in layers for state in random_states(layer)]
        whole = tf.function(self.at_once, jit_compile=xla, autograph=False)
        self._whole = whole if static or xla else replicas.for_any_length(whole)
        self._part = replicas.function(self._gradients, static, xla)
        self._forward = replicas.function(self._outputs, static, xla)
        self._add = replicas.function(lambda *both: tf.nest.map_structure(tf.add, *both), static=True)
        self._finish = replicas.function(self._reduce_and_apply, static=True)

    def __call__(self, parts: Iterable[Sequence[Any]], count: int) -> list[Any]:
        """Take a step on `count` `parts`, one for each micro-batch, and return the outputs of each."""
        if count == 1 and not self._replicas.distributed:
            return [self._whole(*part) for part in parts]
        total, outputs = None, []
        for part in parts:
            gradients, output = self._part(*part)
            total = gradients if total is None else self._add(total, gradients)
            outputs.append(output)
        with summed_already(self._optimizer):
            self._finish(total)
        return outputs

    def preview(self, parts: Sequence[Sequence[Any]]) -> list[Any]:
        """The outputs that a step on `parts` is about to give, with the same dropout. Nothing changes."""
        before = [state.numpy() for state in self._random]
        outputs = [self._forward(*part) for part in parts]
        for state, value in zip(self._random, before, strict=True):
            state.assign(value)
        return outputs

    def at_once(self, *part: Any) -> Any:
        """A step on a whole batch, on one device."""
        gradients, outputs = self._gradients(*part)
        self._apply(gradients)
        return outputs

    def _outputs(self, *part: Any) -> Any:
        with self._own_dropout():
            return self._loss_of(*part)[1]

    def _gradients(self, *part: Any) -> tuple[Gradients, Any]:
        with self._own_dropout():
            with tf.GradientTape() as tape:
                loss, outputs = self._loss_of(*part)
                scaled = self._optimizer.scale_loss(loss)
            gradients = enumerate(tape.gradient(scaled, self._variables))
        return {place: tf.convert_to_tensor(g) for place, g in gradients if g is not None}, outputs

    def _reduce_and_apply(self, gradients: Gradients) -> None:
        summed = tf.distribute.get_replica_context().all_reduce("SUM", gradients)
        self._apply(summed)

    def _apply(self, gradients: Gradients) -> None:
        self._optimizer.apply_gradients([(g, self._variables[place]) for place, g in gradients.items()])

    @contextmanager
    def _own_dropout(self) -> Iterator[None]:
        """Replicas draw different masks, yet between steps share one state, which fits any number of them."""
        if self._replicas.count == 1:
            yield
            return
        replica = tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.int64)
        shift = replica * tf.constant([SEED_STRIDE, 0], tf.int64)
        for state in self._random:
            state.assign_add(shift)
        yield
        for state in self._random:
            state.assign_sub(shift)
