"""A URL works wherever a path is taken, and leaves no local folder named after its scheme."""

import json
import socket
import sys
from pathlib import Path

import pytest

import xlnet_ernie as xe
from tests.storage.conftest import another_process
from xlnet_ernie import storage

URL = "gs://bucket.invalid/run"
MODEL = Path(__file__).parents[1] / "compatibility/stored/1/models/classify"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it tried to connect"))
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    Path("a.txt").write_text("Some text.\n")
    yield
    assert [path.name for path in tmp_path.iterdir()] == ["a.txt"]


@pytest.mark.parametrize(
    "command",
    [
        "demo --out URL",
        "prepare URL --out o",
        "prepare a.txt --out URL",
        "prepare a.txt --out o --tokenizer URL",
        "pretrain a.txt --out URL",
        "pretrain a.txt --out o --lexicon URL",
        "pretrain a.txt --out o --from URL",
        "pretrain a.txt --out o --recipe URL",
        "report URL",
        "report MODEL --out URL",
        "finetune a.txt --task classify --from MODEL --out URL",
        "finetune a.txt --task classify --from MODEL --out o --eval URL",
        "distill MODEL a.txt --out URL",
        "serve URL",
        "evaluate MODEL URL",
        "predict URL",
        "export MODEL --out URL",
        "convert MODEL --out URL",
    ],
)
def test_a_missing_package_is_named_by_its_extra(cli, command):
    words = [{"URL": URL, "MODEL": MODEL}.get(word, word) for word in command.split()]
    assert "gs://bucket.invalid: needs a package that is missing" in (error := cli(*words, status=2))
    assert "pip install 'xlnet-ernie[gcs]'" in error


def test_a_model_is_saved_and_loaded_from_python():
    (model := xe.TextEncoder.from_pretrained(MODEL)).save_pretrained("memory://bucket/model")
    another_process()
    again = xe.TextEncoder.from_pretrained("memory://bucket/model")
    assert all((a == b).all() for a, b in zip(model.get_weights(), again.get_weights(), strict=True))
    with pytest.raises(xe.UserError, match="already holds a result"):
        model.save_pretrained("memory://bucket/model")


def test_a_table_and_the_names_of_its_tags_are_read(cli, bucket):
    bucket.pipe("bucket/tags/train.jsonl", b'{"tokens": ["Ann", "Lee", "ran"], "ner_tags": [1, 2, 0]}\n')
    bucket.pipe("bucket/tags/labels.json", b'["O", "B-PER", "I-PER"]')
    found = json.loads(cli("inspect", "memory://bucket/tags/train.jsonl", "--task", "tag", "--json"))
    assert found["labels"] == {"PER": 1}


def test_an_error_names_the_url(cli, bucket):
    bucket.pipe("bucket/empty.csv", b"")
    for name in ("empty.csv", "missing.csv"):
        error = cli("inspect", f"memory://bucket/{name}", "--task", "classify", status=2)
        assert error.startswith(f"error: memory://bucket/{name}: ")


def test_a_place_with_other_files_is_refused_unfetched(cli, bucket):
    bucket.pipe("bucket/large.bin", b"x")
    assert "already holds other files" in cli("convert", MODEL, "--out", "memory://bucket", status=2)
    assert not storage.mirror("memory://bucket/large.bin").exists()


def test_a_model_is_inspected_and_never_replaced_by_its_own_fine_tuning(cli, bucket):
    bucket.put(str(MODEL), (url := "memory://bucket/model"), recursive=True)
    assert (
        json.loads(cli("inspect", url, "--json"))["heads"]
        == json.loads(cli("inspect", MODEL, "--json"))["heads"]
    )
    flags = ("--task", "classify", "--from", url, "--out", url, "--overwrite")
    assert "cannot replace safely" in cli("finetune", "a.txt", *flags, status=2)
