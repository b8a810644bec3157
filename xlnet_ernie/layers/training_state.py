"""What training goes on from and Keras leaves out of a `.keras` file: what is frozen, and dropout's state.

A model keeps it in its config, since the optimizer is built from that before any weight is read.
"""

from typing import Any, TypeVar

import keras

from xlnet_ernie.layers.randomness import random_states

Model = TypeVar("Model", bound=keras.Layer)


def _layers(model: keras.Layer) -> list[keras.Layer]:
    """`model` and every layer inside it, once each. Keras lists them only for a `keras.Model`."""
    found: dict[int, keras.Layer] = {}

    def visit(value: object) -> None:
        if isinstance(value, keras.Layer):
            if id(value) not in found:
                found[id(value)] = value
                visit([item for name, item in vars(value).items() if not name.startswith("_self_")])
        elif isinstance(value, list | tuple | dict):
            for item in value.values() if isinstance(value, dict) else value:
                visit(item)

    visit(model)
    return list(found.values())


def training_state(model: keras.Layer) -> dict[str, Any]:
    return {
        "trainable_layers": [layer.trainable for layer in _layers(model)],
        "trainable_weights": [weight.trainable for weight in model.weights],
        "random_states": [state.numpy().tolist() for state in random_states(model)],
    }


def with_training_state(model: Model, state: dict[str, Any] | None) -> Model:
    """`model`, set as `training_state` found its like. The first release's files have no state."""
    if state is not None:
        # A layer passes its flag down, and comes before those that it holds.
        for layer, trainable in zip(_layers(model), state["trainable_layers"], strict=True):
            layer.trainable = trainable
        for weight, trainable in zip(model.weights, state["trainable_weights"], strict=True):
            weight.trainable = trainable
        for variable, value in zip(random_states(model), state["random_states"], strict=True):
            variable.assign(value)
    return model
