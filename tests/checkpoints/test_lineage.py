"""The steps that a model remembers, and `inspect MODEL`."""

import hashlib
import json
import subprocess
import sys
from pathlib import Path

import keras
import pytest

import xlnet_ernie as xe
from tests.compatibility.test_stored import STORED
from tests.corpus.samples import random_documents, write_corpus
from tests.finetuning.small import untrained
from tests.samples import labelled
from xlnet_ernie.checkpoints.lineage import data_of
from xlnet_ernie.checkpoints.loading import load_checkpoint
from xlnet_ernie.config import EncoderConfig, Step
from xlnet_ernie.corpus.prepared import MANIFEST
from xlnet_ernie.exporting.provenance import provenance
from xlnet_ernie.finetuning.distilling.distiller import Distiller
from xlnet_ernie.pretraining.runner import ScheduleRunner
from xlnet_ernie.training.fitting import FittedModel
from xlnet_ernie.training.trainer import Trainer

ORIGIN = "owner/name@" + "a" * 40
TEXTS, LABELS = labelled(40)


@pytest.fixture
def without_steps(monkeypatch):
    """What is noted does not depend on the steps, and tracing them is slow."""
    history = keras.callbacks.History()
    history.epoch = []
    for kind, method in ((FittedModel, "fit"), (FittedModel, "_fit_resuming"), (Trainer, "fit")):
        monkeypatch.setattr(kind, method, lambda *_, **__: history)
    monkeypatch.setattr(ScheduleRunner, "measure_start", lambda _: None)
    monkeypatch.setattr(Distiller, "_calibrated", lambda *_: None)
    monkeypatch.setattr("xlnet_ernie.finetuning.model.Rehearsal", lambda *_: None)


def brief(lineage):
    return [(x["action"], x["start"], [(y["role"], y["rows"]) for y in x["data"]]) for x in lineage]


def test_a_checksum_is_the_files_own_or_else_follows_the_rows_and_not_their_places(tmp_path):
    (file := tmp_path / "a.csv").write_bytes(b"any bytes")
    rows = [{"text": "a", "label": "x", "line": 1}, {"text": "b", "label": "y", "line": 2}]
    assert data_of("training", rows, [file]).sha256 == hashlib.sha256(b"any bytes").hexdigest()
    plain = data_of("training", rows).sha256
    assert data_of("training", [row | {"line": 9} for row in rows], [tmp_path]).sha256 == plain
    assert data_of("training", [rows[0], rows[1] | {"label": "x"}]).sha256 != plain
    assert data_of("training", rows, [file, "~/b/", "../c\udcff", "d"]).name == "a.csv, b, c?, ..."


def test_only_a_further_fit_of_the_same_is_no_new_step_and_no_step_changes_a_configs_equality():
    new = EncoderConfig.of_size("ernie", "tiny", 50)
    first, second = (Step(action="finetune", data=(data_of("training", [{"text": x}]),)) for x in "ab")
    once = new.replace(loaded_from="base").replace(dropout=0.0).after(first)
    assert once == new != once.replace(layers=1) and hash(once) == hash(new)
    assert once.after(first).lineage == once.lineage
    later = once.replace(loaded_from="tuned").after(first).after(second)
    assert [step.start for step in later.lineage] == ["base", "tuned", None]


