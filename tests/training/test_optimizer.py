import keras
import numpy as np
import pytest
import tensorflow as tf

import xlnet_ernie as xe
from tests import samples
from xlnet_ernie.models.weights import build_backbone, get_weights, named_variables
from xlnet_ernie.training.optimizer import AdamW, StagedRate


def rates(schedule, steps):
    return np.array([float(schedule(step)) for step in range(steps)])


def test_every_stage_warms_up_and_decays():
    found = rates(StagedRate(2.0, [0, 10, 15], warmup=2), 17)
    first, second = [1 / 2, 1, *np.arange(8, 0, -1) / 9], [1 / 2, 1, 3 / 4, 2 / 4, 1 / 4]
    np.testing.assert_allclose(found, 2 * np.array([*first, *second, 0, 0]), atol=1e-6)


def test_noam_decay_starts_again_in_each_stage():
    own = np.array([*range(1, 10), *range(1, 7)])
    expected = np.minimum(own / 4, np.sqrt(4 / own))
    np.testing.assert_allclose(rates(StagedRate(1.0, [0, 9, 15], 4, "noam"), 15), expected, atol=1e-6)


@pytest.mark.parametrize("warmup", [0, 0.1, 4000])
def test_no_step_is_wasted_however_short_the_stages(warmup):
    assert (rates(StagedRate(1.0, [0, 1, 3, 4], warmup), 4) > 0).all()


@pytest.mark.parametrize("restored", [False, True])
def test_biases_norms_and_the_task_table_do_not_decay(restored):
    start = samples.checkpoint()
    variables = named_variables(build_backbone(start.config, start.backbone))
    optimizer = xe.optimizer(0.1, steps=1, weight_decay=0.5)
    if restored:
        optimizer = keras.optimizers.deserialize(keras.optimizers.serialize(optimizer))
    optimizer.apply([keras.ops.zeros_like(v) for v in variables.values()], list(variables.values()))
    for name, variable in variables.items():
        exempt = name.endswith(("bias", "gamma", "beta", "task_embeddings"))
        np.testing.assert_allclose(
            variable, start.backbone[name] * (1 if exempt else 0.95), 1e-5, err_msg=name
        )


@pytest.fixture
def classifier():
    return xe.TextClassifier.from_pretrained(
        samples.checkpoint("ernie"), labels=["a", "b", "c"], pooling="cls"
    )


def plain_adamw(weights, gradients_by_step, rates, shares, weight_decay):
    """Each weight moves at its share of the rate. Epsilon is placed as in Keras."""
    weights, means, squares = dict(weights), dict.fromkeys(weights, 0), dict.fromkeys(weights, 0)
    for step, (gradients, rate) in enumerate(zip(gradients_by_step, rates, strict=True), 1):
        norm = np.sqrt(sum(np.sum(gradient**2) for gradient in gradients.values()))
        for name, gradient in gradients.items():
            means[name] = 0.9 * means[name] + 0.1 * gradient / max(norm, 1)
            squares[name] = 0.999 * squares[name] + 0.001 * (gradient / max(norm, 1)) ** 2
            update = (
                means[name] / (np.sqrt(squares[name]) + 1e-6) * np.sqrt(1 - 0.999**step) / (1 - 0.9**step)
            )
            if not name.endswith(("bias", "gamma", "beta", "task_embeddings")):
                update = update + weight_decay * weights[name]
            weights[name] = weights[name] - rate * shares[name] * update
    return weights


def test_layer_decay_scales_the_update_and_survives_saving(classifier):
    variables, start, rng = named_variables(classifier), get_weights(classifier), np.random.default_rng(0)
    by_prefix = {"head": 1, "backbone.pooler": 1, "backbone.blocks.1": 1, "backbone.blocks.0": 0.6, "": 0.36}
    shares = {name: next(x for key, x in by_prefix.items() if name.startswith(key)) for name in start}
    steps = [
        {name: rng.normal(size=w.shape).astype("float32") for name, w in start.items()} for _ in range(2)
    ]

    made = xe.optimizer(0.1, steps=2, weight_decay=0.5, layer_decay=0.6, model=classifier)
    optimizer = keras.optimizers.deserialize(keras.optimizers.serialize(made))
    optimizer.build(classifier.trainable_weights)
    for gradients in steps:
        optimizer.apply_gradients((tf.constant(gradients[name]), v) for name, v in variables.items())
    for name, expected in plain_adamw(start, steps, [0.1, 0.05], shares, 0.5).items():
        np.testing.assert_allclose(variables[name], expected, atol=1e-5, err_msg=name)


def test_the_fused_update_is_keras_own():
    rng = np.random.default_rng(0)
    start, gradients = rng.normal(size=(3, 5)), rng.normal(size=(4, 3, 5)).astype("float32")
    ends = []
    for kind in (AdamW, keras.optimizers.AdamW):
        weight = keras.Variable(start, dtype="float32", name="kernel")
        optimizer = kind(0.1, 0.3, beta_2=0.98, epsilon=1e-2)
        for gradient in gradients:
            optimizer.apply([keras.ops.array(gradient)], [weight])
        ends.append(weight.numpy())
    np.testing.assert_allclose(*ends, atol=1e-6)


def test_a_token_that_comes_twice_has_its_gradients_added_up():
    rng = np.random.default_rng(0)
    start, slices = (rng.normal(size=(rows, 3)).astype("float32") for rows in (5, 4))
    table, dense = keras.Variable(start), np.zeros_like(start)
    np.add.at(dense, [2, 0, 2, 2], slices)
    sparse = tf.IndexedSlices(tf.constant(slices), tf.constant([2, 0, 2, 2]), tf.constant([5, 3]))
    xe.optimizer(0.1, steps=1).apply([sparse], [table])
    expected = plain_adamw({"table": start}, [{"table": dense}], [0.1], {"table": 1}, 0.01)
    np.testing.assert_allclose(table, expected["table"], atol=1e-5)


def test_the_schedule_is_computed_once_a_step(monkeypatch):
    calls = []
    monkeypatch.setattr(StagedRate, "__call__", lambda self, step: calls.append(step) or 0.1)
    variables = [keras.Variable([1.0]) for _ in range(3)]
    xe.optimizer(0.1, steps=1).apply([tf.ones(1)] * 3, variables)
    assert len(calls) == 1


def test_layer_decay_that_could_not_work_is_refused(classifier):
    with pytest.raises(xe.UserError, match="pass `model`"):
        xe.optimizer(0.1, 5, layer_decay=0.5)
    with pytest.raises(xe.UserError, match="at most 1"):
        xe.optimizer(0.1, 5, layer_decay=1.5, model=classifier)
    optimizer = xe.optimizer(0.1, 5, layer_decay=0.5, model=classifier)
    classifier.backbone.blocks[0].trainable = False
    with pytest.raises(xe.UserError, match="Freeze layers before"):
        optimizer.build(classifier.trainable_variables)


@pytest.mark.parametrize(("rate", "steps"), [(0, 5), (float("nan"), 5), (1e-3, 0)])
def test_impossible_settings_are_refused(rate, steps):
    with pytest.raises(xe.UserError, match="must be positive"):
        xe.optimizer(rate, steps)
