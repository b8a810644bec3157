"""Whole runs in a folder: resuming, and never losing or overwriting one."""

import shutil

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import xlnet_ernie as xe
from tests.corpus.samples import random_documents, write_corpus
from tests.samples import ENCODER, RECIPE
from xlnet_ernie.checkpoints.source import MARKER
from xlnet_ernie.checkpoints.tensor_files import read_tensors
from xlnet_ernie.corpus.prepared import MANIFEST
from xlnet_ernie.training.pretrain import pretrain
from xlnet_ernie.training.recipe import Recipe
from xlnet_ernie.training.run_folder import RunFolder, read_record

SETTINGS = {
    **RECIPE,
    "encoder": {**ENCODER, "layers": 1, "dropout": 0.2, "attention_dropout": 0.2},
    "tasks": ["permutation_lm", "sentence_distance"],
    "steps": 12,
    "checkpoint_every": 7,
}


def run(corpus, folder, **changes):
    recipe = Recipe.parse(SETTINGS | changes)
    place = RunFolder(folder, recipe, corpus.fingerprint)
    with place.opened():
        return pretrain(corpus, place, recipe)


@pytest.fixture(scope="module")
def finished(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished") / "run"
    return folder, run(corpus, folder)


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


def test_a_run_resumes_past_a_damaged_checkpoint_to_the_same_weights(finished, corpus, tmp_path, caplog):
    unbroken, summary = finished
    folder = shutil.copytree(unbroken, tmp_path / "run")
    for name in (MARKER, "weights.safetensors"):
        (folder / name).unlink()
    state = folder / "checkpoints" / "step-12" / "state.safetensors"
    state.write_bytes(state.read_bytes()[:500])

    assert run(corpus, folder) == summary | {"resumed_from": 7}
    assert "Going back to the checkpoint before it" in caplog.text
    expected, found = (read_tensors(path / "weights.safetensors") for path in (unbroken, folder))
    assert expected.keys() == found.keys()
    for name in expected:
        np.testing.assert_array_equal(found[name], expected[name], err_msg=name)


def test_a_finished_run_is_only_reported_again(finished, corpus):
    folder, summary = finished
    assert run(corpus, folder, checkpoint_every=3, backbone="xlnet") == summary | {"resumed_from": 12}


def test_other_settings_or_text_are_named_and_change_nothing(finished, corpus, tmp_path):
    folder, _ = finished
    record = read_record(folder)
    with pytest.raises(xe.UserError, match="steps 12, not 20; seed 0, not 1"):
        run(corpus, folder, steps=20, seed=1)
    with pytest.raises(xe.UserError, match="another corpus"):
        run(xe.Corpus(write_corpus(tmp_path / "other.jsonl", random_documents(60, seed=1))), folder)
    assert read_record(folder) == record


def test_a_model_without_its_checkpoints_is_not_trained_over(finished, corpus, tmp_path):
    folder = shutil.copytree(finished[0], tmp_path / "run", ignore=shutil.ignore_patterns("checkpoints"))
    with pytest.raises(xe.UserError, match="holds a finished run"):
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
    joined = [{"name": "capitalization", "join": ["token_document"]}]
    summary = run(corpus, tmp_path / "run", tasks=joined, steps=1)
    assert [task["steps"] for task in summary["tasks"].values()] == [1, 1]


def test_before_the_first_checkpoint_the_corpus_is_prepared_again_only_if_it_must_be(tmp_path):
    raw, folder = xe.Corpus(write_corpus(tmp_path / "text.jsonl", random_documents(60))), tmp_path / "run"

    def start(corpus, **changes):
        with pytest.raises(xe.UserError, match="cannot feed"):
            run(corpus, folder, tasks=["ir_relevance"], **changes)
        return (folder / "corpus" / MANIFEST).stat().st_mtime_ns

    first = start(raw, vocab_size=200)
    assert start(raw, vocab_size=200, seed=1) == start(xe.Corpus(folder / "corpus")) == first
    assert start(raw, vocab_size=190) != first


def test_going_on_without_the_earlier_runs_lexicon_is_pointed_out(corpus_file, tmp_path, caplog):
    (lexicon := tmp_path / "terms.txt").write_text("quiet river\n")
    brief = {"tasks": ["knowledge_masking"], "steps": 1}
    run(xe.Corpus(corpus_file, lexicon=lexicon), tmp_path / "first", lexicon=lexicon, **brief)
    assert "give --lexicon" not in caplog.text
    run(xe.Corpus(corpus_file), tmp_path / "second", start_from=str(tmp_path / "first"), **brief)
    assert f"the lexicon {lexicon}. To use it again, give --lexicon" in caplog.text
