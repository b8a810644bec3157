import json
import math
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest

import xlnet_ernie as xe
from tests import samples
from xlnet_ernie.checkpoints.folder import save_model
from xlnet_ernie.checkpoints.record import read_record
from xlnet_ernie.data.columns import Columns
from xlnet_ernie.finetuning.head import Mistake
from xlnet_ernie.finetuning.review import Review
from xlnet_ernie.finetuning.rows import Rows
from xlnet_ernie.finetuning.run import finetune
from xlnet_ernie.finetuning.settings import FineTuningRun
from xlnet_ernie.finetuning.sides import sides_of
from xlnet_ernie.training.callbacks import StepLosses

pytestmark = pytest.mark.integration


class Line(keras.Model):
    """One weight, whose loss is its distance from the target."""

    def __init__(self):
        super().__init__()
        self.weight = self.add_weight(shape=(), initializer="zeros")
        self.compile(keras.optimizers.SGD(1.0), "mae", run_eagerly=True)

    def call(self, inputs):
        return inputs * self.weight

    def train(self, targets, epochs, callback):
        data = np.ones((len(targets), 1)), np.array(targets)[:, None]
        self.fit(*data, batch_size=1, epochs=epochs, shuffle=False, verbose=0, callbacks=[callback])
        return callback


def test_each_step_reports_its_own_loss():
    assert Line().train([10.0, 31.0, 7.0], 1, StepLosses()).losses == [10, 30, 5]


def write_rows(path, texts, labels):
    rows = (json.dumps({"text": text, "label": label}) for text, label in zip(texts, labels, strict=True))
    path.write_text("\n".join(rows))
    return path


def distinct(count, seed=0):
    rows = dict(zip(*samples.labelled(4 * count, seed), strict=True))
    return list(rows)[:count], list(rows.values())[:count]


@pytest.fixture
def run(tmp_path, eagerly):
    """It overwrites the model that it starts from, in the folder that holds its training file."""
    save_model(samples.checkpoint("ernie"), tmp_path)
    train = write_rows(tmp_path / "train.jsonl", *distinct(120))
    return FineTuningRun("classify", str(tmp_path), train, tmp_path, overwrite=True)


def test_a_run_keeps_a_small_record_of_its_stages(run, monkeypatch):
    def review(model, rows, seen, outputs):
        metrics = {model.head.main_metric: 0.5, "undefined": math.nan, "ece": 0.0, "rows": len(rows)}
        mistakes = [Mistake("text", "a", "water", 1.0, (2, 7))] * 100
        return Review(metrics, [("a", "b"), ("a", "a"), ("a", "b")], mistakes)

    monkeypatch.setattr(xe.TextClassifier, "review", review)
    monkeypatch.setattr("xlnet_ernie.finetuning.losses.CURVE_POINTS", 3)
    monkeypatch.setattr("xlnet_ernie.finetuning.sides.is_scarce", lambda *_: False)
    finetune(replace(run, epochs=2, batch_size=27, layer_decay=0.5, max_length=12))
    record = read_record(run.out)
    assert record.scores == ({record.main_metric: 0.5, "undefined": None, "rows": 12},) and run.train.exists()
    assert [step for step, _ in record.losses] == [3, 6, 8]  # 108 rows are 4 batches
    assert record.stages == (("Fine-tuning", 8),)
    assert [(x.name, x.rows) for x in record.candidates] == [("frozen encoder", 12), ("fine-tuned", 12)]
    assert record.confusion == (("a", "b", 2), ("a", "a", 1))
    assert (record.worst_rows, record.worst_labels) == (((2, 7),) * 20, ("water",) * 20)


def test_a_label_unseen_in_training_is_refused_before_training(run, tmp_path, monkeypatch):
    monkeypatch.setattr(keras.Model, "fit", None)
    held_out = write_rows(tmp_path / "dev.jsonl", ["a river", "a fire"], ["water", "heat"])
    with pytest.raises(xe.UserError, match=r"dev\.jsonl, line 2.*heat"):
        finetune(replace(run, held_out=held_out))


