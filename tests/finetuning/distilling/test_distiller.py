"""Whole runs, from Python and through the command."""

import json
import os
import random
import signal

import keras
import numpy as np
import pytest
import tensorflow as tf

import xlnet_ernie as xe
from tests.corpus.samples import CHINESE
from tests.finetuning.distilling.small import HEADS, WORDS, bert, teacher, texts
from tests.finetuning.small import train, untrained
from tests.samples import checkpoint, labelled
from xlnet_ernie.checkpoints.folder import read_model, save_model
from xlnet_ernie.finetuning.distilling import distiller
from xlnet_ernie.finetuning.distilling.agreement import Answers, agreement, calibrated, moved
from xlnet_ernie.finetuning.distilling.distiller import Distiller
from xlnet_ernie.finetuning.tasks.classify.confidence import Familiarity
from xlnet_ernie.finetuning.tasks.classify.statistics import ClassStatistics
from xlnet_ernie.runtime.signature import Signature
from xlnet_ernie.training.trainer import Trainer

pytestmark = pytest.mark.integration

TRACE = Signature.trace


@pytest.fixture(autouse=True)
def _answers_untraced(monkeypatch):
    """Models answer without a graph, which for a few requests is quicker."""
    monkeypatch.setattr(Signature, "trace", lambda self: self.function)


def strange(count, seed):
    rng = random.Random(seed)
    return ["".join(rng.choices(CHINESE, k=rng.randint(5, 25))) for _ in range(count)]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_classifiers_student_agrees_with_it_and_a_stopped_run_resumes(cli, tmp_path, monkeypatch):
    known, labels = labelled(400)
    model = xe.TextClassifier.from_pretrained(untrained("ernie", layers=2), sorted(set(labels)))
    train(model, batches := model.dataset(known[:96], labels[:96]), epochs=8).conclude(batches.source)
    model.calibrate(known[96:200], labels[96:200])
    model.save_pretrained(source := tmp_path / "teacher")
    (corpus := tmp_path / "texts.txt").write_text("\n".join([*labelled(900, seed=1)[0], *strange(200, 0)]))
    before, out = contents(source), tmp_path / "student"
    command = ("distill", source, corpus, "--out", out, "--steps", 240, "--json")
    monkeypatch.setattr(distiller, "MOST_RATE", 1e-2)

    def advance(self, usual=Trainer.advance):
        if self.step == 29:
            os.kill(os.getpid(), signal.SIGTERM)
        return usual(self)

    monkeypatch.setattr(Trainer, "advance", advance)
    cli(*command, status=128 + signal.SIGTERM)
    written = contents(out)
    summary = json.loads(cli(*command))
    assert [summary[key] for key in ("layers", "steps", "resumed_from")] == [1, 240, 30]
    assert summary["heads"]["classify"]["label"] > 0.85 and summary["speedup"] > 0
    assert contents(source) == before and not (out / "unfinished").exists()
    _, step = read_model(out).config.lineage
    assert (step.action, step.start, step.data[0].name) == ("distill", "teacher", "texts.txt")
    assert not any(b"quiet river" in x for x in (written | contents(out)).values())

    asked = [*known[200:], *strange(200, 5)]
    student = xe.TextClassifier.from_pretrained(out)
    theirs, ours = (each.classify(asked) for each in (model, student))
    assert (theirs["known"] == ours["known"]).mean() > 0.87 > theirs["known"].mean() > 0.5
    assert (theirs["label"] == ours["label"])[:200].mean() > 0.95

    summaries = student.embed(known[:96], normalize=True) * 16**0.5
    means = [summaries[np.equal(labels[:96], label)].mean(axis=0) for label in student.labels]
    stale, kept = (np.linalg.norm(each.head.known.statistics.means - means) for each in (model, student))
    assert kept < stale / 2


def test_the_teachers_folder_is_never_written_to(cli, tmp_path):
    save_model(bert(), tmp_path)
    for out in (tmp_path, tmp_path / "student"):
        assert "teacher's folder" in cli("distill", tmp_path, "a.txt", "--out", out, "--overwrite", status=2)


@pytest.mark.parametrize("multi_label", [False, True])
def test_calibration_undoes_a_students_sharpness_and_its_nearness_to_the_classes(multi_label):
    model = xe.TaskModel.from_pretrained(teacher("several" if multi_label else "topic"))
    head, rng = model.head, np.random.default_rng(0)
    states = rng.normal(size=(200, 16)).astype(np.float32)
    familiarity = Familiarity.of(states, np.eye(3)[rng.integers(3, size=200)], threshold=0.3)
    weights = head.stored_weights() | familiarity.stored()

    def served(weights):
        head.inherit(head.record(), weights)
        outputs, measure = head.outputs(head.logits_of(states)), Familiarity.stored_in(weights)
        outputs["familiarity"] = measure(states, outputs["confidence"])
        outputs["known"] = outputs["familiarity"] >= measure.threshold
        return Answers([{name: x.numpy() for name, x in outputs.items()}], 0.0)

    theirs = served(weights)
    ours = served(weights | {name: 1.7 * weights[name] for name in ("out.kernel", "familiar.variance")})
    assert agreement(theirs, ours)["known"] < 0.8
    after = served(calibrated(head, theirs, ours))
    for name in ("probabilities", "familiarity", "known"):
        np.testing.assert_allclose(after(name), theirs(name), atol=2e-3)


