"""Whole runs in a folder: resuming, and never losing or overwriting one."""

import json
import shutil
import socket
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import xlnet_ernie as xe
from tests.corpus.samples import random_documents, write_corpus
from tests.samples import ENCODER, RECIPE
from xlnet_ernie.checkpoints.folder import write_model
from xlnet_ernie.checkpoints.loading import load_checkpoint
from xlnet_ernie.checkpoints.source import MARKER
from xlnet_ernie.checkpoints.store import Store
from xlnet_ernie.checkpoints.tensor_files import read_tensors
from xlnet_ernie.corpus.prepared import MANIFEST
from xlnet_ernie.pretraining.recipe import Recipe
from xlnet_ernie.pretraining.run import pretrain
from xlnet_ernie.pretraining.run_folder import RunFolder, read_record
from xlnet_ernie.pretraining.runner import ScheduleRunner

pytestmark = pytest.mark.integration

SETTINGS = {
    **RECIPE,
    "encoder": {**ENCODER, "layers": 1, "dropout": 0.2, "attention_dropout": 0.2},
    "tasks": ["permutation_lm", "sentence_distance"],
    "steps": 12,
    "checkpoint_every": 7,
}
BRIEF = {"tasks": ["knowledge_masking"], "steps": 1}
OF_A_FINISHED_RUN = {
    *(MARKER, "weights.safetensors", "spiece.model", "tokenizer_config.json"),
    *("run.json", "inputs.json", "logs"),
}


def names(folder):
    return {path.name for path in folder.iterdir()}


def everything(folder):
    return b"".join(bytes(path.relative_to(folder)) + path.read_bytes() for path in folder.rglob("*.*"))


def run(corpus, folder, **changes):
    recipe = Recipe.parse(SETTINGS | changes)
    place = RunFolder(folder, recipe, corpus.fingerprint, corpus.checksums())
    with place.opened():
        return pretrain(corpus, place, recipe)


@pytest.fixture(scope="module")
def finished(corpus, tmp_path_factory):
    """Beside it, "uncleared" is the folder as a kill just after writing the model leaves it."""
    folder, clear = tmp_path_factory.mktemp("finished") / "run", RunFolder.clear_checkpoints

    def copy_and_clear(place):
        shutil.copytree(folder, folder.with_name("uncleared"))
        clear(place)

    with patch.object(RunFolder, "clear_checkpoints", copy_and_clear):
        return folder, run(corpus, folder)


@pytest.fixture
def uncleared(finished, tmp_path):
    return shutil.copytree(finished[0].with_name("uncleared"), tmp_path / "run")


def test_the_summary_and_logs_cover_every_task(finished):
    folder, summary = finished
    assert (summary["steps"], summary["resumed_from"], summary["replicas"]) == (12, 0, 1)
    assert {name: task["steps"] for name, task in summary["tasks"].items()} == dict.fromkeys(
        SETTINGS["tasks"], 6
    )
    assert summary["tasks"]["permutation_lm"]["unigram_loss"] > 0
    logged = EventAccumulator(str(folder / "logs")).Reload().Tags()["tensors"]
    assert {f"{kind}/{task}" for kind in ("train", "held_out_loss") for task in SETTINGS["tasks"]} <= set(
        logged
    )


def test_a_run_resumes_past_a_damaged_checkpoint_to_the_same_weights(finished, uncleared, corpus, caplog):
    (unbroken, summary), folder = finished, uncleared
    for name in (MARKER, "weights.safetensors"):
        (folder / name).unlink()
    state = folder / "checkpoints" / "step-12" / "state.safetensors"
    state.write_bytes(state.read_bytes()[:500])

    assert run(corpus, folder, max_unknown=0.5) == summary | {"resumed_from": 7}
    assert "Going back to the checkpoint before it" in caplog.text
    expected, found = (read_tensors(path / "weights.safetensors") for path in (unbroken, folder))
    assert expected.keys() == found.keys()
    for name in expected:
        np.testing.assert_array_equal(found[name], expected[name], err_msg=name)


def test_a_finished_run_is_only_reported_again(finished, corpus):
    folder, summary = finished
    assert run(corpus, folder, checkpoint_every=3, backbone="xlnet") == summary | {"resumed_from": 12}


