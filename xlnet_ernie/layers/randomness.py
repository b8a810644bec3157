"""Dropout, a layer's random state, and running a layer again with the masks that it drew the first time."""

import math
from collections.abc import Callable

import keras
from keras import ops

from xlnet_ernie.layers.basic import Tensor


class Dropout(keras.layers.Dropout):
    """Draws an odd number for each row and each column, and drops where their product modulo 2^32 is low.

    A row's decisions are independent, as are a column's. A number for every element would take two thirds
    of a compiled training step on a CPU.
    """

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if not training or not self.rate:
            return inputs
        *leading, width = ops.shape(inputs)
        drawn = keras.random.randint((width + math.prod(leading),), 0, 2**31 - 1, seed=self.seed_generator)
        odd = ops.cast(drawn, "uint32") * 2 + 1
        products = ops.reshape(odd[width:], (*leading, 1)) * odd[:width]
        kept = products >= ops.convert_to_tensor(int(self.rate * 2**32), "uint32")
        return inputs * ops.cast(ops.where(kept, 1 / (1 - self.rate), 0.0), inputs.dtype)


def random_states(layer: keras.Layer) -> list[keras.Variable]:
    weights = {id(weight) for weight in layer.weights}
    return [variable for variable in layer.variables if id(variable) not in weights]


def recomputed(layer: keras.Layer, run: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    """`run(*inputs)`, which calls `layer`. Its activations are not kept, but computed again for gradients.

    Gradients reach `inputs` and the weights, and no other tensor that `run` uses.
    """
    states = random_states(layer)
    before = [(state, state.value * 1) for state in states]
    after: list[Tensor] = []

    def replay(*inputs: Tensor) -> Tensor:
        with keras.StatelessScope(before) as scope:
            outputs = run(*inputs)
        after[:] = [scope.get_current_value(state) for state in states]
        return outputs

    outputs = keras.remat(replay)(*inputs)
    for state, value in zip(states, after, strict=True):
        state.assign(value)
    return outputs
