"""`pretrain` and `finetune` in real processes: on several replicas, stopped, and killed."""

import json
import signal

import pytest

import xlnet_ernie as xe
from tests.finetuning.small import untrained
from tests.samples import labelled
from tests.training.cases import MICRO, STAGED, assert_close
from tests.training.processes import (
    COMMAND,
    TWO_DEVICES,
    run,
    run_workers,
    signal_at,
    started,
    succeeded,
    workers,
)
from xlnet_ernie.checkpoints.store import Store
from xlnet_ernie.checkpoints.tensor_files import read_tensors
from xlnet_ernie.finetuning.run import finetune
from xlnet_ernie.finetuning.settings import FineTuningRun
from xlnet_ernie.pretraining.recipe import Recipe
from xlnet_ernie.pretraining.run import pretrain
from xlnet_ernie.pretraining.run_folder import RunFolder

pytestmark = pytest.mark.slow


def weights(folder):
    return read_tensors(folder / "weights.safetensors")


def pretraining(corpus_file, root, settings):
    """A command that lacks only its folder."""
    (root / "recipe.yaml").write_text(json.dumps(settings))
    return "pretrain", corpus_file, "--recipe", root / "recipe.yaml", "--json", "--out"


@pytest.fixture(scope="module")
def staged(corpus, corpus_file, tmp_path_factory):
    """A command, and the weights and summary of the same run on one device."""
    root = tmp_path_factory.mktemp("staged")
    place = RunFolder(root / "alone", recipe := Recipe.parse(STAGED), corpus.fingerprint)
    with place.opened():
        summary = pretrain(corpus, place, recipe)
    return pretraining(corpus_file, root, STAGED), weights(place.path), summary


@pytest.fixture(scope="module")
def tuning(tmp_path_factory):
    root = tmp_path_factory.mktemp("tuning")
    xe.TextEncoder.from_pretrained(untrained("ernie")).save_pretrained(root / "base")
    rows = [json.dumps({"text": text, "label": label}) for text, label in zip(*labelled(17), strict=True)]
    (table := root / "rows.jsonl").write_text("\n".join(rows))
    settings = {"epochs": 2, "batch_size": 8, "learning_rate": 1e-3}
    review = finetune(FineTuningRun("classify", str(root / "base"), table, root / "alone", table, **settings))
    scores = review.metrics | {
        "ece": pytest.approx(review.metrics["ece"], abs=1e-5),
        "classes": review.classes,
    }
    options = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    command = ("finetune", table, "--task=classify", "--from", root / "base", "--eval", table, *options)
    return (*command, "--json", "--out"), weights(root / "alone"), scores


def assert_same_scores(printed, summary):
    for name, scores in json.loads(printed)["tasks"].items():
        assert scores == pytest.approx(summary["tasks"][name], abs=1e-5)


def test_pretraining_on_two_replicas(staged, tmp_path):
    command, expected, summary = staged
    done = succeeded(run(*command, tmp_path, "--accumulate=2", before=TWO_DEVICES))
    assert "Global batch 8: 4 per replica, 2 at a time, on 2 replicas (CPU), in float32" in done.stderr
    assert_close(weights(tmp_path), expected)
    assert_same_scores(done.stdout, summary)


def test_pretraining_on_two_workers_that_take_over_from_one_device(staged, tmp_path):
    command, expected, summary = staged
    assert run(*command, tmp_path, before=signal_at(2, "SIGTERM")).returncode == 128 + signal.SIGTERM
    chief, other = map(succeeded, run_workers(*command, tmp_path, "--accumulate=2"))
    assert (json.loads(chief.stdout)["replicas"], other.stdout) == (2, "")
    assert json.loads(chief.stdout)["resumed_from"] == 2
    assert len(list((tmp_path / "logs").iterdir())) == 2  # one for each start, and none from the other worker
    assert_close(weights(tmp_path), expected)
    assert_same_scores(chief.stdout, summary)