def test_a_finished_run_holds_no_text_and_names_no_file_or_host(finished, corpus_file):
    assert names(finished[0]) == OF_A_FINISHED_RUN
    assert corpus_file.name.encode() not in everything(finished[0])
    assert not [name for name in names(finished[0] / "logs") if f".{socket.gethostname()}." in name]


@pytest.mark.parametrize("version", [1, 2])
def test_running_again_clears_the_text_from_beside_a_finished_model(version, finished, uncleared, corpus):
    if version == 1:
        record = read_record(uncleared).model_dump(exclude={"prepared"}) | {"format_version": 1}
        (uncleared / "run.json").write_text(json.dumps(record))
        (uncleared / "inputs.json").unlink()
    shutil.copytree(uncleared / "corpus", uncleared / ".partial-0-corpus")
    shutil.copytree(uncleared / "checkpoints" / "step-7", uncleared / "checkpoints" / ".partial-0-step-7")
    assert run(corpus, uncleared) == finished[1] | {"resumed_from": 12}
    assert names(uncleared) == OF_A_FINISHED_RUN
    assert read_record(uncleared) == read_record(finished[0]).replace(
        prepared=read_record(uncleared).prepared
    )


def test_a_users_own_prepared_corpus_is_never_deleted(finished, uncleared, corpus, tmp_path):
    for name in (MARKER, "checkpoints"):
        shutil.move(uncleared / name, tmp_path / name)
    with pytest.raises(xe.UserError, match="holds the corpus"):
        run(xe.Corpus(uncleared / "corpus"), uncleared)
    with pytest.raises(xe.UserError, match="cannot feed"):
        run(xe.Corpus(uncleared / "corpus"), tmp_path / "other", tasks=["ir_relevance"])
    assert (uncleared / "corpus" / MANIFEST).exists()

    folder = shutil.copytree(finished[0], tmp_path / "copy")
    other = xe.Corpus(write_corpus(tmp_path / "other.jsonl", random_documents(60, seed=1)))
    other.prepared(corpus.prepared().tokenizer, folder=folder / "corpus")
    run(corpus, folder)
    assert (folder / "corpus" / MANIFEST).exists()


def test_a_diverged_run_leaves_no_model_and_no_text_and_its_folder_can_be_used_again(corpus, tmp_path):
    with pytest.raises(xe.UserError, match="training has diverged"):
        run(corpus, tmp_path, **BRIEF | {"steps": 4, "checkpoint_every": 2, "learning_rate": 10})
    assert names(tmp_path) <= {"run.json", "inputs.json", "logs"}
    with RunFolder(tmp_path, Recipe.parse(SETTINGS), corpus.fingerprint).opened():
        assert read_record(tmp_path).recipe["learning_rate"] is None


@pytest.mark.usefixtures("untraced")
def test_a_run_that_fails_late_keeps_its_last_sound_checkpoint_without_the_text(uncleared, corpus):
    (uncleared / MARKER).unlink()
    shutil.rmtree(uncleared / "checkpoints" / "step-12")
    store, advance = Store(uncleared / "checkpoints"), ScheduleRunner.advance
    assert "trainer/memory/permutation_lm" in store.newest()[1]

    def wreck(runner):
        for weight in runner._model.trainable_weights:
            weight.assign(weight * 3)
        return advance(runner)

    with (
        patch.object(ScheduleRunner, "advance", wreck),
        pytest.raises(xe.UserError, match="training has diverged"),
    ):
        run(corpus, uncleared)
    assert store.steps == [7] and not [key for key in store.newest()[1] if "memory" in key]
    assert not {"corpus", MARKER} & names(uncleared)