@pytest.mark.usefixtures("untraced")
def test_the_lineage_follows_a_model_through_every_training_in_python(cli, without_steps, tmp_path):
    xe.TextEncoder.from_pretrained(untrained("ernie", origin=ORIGIN)).save_pretrained(tmp_path / "hub")
    corpus = xe.Corpus(write_corpus(tmp_path / "notes.jsonl", random_documents(30)))
    trainer = xe.Pretrainer.from_pretrained(tmp_path / "hub", length=32)
    trainer.fit(corpus, 2, verbose=0)
    search = xe.SentenceEncoder.from_pretrained(trainer.text_encoder().checkpoint())
    search.fit(search.dataset(TEXTS[:6], TEXTS[6:12]))
    search.save_pretrained(tmp_path / "search")

    model = xe.TextClassifier.from_pretrained(tmp_path / "search", sorted(set(LABELS)))
    model.compile()
    for _ in range(2):
        model.fit(model.dataset(TEXTS, LABELS))
    model.save(tmp_path / "model.keras")
    model = xe.TaskModel.from_pretrained(keras.saving.load_model(tmp_path / "model.keras").checkpoint())
    model.add_head("stars", "regress")
    stars = model.for_head("stars")
    stars.fit(stars.dataset(TEXTS[:7], range(7)), rehearse={"classify": iter(TEXTS[:5])})
    distiller = Distiller(model)
    distiller.fit([f"{a} {b}" for a in TEXTS[:10] for b in TEXTS[10:40]], steps=2)

    manifest = json.loads((trainer.runner.corpus.folder / MANIFEST).read_bytes())
    facts = provenance(distiller.student(), None)
    assert brief(facts["lineage"]) == [
        ("pretrain", ORIGIN, [("corpus", sum(manifest[x]["documents"] for x in ("train", "held_out")))]),
        ("finetune", None, [("training", 6)]),
        ("finetune", "search", [("training", 40)]),
        ("add-head", None, [("training", 7), ("rehearsed", 5)]),
        ("distill", None, [("unlabelled", 300)]),
    ]
    assert facts["lineage"][0]["data"][0]["sha256"] == trainer.runner.corpus.fingerprint
    assert len(model.backbone.config.lineage) == 4
    assert not any(private in json.dumps(facts) for private in (tmp_path.name, *TEXTS))

    distiller.save_pretrained(tmp_path / "student")
    shown = json.loads(cli("inspect", tmp_path / "student", "--json"))
    assert (shown["origin"], shown["lineage"]) == (ORIGIN, facts["lineage"])
    assert shown["heads"] == [
        {"name": "classify", "task": "classify", "labels": sorted(set(LABELS))},
        {"name": "stars", "task": "regress", "labels": []},
    ]
    assert "4  add-head (regress) as stars\n      training: 7 rows" in cli("inspect", tmp_path / "student")


@pytest.mark.parametrize("folder", sorted(STORED.glob("2/models/*/")), ids=lambda folder: folder.name)
def test_a_folder_without_a_lineage_opens_and_is_shown(cli, folder):
    heads = json.loads(cli("inspect", folder, "--json"))["heads"]
    assert [x["name"] for x in heads] == [x.name for x in load_checkpoint(folder).fine_tuned]


@pytest.mark.usefixtures("untraced")
def test_a_run_adds_its_files_checksum_to_a_folder_of_the_first_release(cli, tmp_path):
    start, file = STORED / "1/models/finetuned", tmp_path / "new.csv"
    before = json.loads(cli("inspect", start, "--json"))
    assert before["lineage"] == [] and before["heads"][0]["labels"] == [
        *load_checkpoint(start).fine_tuned[0].labels
    ]
    file.write_text("text,label\n" + "".join(f"{text},new\n" for text in TEXTS[:9]))
    flags = ("--task", "classify", "--add-classes", "--max-unknown", 1)
    cli("finetune", file, *flags, "--from", start, "--out", tmp_path / "out")
    [step] = json.loads(cli("inspect", tmp_path / "out", "--json"))["lineage"]
    sha256 = hashlib.sha256(file.read_bytes()).hexdigest()
    assert (step["action"], step["start"]) == ("add-classes", "finetuned")
    assert step["data"] == [{"role": "training", "name": "new.csv", "rows": 9, "sha256": sha256}]


def test_inspect_reads_an_export_without_tensorflow_and_shows_no_control_character(tmp_path):
    (extra := tmp_path / "7/assets.extra").mkdir(parents=True)
    (tmp_path / "7/saved_model.pb").touch()
    lineage = [{"action": "of a later release", "start": "a\x1b[2Jb", "more": 1}]
    about = {"task": "classify", "head": "mood", "labels": ["好", "bad"], "provenance": {"lineage": lineage}}
    about["heads"] = {"places": {"task": "tag", "labels": ["LOC"]}}
    (extra / "xlnet_ernie.json").write_text(json.dumps(about))
    code = "import sys; sys.modules['tensorflow'] = None; from xlnet_ernie.cli.main import main; main()"
    shown = subprocess.check_output([sys.executable, "-c", code, "inspect", tmp_path], encoding="utf-8")
    for part in ("Version   7", "mood (classify)\n      '好', 'bad'", "places (tag)", r"from a\x1b[2Jb"):
        assert part in shown


def test_data_needs_its_task_and_a_damaged_model_is_named(cli, tmp_path):
    (file := tmp_path / "train.csv").write_text("text,label\na,b\n")
    for arguments in (
        [file],
        [tmp_path],
        [tmp_path / "absent.csv"],
        [STORED / "1/models/xlnet", "--text", "1"],
    ):
        assert "--task" in cli("inspect", *arguments, status=2)
    for damaged in ({}, {"encoder": {"lineage": 3}}):
        Path(tmp_path, "xlnet_ernie.json").write_text(json.dumps(damaged))
        assert "damaged" in cli("inspect", tmp_path, status=2)
