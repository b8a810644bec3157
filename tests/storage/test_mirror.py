"""Whatever moment a writer dies at, a reader of the store finds each result whole or not at all."""

import http.server
import itertools
import shutil
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from tests.server.toys import listed, model_list, save_toy
from tests.storage.conftest import another_process
from xlnet_ernie import storage
from xlnet_ernie.checkpoints.store import Store
from xlnet_ernie.data.corpora.sources import find_files
from xlnet_ernie.errors import FileError, shown
from xlnet_ernie.exporting.versions import add_version, latest_version
from xlnet_ernie.files import as_path, atomic_folder, locked, write_atomically
from xlnet_ernie.pretraining.paths import located, without_paths
from xlnet_ernie.server import Options, Server
from xlnet_ernie.server.config_files import ModelConfig
from xlnet_ernie.server.folders import local_path
from xlnet_ernie.server.metrics import Metrics
from xlnet_ernie.server.versions import Loader, Versions

URL = "memory://bucket/out"
WRITES = ("put_file", "pipe_file", "rm_file")


class Killed(BaseException):
    pass


def failing(monkeypatch, fails, error, methods=WRITES):
    """The store's calls raise `error` where `fails` is true of their number."""
    numbers = itertools.count()

    def call(method, *arguments, **options):
        if fails(next(numbers)):
            raise error
        return method(*arguments, **options)

    for name in methods:
        method = getattr(MemoryFileSystem, name)
        monkeypatch.setattr(MemoryFileSystem, name, lambda *a, method=method, **k: call(method, *a, **k))


def at_every_kill(bucket, monkeypatch, write):
    """Yields once `write` has been killed at each of its calls in turn, and once it has finished."""
    before = dict(bucket.store)
    for moment in itertools.count():
        bucket.store.clear()
        bucket.store.update(before)
        another_process()
        with monkeypatch.context() as patch:
            failing(patch, moment.__le__, Killed)
            try:
                write()
            except Killed:
                finished = False
            else:
                finished = True
        another_process()
        yield
        if finished:
            return


def read(url=URL):
    folder = as_path(url)
    return {str(x.relative_to(folder)): x.read_text() for x in folder.rglob("*") if x.is_file()}


def write(files, url=URL, **options):
    with atomic_folder(as_path(url), marker="marker", **options) as staging:
        for name, text in files.items():
            (staging / name).parent.mkdir(exist_ok=True)
            (staging / name).write_text(text)


def test_a_result_appears_whole_and_its_marker_arrives_last(bucket, monkeypatch):
    files, seen = {"a": "1", "marker": "2", "sub/[z] *?.txt": "3"}, []
    for _ in at_every_kill(bucket, monkeypatch, partial(write, files)):
        seen.append(read())
        if bucket.exists(f"{URL}/marker"):
            assert {f"/bucket/out/{name}" for name in files} <= bucket.store.keys()
        write({"b": "4", "marker": "5"}, stale=["a", "sub"])  # which also clears away the remains
        assert bucket.find(URL) == ["/bucket/out/b", "/bucket/out/marker"]
    assert seen[-1] == files and seen[:-1] == [{}] * (len(seen) - 1) and len(seen) > 4


def test_replacing_never_mixes_two_results_or_touches_other_files(bucket, monkeypatch):
    old, new = {"a": "1", "old": "1", "marker": "1"}, {"a": "2", "new": "2", "marker": "2"}
    write(old)
    bucket.pipe(f"{URL}/notes", b"mine")
    for _ in at_every_kill(bucket, monkeypatch, partial(write, new, stale=["old"])):
        found = read()
        assert found.pop("notes") == "mine" and found in (old, {}, new)
    assert found == new


def test_a_run_always_has_a_sound_checkpoint(bucket, monkeypatch, caplog):
    def save(step):
        with locked(folder := as_path(URL)):
            Store(folder / "checkpoints", keep=1).save(step, {"w": np.full(3, step)})

    save(1)
    steps = []
    for _ in at_every_kill(bucket, monkeypatch, partial(save, 2)):
        step, state = Store(as_path(URL) / "checkpoints").newest()
        assert (state["w"] == step).all()
        steps.append(step)
        save(3)
        assert [Path(key).parent.name for key in bucket.find(URL) if "/step-" in key] == ["step-3"] * 2
    assert steps == sorted(steps) and set(steps) == {1, 2} and not caplog.records


