"""Held-out batches of a task, and what could be scored on them without a model."""

import numpy as np

from xlnet_ernie.errors import UserError
from xlnet_ernie.pretraining.tasks.rows import IGNORE, Batch, Shape
from xlnet_ernie.pretraining.tasks.task import Task
from xlnet_ernie.pretraining.tasks.text import Text

ROWS = 16  # fixed, so that the examples don't depend on a run's batch size
STEPS_IN_A_ROW = 8  # then a task with memory starts afresh somewhere else
SEED = 2**32  # outside the range of runs' seeds


class HeldOut:
    """The same examples for the same corpus, tokenizer and length. A repeated example is scored once."""

    def __init__(self, task: Task, text: Text, shape: Shape, rows: int) -> None:
        self.task = task
        alone = task.model_copy(update={"join": ()})
        self.batches: list[Batch] = []
        seen: set[bytes] = set()
        for number in range(-(-rows // ROWS)):
            run, step = divmod(number, STEPS_IN_A_ROW)
            batch = alone.batch(text, shape, ROWS, SEED + run, step)
            for row, labels in enumerate(batch.labels[task.name]):
                key = batch.inputs["token_ids"][row].tobytes() + labels.tobytes()
                if key in seen:
                    labels[:] = IGNORE
                seen.add(key)
            self.batches.append(batch)

    def baselines(self, training_text: Text) -> dict[str, float]:
        """The number of labels, and the scores of a guesser that doesn't read the text.

        For tokens it knows the training text's counts. For classes it knows the held-out labels'
        frequencies for each number of parts, which is there for anyone to see.
        """
        labels = np.concatenate([batch.labels[self.task.name] for batch in self.batches])
        scored = labels != IGNORE
        count = int(scored.sum())
        if not count:
            raise UserError(f"{self.task.name} found nothing to label in the held-out text")
        if self.task.predicts_tokens:
            unigram = training_text.unigram_log_probabilities
            return {
                "labels": count,
                "unigram_loss": float(-unigram[labels[scored]].mean()),
                "majority_accuracy": float((labels[scored] == unigram.argmax()).mean()),
            }
        ids = np.concatenate([batch.inputs["token_ids"] for batch in self.batches])
        parts = (ids == training_text.tokenizer.special.sep).sum(axis=1)
        groups = [np.bincount(labels[(parts == n)[:, None] & scored], minlength=1) for n in np.unique(parts)]
        return {
            "labels": count,
            "chance_loss": float(sum(-(c[c > 0] * np.log(c[c > 0] / c.sum())).sum() for c in groups) / count),
            "majority_accuracy": float(sum(counts.max() for counts in groups) / count),
        }
