"""A pre-training task as an objective of any trainer."""

import json

import pytest

import xlnet_ernie as xe
from tests.finetuning.small import untrained
from tests.pretraining.tasks.texts import english
from xlnet_ernie.checkpoints.store import differences
from xlnet_ernie.pretraining.objective import SelfSupervised
from xlnet_ernie.pretraining.recipe import Recipe
from xlnet_ernie.pretraining.tasks.rows import Shape


@pytest.fixture(scope="module")
def objective():
    model = xe.Pretrainer(untrained("xlnet"), ["permutation_lm"], Recipe())
    usual = {"task": xe.tasks.PermutationLM(), "text": english()[0], "shape": Shape("xlnet", 16, 8)}
    return lambda **changes: SelfSupervised(model, **usual | changes)


def test_a_run_cannot_resume_on_other_batches(objective):
    def settings(**changes):
        return json.loads(json.dumps(objective(**changes).settings()))

    others = {
        "text": english()[1],
        "task": xe.tasks.PermutationLM(rate=0.4),
        "shape": Shape("xlnet", 32, 8),
        "task_id": 1,
        "batch_size": 8,
        "seed": 1,
    }
    for name, value in others.items():
        assert len(differences(settings(), settings(**{name: value}))) == 1, name
    assert settings(accumulate=2) == settings()


def test_a_batch_that_cannot_be_split_is_refused_and_not_enlarged(objective):
    with pytest.raises(xe.UserError, match="batch of 16 cannot be split evenly: make it a multiple of 3"):
        objective(accumulate=3)
