"""Each check refuses a model that is made to break it. The graphs are tiny, so that this is quick."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import xlnet_ernie as xe
from tests.exporting.custom import Custom, lengths, scaled
from xlnet_ernie.exporting import saved_model
from xlnet_ernie.exporting.contents import all_nodes, linked_ops

save = saved_model.save


@pytest.fixture
def refusal(tmp_path):
    def message(model):
        with pytest.raises(xe.UserError, match=r"^the model is not exported: ") as caught:
            xe.export(model, tmp_path / "new" / "out")
        assert list(tmp_path.iterdir()) == []
        return str(caught.value)

    return message


@pytest.fixture
def edit_graph(monkeypatch):
    """Changes the saved graph before it is checked, as another TensorFlow might have written it."""

    def install(op, change):
        def save_edited(model, folder):
            save(model, folder)
            saved = SavedModel.FromString((folder / "saved_model.pb").read_bytes())
            change(next(node for node in all_nodes(saved.meta_graphs[0]) if node.op == op))
            (folder / "saved_model.pb").write_bytes(saved.SerializeToString())

        monkeypatch.setattr(saved_model, "save", save_edited)

    return install


@pytest.fixture
def store(monkeypatch):
    """Saves the signatures with these objects, in place of the weights that they read."""

    def install(*objects):
        def save_with(model, folder):
            root = tf.Module()
            root.objects = objects
            tf.saved_model.save(root, str(folder), model.traced("serving_default").get_concrete_function())

        monkeypatch.setattr(saved_model, "save", save_with)

    return install


def in_python(model, text):
    return {"size": tf.ensure_shape(tf.numpy_function(np.abs, [lengths(text)], tf.float32), [None])}


def in_a_loop(model, text):
    step = lambda x: [in_python(model, text)["size"] + x]  # noqa: E731
    return {"size": tf.while_loop(lambda x: tf.reduce_sum(x) < 1, step, [lengths(text)])[0]}


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (in_python, "calls Python, which TF Serving 2.20 cannot do"),
        (in_a_loop, "calls Python"),
        (lambda _, text: {"x": tf.function(tf.exp, jit_compile=True)(lengths(text))}, "needs XLA"),
        (lambda _, text: {"words": tf.strings.split(text)}, "words of serving_default is ragged or sparse"),
        (lambda _, text: {"x": tf.cast(lengths(text), tf.float16)}, "float16, which REST cannot carry"),
        (lambda _, text: {"total": tf.reduce_sum(lengths(text))}, "shape (), and needs one row for each"),
        (lambda _, text: {"labels": tf.constant(list("abcd"))}, "shape (4,), and needs one row for each"),
        (lambda _, text: {"words": tf.strings.split(text).values}, "does not have one row for each text"),
        (lambda _, text: {"x": tf.cumsum(lengths(text), reverse=True)}, "depends on the other texts"),
        (lambda _, text: {"x": 1 / lengths(text)}, "its x is not finite"),
        (lambda _, text: {"x": tf.strings.to_number(text)}, "fails on a few trial texts"),
    ],
)
def test_a_signature_that_the_server_could_not_serve(refusal, function, expected):
    assert expected in refusal(Custom(function))


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda node: setattr(node, "op", "NewerOp"), "NewerOp, at mul, is not one that TF Serving 2.20 can"),
        (
            lambda node: setattr(node.attr["exact"], "b", True),
            "attribute exact, which TF Serving 2.20 does not",
        ),
        (lambda node: setattr(node.attr["T"], "type", tf.qint8.as_datatype_enum), "has T=qint8, and TF"),
        (lambda node: node.input.append("^lost"), "does not load in graph mode"),
    ],
)
def test_a_node_that_the_server_could_not_run(refusal, edit_graph, change, expected):
    edit_graph("Mul", change)
    assert expected in refusal(Custom(scaled))


def test_the_list_of_ops_has_attributes_and_their_values():
    ops = linked_ops()
    assert ops["UnicodeDecode"]["errors"] == ["ignore", "replace", "strict"]
    assert ops["SentencepieceOp"]["model"] == [] and ops["NoOp"] == {}
    assert not {"PyFunc", "XlaDot", "CudnnRNN", "ConstructionFails"} & ops.keys()


def test_what_should_not_be_stored(refusal, store):
    model = Custom(scaled)
    table, idle = model.backbone.word_embeddings, model.backbone.pooler.kernel
    store(table.value, tf.Variable(table.numpy()))
    assert f"stores the weight {table.path} twice" in refusal(model)

    optimizer = keras.optimizers.Adam()
    optimizer.build([table])
    store(table.value, optimizer.variables[-1].value)
    assert f"of shape {list(table.shape)}, which is none of its weights" in refusal(model)

    store(table.value, idle.value)
    assert f"stores the variable {idle.path}, which no signature reads" in refusal(model)


def test_what_should_not_be_in_the_graph(refusal):
    values = Custom(scaled).backbone.word_embeddings.numpy()
    frozen = Custom(lambda model, text: {"x": scaled(model, text)["x"] + tf.constant(values)[0, 0]})
    assert "word_embeddings is copied into its graph" in refusal(frozen)

    def twice(_, text):
        return {name: tf.gather(np.arange(10_000), tf.strings.length(text)) for name in "ab"}

    assert "holds one table of 80,000 bytes twice" in refusal(Custom(twice))


def deciding(bias=0.0, **changes):
    """Chooses between two of the weights, which `bias` tips. `changes` alter single outputs."""

    def function(model, text):
        logits = model.backbone.word_embeddings[0, :2] + tf.constant([bias, -bias])
        logits = logits + tf.zeros_like(lengths(text))[:, None]
        choice = tf.argmax(logits, axis=1)
        outputs = {
            "probabilities": tf.nn.softmax(logits),
            "choice": choice,
            "label": tf.gather(["a", "b"], choice),
            "selected": logits > 1.0,
        }
        return {name: changes.get(name, tf.identity)(values) for name, values in outputs.items()}

    return function


@pytest.fixture
def saved_as(monkeypatch):
    """A model with these two weights, which is saved with another function than the one in memory."""

    def made(weights, in_memory, exported):
        model = Custom(in_memory)
        table = model.backbone.word_embeddings.numpy()
        table[0, :2] = weights
        model.backbone.word_embeddings.assign(table)
        twin = Custom(exported, model.backbone)
        monkeypatch.setattr(saved_model, "save", lambda _, folder: save(twin, folder))
        return model

    return made


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("probabilities", lambda values: values + 1e-3),
        ("choice", lambda values: values + 1),
        ("label", tf.strings.upper),
        ("selected", tf.logical_not),
    ],
)
def test_every_kind_of_output_must_agree(refusal, saved_as, name, change):
    model = saved_as([2.0, 2.01], deciding(), deciding(**{name: change}))
    assert f"{name} of the exported serving_default differs from the model's" in refusal(model)


def test_a_tie_may_fall_either_way_but_excuses_no_other_error(refusal, saved_as, tmp_path):
    wrong = deciding(-1e-6, probabilities=lambda values: values + 1e-2)
    assert "probabilities of the exported" in refusal(saved_as([2.0, 2.0], deciding(1e-6), wrong))

    model = saved_as([2.0, 2.0], deciding(1e-6), deciding(-1e-6))
    served = tf.saved_model.load(str(xe.export(model, tmp_path))).signatures["serving_default"]
    assert served(text=tf.constant(["x"]))["label"].numpy().tolist() == [b"b"]
    assert model.answer("serving_default", text=["x"])["label"].tolist() == ["a"]