def publish(text):
    def fill(folder):
        for name in ("saved_model.pb", "variables"):
            (folder / name).write_text(text)

    return add_version(as_path(URL), fill).name


def test_half_a_version_is_never_the_latest_and_its_number_is_not_given_again(bucket, monkeypatch):
    publish("1")
    for _ in at_every_kill(bucket, monkeypatch, partial(publish, "2")):
        latest = latest_version(as_path(URL))
        assert [file.read_text() for file in latest.iterdir()] == [latest.name] * 2
        begun = any("/2" in key for key in bucket.store)
        assert publish("x") == ("3" if begun else "2")


def test_two_exports_get_different_numbers_and_only_the_highest_is_fetched(bucket):
    publish("1")
    folder = as_path(URL)
    bucket.pipe(f"{URL}/.published/2", b"")  # another machine, just now
    assert add_version(folder, lambda new: (new / "saved_model.pb").write_text("3")).name == "3"
    another_process()
    assert {name for name in read() if "published" not in name} == {"3/saved_model.pb"}
    assert read(f"{URL}/1")["variables"] == "1"


def test_the_second_of_two_writers_is_stopped_and_keeps_its_result(bucket):
    folder = as_path(URL)
    bucket.pipe(f"{URL}/marker", b"theirs")
    with pytest.raises(FileError, match=r"another run meanwhile.*kept under"):
        write({"a": "1", "marker": "ours"}, url=folder)
    assert bucket.cat(URL + "/*") == {"/bucket/out/marker": b"theirs"}
    assert (folder / "marker").read_text() == "ours"


def test_files_that_the_mirror_loses_stay_in_the_store(bucket):
    write({"a": "1", "marker": "1"})
    bucket.pipe(f"{URL}/notes", b"mine")
    with locked(folder := as_path(URL)):
        for name in ("a", "notes"):
            (folder / name).unlink()
        write_atomically(folder / "b", "2")
    another_process()
    assert read().keys() == {"a", "b", "marker", "notes"}


def test_two_users_of_a_host_have_two_mirrors_without_their_passwords():
    assert [shown(storage.mirror(f"memory://{user}:secret@host/x")) for user in "ab"] == [
        f"memory://{user}@host/x" for user in "ab"
    ]


def test_a_refused_run_leaves_another_ones_upload_alone(bucket):
    bucket.pipe({f"{URL}/{storage.JOURNAL}": b'["a"]', f"{URL}/a": b"1"})
    with pytest.raises(FileError), locked(as_path(URL)):
        raise FileError(URL, "holds a run with other settings")
    assert len(bucket.find(URL)) == 2


def test_a_reader_that_is_overtaken_reads_again(bucket, monkeypatch):
    bucket.pipe({f"{URL}/a": b"old", f"{URL}/b": b"old"})
    get, numbers = MemoryFileSystem.get_file, itertools.count()

    def overtaken(*arguments, **options):
        if next(numbers) == 1:
            bucket.pipe({f"{URL}/a": b"newer", f"{URL}/c": b"newer"})
            bucket.rm_file(f"{URL}/b")
        return get(*arguments, **options)

    monkeypatch.setattr(MemoryFileSystem, "get_file", overtaken)
    assert read() == {"a": "newer", "c": "newer"}


def test_a_store_that_goes_away_is_waited_for_but_not_one_that_never_answered(monkeypatch, caplog):
    pauses = []
    monkeypatch.setattr(storage.time, "sleep", pauses.append)
    failing(monkeypatch, lambda number: number == 0, ConnectionError("refused"), ["info"])
    with pytest.raises(FileError, match=f"{URL}: cannot be read: refused"):
        as_path(URL)
    assert not pauses
    failing(monkeypatch, lambda number: 2 <= number < 6, ConnectionError("refused"))
    write(files := {"a": "1", "b": "2", "marker": "3"})
    another_process()
    assert read() == files and pauses == [0.5, 1, 2, 4] and len(caplog.records) == 1


