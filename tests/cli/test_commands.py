"""The commands, as a user types them."""

import json
import os
import shlex
import subprocess
import sys

import numpy as np
import pytest
import typer

from tests.corpus.samples import random_documents, write_corpus
from tests.samples import ENCODER, RECIPE, labelled
from xlnet_ernie.cli.main import COMMANDS, app
from xlnet_ernie.server import Server


def process(*arguments, before=""):
    script = f"{before}\nfrom xlnet_ernie.cli.main import main\nmain()"
    return subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True
    )


def write_table(path, count, seed):
    rows = [f"{label};{text}" for text, label in zip(*labelled(count, seed), strict=True)]
    path.write_bytes("\r\n".join(["topic;sentence", *rows]).encode("utf-8-sig"))
    return path


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    root = tmp_path_factory.mktemp("commands")
    (root / "recipe.yaml").write_text(json.dumps(RECIPE | {"encoder": ENCODER | {"initializer_range": 0.2}}))
    corpus = write_corpus(root / "corpus.jsonl", random_documents(80))
    options = ("--recipe", root / "recipe.yaml", "--tasks", "permutation_lm", "--steps", 3, "--json")
    quiet = "import os; os.environ.pop('TF_CPP_MIN_LOG_LEVEL', None)"
    return root / "run", process("pretrain", corpus, "--out", root / "run", *options, before=quiet)


def test_pretrain_prints_only_its_result_and_its_own_progress(pretrained):
    _, done = pretrained
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["tasks"]["permutation_lm"]["steps"] == 3
    assert "stage 1" in done.stderr and "Pre-training: 3/3 steps" in done.stderr
    assert not any(noise in done.stderr for noise in ("absl", "oneDNN", "cuda", "Warning"))


@pytest.mark.integration
def test_finetune_evaluate_predict_export_and_query_agree(pretrained, cli, tmp_path, monkeypatch):
    train, dev = write_table(tmp_path / "train.csv", 160, 0), write_table(tmp_path / "dev.csv", 21, 1)
    model, (texts, labels) = tmp_path / "model", labelled(21, 1)
    monkeypatch.setenv("HOME", str(tmp_path))
    tuning = (
        "finetune",
        train,
        "--task",
        "classify",
        "--from",
        pretrained[0],
        "--out=~/model",
        "--eval",
        dev,
    )
    scores = json.loads(cli(*tuning, "--epochs", 6, "--batch-size", 8, "--learning-rate", 1e-2, "--json"))
    assert scores["accuracy"] == 1
    assert "--overwrite" in cli(*tuning, status=2)
    of_all_rows = {name: value for name, value in scores.items() if "seen_" not in name}
    assert json.loads(cli("evaluate", model, dev, "--json")) == of_all_rows
    cli("report", "~/model", "--out=~/page.html")
    assert "岩石" in (tmp_path / "page.html").read_text(encoding="utf-8")

    predicted = [json.loads(line) for line in cli("predict", model, dev).splitlines()]
    assert [row["label"] for row in predicted] == labels
    assert [row["row"] for row in predicted] == list(range(2, len(labels) + 2))  # below the header
    predicted = [row | {"row": row["row"] - 1} for row in predicted]
    lines = "\n".join([json.dumps({"text": texts[0]}), *texts[1:]])
    assert [json.loads(line) for line in cli("predict", model, stdin=lines).splitlines()] == predicted

    assert cli("export", model, "--out", tmp_path / "topics").strip() == str(tmp_path / "topics" / "1")
    with Server(tmp_path / "topics") as server:
        served = cli("query", "--target", f"127.0.0.1:{server.port}", stdin=lines).splitlines()
    for line, row in zip(served, predicted, strict=True):
        assert json.loads(line)["row"] == row["row"]
        np.testing.assert_allclose(json.loads(line)["probabilities"], row["probabilities"], atol=1e-5)


def test_a_bare_backbone_embeds_and_cannot_be_scored(pretrained, cli, tmp_path):
    assert len(json.loads(cli("predict", pretrained[0], stdin="the river\n"))["embedding"]) == 16
    assert "Fine-tune it first" in cli(
        "evaluate", pretrained[0], write_table(tmp_path / "a.csv", 9, 0), status=2
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("pretrain {0}/absent.txt --out {0}/out", "absent.txt"),
        ("pretrain {0}/empty.txt --out {0}/out", "holds no text"),
        ("pretrain {0}/corpus.jsonl --out {0}/out --steps 0", "steps"),
        ("pretrain {0}/corpus.jsonl --out {0}/out --size huge", "'huge'"),
        ("pretrain {0}/corpus.jsonl --out {0}/out --from {0}/absent", "no such folder"),
        ("pretrain {0}/corpus.jsonl --out {0}", "already holds other files"),
        ("finetune {0}/absent.csv --task classify --from {0} --out {0}/out", "absent.csv"),
        ("finetune {0}/empty.txt --task classify --from owner/model --out {0}/out", "empty.txt"),
        ("finetune {0}/corpus.jsonl --task tags --from owner/model --out {0}/out", "'tag'"),
        ("evaluate {0}/absent {0}/corpus.jsonl", "no such folder"),
        ("suggest owner/model {0}/empty.txt", "holds no text"),
        ("suggest owner/model {0}/corpus.jsonl --skip {0}/absent.csv", "absent.csv"),
        ("export {0} --out {0}/out", "is not a model folder"),
        ("demo --out {0}", "already holds other files"),
    ],
)
def test_a_mistake_gets_one_line_before_tensorflow_loads(arguments, message, tmp_path):
    write_corpus(tmp_path / "corpus.jsonl", random_documents(60))
    (tmp_path / "empty.txt").write_text("\n")
    done = process(*arguments.format(tmp_path).split(), before="import sys; sys.modules['tensorflow'] = None")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done.stderr
    assert message in done.stderr
    assert not (tmp_path / "out").exists()


def test_help_lists_every_command_without_heavy_imports():
    done = process(
        "--help", before="import sys; sys.modules.update(tensorflow=None, numpy=None, pydantic=None)"
    )
    assert done.returncode == 0, done.stderr
    assert all(f"  {command} " in done.stdout for command in COMMANDS)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_help_has_an_example_that_parses_and_the_usual_flags_first(name, cli):
    command, entry = typer.main.get_command(app).commands[name], COMMANDS[name]
    given, *_ = command.make_parser(typer.Context(command)).parse_args(shlex.split(entry.example))
    assert all(given.get(each.name) for each in command.params if each.required)
    assert all(each.help or each.hidden for each in command.params)
    first = cli(name, "--help").partition("Rarely needed:")[0]
    assert f"xlnet-ernie {name} {entry.example}\n" in first
    assert all(f"\n  {flag}" in first for flag in entry.usual.split())


@pytest.mark.slow
def test_tensorflow_is_as_quiet_from_python(pretrained):
    code = f"import xlnet_ernie as xe; xe.TextEncoder.from_pretrained({str(pretrained[0])!r}).embed(['a'])"
    environment = {name: value for name, value in os.environ.items() if name != "TF_CPP_MIN_LOG_LEVEL"}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