TIMED_AND_PROBED = """
import itertools, json, sys, time
import xlnet_ernie as xe
from xlnet_ernie.pretraining import timing

with xe.choose_strategy().scope():
    corpus = xe.Corpus(sys.argv[1])
    trainer = xe.Pretrainer.from_scratch(corpus, ["contrastive"], minutes=0.02, **json.loads(sys.argv[2]))
clock, scores = itertools.count(0, 0.05 if trainer.is_chief else 0.15), itertools.count()
timing.time = type("Clock", (), {"perf_counter": clock.__next__})

class Probe:
    metric, texts = "accuracy", ["the river"]
    def score(self, encoder):
        return next(scores) * (1 if trainer.is_chief else -1)

trainer.fit(corpus, verbose=0, probe=Probe())
total = sum(float(x.sum()) for x in trainer.get_weights())
print(json.dumps([trainer.runner.step, trainer.probe_scores, total]))
"""


def test_workers_of_unlike_speed_agree_on_the_steps_and_on_the_probe(corpus_file):
    done = run_workers(corpus_file, json.dumps(MICRO), code=TIMED_AND_PROBED)
    chief, other = (json.loads(succeeded(each).stdout) for each in done)
    assert chief == other and chief[0] == chief[1]["kept_step"] > 2


def test_finetuning_on_two_replicas(tuning, tmp_path):
    command, expected, scores = tuning
    done = succeeded(run(*command, tmp_path, "--accumulate=2", before=TWO_DEVICES))
    assert json.loads(done.stdout) == scores
    assert_close(weights(tmp_path), expected)


def test_finetuning_on_two_workers(tuning, tmp_path):
    command, expected, scores = tuning
    chief, other = map(succeeded, run_workers(*command, tmp_path))
    assert (json.loads(chief.stdout), other.stdout) == (scores, "")
    assert_close(weights(tmp_path), expected)


def test_sigterm_to_one_worker_stops_both_and_one_device_takes_over(staged, tmp_path):
    command, expected, _ = staged
    for done in run_workers(*command, tmp_path, "--accumulate=2", before=("", signal_at(2, "SIGTERM"))):
        assert done.returncode == 128 + signal.SIGTERM, done.stderr
    assert json.loads(succeeded(run(*command, tmp_path)).stdout)["resumed_from"] == 2
    assert_close(weights(tmp_path), expected)


@pytest.mark.parametrize(("dying", "how"), [(0, "SIGKILL"), (1, "SIGSTOP")], ids=["killed", "gone silent"])
def test_when_a_worker_dies_the_other_exits(dying, how, staged, tmp_path):
    before = [signal_at(3, how) if index == dying else "" for index in range(2)]
    with workers(*staged[0], tmp_path, "--checkpoint-every=1", before=before) as results:
        left = results[1 - dying]()
    assert left.returncode == 1 and "lost another worker" in left.stderr, left.stderr
    assert Store(tmp_path / "checkpoints").newest()[0] in (1, 2)


def test_a_killed_run_with_dropout_ends_as_an_unbroken_one(corpus_file, tmp_path):
    encoder = MICRO["encoder"] | {"dropout": 0.2, "attention_dropout": 0.2}
    settings = MICRO | {"encoder": encoder, "tasks": ["permutation_lm"], "steps": 6, "checkpoint_every": 2}
    command = pretraining(corpus_file, tmp_path, settings)
    with started(COMMAND, [*command, tmp_path / "whole"]) as unbroken:
        killed = run(*command, tmp_path / "broken", before=signal_at(4, "SIGKILL"))
        assert killed.returncode == -signal.SIGKILL
        summary = json.loads(succeeded(unbroken()).stdout)
    assert json.loads(succeeded(run(*command, tmp_path / "broken")).stdout) == summary | {"resumed_from": 2}
    assert_close(weights(tmp_path / "broken"), weights(tmp_path / "whole"), tolerance=0)
