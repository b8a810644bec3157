"""Mixed precision. Bounds are multiples of the half type's machine epsilon."""

from functools import cache

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.models import reference, toy
from tests.models.toy import B, D, P, Q
from xlnet_ernie.layers import Memory, RelativeAttention, View, distance_table, permutation_mask
from xlnet_ernie.models.heads import ClassHead, VocabularyHead
from xlnet_ernie.models.weights import build_backbone, named_variables

EPSILON = {"mixed_bfloat16": 2**-7, "mixed_float16": 2**-10}
pytestmark = pytest.mark.parametrize("policy", EPSILON)


def relative_error(actual, expected):
    actual, expected = np.asarray(actual, "float64"), np.asarray(expected, "float64")
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def outputs_and_gradients(model):
    """Every token is ranked and the last row's memory is empty, so some rows are fully blocked."""
    rng = np.random.default_rng(0)
    given, memory = toy.inputs(rng, padded=True), None
    ranks = np.array([rng.permutation(Q) for _ in range(B)])
    given |= {"visible": permutation_mask(ranks), "targets": np.argsort(ranks)[:, :P]}
    if model.kind == "xlnet":
        given["backward"], memory = np.array([True, False, True]), toy.memory(rng)
        memory = Memory(memory.states, memory.mask & (np.arange(B) < B - 1)[:, None])
    words = toy.randomize(VocabularyHead(model.config, True, dtype=model.dtype_policy))
    classes = toy.randomize(ClassHead(model.config, 7, True, dtype=model.dtype_policy))
    with tf.GradientTape() as tape:
        hidden, memory = model(given, memory=memory)
        logits = tf.concat([words(hidden, backbone=model), classes(hidden, backbone=model)], axis=-1)
        loss = tf.reduce_sum(logits * toy.floats(rng, *logits.shape))
    assert (hidden.dtype.name, logits.dtype.name) == (model.compute_dtype, "float32")
    results = {"logits": logits} if memory is None else {"logits": logits, "memory": memory.states}
    for name, gradient in tape.gradient(loss, named_variables(model)).items():
        if not name.endswith("key.bias"):  # it shifts a whole row of scores, so its gradient is zero
            results[name] = tf.convert_to_tensor(gradient)
    return results


@cache
def in_float32(kind):
    return outputs_and_gradients(toy.backbone(kind))


def under_global_policy(policy, make):
    keras.config.set_dtype_policy(policy)
    try:
        return make()
    finally:
        keras.config.set_dtype_policy("float32")


@pytest.mark.parametrize("kind", toy.KINDS)
@pytest.mark.parametrize("globally", [False, True])
def test_outputs_and_gradients_are_close_to_float32s(policy, kind, globally):
    if globally:
        results = under_global_policy(
            policy, lambda: outputs_and_gradients(toy.randomize(build_backbone(toy.config(kind))))
        )
    else:
        results = outputs_and_gradients(toy.backbone(kind, policy))
    for name, expected in in_float32(kind).items():
        epsilons = 4 if name in ("logits", "memory") else 16
        assert relative_error(results[name], expected) < epsilons * EPSILON[policy], name


def test_the_policy_reaches_every_layer_and_survives_get_config(policy):
    model = toy.backbone("xlnet", policy)
    copy = type(model).from_config(model.get_config())
    assert {layer.dtype_policy.name for layer in copy._flatten_layers()} == {policy}
    assert {variable.dtype for variable in copy.weights} == {"float32"}


def test_far_distances_are_told_apart(policy, rng):
    # bfloat16 skips integers above 256, and float16 above 2048. Each row sees two neighbouring keys.
    keys, nearer = 2_400, np.array([257, 301, 515, 2_049, 2_303])
    distance = keys - 1 - np.arange(keys)
    mask = (distance == nearer[:, None, None]) | (distance == nearer[:, None, None] + 1)
    states, context = toy.floats(rng, len(nearer), 1, D), toy.floats(rng, len(nearer), keys, D)

    layer = toy.randomize(RelativeAttention(D, toy.N, dtype=policy))
    table = under_global_policy(policy, lambda: distance_table(1, keys, D))
    read, weights = layer(states, context, View(mask, table)), reference.weights_of(layer)
    for row in range(len(nearer)):
        seen = [(context[row, j], distance[j], False) for j in np.flatnonzero(mask[row])]
        expected = reference.attend(weights, "", toy.N, states[row, 0], seen)
        assert relative_error(read[row, 0], expected) < 4 * EPSILON[policy]
