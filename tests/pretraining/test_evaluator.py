import math

import numpy as np
import pytest

from tests.pretraining.tasks.texts import SHAPES, document_at, english, same
from xlnet_ernie.errors import UserError
from xlnet_ernie.pretraining.evaluator import HeldOut
from xlnet_ernie.pretraining.tasks.catalog import BUILT_IN, make_task
from xlnet_ernie.tasks import (
    IGNORE,
    Example,
    KnowledgeMasking,
    Passage,
    PermutationLM,
    SentenceDistance,
    SentenceTask,
    Targets,
    TokenTask,
)

SHAPE = SHAPES[0]


class FiveExamples(SentenceTask):
    """With one part the labels are 0, 0, 1; with two they are 2, 2."""

    name = "five"
    classes = 3

    def example(self, text, room, rng):
        number = int(rng.integers(5))
        return Example([Passage.of([10 + number])] * (1 + (number > 2)), [0, 0, 1, 2, 2][number])


class Silent(TokenTask):
    name = "silent"
    classes = 2

    def targets(self, row, text, rng):
        return Targets(np.full(len(row.ids), IGNORE))


@pytest.mark.parametrize("name", BUILT_IN)
def test_examples_are_fixed_and_from_at_least_eight_documents(name, monkeypatch):
    text, read = english()[1], set()
    more = HeldOut(make_task(name), text, SHAPE, 150)
    tokens = text.tokens

    def noting(start, stop):
        read.add(document_at(text, start))
        return tokens(start, stop)

    monkeypatch.setattr(text, "tokens", noting)
    fewer = HeldOut(make_task(name), text, SHAPE, 120)
    assert len(fewer.batches) == 8
    assert all(same(*pair) for pair in zip(fewer.batches, more.batches, strict=False))
    needed = {"sentence_reordering": 3, "sentence_distance": 3, "ir_relevance": 2}.get(name, 1)
    assert len(text.documents()) >= 8
    assert read == set(text.documents(needed))


def test_a_task_is_scored_without_those_joined_to_it():
    joined, alone = (
        HeldOut(task, english()[1], SHAPE, 16).batches[0]
        for task in (SentenceDistance(join=[KnowledgeMasking()]), SentenceDistance())
    )
    assert same(joined, alone)


def test_class_baselines_count_an_example_once_and_know_the_number_of_parts():
    train, held_out = english()
    assert HeldOut(FiveExamples(), held_out, SHAPE, 100).baselines(train) == pytest.approx(
        {"labels": 5, "majority_accuracy": 4 / 5, "chance_loss": (2 * math.log(3 / 2) + math.log(3)) / 5}
    )


def test_token_baselines_come_from_the_training_counts():
    train, held_out = english()
    scored = HeldOut(PermutationLM(), held_out, SHAPE, 32)
    labels = np.concatenate([batch.labels["permutation_lm"].ravel() for batch in scored.batches])
    labels = labels[labels != IGNORE]
    stream = train.tokens(0, train.split.token_count).ids
    counts = np.bincount(stream, minlength=train.tokenizer.vocab_size) + 1
    assert scored.baselines(train) == pytest.approx(
        {
            "labels": len(labels),
            "unigram_loss": np.log(counts.sum() / counts[labels]).mean(),
            "majority_accuracy": (labels == counts.argmax()).mean(),
        }
    )


def test_a_task_that_labels_nothing_is_an_error():
    train, held_out = english()
    with pytest.raises(UserError, match="silent found nothing to label"):
        HeldOut(Silent(), held_out, SHAPE, 16).baselines(train)