@pytest.mark.parametrize("spelling", ["run", "./run/", "run/../run", "link", "~/run", "run/inner"])
def test_the_starting_model_is_not_written_over(spelling, finished, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("link").symlink_to(folder := shutil.copytree(finished[0], tmp_path / "run"))
    (folder / "inner").mkdir()
    for out in (folder, Path("link")):
        with pytest.raises(xe.UserError, match=r"holds the model that --from names.*Give --out a new folder"):
            RunFolder(out, Recipe(start_from=spelling), "fingerprint")


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({"a.txt": "1", "b.txt": "3"}, r"\(b.txt has changed\)"),
        ({"a.txt": "1", "b.txt": "2", "copy.txt": "2"}, r"\(copy.txt is new\)"),
        ({"a.txt": "1"}, r"\(b.txt is gone\)"),
        ({"old/a.txt": "1", "old/b.txt": "2", "new/c.txt": "3"}, r"\(new/c.txt is new\)"),
        ({f"{n}.txt": f"x{n}" for n in range(9)}, "2.txt is new and 8 more"),
    ],
)
def test_a_changed_corpus_is_refused_with_the_name_of_the_file(files, named, tmp_path):
    with RunFolder(tmp_path, Recipe(), "before", {"a.txt": "1", "b.txt": "2"}).opened():
        (tmp_path / "checkpoints" / "step-1").mkdir(parents=True)
    with pytest.raises(xe.UserError, match=named), RunFolder(tmp_path, Recipe(), "now", files).opened():
        pass


def test_other_settings_or_text_are_named_and_change_nothing(finished, corpus, tmp_path):
    folder, _ = finished
    record = read_record(folder)
    with pytest.raises(xe.UserError, match="steps 12, not 20; seed 0, not 1"):
        run(corpus, folder, steps=20, seed=1)
    with pytest.raises(xe.UserError, match=r"another corpus .*other.jsonl is new, 1 of its 1 files is gone"):
        run(xe.Corpus(write_corpus(tmp_path / "other.jsonl", random_documents(60, seed=1))), folder)
    assert read_record(folder) == record


def test_a_model_that_the_run_did_not_finish_is_not_trained_over(finished, corpus, tmp_path):
    folder = shutil.copytree(finished[0], tmp_path / "run")
    (folder / "run.json").write_text(read_record(folder).replace(history=()).model_dump_json())
    with pytest.raises(xe.UserError, match="holds a model"):
        run(corpus, folder)


