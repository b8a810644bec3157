"""A step after loading a `.keras` file equals a step without saving."""

import keras
import numpy as np
import pytest

import xlnet_ernie as xe
from tests.samples import checkpoint
from xlnet_ernie.models.weights import build_backbone

TEXTS = ["the quiet river", "green stone"]
TASKS = {  # the class's arguments, and its dataset's
    "TextClassifier": ([["a", "b"]], [TEXTS, ["a", "b"]], {}),
    "TextRegressor": ([], [TEXTS, [1.0, 3.0]], {}),
    "Ranker": ([], [TEXTS, [0, 1]], {"text_pairs": TEXTS}),
    "MultipleChoice": ([], [TEXTS, [TEXTS, TEXTS], [0, 1]], {}),
    "Tagger": ([["A"]], [TEXTS, [[(4, 9, "A")], []]], {}),
    "QuestionAnswerer": ([], [TEXTS, TEXTS, ["river", "stone"]], {}),
}


def start(backbone):
    return checkpoint(backbone, dropout=0.3, attention_dropout=0.3)


def reloaded(model, folder):
    model.save(folder / "model.keras")
    loaded = xe.load_keras(folder / "model.keras")
    assert [w.trainable for w in loaded.weights] == [w.trainable for w in model.weights]
    return loaded


def assert_go_on_alike(model, loaded, step):
    before = model.get_weights()
    step(model), step(loaded)
    assert not all(map(np.array_equal, before, model.get_weights()))
    for ours, theirs in zip(model.get_weights(), loaded.get_weights(), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def task(name, backbone):
    arguments, rows, options = TASKS[name]
    model = getattr(xe, name).from_pretrained(start(backbone), *arguments, max_length=16)
    return model, next(iter(model.dataset(*rows, **options)))


@pytest.mark.parametrize(("name", "backbone"), [*zip(TASKS, ["xlnet", "ernie"] * 3, strict=True)])
def test_frozen_layers_and_the_optimizer_survive(name, backbone, tmp_path):
    model, batch = task(name, backbone)
    model.backbone.blocks[0].trainable = model.backbone.word_embeddings.trainable = False
    model.compile(xe.optimizer(1e-2, 9, layer_decay=0.5, model=model), run_eagerly=True)
    model.train_on_batch(*batch)
    loaded = reloaded(model, tmp_path)
    assert [block.trainable for block in loaded.backbone.blocks] == [False, True]
    assert_go_on_alike(model, loaded, lambda each: each.train_on_batch(*batch))


def test_a_head_that_is_frozen_after_the_first_step(tmp_path):
    model, batch = task("TextClassifier", "ernie")
    model.compile(keras.optimizers.Adam(1e-2), run_eagerly=True)
    model.train_on_batch(*batch)
    model.head.trainable = False
    assert_go_on_alike(model, reloaded(model, tmp_path), lambda each: each.train_on_batch(*batch))


def test_an_encoder(tmp_path):
    model, (inputs, _) = xe.TextEncoder.from_pretrained(start("xlnet")), task("TextClassifier", "xlnet")[1]
    model.backbone.blocks[1].trainable = model.backbone.pooler.trainable = False
    model.backbone.query_embeddings.trainable = False
    model.compile("adam", "mse", run_eagerly=True)
    model.train_on_batch(inputs, targets := np.ones((2, 16), "float32"))
    assert_go_on_alike(model, reloaded(model, tmp_path), lambda each: each.train_on_batch(inputs, targets))


def test_a_frozen_backbone_in_a_model_of_ones_own(tmp_path):
    backbone, ids = build_backbone(start("ernie").config), keras.Input((3,), dtype="int32")
    backbone.trainable = False
    model = keras.Model(ids, keras.layers.Dense(1)(backbone({"token_ids": ids}).hidden))
    assert len(reloaded(model, tmp_path).trainable_weights) == 2


def test_what_saves_memory_is_kept(tmp_path):
    model, _ = task("TextClassifier", "ernie")
    model.compile(accumulate=2, recompute=True)
    config = reloaded(model, tmp_path).get_compile_config()
    assert (config["accumulate"], config["recompute"]) == (2, True)
