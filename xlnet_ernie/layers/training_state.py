"""What training goes on from and Keras leaves out of a `.keras` file: what is frozen, and dropout's state.

A model keeps it in its config, since the optimizer is built from that before any weight is read.
"""

from typing import Any, TypeVar

import keras

from xlnet_ernie.layers.randomness import random_states

Model = TypeVar("Model", bound=keras.Layer)


def training_state(model: keras.Layer) -> dict[str, Any]:
    return {
        "trainable_layers": [layer.trainable for layer in model._flatten_layers()],
        "trainable_weights": [weight.trainable for weight in model.weights],
        "random_states": [state.numpy().tolist() for state in random_states(model)],
    }


def with_training_state(model: Model, state: dict[str, Any] | None) -> Model:
    """`model`, set as `training_state` found its like. The first release's files have no state."""
    if state is not None:
        # A layer passes its flag down, and comes before those that it holds.
        for layer, trainable in zip(model._flatten_layers(), state["trainable_layers"], strict=True):
            layer.trainable = trainable
        for weight, trainable in zip(model.weights, state["trainable_weights"], strict=True):
            weight.trainable = trainable
        for variable, value in zip(random_states(model), state["random_states"], strict=True):
            variable.assign(value)
    return model
