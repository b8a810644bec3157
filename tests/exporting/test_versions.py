import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import pytest

from xlnet_ernie.errors import UserError
from xlnet_ernie.exporting.versions import PUBLISHED, add_version
from xlnet_ernie.server.folders import find_versions


def writing(text):
    return lambda folder: (folder / "content").write_text(text)


def test_exports_that_race_are_all_published(tmp_path):
    together = Barrier(6, timeout=60)

    def publish(text):
        return add_version(tmp_path / "out", lambda folder: (writing(text)(folder), together.wait()))

    with ThreadPoolExecutor(6) as threads:
        versions = list(threads.map(publish, "abcdef"))
    assert [(version / "content").read_text() for version in versions] == list("abcdef")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [PUBLISHED, *"123456"]


def test_a_number_that_is_taken_at_the_last_moment_is_kept(tmp_path, monkeypatch):
    rename = Path.rename

    def overtaken(source, target):
        monkeypatch.undo()
        add_version(tmp_path, writing("first"))
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", overtaken)
    assert add_version(tmp_path, writing("second")) == tmp_path / "2"
    assert [(tmp_path / name / "content").read_text() for name in "12"] == ["first", "second"]


def test_no_number_is_seen_early_and_an_interruption_leaves_nothing(tmp_path):
    def interrupted(folder):
        writing("half")(folder)
        assert all(path.name.startswith(".") for path in (tmp_path / "new" / "out").iterdir())
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        add_version(tmp_path / "new" / "out", interrupted)
    assert list(tmp_path.iterdir()) == []


def test_numbers_are_read_as_the_server_reads_them(tmp_path):
    for name in ("00007", "8-old", "９", str(2**63)):
        (tmp_path / name).mkdir()
    assert add_version(tmp_path, writing("")) == tmp_path / "8"
    (tmp_path / str(2**63 - 1)).mkdir()
    with pytest.raises(UserError, match="a server reads none higher"):
        add_version(tmp_path, writing(""))


def test_a_number_is_not_given_again_after_a_rollback(tmp_path):
    for text in "ab":
        add_version(tmp_path, writing(text))
    shutil.rmtree(tmp_path / "2")
    assert list(find_versions(tmp_path)) == [1]
    assert add_version(tmp_path, writing("c")) == tmp_path / "3"


@pytest.mark.parametrize(
    ("name", "following"),
    [("2.bad", "3"), ("_2", "3"), (".2", "3"), ("old/2", "3"), ("v2-20240131", "3"), ("copy-20240131", "2")],
)
def test_nor_is_that_of_an_unrecorded_version_which_was_set_aside(tmp_path, name, following):
    for version in (tmp_path / "1", tmp_path / name):
        version.mkdir(parents=True)
        (version / "saved_model.pb").touch()
    assert add_version(tmp_path, writing("")) == tmp_path / following