@pytest.fixture(scope="module")
def classifier():
    return xe.TextClassifier.from_pretrained(samples.checkpoint("ernie"), ["season", "water", "岩石"])


@pytest.mark.parametrize("seed", range(5))
def test_repeats_stay_on_one_side_however_they_are_typed(classifier, seed, tmp_path):
    texts, labels = distinct(150, seed)
    copies = [*texts, *(f" {text.upper()}." for text in texts), *(x.replace(" ", "\u3000 ") for x in texts)]
    rows = [{"text": text, "label": labels[at % 150], "of": at % 150} for at, text in enumerate(copies)]
    sides = sides_of(classifier, Rows(rows), FineTuningRun("classify", "", tmp_path, tmp_path, seed=seed))
    trained, scored = ({row["of"] for row in side} for side in sides[:2])
    assert len(scored) == 30 and len(trained) == 120


def test_a_ranker_keeps_a_query_whole_however_it_is_typed(tmp_path):
    queries = [f"{'query' if at % 2 else 'Query '} {at // 4}" for at in range(400)]
    rows = [{"text": query, "text_pair": str(at), "label": at % 2} for at, query in enumerate(queries)]
    model = xe.Ranker.from_pretrained(samples.checkpoint("ernie"))
    sides = sides_of(model, Rows(rows), FineTuningRun("rank", "", tmp_path, tmp_path))
    trained, scored = ({int(row["text_pair"]) // 4 for row in side} for side in sides[:2])
    assert (len(scored), len(trained)) == (20, 80)


@pytest.mark.usefixtures("untraced")
def test_rows_also_trained_on_are_counted_and_no_text_or_path_is_kept(run, tmp_path, cli):
    texts, labels = distinct(120)
    fresh = [f"{text} market" for text in texts[:30]]
    held_out = write_rows(
        tmp_path / "dev.jsonl", [*map(str.title, texts[:9]), *fresh], labels[:9] + labels[:30]
    )
    out = tmp_path / "tuned"
    scores = finetune(replace(run, held_out=held_out, out=out, epochs=1)).metrics
    model = xe.TextClassifier.from_pretrained(out)
    right = model.classify([*texts[:9], *fresh])["label"] == labels[:9] + labels[:30]
    assert (scores["rows"], scores["seen_rows"], scores["unseen_rows"]) == (39, 9, 30)
    assert (scores["accuracy"], scores["unseen_accuracy"]) == pytest.approx((right.mean(), right[9:].mean()))

    wrong = {row["row"]: row["text"] for row in model.read(held_out, Columns()) if not right[row["row"] - 1]}
    worst = [number for (number,) in read_record(out).worst_rows]
    assert len(worst) == min(len(wrong), 20) > 0 and set(worst) <= set(wrong)
    cli("report", out)
    for file in out.iterdir():
        content = file.read_bytes().decode(errors="replace")
        assert str(tmp_path) not in content and not any(text in content for text in wrong.values()), file

    page = Path(cli("report", out, "--data", held_out).strip())
    assert page == tmp_path / "tuned-report.html"
    assert all(f">{wrong[number]}<" in page.read_text(encoding="utf-8") for number in worst)
    assert "inside the model's folder" in cli("report", out, "--data", held_out, "--out", out / "a", status=2)
    assert "came from dev.jsonl" in cli("report", out, "--data", run.train, status=2)


def test_a_run_that_diverges_replaces_nothing(run):
    before = (run.out / "weights.safetensors").read_bytes()
    with pytest.raises(xe.UserError, match=r"diverged.*lower learning rate"):
        finetune(replace(run, learning_rate=100.0, epochs=3, batch_size=32))
    assert (run.out / "weights.safetensors").read_bytes() == before


def test_text_that_the_vocabulary_cannot_spell_is_refused_before_training(run, tmp_path, monkeypatch):
    monkeypatch.setattr(keras.Model, "fit", None)
    train = write_rows(tmp_path / "ru.jsonl", ["река the", "камень the"], ["water", "stone"])
    with pytest.raises(xe.UserError, match=r"25% of this text's tokens.*--max-unknown"):
        finetune(replace(run, train=train))
