"""A URL is refused wherever a path is taken, and leaves no local folder named after its scheme."""

import socket
from pathlib import Path

import pytest

import xlnet_ernie as xe

URL = "gs://bucket.invalid/run"
MODEL = Path(__file__).parents[1] / "compatibility/stored/1/models/classify"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it tried to connect"))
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
        "evaluate MODEL URL",
        "predict URL",
        "export MODEL --out URL",
        "convert MODEL --out URL",
    ],
)
def test_commands(cli, command):
    words = [{"URL": URL, "MODEL": MODEL}.get(word, word) for word in command.split()]
    assert f"{URL}: is a URL" in cli(*words, status=2)


def test_python():
    model = xe.TextEncoder.from_pretrained(MODEL)
    readers = (xe.Corpus, xe.load_keras, xe.TextEncoder.from_pretrained)
    for call in (*readers, xe.Checkpoints, model.save_pretrained, lambda url: xe.export(model, url)):
        with pytest.raises(xe.UserError, match="is a URL"):
            call(URL)
