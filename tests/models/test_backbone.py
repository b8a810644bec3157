import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.models import toy
from tests.models.toy import B, P, Q, assert_close
from xlnet_ernie.errors import UserError
from xlnet_ernie.layers import Memory, permutation_mask
from xlnet_ernie.layers.randomness import Dropout
from xlnet_ernie.models.xlnet import XLNet

both = pytest.mark.parametrize("kind", toy.KINDS)


@both
def test_a_row_is_the_same_alone_padded_on_either_side_and_in_a_batch(kind, rng):
    model, given = toy.backbone(kind), toy.inputs(rng, padded=True)
    together = model(given).hidden.numpy()
    summaries = model({**given, "positions": model.summary_positions(given["padding_mask"])}).hidden
    for row, real in enumerate(given["padding_mask"]):
        text = {key: given[key][row, real][None] for key in ("token_ids", "segment_ids")}
        alone = model({**text, "task_ids": given["task_ids"][row : row + 1]}).hidden[0]
        assert_close(together[row, real], alone)
        assert_close(summaries[row, 0], alone[-1 if kind == "xlnet" else 0])


@both
@pytest.mark.parametrize("ordered", [False, True])
def test_positions_pick_rows_of_the_full_output(kind, ordered, rng):
    model, given, memory = toy.backbone(kind), toy.inputs(rng, padded=True), None
    if ordered:
        given["visible"] = permutation_mask(toy.order(rng, given["padding_mask"])[0])
    if kind == "xlnet":
        given["backward"], memory = np.array([False, True, True]), toy.memory(rng)
    positions = rng.integers(Q, size=(B, P))
    full, picked = model(given, memory=memory), model({**given, "positions": positions}, memory=memory)
    assert_close(picked.hidden, np.take_along_axis(full.hidden.numpy(), positions[..., None], axis=1))
    if kind == "xlnet":
        assert_close(picked.memory.states, full.memory.states)


def test_a_backward_row_reads_reversed_text_as_a_forward_row_reads_the_text(rng):
    model, given = toy.backbone("xlnet"), toy.inputs(rng, padded=True)
    flipped = {key: values[:, ::-1] if values.ndim == 2 else values for key, values in given.items()}
    assert_close(model({**flipped, "backward": np.ones(B, bool)}).hidden[:, ::-1], model(given).hidden)


def arguments(kind, selection, rng, batch=B, length=Q, count=P, slots=toy.M):
    given = toy.inputs(rng, batch, length, padded=True)
    ranks, selected = toy.order(rng, given["padding_mask"], count)
    if selection:
        given[selection] = selected
    if selection == "targets":
        given["visible"] = np.asarray(permutation_mask(ranks))
    if kind == "xlnet" and selection == "targets":
        given["backward"] = np.arange(batch) % 2 == 1
    return (given, toy.memory(rng, batch, slots)) if kind == "xlnet" else (given,)


def assert_same_results(actual, expected):
    assert_close(actual.hidden, expected.hidden)
    if expected.memory is not None:
        assert_close(actual.memory.states, expected.memory.states)
        np.testing.assert_array_equal(actual.memory.mask, expected.memory.mask)


@pytest.mark.parametrize(
    ("kind", "selection"),
    [("xlnet", None), ("xlnet", "targets"), ("xlnet", "positions"), ("ernie", "targets")],
)
def test_one_graph_serves_every_shape(kind, selection, rng):
    model, first = toy.backbone(kind), arguments(kind, selection, rng)

    def spec(x):
        shape = [None, toy.L, None, toy.D] if x.ndim == 4 else [None] * x.ndim
        return tf.TensorSpec(shape, x.dtype)

    graph = tf.function(lambda *args: model(*args), input_signature=tf.nest.map_structure(spec, first))
    for args in (first, arguments(kind, selection, rng, batch=4, length=13, count=2, slots=7)):
        assert_same_results(graph(*args), model(*args))


