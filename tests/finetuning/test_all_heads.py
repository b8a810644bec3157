"""The signature that answers several heads from one pass of the encoder."""

from unittest.mock import patch

import numpy as np
import pytest
import tensorflow as tf

import xlnet_ernie as xe
from tests.models.toy import randomize
from tests.samples import TEXTS, checkpoint
from xlnet_ernie.exporting.contents import check_storage
from xlnet_ernie.exporting.saved_model import save
from xlnet_ernie.finetuning.tasks.classify.confidence import Familiarity
from xlnet_ernie.runtime.graph_model import GraphModel, read_meta_graph
from xlnet_ernie.runtime.litert.stored import read_litert_model

SHORT = ["the river", "", "a"]
HEADS = {
    "topic": ("classify", {"labels": ["a", "b", "c"], "max_length": 19}),
    "stars": ("regress", {"scale": [3, 2], "pooling": "cls", "max_length": 14, "max_windows": 3}),
    "same": ("rank", {}),
    "places": ("tag", {"labels": ["x", "y"], "max_length": 16}),
    "names": ("tag", {"labels": ["z"], "max_length": 23}),
}


def model_with(backbone, names):
    model = xe.TaskModel.from_pretrained(checkpoint(backbone))
    for name in names:
        model.add_head(name, HEADS[name][0], **HEADS[name][1])
    return randomize(model)


def assert_as_their_own(model, run, texts):
    together, own = run("all_heads", texts), {}
    for place, name in enumerate(model.heads):
        if name != "same":
            own |= {f"{name}.{key}": x for key, x in run(name if place else "serving_default", texts).items()}
    assert together.keys() == own.keys()
    for key, values in own.items():
        if values.dtype.kind == "f":
            np.testing.assert_allclose(together[key], values, atol=1e-4, err_msg=key)
        else:
            np.testing.assert_array_equal(together[key], values, err_msg=key)


@pytest.mark.parametrize(("backbone", "names"), [("ernie", list(HEADS)), ("xlnet", ["topic", "stars"])])
def test_each_head_answers_as_alone_and_short_texts_are_read_once(backbone, names):
    model = model_with(backbone, names)

    def run(name, texts):
        return {key: x.numpy() for key, x in model.signatures()[name].function(tf.constant(texts)).items()}

    assert_as_their_own(model, run, TEXTS)
    with patch.object(model.backbone, "_embed", wraps=model.backbone._embed) as embed:
        run("all_heads", SHORT)
    assert embed.call_count == 1


def test_one_head_of_single_texts_needs_no_such_signature():
    assert "all_heads" not in model_with("ernie", ["topic", "same"]).signatures()


@pytest.mark.slow
def test_an_export_in_int8_answers_as_its_heads_do(tmp_path):
    model = model_with("ernie", ["topic", "places"])
    version = xe.export(model, tmp_path, int8=True)  # which refuses weights that are stored twice
    served = GraphModel(version, read_litert_model(version))
    for texts in (TEXTS, SHORT):
        assert_as_their_own(model, lambda name, some: served.run(name, {"text": some}), texts)


def test_the_tables_of_many_classes_are_stored_once_for_all_signatures(tmp_path):
    model, labels = xe.TaskModel.from_pretrained(checkpoint("ernie")), [f"{n:070}" for n in range(1100)]
    model.add_head("topic", "classify", labels=labels)
    model.add_head("stars", "regress")
    states = np.random.default_rng(0).normal(size=(len(labels), model.backbone.config.width))
    model.head._remember(Familiarity.of(states.astype("float32"), np.eye(len(labels))))
    save(model, tmp_path)
    check_storage(model.weights, tmp_path, read_meta_graph(tmp_path))
    assert (tmp_path / "saved_model.pb").read_bytes().count(labels[-1].encode()) == 1
