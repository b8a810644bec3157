"""A model in memory answers through LiteRT as it does through its layers."""

import numpy as np
import pytest
import tensorflow as tf

import xlnet_ernie as xe
from tests.finetuning.small import untrained
from tests.samples import TEXTS, labelled
from xlnet_ernie.runtime.litert import live
from xlnet_ernie.runtime.litert.interpreter import LiteRTRunner

ROWS = [*TEXTS, "", "the quiet river " * 20]


@pytest.fixture
def in_litert(monkeypatch):
    """Makes every job worth LiteRT, and gives the runner of each call that it has had."""
    calls, run = [], LiteRTRunner.__call__
    monkeypatch.setattr(LiteRTRunner, "__call__", lambda self, *x: calls.append(self) or run(self, *x))

    def switch():
        monkeypatch.setattr(live, "LEAST_WORK", 0)
        monkeypatch.setattr(live, "LEAST_TOKENS", 0)
        return calls

    return switch


@pytest.mark.parametrize(
    ("kind", "backbone", "settings"),
    [(xe.TextClassifier, "xlnet", {"max_windows": 3}), (xe.Tagger, "ernie", {})],
)
def test_a_large_job_gives_the_layers_answers(in_litert, kind, backbone, settings):
    model = kind.from_pretrained(untrained(backbone, layers=2), ["a", "b"], max_length=16, **settings)
    expected = model.answer("serving_default", text=ROWS)
    assert not (calls := in_litert())
    found = model.answer("serving_default", text=ROWS)
    assert calls and found.keys() == expected.keys()
    for name, values in expected.items():
        if values.dtype.kind == "f":
            np.testing.assert_allclose(found[name], values, atol=1e-5)
        else:
            np.testing.assert_array_equal(found[name], values)


def test_a_job_sets_litert_up_once_and_the_next_sees_new_weights(in_litert, monkeypatch):
    model, calls = xe.TextEncoder.from_pretrained(untrained("xlnet")), in_litert()
    with model.answering("embed", [{"text": text} for text in ROWS]):
        before = [model.answer("embed", text=[text])["embedding"][0] for text in ROWS]
    assert len(calls) == len(ROWS) and len(set(calls)) == 1
    for weight in model.backbone.blocks[0].weights:
        weight.assign(weight * 1.5)
    after = model.embed(ROWS)
    assert len(set(calls)) == 2 and np.abs(after - before).max() > 0.01
    monkeypatch.setattr(live, "LEAST_WORK", np.inf)
    np.testing.assert_allclose(after, model.embed(ROWS), atol=1e-5)


def test_a_head_is_fitted_to_the_same_frozen_states(in_litert):
    model = xe.TextClassifier.from_pretrained(untrained("ernie"), ["a", "b"])
    source = model.head.source_of([{"text": x, "label": "a"} for x in labelled(9)[0]])

    def states():
        return np.concatenate([x for _, x, _ in model.head.frozen_states(source, np.arange(9))])

    expected, calls = states(), in_litert()
    np.testing.assert_allclose(states(), expected, atol=1e-5)
    assert calls


def test_text_that_is_never_read_does_not_make_a_job_large(in_litert, monkeypatch):
    model, calls = xe.TextEncoder.from_pretrained(untrained("ernie"), max_length=16), in_litert()
    monkeypatch.setattr(live, "LEAST_TOKENS", 17)
    model.embed(["river " * 1000])
    assert not calls


def test_answers_follow_a_calibration_that_comes_after_the_first(eagerly):
    model, texts = xe.TextClassifier.from_pretrained(untrained("ernie"), ["a", "b"]), labelled(40)[0]
    before, labels = model.classify(texts)["familiarity"], ["a", "b"] * 20
    model.compile()
    model.fit(model.dataset(texts, labels), verbose=0)
    model.calibrate(texts, labels)
    eager = model.signatures()["serving_default"].function(tf.constant(texts))["familiarity"]
    np.testing.assert_allclose(model.classify(texts)["familiarity"], eager, atol=1e-5)
    assert np.abs(eager - before).max() > 0.01