def test_moved_statistics_are_those_of_a_narrower_students_summaries():
    rng = np.random.default_rng(0)
    members = np.eye(3)[rng.integers(3, size=4_000)]
    theirs = 2 * members @ rng.normal(size=(3, 7)) + rng.normal(size=(4_000, 7))
    ours = theirs @ rng.normal(size=(7, 5)) / 3 + 2 + rng.normal(size=(4_000, 5))
    before, wanted = (ClassStatistics.empty(3, x.shape[1]).merged(x, members) for x in (theirs, ours))
    found = moved(before, theirs[:2_000], ours[:2_000])
    np.testing.assert_allclose(found.means, wanted.means, atol=0.15)
    spreads = [
        (x.shared + np.einsum("ckd,cke->de", x.directions, x.directions)) / 4_000 for x in (found, wanted)
    ]
    np.testing.assert_allclose(*spreads, atol=0.15)


def test_agreement_counts_whole_entities():
    def tagged(*rows):
        table = np.array([[*row, *[(0, 0, 0)] * (2 - len(row))] for row in rows])
        names = dict(zip(("starts", "ends", "labels"), table.transpose(2, 0, 1), strict=True))
        return Answers([names | {"count": np.array(list(map(len, rows)))}], 0.0)

    theirs, ours = tagged([(0, 3, 1), (4, 6, 2)], [(1, 2, 1)]), tagged([(0, 3, 1)], [(4, 6, 2)])
    assert agreement(theirs, ours) == {"entities": pytest.approx(2 / 5)}


@pytest.mark.slow
def test_a_narrower_student_has_every_head(tmp_path):
    names = ["several", "quiz", "names", "answers"]
    model = Distiller.from_pretrained(teacher(*names), layers=1, width=8)
    model.compile(keras.optimizers.Adam(1e-2))
    losses = []
    keep = keras.callbacks.LambdaCallback(on_train_batch_end=lambda _, logs: losses.append(logs["loss"]))
    model.fit(texts(200), steps=90, callbacks=[keep], verbose=0)
    assert np.mean(losses[-15:]) < np.mean(losses[:15]) / 2
    found = {name: set(each) for name, each in model.agreement()["heads"].items()}
    assert found == {
        "several": {"label", "selected", "confidence", "known"},
        "quiz": {"choice"},
        "names": {"entities"},
        "answers": {"answer"},
        "embed": {"embedding"},
    }
    model.save_pretrained(tmp_path)
    assert read_model(tmp_path).fine_tuned == teacher(*names).fine_tuned


def test_every_head_can_be_narrowed():
    student = Distiller(teacher(*HEADS), width=8).student()
    assert list(student.heads) == list(HEADS) and student.embedding_view.embedding_width == 16


@pytest.mark.slow
def test_a_new_xlnet_pretrains_fine_tunes_exports_and_converts(cli, tmp_path, monkeypatch, eagerly):
    monkeypatch.chdir(tmp_path)
    save_model(untrained_bert := checkpoint("ernie", max_positions=40, segment_types=1), "bert")
    (tmp_path / "texts.txt").write_text("\n\n".join(texts(300)))
    rows = [f"{text},{WORDS[0] in text}" for text in texts(12)]
    (tmp_path / "rows.csv").write_text("\n".join(["text,label", *rows]))
    printed = cli(
        "distill", "bert", "texts.txt", "--out", "xlnet", "--backbone", "xlnet", "--layers", 1, "--steps", 12
    )
    assert "embedding" in printed and "times as fast" in printed
    student = read_model(tmp_path / "xlnet")
    assert (student.config.backbone, student.config.mem_len) == ("xlnet", 20)
    assert student.tokenizer.pieces == untrained_bert.tokenizer.pieces

    short = ("--tasks", "permutation_lm", "--steps", 2, "--batch-size", 2, "--json")
    tf.config.run_functions_eagerly(True)
    try:
        printed = cli("pretrain", "texts.txt", "--from", "xlnet", "--out", "further", *short)
    finally:
        tf.config.run_functions_eagerly(False)
    assert json.loads(printed)["steps"] == 2
    cli("finetune", "rows.csv", "--task", "classify", "--from", "further", "--out", "tuned", "--epochs", 1)
    monkeypatch.setattr(Signature, "trace", TRACE)  # an export needs its graphs
    cli("export", "tuned", "--out", "models")
    cli("convert", "xlnet", "--out", "converted")
    ours, theirs = (xe.TextEncoder.from_pretrained(name).embed(texts(3)) for name in ("xlnet", "converted"))
    np.testing.assert_allclose(ours, theirs, atol=1e-5)
