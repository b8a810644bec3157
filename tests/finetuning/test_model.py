"""One encoder with several heads, and heads of the user's own."""

import json
import runpy

import keras
import numpy as np
import pytest
import tensorflow as tf

import xlnet_ernie as xe
from tests.finetuning.small import untrained
from tests.samples import TEXTS, labelled
from xlnet_ernie.checkpoints.loading import load_checkpoint
from xlnet_ernie.models.heads import VocabularyHead
from xlnet_ernie.runtime import signature
from xlnet_ernie.runtime.graph_model import GraphModel

OWN = """
import keras
import xlnet_ernie as xe

class Marks(xe.SentenceHead):
    task, main_metric, pooling = "marks", "right", "mean"

    def __init__(self, encoder, **settings):
        super().__init__(encoder, **settings)
        self.shift = self.add_weight(shape=(), initializer="zeros", trainable=False)

    @classmethod
    def read_file(cls, path, columns, labelled=True, limit=None, **known):
        return [{"text": x.strip("!"), "label": x.count("!")} for x in path.read_text().splitlines()]

    def loss(self):
        return "mse"

    def outputs(self, values):
        return {"marks": values[:, 0] + self.shift}

    def metrics_of(self, rows, outputs):
        return {"right": float((outputs["marks"].round() == [row["label"] for row in rows]).mean())}
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    (path := tmp_path_factory.mktemp("own") / "marks.py").write_text(OWN)
    return path


@pytest.fixture(scope="module")
def marks(source):
    return runpy.run_path(str(source))["Marks"]


@pytest.fixture(scope="module")
def several(marks):
    model = xe.TaskModel.from_pretrained(untrained("xlnet"), max_length=9)
    model.add_head("topic", "classify", labels=["a", "b", "c"])
    model.add_head("tone", "classify", labels=["low", "high"], pooling="mean", max_length=14)
    model.add_head("marks", marks)
    model.heads["marks"].shift.assign(7)
    return model


def test_several_heads_survive_a_folder_and_a_keras_file(several, marks, tmp_path):
    several.save_pretrained(tmp_path / "model")
    several.save(tmp_path / "model.keras")
    for loaded in (
        xe.TaskModel.from_pretrained(tmp_path / "model", tasks=[marks]),
        xe.load_keras(tmp_path / "model.keras", custom_objects={"Marks": marks}),
    ):
        assert loaded.checkpoint().fine_tuned == several.checkpoint().fine_tuned
        np.testing.assert_equal(loaded.get_weights(), several.get_weights())
    for load in (xe.TaskModel.from_pretrained, lambda path: xe.load_keras(path.with_suffix(".keras"))):
        with pytest.raises(xe.UserError, match="'marks', which is not built in"):
            load(tmp_path / "model")
    assert list(xe.TextClassifier.from_pretrained(tmp_path / "model").heads) == ["topic"]


def test_a_head_reads_with_its_own_pooling_and_window(several):
    tone = several.heads["tone"]
    inputs = next(iter(tone.batches([{"text": text} for text in TEXTS], shuffle=False)))
    means = xe.TextEncoder(several.backbone, several.tokenizer)(inputs)
    assert inputs["token_ids"].shape[1] == 14
    np.testing.assert_allclose(several(inputs, head="tone"), tone.out(means), atol=1e-6)
    assert several(inputs).shape == (len(TEXTS), 3)


@pytest.mark.integration
def test_each_further_head_is_a_signature_of_the_export(tmp_path):
    model = xe.TextClassifier.from_pretrained(untrained("xlnet"), ["a", "b", "c"], max_length=9)
    model.add_head("stars", "regress", scale=[30, 2], max_length=14)
    version = xe.export(model, tmp_path, int8=True)
    served = GraphModel(version)
    assert {"serving_default", "stars", "embed"} <= set(served.signature_defs)
    assert served.run("serving_default", {"text": TEXTS})["probabilities"].shape == (len(TEXTS), 3)
    expected = model.answer("stars", text=TEXTS)["score"]
    np.testing.assert_allclose(served.run("stars", {"text": TEXTS})["score"], expected, rtol=1e-4)
    about = json.loads((version / "assets.extra/xlnet_ernie.json").read_text())
    assert (about["task"], about["heads"]) == ("classify", {"stars": {"task": "regress"}})


def test_a_pretraining_head_is_kept_and_not_served(tmp_path):
    model = xe.Tagger.from_pretrained(untrained("xlnet"), ["A"])
    assert not model.backbone.query_embeddings.trainable and not model.backbone.pooler.trainable
    model.add_head("permutation_lm", VocabularyHead(model.backbone.config, transform=False))
    assert model.backbone.query_embeddings.trainable
    assert set(model.signatures()) == {"serving_default", "embed"}
    model.save_pretrained(tmp_path)
    assert set(load_checkpoint(tmp_path).heads) == {"tag", "permutation_lm"}


def test_the_commands_take_a_task_with_its_own_reader(source, cli, tmp_path):
    xe.TextEncoder.from_pretrained(untrained("ernie")).save_pretrained(tmp_path / "base")
    (file := tmp_path / "lines.txt").write_text("\n".join(["the river!!", "stone"] * 32))
    task, out = ("--task", f"{source}:Marks"), tmp_path / "model"
    assert json.loads(cli("inspect", file, *task, "--json"))["examples"][0]["label"] == 2
    settings = ("--epochs", 6, "--batch-size", 8, "--learning-rate", 0.01, "--eval", file, "--json")
    scores = json.loads(cli("finetune", file, *task, "--from", tmp_path / "base", "--out", out, *settings))
    assert scores["right"] == 1
    assert "--task FILE.py:CLASS" in cli("evaluate", out, file, status=2)
    assert round(json.loads(cli("predict", out, *task, stdin="the river"))["marks"]) == 2


def test_wrong_heads_are_refused(several):
    class Nameless(xe.TextClassifier.head_type):
        pass

    for name, task, settings, message in (
        ("topic", "regress", {}, "already has a head"),
        ("embed", "regress", {}, "another name"),
        ("new", "regress", {"pooling": "max"}, "not 'max'"),
        ("new", "regres", {}, "Did you mean 'regress'"),
        ("new", Nameless, {}, "needs a name of its own"),
        ("new", keras.layers.Dense, {}, "subclass of Head"),
    ):
        with pytest.raises(xe.UserError, match=message):
            several.add_head(name, task, **settings)


@pytest.mark.parametrize("name", ["TextClassifier", "MultipleChoice", "Tagger", "QuestionAnswerer"])
def test_tokenizing_in_chunks_changes_no_batch(name, monkeypatch):
    texts, labels = labelled(5)
    arguments, columns = {
        "TextClassifier": ([sorted(set(labels))], (texts, labels)),
        "MultipleChoice": ([], (texts, [texts[: 1 + n % 3] for n in range(5)], [0] * 5)),
        "Tagger": ([["A"]], (texts, [[(0, 3, "A")]] * 5)),
        "QuestionAnswerer": ([], (["which"] * 5, texts, [text[:3] for text in texts], [0] * 5)),
    }[name]
    model = getattr(xe, name).from_pretrained(untrained("ernie"), *arguments, max_length=9)
    whole = model.dataset(*columns).source[0]
    monkeypatch.setattr(signature, "CHARACTERS_PER_CHUNK", 1)
    tf.nest.map_structure(np.testing.assert_array_equal, model.dataset(*columns).source[0], whole)
