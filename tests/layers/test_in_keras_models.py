"""The public layers as parts of a user's own model."""

import keras
import numpy as np
import pytest
from keras import ops

from tests.models import toy
from tests.models.toy import B, D, M, N, P, Q, V, assert_close, floats
from xlnet_ernie.layers import (
    Attention,
    Memory,
    RecurrentMemory,
    RelativeAttention,
    TwoStreamAttention,
    View,
    distance_table,
    permutation_mask,
)


def from_config(layer):
    return keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(layer))


@pytest.mark.parametrize("kind", [Attention, RelativeAttention])
def test_get_config_keeps_every_setting(kind):
    policy = "mixed_bfloat16"
    layer = TwoStreamAttention(kind(D, N, 0.25, 0.5, dtype=policy), 0.125, 0.01, name="mine", dtype=policy)
    copy = from_config(layer)
    assert (copy.name, copy.dropout.rate, copy.norm.epsilon) == ("mine", 0.125, 0.01)
    attention = copy.attention
    assert (type(attention), attention.width, attention.heads, attention.dropout.rate) == (kind, D, N, 0.25)
    assert np.std(attention.query.kernel.numpy()) == pytest.approx(0.5, rel=0.1)
    assert copy.dtype_policy.name == attention.dtype_policy.name == policy
    assert from_config(RecurrentMemory(M)).mem_len == M


def test_a_functional_model_of_every_layer_survives_a_keras_file(rng, tmp_path):
    values = [
        floats(rng, B, Q, D),
        rng.random((B, 1, Q)) < 0.7,
        floats(rng, B, 1, M, D),
        toy.memory(rng).mask,
    ]
    inputs = [keras.Input(x.shape[1:], dtype=x.dtype.name) for x in values]
    states, mask, *memory = inputs
    view = View(mask, distance_table(Q, Q, D))
    states = Attention(D, N)(states, states, View(mask))
    states = RelativeAttention(D, N)(states, states, view)
    states = TwoStreamAttention(RelativeAttention(D, N))(states, view)
    kept = RecurrentMemory(M)(ops.expand_dims(states, 1), ops.squeeze(mask, 1), Memory(*memory))
    model = toy.randomize(keras.Model(inputs, [states, kept.states]))
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for actual, expected in zip(loaded(values), model(values), strict=True):
        assert_close(actual, expected)


@keras.saving.register_keras_serializable("tests")
class PreviousToken(keras.Model):
    """Names the token before each target. Position 0 finds it in memory."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.embed = keras.layers.Embedding(
            V, D, embeddings_initializer=keras.initializers.RandomNormal(0, 1)
        )
        self.recurrence = RecurrentMemory(M)
        self.streams = TwoStreamAttention(RelativeAttention(D, N, stddev=0.1))
        self.out = keras.layers.Dense(V)

    def call(self, inputs):
        tokens, targets = (ops.cast(x, "int32") for x in inputs)  # Keras rebuilds a loaded model on floats
        earlier, content = self.embed(tokens[:, :M]), self.embed(tokens[:, M:])
        memory = self.recurrence(earlier[:, None], ops.ones_like(tokens[:, :M], "bool"))
        ranks = ops.zeros_like(tokens) + ops.arange(M + Q, dtype="int32")
        mask = ops.take_along_axis(permutation_mask(ranks), M + targets[:, :, None], axis=1)
        view = View(mask, distance_table(Q, M + Q, D), positions=targets)
        query = ops.zeros_like(content[:, :P])
        return self.out(self.streams(content, view, query, memory.states[:, 0], query_only=True))


@pytest.mark.filterwarnings("ignore:Gradients do not exist for variables .*segment")
def test_a_subclassed_model_learns_relative_positions_with_fit(rng, tmp_path):
    def examples(count):
        tokens = rng.integers(V, size=(count, M + Q), dtype="int32")
        targets = rng.integers(Q, size=(count, P), dtype="int32")
        return (tokens, targets), np.take_along_axis(tokens, M + targets - 1, axis=1)

    keras.utils.set_random_seed(0)
    model = PreviousToken()
    model.compile(keras.optimizers.Adam(0.02), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(*examples(3_200), batch_size=32, verbose=0)
    model.save(tmp_path / "model.keras")
    inputs, labels = examples(50)
    logits = keras.saving.load_model(tmp_path / "model.keras", compile=False)(inputs)
    assert_close(logits, model(inputs))
    assert np.mean(np.argmax(logits, axis=-1) == labels) > 0.95
