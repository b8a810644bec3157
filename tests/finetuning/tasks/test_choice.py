import io
import json
import random

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import xlnet_ernie as xe
from tests.finetuning.small import train, untrained
from xlnet_ernie.checkpoints.hugging_face.converting import write_hugging_face
from xlnet_ernie.cli.query import query
from xlnet_ernie.runtime.graph_model import GraphModel
from xlnet_ernie.server import Server

pytestmark = pytest.mark.integration


def questions(count, seed):
    """The right option is always the river."""
    rng, rows = random.Random(seed), []
    for _ in range(count):
        options = ["the river", *rng.sample(["stone", "the winter", "green market"], rng.randint(1, 3))]
        rng.shuffle(options)
        text = "quiet " * rng.randint(0, 5) + "\nthe green"
        rows.append({"text": text, "choices": options, "label": options.index("the river")})
    return rows


@pytest.fixture(scope="module")
def trained():
    model = xe.MultipleChoice.from_pretrained(untrained("ernie"), max_length=48)
    return train(model, model.head.batches(questions(64, 0), 8, seed=0))


@pytest.fixture(scope="module")
def exported(trained, tmp_path_factory):
    return xe.export(trained, tmp_path_factory.mktemp("choice"))


def test_it_learns_and_keras_agrees_with_the_served_outputs(trained, monkeypatch):
    rows = questions(11, 1)
    monkeypatch.setattr("xlnet_ernie.finetuning.served.ROWS_PER_CALL", 1)  # so that widths differ
    assert trained.score(rows) == {"accuracy": 1, "rows": 11, "truncated": 0}
    texts, choices = ([row[key] for row in rows] for key in ("text", "choices"))
    logits = trained(next(iter(trained.dataset(texts, choices))))
    np.testing.assert_allclose(
        tf.nn.softmax(logits), trained.choose(texts, choices)["probabilities"], atol=1e-5
    )


def test_predict_answers_a_labelled_dataset_in_the_order_of_its_rows(trained):
    rows = [row for row in questions(40, 2) if len(row["choices"]) == 3]
    texts, choices, labels = ([row[key] for row in rows] for key in ("text", "choices", "label"))
    logits = trained.predict(trained.dataset(texts, choices, labels, batch_size=4), verbose=0)
    assert logits.argmax(axis=1).tolist() == labels


def test_padding_has_no_probability_and_is_not_read(trained, monkeypatch):
    choices = [["stone", "", "winter", ""], ["stone", "winter"]]
    padded, plain = trained.choose(["a", "a"], choices)["probabilities"]
    assert padded[1] == padded[3] == 0
    np.testing.assert_allclose(padded[[0, 2]], plain[:2], atol=1e-6)

    read, call = [], trained.head.out.call
    monkeypatch.setattr(trained.head.out, "call", lambda x, **more: read.append(len(x)) or call(x, **more))
    trained(next(iter(trained.dataset(["a", "a"], choices))))
    assert read == [4]


def test_the_question_and_the_option_outlast_the_passage(trained):
    batch = next(iter(trained.dataset(["quiet " * 40 + "\r\nthe winter\n"], [["green market"]])))
    read = trained.tokenizer.decode(batch["token_ids"][0, 0].numpy())
    assert read.startswith("[CLS] quiet") and read.endswith("the winter [SEP] green market [SEP]")


def test_no_request_makes_the_graph_fail(exported):
    graph = GraphModel(exported)
    for rows, width in ((0, 0), (0, 2), (2, 0), (2, 3)):
        outputs = graph.run("serving_default", {"text": [""] * rows, "choices": np.full((rows, width), "")})
        assert outputs["choice"].tolist() == [-1] * rows
        np.testing.assert_array_equal(outputs["probabilities"], np.zeros((rows, width)))
    odd = [b"\xff\n\xfe", "长 ".encode() * 50_000, b"\n"]
    outputs = graph.run("serving_default", {"text": odd, "choices": [odd] * 3})
    np.testing.assert_allclose(outputs["probabilities"].sum(axis=1), 1, atol=1e-5)
    assert outputs["truncated"].all()
    with pytest.raises(tf.errors.InvalidArgumentError, match="text and choices"):
        graph.run("serving_default", {"text": ["a", "b"], "choices": [["a"]]})

    functions = SavedModel.FromString((exported / "saved_model.pb").read_bytes()).meta_graphs[0].graph_def
    assert not any(
        word in node.op
        for f in functions.library.function
        for node in f.node_def
        for word in ("Xla", "PyFunc")
    )


def test_query_takes_lists_and_prints_no_padding(exported, monkeypatch, capsys):
    rows = questions(6, 2)
    lines = "\n".join(map(json.dumps, rows))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(lines.encode())))
    with Server(exported.parent) as server:
        query(target=f"127.0.0.1:{server.port}")
    printed = map(json.loads, capsys.readouterr().out.splitlines())
    assert [(x["choice"], len(x["probabilities"])) for x in printed] == [
        (row["label"], len(row["choices"])) for row in rows
    ]


def test_convert_keeps_the_head(trained, tmp_path):
    write_hugging_face(trained.checkpoint(), tmp_path)
    assert json.loads((tmp_path / "config.json").read_text())["architectures"][0].endswith(
        "ForMultipleChoice"
    )


def test_mistakes_are_named(trained):
    for choices, labels, message in (
        ([["a", ""]], [1], "label 0 is 1"),
        ([[""]], None, "row 0 has no options"),
        (["ab"], None, "not one string"),
    ):
        with pytest.raises(xe.UserError, match=message):
            trained.dataset(["a"], choices, labels)