@both
def test_xla_gives_the_eager_outputs_and_gradients(kind, rng):
    model, args = toy.backbone(kind), arguments(kind, "targets", rng)
    direction = toy.floats(rng, B, P, toy.D)

    def step(*args):
        with tf.GradientTape() as tape:
            encoded = model(*args)
            loss = tf.reduce_mean(encoded.hidden * direction) * toy.D
        return encoded, tf.convert_to_tensor(tape.gradient(loss, model.word_embeddings))

    compiled, eager = tf.function(step, jit_compile=True)(*args), step(*args)
    assert_same_results(compiled[0], eager[0])
    assert_close(compiled[1], eager[1])


@both
def test_dropout_acts_where_the_original_has_it_and_only_in_training(kind, rng, monkeypatch):
    dropped = []

    def record(self, inputs, training=False):
        if training and self.rate:
            dropped.append((tuple(inputs.shape), self.rate))
        return inputs

    monkeypatch.setattr(Dropout, "call", record)
    model, given = toy.backbone(kind, dropout=0.3, attention_dropout=0.2), toy.inputs(rng)
    model(given)
    assert dropped == []
    model(given, training=True)
    states, inner, table = ((B, Q, toy.D), 0.3), ((B, Q, toy.F), 0.3), ((2 * Q, toy.D), 0.3)
    attention = [((B, toy.N, Q, Q), 0.2), states]
    if kind == "xlnet":
        assert dropped == [states, table, *[*attention, inner, states] * toy.L, states]
    else:
        assert dropped == [states, *[*attention, states] * toy.L]


@both
def test_a_backbone_survives_get_config_and_a_keras_file(kind, rng, tmp_path):
    model = toy.backbone(kind, clamp_len=3, activation="gelu_tanh") if kind == "xlnet" else toy.backbone(kind)
    args = arguments(kind, "targets", rng)
    rebuilt = type(model).from_config(model.get_config())
    rebuilt.set_weights(model.get_weights())
    model.save(tmp_path / "model.keras")
    for copy in (rebuilt, keras.saving.load_model(tmp_path / "model.keras")):
        assert copy.config == model.config
        assert_same_results(copy(*args), model(*args))


@both
def test_predict_equals_a_call(kind, rng):
    model, given = toy.backbone(kind), toy.inputs(rng, batch=4, padded=True)
    assert_same_results(model.predict(given, batch_size=2, verbose=0), model(given))


@both
def test_a_backbone_is_a_part_of_a_functional_model(kind, rng, tmp_path):
    backbone, tokens = toy.backbone(kind), toy.inputs(rng)["token_ids"]
    values = [tokens, *toy.memory(rng)] if kind == "xlnet" else [tokens]

    def encode(token_ids, *memory):
        return backbone({"token_ids": token_ids}, memory=Memory(*memory) if memory else None).hidden

    inputs = [keras.Input(x.shape[1:], dtype=x.dtype.name) for x in values]
    keras.Model(inputs, encode(*inputs)).save(tmp_path / "model.keras")
    assert_close(keras.saving.load_model(tmp_path / "model.keras")(values), encode(*values))


IDS = np.zeros((B, Q), "int32")


@pytest.mark.parametrize(
    ("kind", "given", "message"),
    [
        ("xlnet", IDS, "a dictionary with at least 'token_ids'"),
        ("xlnet", {"token_ids": IDS, "segment_id": IDS}, "Did you mean 'segment_ids'"),
        ("xlnet", {"token_ids": IDS, "targets": IDS, "positions": IDS}, "either 'targets'"),
        ("ernie", {"token_ids": IDS, "backward": np.ones(B, bool)}, "only the xlnet backbone"),
        ("ernie", {"token_ids": np.zeros((1, 513), "int32")}, "513 tokens are more than this model's 512"),
    ],
)
def test_wrong_inputs_are_named(kind, given, message):
    with pytest.raises(UserError, match=message):
        toy.backbone(kind)(given)


def test_ernie_refuses_memory(rng):
    with pytest.raises(UserError, match="only the xlnet backbone"):
        toy.backbone("ernie")(toy.inputs(rng), memory=toy.memory(rng))


def test_the_other_backbones_settings_are_refused():
    with pytest.raises(UserError, match="for the ernie backbone, not xlnet"):
        XLNet(toy.config("ernie"))
