"""Weights by name. A name is the path of attributes to the weight, such as `blocks.0.expand.kernel`.

Model folders store these names, so renaming such an attribute changes the format.
"""

from collections.abc import Mapping

import keras
import numpy as np

from xlnet_ernie.config import EncoderConfig
from xlnet_ernie.errors import UserError
from xlnet_ernie.models.backbone import Backbone
from xlnet_ernie.models.ernie import Ernie
from xlnet_ernie.models.xlnet import XLNet

Weights = dict[str, np.ndarray]
BACKBONES: dict[str, type[Backbone]] = {"xlnet": XLNet, "ernie": Ernie}


def named_variables(layer: keras.Layer, random_states: bool = False) -> dict[str, keras.Variable]:
    """A layer's weights, and with `random_states` also the state of its dropout."""
    own = {id(variable) for variable in (layer.variables if random_states else layer.weights)}
    found: dict[int, tuple[str, keras.Variable]] = {}

    def visit(name: str, value: object) -> None:
        if id(value) in own and isinstance(value, keras.Variable):
            found.setdefault(id(value), (name, value))
        elif isinstance(value, list | tuple | dict):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                visit(f"{name}.{key}", item)
        elif isinstance(value, keras.Layer | keras.random.SeedGenerator):
            # Keras lists everything again under private names. Those come last, for layers such as
            # Dense that keep a weight nowhere else.
            attributes = vars(value).items()
            for key, item in sorted(
                attributes, key=lambda pair: (pair[0][0] == "_", isinstance(pair[1], list))
            ):
                visit(f"{name}.{key.lstrip('_')}".lstrip("."), item)

    visit("", layer)
    return dict(found.values())


def get_weights(layer: keras.Layer) -> Weights:
    return {name: np.asarray(variable.numpy()) for name, variable in named_variables(layer).items()}


def set_weights(layer: keras.Layer, weights: Mapping[str, np.ndarray]) -> None:
    """Assign `weights` by name. Weights that are not given keep their values."""
    variables = named_variables(layer)
    for name, values in weights.items():
        if name not in variables:
            raise UserError(f"the model has no weight named {name}")
        if tuple(variables[name].shape) != values.shape:
            raise UserError(
                f"{name} has shape {values.shape}, and the model needs {tuple(variables[name].shape)}"
            )
        variables[name].assign(values)


def build_backbone(config: EncoderConfig, weights: Mapping[str, np.ndarray] | None = None) -> Backbone:
    """The backbone that `config` names, with `weights` where they are given.

    If `config` has more tasks or segments than the weights, new tasks start as task 0 and new segments
    as the last one. So growing changes no output, not even under a new id.
    """
    backbone = BACKBONES[config.backbone](config)
    weights = dict(weights or {})
    if not weights and config.backbone == "xlnet":
        for block in backbone.blocks[: max(config.layers // 2, 1)]:  # the rest are free to read the whole row
            block.streams.attention.start_nearby()
    for name, rows, model_row in (
        ("task_embeddings", config.task_types, 0),
        ("segment_embeddings", config.segment_types, -1),
    ):
        if name in weights and len(table := weights[name]) < rows:
            weights[name] = np.concatenate([table, np.tile(table[model_row], (rows - len(table), 1))])
    set_weights(backbone, weights)
    return backbone
