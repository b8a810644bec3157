import resource

import numpy as np
import pytest

from xlnet_ernie.checkpoints.store import HEADER, TENSORS, Store
from xlnet_ernie.errors import FileError


def state(step):
    return {"weight": np.full((40, 50), step, np.float32), "history": [{"step": step, "note": "岩\ud800"}]}


@pytest.fixture
def store(tmp_path):
    made = Store(tmp_path, keep=3)
    for step in (2, 9, 10, 11):
        made.save(step, state(step))
    return made


def assert_newest(store, step):
    np.testing.assert_equal(store.newest(), (step, state(step)))


def test_the_last_few_are_kept(store):
    assert sorted(path.name for path in store.folder.iterdir()) == ["step-10", "step-11", "step-9"]
    assert_newest(store, 11)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        (TENSORS, lambda content: content[:500]),
        (TENSORS, lambda content: content[:-1] + b"\x01"),
        (HEADER, lambda content: b""),
        (HEADER, lambda content: b"{}"),
        (HEADER, lambda content: content.replace(b'"step": 11', b'"step": 12')),
    ],
)
def test_a_damaged_one_is_passed_over_and_then_replaced(name, damage, store, caplog):
    path = store.folder / "step-11" / name
    path.write_bytes(damage(path.read_bytes()))
    assert_newest(store, 10)
    assert "step-11" in caplog.text and "Going back" in caplog.text
    store.save(11, state(11))
    assert_newest(store, 11)


def test_a_run_does_not_start_again_over_checkpoints_that_cannot_be_read(store):
    for step in store.steps:
        (store.folder / f"step-{step}" / TENSORS).unlink()
    with pytest.raises(FileError, match="step-9"):
        store.newest()


def test_a_later_format_is_not_taken_for_damage(store):
    (store.folder / "step-11" / HEADER).write_text('{"format_version": 99}')
    with pytest.raises(FileError, match="Upgrade"):
        store.newest()


def test_a_write_that_runs_out_of_room_leaves_the_others_whole(store):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4_000, limits[1]))
    try:
        with pytest.raises(FileError, match="cannot be written"):
            store.save(12, state(12))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert len(list(store.folder.iterdir())) == 3
    assert_newest(store, 11)
