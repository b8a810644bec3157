"""Every page's commands, recipes and snippets run as written, on tiny models and for a few steps."""

import json
import re
import shutil
import subprocess
import sys

import pytest

from tests.docs import workspace
from tests.docs.pages import PAGES, examples
from tests.docs.reader import Reader
from xlnet_ernie.config import SIZES, Size
from xlnet_ernie.pretraining import evaluator as examiner
from xlnet_ernie.pretraining import task_set as roster

pytestmark = pytest.mark.docs

# CI itself, a container engine, other machines, and a file of the package, which has its own test below.
NOT_HERE = re.compile(r"^(make |docker |export TF_CONFIG|# xlnet_ernie/)", re.MULTILINE)
TINY = Size(layers=1, width=16, heads=2, length=32, memory=8, vocabulary=200, dropout=0.0)
STEPS = 12


def runnable(page):
    return [(kind, x) for kind, x in examples(page) if hasattr(Reader, kind) and not NOT_HERE.search(x)]


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    workspace.write_texts(root := tmp_path_factory.mktemp("given"))
    workspace.write_tables(root)
    workspace.write_certificates(root)
    workspace.write_models(root)
    return root


@pytest.fixture
def at_tiny_size(monkeypatch):
    for name in SIZES:
        monkeypatch.setitem(SIZES, name, TINY)
    plan = roster.TaskSet.schedule
    monkeypatch.setattr(roster.TaskSet, "schedule", lambda self, _, sides=(): plan(self, STEPS, sides))
    monkeypatch.setattr(roster, "BUILT_IN", {"permutation_lm": None})  # the tasks of a run that names none
    monkeypatch.setattr(examiner, "HELD_OUT_TOKENS", 256)


@pytest.mark.parametrize("page", list(filter(runnable, PAGES)), ids=lambda page: page.name)
def test_a_pages_examples_run(page, given, at_tiny_size, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(given, tmp_path / "work", symlinks=True))
    monkeypatch.syspath_prepend(".")
    with Reader(cli) as reader:
        for kind, text in runnable(page):
            getattr(reader, kind)(text)


def test_a_new_finetuning_task_takes_one_file(given, tmp_path):
    shutil.copytree(workspace.REPOSITORY / "xlnet_ernie", tmp_path / "xlnet_ernie")
    [(_, source)] = examples(workspace.REPOSITORY / "docs/contributing.md")
    (tmp_path / source.split()[1]).write_text(source)
    rows = [f"{text},{3 * ('river' in text)}\n" for text in workspace.TEXTS]
    (tmp_path / "counts.csv").write_text("".join(["text,label\n", *rows]))

    def run(command):
        arguments = [sys.executable, "-m", "xlnet_ernie", *command.split()]
        done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    settings = "--epochs 8 --batch-size 8 --learning-rate 1e-2"
    run(f"finetune counts.csv --task count --from {given}/runs/base --out model {settings}")
    assert json.loads(run("evaluate model counts.csv --json"))["exact_match"] > 0.9
    assert json.loads(run("predict model counts.csv").splitlines()[0]).keys() == {"rate", "truncated"}
    run("report model")
    assert run("export model --out served").strip().endswith("served/1")
