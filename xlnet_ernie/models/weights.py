"""Weights by name. A name is the path of attributes to the weight, such as `blocks.0.expand.kernel`.

Model folders store these names, so renaming such an attribute changes the format.
"""

from collections.abc import Mapping
from importlib import import_module

import keras
import numpy as np

from xlnet_ernie.config import FAMILIES, EncoderConfig
from xlnet_ernie.errors import UserError
from xlnet_ernie.models.backbone import Backbone

Weights = dict[str, np.ndarray]
BACKBONES: dict[str, type[Backbone]] = {
    name: getattr(import_module(f"xlnet_ernie.models.{name}"), family.class_name)
    for name, family in FAMILIES.items()
}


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
            for key, item in sorted(vars(value).items(), key=_public_first):
                visit(f"{name}.{key.lstrip('_')}".lstrip("."), item)

    visit("", layer)
    return dict(found.values())


def _public_first(attribute: tuple[str, object]) -> tuple[bool, bool]:
    name, value = attribute
    return name.startswith("_"), isinstance(value, list) or name.startswith("_self_")  # TensorFlow's records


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
    if not weights:
        backbone.start_untrained()
    for name, rows, model_row in (
        ("task_embeddings", config.task_types, 0),
        ("segment_embeddings", config.segment_types, -1),
    ):
        if name in weights and len(table := weights[name]) < rows:
            weights[name] = np.concatenate([table, np.tile(table[model_row], (rows - len(table), 1))])
    set_weights(backbone, weights)
    return backbone
