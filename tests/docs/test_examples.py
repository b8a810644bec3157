"""Every page's commands, recipes and snippets run as written, on tiny models and for a few steps."""

import shutil

import pytest

from tests.docs import workspace
from tests.docs.pages import PAGES, examples, name_of
from tests.docs.reader import Reader
from xlnet_ernie.client import Client
from xlnet_ernie.config import SIZES, Size
from xlnet_ernie.finetuning.distilling import lessons
from xlnet_ernie.pretraining import evaluator, task_set

pytestmark = pytest.mark.docs

TINY = Size(layers=1, width=16, heads=2, length=32, memory=8, vocabulary=200, dropout=0.0)
STEPS = 12
ADDING = workspace.REPOSITORY / "docs/adding.md"


def runnable(page):
    return [(kind, x) for kind, x in examples(page) if hasattr(Reader, kind)]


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
    plan = task_set.TaskSet.schedule
    monkeypatch.setattr(task_set.TaskSet, "schedule", lambda self, _, *more: plan(self, STEPS, *more))
    monkeypatch.setattr(task_set, "BUILT_IN", {"permutation_lm": None})  # the tasks of a run that names none
    monkeypatch.setattr(evaluator, "HELD_OUT_TOKENS", 256)
    monkeypatch.setattr(lessons, "MOST_TOKENS", 512 * STEPS)


@pytest.fixture
def reader(given, at_tiny_size, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(given, tmp_path / "work", symlinks=True))
    monkeypatch.syspath_prepend(".")
    with Reader(cli) as reader:
        yield reader


@pytest.mark.parametrize("page", [x for x in PAGES if runnable(x) and x != ADDING], ids=name_of)
def test_a_pages_examples_run(page, reader):
    for kind, text in runnable(page):
        getattr(reader, kind)(text)


def test_adding_in_a_second_month_changes_what_is_served_and_rolling_back_restores_it(reader):
    seen = []
    for kind, text in runnable(ADDING):
        getattr(reader, kind)(text)
        if reader.target:
            with Client(reader.target, "sentiment") as client:
                reply, about = client.predict({"text": ["a fine film"]}), client.description()
            if not seen or seen[-1][0] != reply.version:
                seen.append((reply.version, reply["probabilities"][0].tolist(), about))
    assert [version for version, *_ in seen] == [1, 2, 1] and seen[2] == seen[0]
    (_, before, _), (_, after, about) = seen[:2]
    assert (len(before), len(after), about["labels"]) == (2, 3, ["neg", "pos", "refund"])
    assert about["heads"] == {"places": {"task": "tag", "labels": ["LOC"]}}
    assert [(x["action"], x["start"], x["data"][0]["name"]) for x in about["provenance"]["lineage"]] == [
        ("add-classes", "sentiment", "refunds.csv"),
        ("add-head", "month-2", "train.conll"),
    ]