def test_a_place_that_may_not_be_written_is_found_before_the_work(monkeypatch):
    failing(monkeypatch, lambda _: True, PermissionError("Access Denied"))
    with pytest.raises(FileError, match="cannot be written: Access Denied"), locked(as_path(URL)):
        pytest.fail("the work began")


def test_a_glob_fetches_only_its_matches(bucket):
    bucket.pipe({f"{URL}/{name}": b"Some text.\n" for name in ("a.txt", "b.txt", "c.md", "d[1].md")})
    files = find_files([f"{URL}/*.txt"])
    assert files == sorted(files[0].parent.iterdir()) and [x.name for x in files] == ["a.txt", "b.txt"]
    assert as_path(f"{URL}/d[1].md").is_file()


@pytest.mark.parametrize("url", ["memory://", "memory://b/../../x", "zip::memory://b/a", "memory://../x"])
def test_a_malformed_url_is_refused(url):
    with pytest.raises(FileError, match="SCHEME://BUCKET/PATH"):
        as_path(url)


@pytest.mark.parametrize("kind", [str, Path])
def test_a_path_object_and_a_file_url_mean_the_same(kind, bucket, tmp_path):
    bucket.pipe(URL, b"text")
    assert as_path(kind(URL)).read_text() == "text" and as_path(kind(tmp_path.as_uri())) == tmp_path


def test_stored_settings_name_no_bucket_and_no_mirror(bucket):
    stored = without_paths({"from": URL, "lexicon": str(Path(URL)), "file": str(as_path(URL))})
    assert len(set(stored.values())) == 1 and stored["from"].startswith("out (path ")
    bucket.pipe({"bucket/names.txt": b"near", "other/names.txt": b"far"})
    assert Path(located("../names.txt", as_path(URL))).exists()
    assert not Path(located("../../other/names.txt", as_path(URL))).exists()


def test_a_web_address_is_read_without_its_signature_and_never_written(tmp_path):
    (tmp_path / "rows.csv").write_text("text")
    asked = []

    class Files(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append((self.command, self.path))

    with http.server.HTTPServer(("127.0.0.1", 0), partial(Files, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            path = as_path(f"http://127.0.0.1:{server.server_port}/rows.csv?signature=a*b")
            assert path.name == "rows.csv" and path.read_text() == "text"
            with pytest.raises(FileError, match="can only be read"):
                write_atomically(path, "other")
        finally:
            server.shutdown()
    assert set(asked) == {(method, "/rows.csv?signature=a*b") for method in ("HEAD", "GET")}


def test_a_server_swaps_rolls_back_and_outlasts_the_store(bucket, monkeypatch, tmp_path):
    save_toy(tmp_path / "toy", 1.0)

    def settle():
        for _ in range(2):
            versions.refresh()
        return list(versions.loaded)

    bucket.put(str(tmp_path / "toy"), f"{URL}/1", recursive=True)
    folder = local_path(URL)
    versions = Versions(ModelConfig("toy", folder), Loader(Options(), Metrics()))
    versions.load_now()
    bucket.put(str(tmp_path / "toy"), f"{URL}/2", recursive=True)
    bucket.pipe(f"{URL}/2/{storage.JOURNAL}", b'["saved_model.pb"]')
    assert settle() == [1]
    bucket.rm_file(f"{URL}/2/{storage.JOURNAL}")
    assert settle() == [2] and not any(x.is_file() for x in (folder / "1").rglob("*"))
    with monkeypatch.context() as patch:
        failing(patch, lambda _: True, ConnectionError("refused"), ["info"])
        assert settle() == [2]
    bucket.rm(f"{URL}/2", recursive=True)
    assert settle() == [1]
    bucket.rm(URL, recursive=True)  # as a store may look while it starts
    shutil.rmtree(tmp_path / "toy")
    assert settle() == [1]


def test_a_url_is_looked_up_as_a_path_object_and_in_a_config_file(tmp_path):
    (tmp_path / "models").write_text(model_list(listed("toy", URL)))
    for given in ({"folder": Path(URL)}, {"config_file": tmp_path / "models"}):
        with pytest.raises(FileError, match=f"{URL}: no such folder"):
            Server(**given)
