import json

import numpy as np
import pytest
import tensorflow as tf

import xlnet_ernie as xe
from tests.models.toy import randomize
from tests.samples import TEXTS, checkpoint
from xlnet_ernie.client import Client
from xlnet_ernie.runtime.graph_model import GraphModel
from xlnet_ernie.runtime.litert.stored import read_litert_model
from xlnet_ernie.server import Server

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module", params=["xlnet", "ernie"])
def exported(request, tmp_path_factory):
    """A classifier of pairs that has an optimizer, and its export, moved from where it was written."""
    model = xe.TextClassifier.from_pretrained(
        checkpoint(request.param), ["否", "yes", "maybe"], pair=True, max_length=26
    )
    randomize(model.head)
    model.compile(optimizer=xe.optimizer(1e-3, 1))
    model.optimizer.build(model.trainable_variables)
    root = tmp_path_factory.mktemp("export")
    (root / "written" / "7").mkdir(parents=True)
    assert xe.export(model, root / "written") == root / "written" / "8"
    return model, (root / "written").rename(root / "pairs")


def test_served_outputs_equal_those_in_process(exported):
    model, folder = exported
    with Server(folder) as server, Client(f"127.0.0.1:{server.port}", "pairs") as client:
        served = client.predict({"text": TEXTS, "text_pair": TEXTS[::-1]})
        embedding = client.predict({"text": TEXTS}, "embed")["embedding"]
    assert read_litert_model(folder / "8").precision == "float32"
    expected = model.classify(TEXTS, TEXTS[::-1])
    assert np.ptp(expected["probabilities"], axis=0).max() > 1e-3
    np.testing.assert_allclose(served["probabilities"], expected["probabilities"], atol=1e-5)
    assert served["label"].tolist() == expected["label"].tolist()
    assert served["truncated"].tolist() == [False, True, False, True, False]
    np.testing.assert_allclose(embedding, model.embed(TEXTS), atol=1e-5)


def test_no_text_makes_the_graph_fail(exported):
    graph = GraphModel(exported[1] / "8")
    for texts in ([], [b""], [b"\xff\xfe\x00", b"\x1b\r\n", "长".encode() * 100_000, b"[SEP] <sep>"]):
        probabilities = graph.run("serving_default", {"text": texts, "text_pair": texts})["probabilities"]
        np.testing.assert_allclose(probabilities.sum(axis=1), np.ones(len(texts)), atol=1e-5)
    with pytest.raises(tf.errors.InvalidArgumentError, match="text and text_pair"):
        graph.run("serving_default", {"text": ["a", "b"], "text_pair": ["a"]})


def test_each_weight_is_stored_once_and_labels_are_recorded(exported):
    model, folder = exported
    stored = tf.train.list_variables(str(folder / "8" / "variables" / "variables"))
    expected, config = model.count_params(), model.backbone.config
    if config.backbone == "xlnet":  # no query stream, and position keys in place of their kernels
        expected += config.layers * config.width * (2 * model.max_length - config.width) - config.width
    assert sum(np.prod(shape) for _, shape in stored if shape) == expected
    if model.tokenizer.kind == "sentencepiece":
        assert (folder / "8" / "saved_model.pb").read_bytes().count("▁river".encode()) == 1
    assert json.loads((folder / "8" / "assets.extra" / "xlnet_ernie.json").read_text())["labels"] == list(
        model.labels
    )


def test_a_broken_model_or_a_wrong_folder_publishes_nothing(tmp_path):
    encoder = xe.TextEncoder.from_pretrained(checkpoint("ernie"))
    encoder.save_pretrained(tmp_path / "model")
    with pytest.raises(xe.UserError, match="is itself a model"):
        xe.export(encoder, tmp_path / "model")
    encoder.backbone.task_embeddings.assign(encoder.backbone.task_embeddings * np.nan)
    with pytest.raises(xe.UserError, match="embedding is not finite"):
        xe.export(encoder, tmp_path / "out")
    assert not (tmp_path / "out").exists()
