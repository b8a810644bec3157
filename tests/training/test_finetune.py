import json
import math
from dataclasses import replace

import keras
import numpy as np
import pytest

import xlnet_ernie as xe
from tests import samples
from xlnet_ernie.checkpoints.folder import save_model
from xlnet_ernie.checkpoints.record import read_record
from xlnet_ernie.tasks.finetuning.task import Mistake, Review
from xlnet_ernie.training.best_epoch import KeepBestEpoch
from xlnet_ernie.training.callbacks import StepLosses
from xlnet_ernie.training.finetune import FineTuningRun, finetune


class Line(keras.Model):
    """One weight, whose loss is its distance from the target, and whose scores are given."""

    main_metric = "score"

    def __init__(self, scores=()):
        super().__init__()
        self.weight, self.reviews = self.add_weight(shape=(), initializer="zeros"), iter(scores)
        self.compile(keras.optimizers.SGD(1.0), "mae", run_eagerly=True)

    def call(self, inputs):
        return inputs * self.weight

    def review(self, rows):
        return Review({"score": next(self.reviews), "weight": float(self.weight.numpy())}, [], [])

    def train(self, targets, epochs, callback):
        data = np.ones((len(targets), 1)), np.array(targets)[:, None]
        self.fit(*data, batch_size=1, epochs=epochs, shuffle=False, verbose=0, callbacks=[callback])
        return callback


def test_each_step_reports_its_own_loss():
    assert Line().train([10.0, 31.0, 7.0], 1, StepLosses()).losses == [10, 30, 5]


@pytest.mark.parametrize(
    ("scores", "kept"),
    [([0.2, 0.5, 0.4], 2), ([-0.5, -0.5, -0.9], 2), ([0.1, 0.0, 0.3], 3), ([math.nan, -1, math.nan], 2)],
)
def test_the_best_epoch_is_kept_and_the_later_one_on_a_tie(scores, kept):
    model = Line(scores)
    best = model.train([9.0], 3, KeepBestEpoch([{}]))
    assert best.epoch == best.review.metrics["weight"] == model.weight.numpy() == kept


def test_without_validation_rows_the_last_epoch_is_kept():
    model = Line()
    best = model.train([9.0], 2, KeepBestEpoch([]))
    assert (best.epoch, model.weight.numpy(), best.review.metrics) == (2, 2, {})


def write_rows(path, texts, labels):
    rows = (json.dumps({"text": text, "label": label}) for text, label in zip(texts, labels, strict=True))
    path.write_text("\n".join(rows))
    return path


@pytest.fixture
def run(tmp_path):
    """It overwrites the model that it starts from, in the folder that holds its training file."""
    save_model(samples.checkpoint("ernie"), tmp_path)
    train = write_rows(tmp_path / "train.jsonl", *samples.labelled(120))
    return FineTuningRun("classify", str(tmp_path), train, tmp_path, overwrite=True)


def test_a_run_sets_rows_aside_scores_once_an_epoch_and_keeps_a_small_record(run, monkeypatch):
    reviewed = []

    def review(model, rows):
        reviewed.append(rows)
        metrics = {model.main_metric: 1 / len(reviewed), "undefined": math.nan, "rows": len(rows)}
        mistakes = [Mistake(f"{len(reviewed)}\ud800" + "长" * 5000, "a", "b", 1.0)] * 100
        return Review(metrics, [("a", "b"), ("a", "a"), ("a", "b")], mistakes)

    monkeypatch.setattr(xe.TextClassifier, "review", review)
    monkeypatch.setattr("xlnet_ernie.training.finetune.CURVE_POINTS", 3)
    scores = finetune(replace(run, epochs=2, batch_size=27, layer_decay=0.5, max_length=12))
    record = read_record(run.out)
    assert [len(rows) for rows in reviewed] == [12, 12] and run.train.exists()
    assert (scores[record.main_metric], record.kept_epoch) == (1, 1)
    assert record.scores[1] == {record.main_metric: 0.5, "undefined": None, "rows": 12}
    assert [step for step, _ in record.losses] == [3, 6, 8]  # 108 rows are 4 batches
    assert record.confusion == (("a", "b", 2), ("a", "a", 1))
    assert [quote.text for quote in record.worst] == ["1?" + "长" * 598 + "…"] * 20


def test_a_label_unseen_in_training_is_refused_before_training(run, tmp_path, monkeypatch):
    monkeypatch.setattr(keras.Model, "fit", None)
    held_out = write_rows(tmp_path / "dev.jsonl", ["a river", "a fire"], ["water", "heat"])
    with pytest.raises(xe.UserError, match=r"dev\.jsonl, line 2.*heat"):
        finetune(replace(run, held_out=held_out))
