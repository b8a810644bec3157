from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Barrier

import numpy as np
import pytest

from tests.checkpoints.samples import assert_same_model, edit_json, random_checkpoint
from xlnet_ernie.checkpoints.checkpoint import InputFile, TaskRecord
from xlnet_ernie.checkpoints.folder import MARKER, WEIGHTS, save_model, write_model
from xlnet_ernie.checkpoints.hugging_face.converting import write_hugging_face
from xlnet_ernie.checkpoints.loading import load_checkpoint, load_model_tokenizer
from xlnet_ernie.checkpoints.record import RECORD_FILE
from xlnet_ernie.errors import FileError, UserError
from xlnet_ernie.files import locked
from xlnet_ernie.report.page import render


@pytest.fixture
def model():
    model = random_checkpoint("xlnet", ["classify", "permutation_lm"], task_types=3)
    task = TaskRecord(name="mine/v1.2", task_id=2, options={"rate": 0.5})
    own = {"out.kernel": np.arange(6, dtype="float32").reshape(2, 3).T}  # not in row order
    model = replace(model, lexicon=InputFile(path="../名字.txt", sha256="0" * 64))
    return replace(model, tasks=(*model.tasks, task), heads={**model.heads, task.name: own})


@pytest.fixture
def folder(model, tmp_path):
    save_model(model, tmp_path / "model")
    return tmp_path / "model"


def test_a_saved_model_comes_back_the_same(model, folder):
    assert_same_model(load_checkpoint(folder), model)
    assert load_model_tokenizer(str(folder)).fingerprint == model.tokenizer.fingerprint
    assert (folder / WEIGHTS).stat().st_mode == (folder / MARKER).stat().st_mode


def test_only_an_earlier_model_is_overwritten_and_only_when_asked(folder):
    other = random_checkpoint("ernie")
    with pytest.raises(FileError, match="--overwrite"):
        save_model(other, folder)
    with pytest.raises(FileError, match="other files"):
        save_model(other, folder.parent, overwrite=True)
    save_model(other, folder, overwrite=True)
    assert_same_model(load_checkpoint(folder), other)


def test_a_failed_write_leaves_the_old_model(model, folder):
    before = sorted(folder.parent.rglob("*"))
    with pytest.raises(AttributeError):
        write_model(replace(random_checkpoint("ernie"), tokenizer=None), folder)
    assert sorted(folder.parent.rglob("*")) == before
    assert_same_model(load_checkpoint(folder), model)


def test_overwriting_replaces_the_models_own_files_and_no_others(folder):
    (folder / "checkpoints").mkdir()
    others = [folder / "train.csv", folder / "checkpoints/step-5"]
    for path in (*others, folder / RECORD_FILE):
        path.write_text("earlier")
    save_model(random_checkpoint("ernie"), folder, overwrite=True)
    assert [path.read_text() for path in others] == ["earlier", "earlier"]
    own = {MARKER, WEIGHTS, "vocab.txt", "tokenizer_config.json"}
    assert {path.name for path in folder.iterdir()} == {*own, "train.csv", "checkpoints"}


@pytest.mark.parametrize(("given", "place"), [("~/model", "home/model"), (".", "here")])
def test_a_model_is_saved_where_a_shell_would_put_it(model, tmp_path, monkeypatch, given, place):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    save_model(model, given)
    assert (tmp_path / place / MARKER).is_file()
    assert_same_model(load_checkpoint(given), model)


def test_a_newer_format_is_refused_whatever_it_holds(folder):
    edit_json(folder / MARKER, format_version=3, novelty=True)
    with pytest.raises(FileError, match=r"xlnet_ernie\.json: has format version 3.*Upgrade"):
        load_checkpoint(folder)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"feed_forward": 21}, r"safetensors: blocks\.0\.expand\.kernel has shape \[12, 20\].*\[12, 21\]"),
        ({"layers": 10**9}, r"safetensors: has no weight blocks\.2\."),
        ({"layers": 1}, r"safetensors: holds blocks\.1\."),
        ({"heads": 5}, r"xlnet_ernie\.json: encoder: a width of 12"),
    ],
)
def test_settings_that_do_not_fit_the_weights(model, folder, changes, message):
    edit_json(folder / MARKER, encoder=model.config.model_dump() | changes)
    with pytest.raises(UserError, match=message):
        load_checkpoint(folder)


@pytest.mark.parametrize(("name", "cause"), [(WEIGHTS, "is truncated"), (MARKER, "line .*not valid JSON")])
def test_a_truncated_file_is_named(folder, name, cause):
    (folder / name).write_bytes((folder / name).read_bytes()[:-20])
    with pytest.raises(FileError, match=f"{name}.*{cause}"):
        load_checkpoint(folder)


def test_missing_weights_are_named(folder):
    (folder / WEIGHTS).unlink()
    with pytest.raises(FileError, match=f"{WEIGHTS}: cannot be read: No such file"):
        load_checkpoint(folder)


@pytest.mark.parametrize(
    ("text", "stays"),
    [(render("page.html", title="Old", settings={}), False), ("<p>My own notes", True)],
    ids=["ours", "theirs"],
)
def test_the_old_models_report_goes_with_it(model, folder, text, stays):
    (folder / "report.html").write_text(text, encoding="utf-8")
    save_model(model, folder, overwrite=True)
    assert (folder / "report.html").exists() == stays


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (MARKER, '{"format_version": 99}', "has format version 99.*Upgrade"),
        (RECORD_FILE, '{"format_version": 99}', "has format version 99.*Upgrade"),
        ("run.json", '{"format_version": 1, "recipe": {}}', "holds a pre-training run"),
        ("spiece.model", "mine", "Move away the one that is not the model's"),
    ],
)
def test_what_overwriting_would_spoil_is_left_alone(folder, name, text, message):
    (folder / name).write_text(text)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(FileError, match=message):
        save_model(random_checkpoint("ernie"), folder, overwrite=True)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_damaged_model_can_be_overwritten(model, folder):
    (folder / MARKER).write_text("{")
    save_model(model, folder, overwrite=True)
    assert_same_model(load_checkpoint(folder), model)


@pytest.mark.parametrize("write", [save_model, write_hugging_face])
def test_of_two_writers_to_a_new_folder_one_is_refused(write, tmp_path, monkeypatch):
    models, together = (
        [random_checkpoint("ernie", layers=layers) for layers in (1, 2)],
        Barrier(2, timeout=60),
    )
    kind = type(models[0].tokenizer)
    save = kind.save
    monkeypatch.setattr(kind, "save", lambda *arguments: (save(*arguments), together.wait()))
    with ThreadPoolExecutor(2) as threads:
        errors = [
            run.exception() for run in [threads.submit(write, each, tmp_path / "new") for each in models]
        ]
    assert {type(error) for error in errors} == {type(None), FileError}
    assert_same_model(load_checkpoint(tmp_path / "new"), models[errors.index(None)])
    assert not list(tmp_path.rglob(".*"))


@pytest.mark.parametrize("write", [save_model, write_hugging_face])
def test_a_folder_that_a_run_is_about_to_fill_is_refused(write, model, tmp_path):
    with locked(tmp_path / "run"), pytest.raises(FileError, match="in use by another run"):
        write(model, tmp_path / "run")
