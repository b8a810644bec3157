import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest

from xlnet_ernie.errors import FileError
from xlnet_ernie.files import as_path, atomic_folder, check_output_folder, locked, write_atomically


def contents(root):
    """Every file's text, and None for every folder, hidden ones too."""
    return {str(p.relative_to(root)): p.read_text() if p.is_file() else None for p in root.rglob("*")}


@pytest.fixture
def result(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/model.json").write_text("old")
    return tmp_path / "out"


@pytest.mark.parametrize("path", ["run-10:30", "runs/gs:/a", "/gs:/a", "a:b/c", "-"])
def test_a_colon_alone_makes_no_url(path):
    assert as_path(path) == Path(path)


def test_checking_a_new_or_empty_folder_creates_nothing(tmp_path):
    check_output_folder(tmp_path)
    check_output_folder(tmp_path / "a/b")
    assert contents(tmp_path) == {}


def test_a_result_is_replaced_only_when_asked(result):
    with pytest.raises(FileError, match=r"already holds a result.*--overwrite"):
        check_output_folder(result, marker="model.json")
    check_output_folder(result, marker="model.json", overwrite=True)


@pytest.mark.parametrize("marker", [None, "corpus.json"])
def test_other_files_are_never_replaced(result, marker):
    with pytest.raises(FileError, match="already holds other files"):
        check_output_folder(result, marker=marker, overwrite=True)


@pytest.mark.parametrize("place", ["model.json", "model.json/a/b"])
def test_a_file_in_the_way_is_named(result, place):
    with pytest.raises(FileError, match=r"model\.json: is a file"):
        check_output_folder(result / place)


def test_a_place_without_write_permission_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: path != tmp_path)  # chmod does not stop root
    with pytest.raises(FileError, match="no permission") as caught:
        check_output_folder(tmp_path / "a/b")
    assert caught.value.path == tmp_path


def test_a_folder_appears_only_when_it_is_whole(tmp_path):
    with atomic_folder(tmp_path / "a/b") as staging:
        (staging / "file").write_text("new")
        assert not (tmp_path / "a/b").exists()
    assert contents(tmp_path) == {"a": None, "a/b": None, "a/b/file": "new"}


def test_a_new_result_replaces_all_of_the_old_one_and_keeps_a_link_to_it(result, tmp_path):
    (tmp_path / "link").symlink_to(result)
    with atomic_folder(tmp_path / "link") as staging:
        (staging / "file").write_text("new")
        assert (result / "model.json").read_text() == "old"
    assert contents(result) == {"file": "new"}
    assert {path.name for path in tmp_path.iterdir()} == {"out", "link"} and (tmp_path / "link").is_symlink()


def test_an_interrupt_leaves_the_old_result_and_nothing_else(result, tmp_path):
    with pytest.raises(KeyboardInterrupt), atomic_folder(result) as staging:
        (staging / "model.json").write_text("new")
        raise KeyboardInterrupt
    assert contents(tmp_path) == {"out": None, "out/model.json": "old"}


def test_the_working_folder_is_filled_in_place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with atomic_folder(Path()) as staging:
        assert staging.parent == tmp_path  # and so on its file system, if it is a mount point
        (staging / "file").write_text("new")
    assert contents(Path()) == {"file": "new"}


def test_what_a_killed_writer_left_is_not_in_the_way(tmp_path):
    killed = atomic_folder(tmp_path)
    (killed.__enter__() / "file").write_text("half")
    check_output_folder(tmp_path)


def test_a_folder_filled_meanwhile_keeps_its_files(tmp_path):
    with atomic_folder(tmp_path / "a") as staging:
        (staging / "file").write_text("new")
        (tmp_path / "a").mkdir()
        (tmp_path / "a/notes").write_text("mine")
    assert contents(tmp_path) == {"a": None, "a/file": "new", "a/notes": "mine"}
    with pytest.raises(OSError, match="not empty"), atomic_folder(tmp_path / "a", replace=False) as staging:
        (staging / "file").write_text("newer")
    assert contents(tmp_path / "a") == {"file": "new", "notes": "mine"}


OLD = {"model.json": "old", "notes": "mine", "table": "old", "weights": None, "weights/1": "old"}
NEW = {"model.json": "new", "notes": "mine", "weights": None, "weights/2": "new"}


def replace_result(folder):
    (folder / "weights").mkdir()
    for name in ("notes", "table", "weights/1"):
        (folder / name).write_text(OLD[name])
    with atomic_folder(folder, marker="model.json", stale=["table", "absent"]) as staging:
        (staging / "weights").mkdir()
        for name in ("model.json", "weights/2"):
            (staging / name).write_text("new")


def test_only_a_results_own_files_are_replaced_and_its_marker_never_sees_a_mixture(result, monkeypatch):
    rename, marked = Path.rename, []

    def watched(path, target):
        rename(path, target)
        marked.append((result / "model.json").exists())

    monkeypatch.setattr(Path, "rename", watched)
    replace_result(result)
    assert contents(result) == NEW
    assert marked == [False, False, False, False, True]


@pytest.mark.parametrize("failing_move", range(5))
def test_a_failed_move_puts_the_old_result_back(result, monkeypatch, failing_move):
    rename, moves = Path.rename, itertools.count()

    def failing(path, target):
        if next(moves) == failing_move:
            raise OSError("disk gone")
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", failing)
    with pytest.raises(OSError, match="disk gone"):
        replace_result(result)
    assert contents(result) == OLD


def test_a_file_is_replaced_whole_or_not_at_all(result):
    with pytest.raises(UnicodeEncodeError):
        write_atomically(result / "model.json", "half \ud800")
    assert contents(result) == {"model.json": "old"}
    write_atomically(result / "model.json", "新")
    assert [path.read_bytes() for path in result.iterdir()] == ["新".encode()]


@pytest.mark.parametrize("exists", [False, True])
def test_a_result_that_arrives_meanwhile_is_kept(tmp_path, exists):
    folder = tmp_path if exists else tmp_path / "new"
    with pytest.raises(FileError, match="another run"), atomic_folder(folder, marker="model.json") as slow:
        (slow / "model.json").write_text("slow")
        with atomic_folder(folder, marker="model.json") as quick:
            (quick / "model.json").write_text("quick")
    assert contents(folder) == {"model.json": "quick"}


def test_a_second_lock_is_refused_and_nothing_is_left(tmp_path):
    with locked(tmp_path / "new"):
        for _ in range(2):  # a refusal must not free the folder
            with pytest.raises(FileError, match="in use by another run"), locked(tmp_path / "new"):
                pass
    assert contents(tmp_path) == {}


def test_a_lock_dies_with_its_process(tmp_path):
    code = f"from xlnet_ernie.files import locked\nwith locked({str(tmp_path)!r}): input('held')"
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        assert other.stdout.read(4) == b"held"
        with pytest.raises(FileError, match="in use by another run"), locked(tmp_path):
            pass
        other.kill()
    with locked(tmp_path):
        pass
    assert contents(tmp_path) == {}
