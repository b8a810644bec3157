"""Joined tasks, and tasks that users write."""

import numpy as np
import pytest

from tests.pretraining.tasks.texts import SHAPES, english, labelled
from xlnet_ernie.errors import UserError
from xlnet_ernie.tasks import (
    Capitalization,
    Example,
    KnowledgeMasking,
    SentenceDistance,
    SentenceTask,
    Targets,
    TokenDocument,
    TokenTask,
)


class Repeat(SentenceTask):
    name = "repeat"
    classes = 2
    parts: int = 1
    answer: int = 0

    def example(self, text, room, rng):
        return Example([text.passage(0)] * self.parts, self.answer)


class Constant(TokenTask):
    name = "constant"
    classes = 2
    answer: int = 1
    missing: int = 0

    def targets(self, row, text, rng):
        return Targets(np.full(len(row.ids) - self.missing, self.answer))


@pytest.mark.parametrize("shape", SHAPES[1:])
@pytest.mark.parametrize("lowercase", [True, False])
def test_joined_tasks_label_the_row_as_it_was_before_masking(shape, lowercase):
    text, readers = english(lowercase)[0], [Capitalization(), TokenDocument()]
    clear = SentenceDistance(join=readers).batch(text, shape, 8, 0, 0)
    masked = SentenceDistance(join=[KnowledgeMasking(), *readers]).batch(text, shape, 8, 0, 0)
    assert list(masked.labels) == [
        "sentence_distance",
        "knowledge_masking",
        "capitalization",
        "token_document",
    ]
    assert (masked.inputs["token_ids"] == text.tokenizer.special.mask).any()
    for row, ids in enumerate(masked.inputs["token_ids"]):
        for name in clear.labels:
            assert labelled(masked, name, row) == labelled(clear, name, row)
        [summary] = labelled(masked, "sentence_distance", row)
        assert ids[summary] == text.tokenizer.special.cls
        for position, label in labelled(masked, "knowledge_masking", row).items():
            ids[position] = label
        np.testing.assert_array_equal(ids, clear.inputs["token_ids"][row])
        assert text.tokenizer.decode(ids[np.isin(ids, text.tokenizer.ordinary_ids)]).islower()


def test_special_tokens_and_padding_are_never_labelled():
    text = english()[0]
    batch = Repeat(parts=2, join=[Constant()]).batch(text, SHAPES[2]._replace(length=90), 1, 0, 0)
    ordinary = np.isin(batch.inputs["token_ids"][0], text.tokenizer.ordinary_ids)
    assert list(labelled(batch, "constant", 0)) == np.flatnonzero(ordinary).tolist()


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (Repeat(parts=3), "made 3 parts"),
        (Repeat(parts=0), "made 0 parts"),
        (Repeat(answer=2), "label 2"),
        (Repeat(answer=-1), "label -1"),
        (Constant(answer=2), "outside its classes"),
        (Constant(missing=1), "labels of shape"),
    ],
)
def test_a_faulty_task_is_named(task, message):
    with pytest.raises(UserError, match=f"{task.name} .*{message}"):
        task.batch(english()[0], SHAPES[2], 1, 0, 0)


def test_a_task_needs_a_name():
    class Nameless(SentenceTask):
        classes = 2

    with pytest.raises(ValueError, match="Nameless needs a `name`"):
        Nameless()
