"""A layer's random state, and running a layer again with the masks that it drew the first time."""

from collections.abc import Callable

import keras

from xlnet_ernie.layers.basic import Tensor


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