def test_a_folder_with_other_files_or_a_live_run_is_refused(corpus, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(xe.UserError, match="already holds other files"):
        run(corpus, tmp_path)
    live = RunFolder(tmp_path / "run", Recipe.parse(SETTINGS), corpus.fingerprint)
    with live.opened(), pytest.raises(xe.UserError, match="in use by another run"):
        run(corpus, tmp_path / "run")


def test_a_refused_start_does_not_hold_the_folder(corpus, tmp_path):
    with pytest.raises(xe.UserError, match="cannot feed ir_relevance"):
        run(corpus, tmp_path / "run", tasks=["ir_relevance"])
    assert not (tmp_path / "run").exists()
    joined = [{"name": "capitalization", "join": ["token_document"]}]
    summary = run(corpus, tmp_path / "run", tasks=joined, steps=1)
    assert [task["steps"] for task in summary["tasks"].values()] == [1, 1]


def test_before_the_first_checkpoint_the_corpus_is_prepared_again_only_if_it_must_be(tmp_path):
    raw, folder = xe.Corpus(write_corpus(tmp_path / "text.jsonl", random_documents(60))), tmp_path / "run"

    def start(corpus, **changes):
        with (
            patch.object(xe.Pretrainer, "begin", side_effect=KeyboardInterrupt),
            pytest.raises(KeyboardInterrupt),
        ):
            run(corpus, folder, **changes)
        return (folder / "corpus" / MANIFEST).stat().st_mtime_ns

    first = start(raw, vocab_size=200)
    assert start(raw, vocab_size=200, seed=1) == first
    assert start(raw, vocab_size=190) != first


@pytest.fixture(scope="module")
def with_files(corpus_file, tmp_path_factory):
    """A folder with a lexicon, a file of pairs, and a run that has learnt from both."""
    root = tmp_path_factory.mktemp("with_files")
    (lexicon := root / "terms.txt").write_text("quiet river\n")
    rows = (f"the river {'stone ' * n}\tgreen market\t{n % 3}\n" for n in range(60))
    (root / "pairs.tsv").write_text("".join(["text\ttext_pair\tlabel\n", *rows]))
    tasks = [{"name": "ir_relevance", "file": str(root / "pairs.tsv")}]
    run(xe.Corpus(corpus_file, lexicon=lexicon), root / "first", lexicon=lexicon, tasks=tasks, steps=1)
    return root


@pytest.fixture
def moved(with_files, tmp_path):
    return shutil.copytree(with_files, tmp_path / "moved")


def test_going_on_uses_the_lexicon_and_pairs_again_and_stores_no_absolute_path(moved, corpus):
    summary = run(corpus, moved / "runs/second", start_from=str(moved / "first"), **BRIEF | {"steps": 2})
    assert summary["tasks"].keys() == {"ir_relevance", "knowledge_masking"}
    first, second = load_checkpoint(moved / "first"), load_checkpoint(moved / "runs/second")
    assert second.lexicon == first.lexicon.replace(path="../../terms.txt")
    assert second.tasks[0].options == {"file": "../../pairs.tsv"}
    for folder in ("first", "runs/second"):
        assert bytes(moved.parents[1]) not in everything(moved / folder)
    with pytest.raises(xe.UserError, match='holds a run with from "first'):
        run(corpus, moved / "runs/second", start_from="/elsewhere/first", **BRIEF | {"steps": 2})


def test_python_goes_on_with_the_lexicon_and_a_keras_file_keeps_it(moved, corpus, monkeypatch):
    monkeypatch.chdir(moved)
    trainer = xe.Pretrainer.from_pretrained(moved / "first", length=20)
    runner = trainer.begin(prepared := trainer._prepared(corpus))
    assert prepared.origin.lexicon == load_checkpoint("first").lexicon.sha256
    config = trainer.get_config()
    assert str(moved) not in json.dumps([config, runner.settings()])
    xe.Pretrainer.from_config(config).save_pretrained("again")
    again, first = load_checkpoint("again"), load_checkpoint("first")
    assert (again.lexicon, again.tasks) == (first.lexicon, first.tasks)
    with pytest.raises(xe.UserError, match=r"prepared without one.*--no-lexicon"):
        trainer.fit(corpus.prepared(trainer.tokenizer))


def test_a_lexicon_that_has_changed_or_gone_stops_unless_it_is_given_or_given_up(moved, corpus, corpus_file):
    (moved / "terms.txt").write_text("green stone\n")
    trainer = xe.Pretrainer.from_pretrained(moved / "first")
    with pytest.raises(xe.UserError, match=r"terms.txt, which has changed.*--lexicon.*--no-lexicon"):
        trainer.fit(corpus)
    other = (moved / "terms.txt").rename(moved / "other.txt")
    with pytest.raises(xe.UserError, match=r"terms.txt, which is not there.*--lexicon.*--no-lexicon"):
        run(corpus, moved / "second", start_from=str(moved / "first"), **BRIEF | {"steps": 2})
    trainer.begin(trainer._prepared(xe.Corpus(corpus_file, lexicon=other)))
    assert trainer.checkpoint([]).lexicon.path == str(other)
    without = xe.Pretrainer.from_pretrained(moved / "first", no_lexicon=True)
    assert without._prepared(corpus).origin.lexicon is None


def test_the_lexicon_of_a_version_1_run_is_found_in_its_record_and_moves_to_the_model(moved, corpus_file):
    folder, lexicon = moved / "first", moved / "terms.txt"
    tasks = [{"name": "ir_relevance", "file": str(moved / "pairs.tsv")}]
    record, model = read_record(folder), load_checkpoint(folder)
    recipe = record.recipe | {"lexicon": str(lexicon), "tasks": tasks}
    (folder / "run.json").write_text(record.replace(format_version=1, recipe=recipe).model_dump_json())
    old = model.tasks[0].replace(options={"file": tasks[0]["file"]})
    write_model(replace(model, lexicon=None, tasks=(old,)), folder)
    assert xe.Pretrainer.from_pretrained(folder).lexicon.file.path == str(lexicon)

    run(xe.Corpus(corpus_file, lexicon=lexicon), folder, lexicon=lexicon, tasks=tasks, steps=1)
    assert (load_checkpoint(folder).lexicon, load_checkpoint(folder).tasks) == (model.lexicon, model.tasks)
    assert bytes(moved) not in everything(folder)
