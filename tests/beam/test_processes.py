"""Beam's local runner with two worker processes, which get all that they need through the spool."""

import json

import pytest

from tests.beam.samples import MODEL, answers, texts_file, write_corpus
from xlnet_ernie.beam import predicting
from xlnet_ernie.corpus import prepare

pytestmark = pytest.mark.scale

TWO = ("--beam", "--direct_num_workers=2 --direct_running_mode=multi_processing")


def test_prepare(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(prepare, "BYTES_TOGETHER", 1)
    command = ("prepare", write_corpus(tmp_path / "text"), "--vocab-size", 300, "--json", "--out")
    local, beam = json.loads(cli(*command, tmp_path / "a")), json.loads(cli(*command, tmp_path / "b", *TWO))
    assert local["fingerprint"] == beam["fingerprint"]


def test_predict(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(predicting, "ROWS_PER_SHARD", 4)
    command = ("predict", MODEL, texts_file(tmp_path))
    local = [json.loads(line) for line in cli(*command).splitlines()]
    cli(*command, *TWO, "--out", tmp_path / "out/a")
    for ours, theirs in zip(answers(tmp_path / "out"), local, strict=True):
        assert ours["row"] == theirs["row"]
        assert ours["probabilities"] == pytest.approx(theirs["probabilities"], abs=1e-5)
