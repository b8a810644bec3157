"""Scoring a model's tasks on the held-out side of a corpus."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import tensorflow as tf
from scipy.special import entr

from xlnet_ernie.corpus.prepared import PreparedCorpus
from xlnet_ernie.errors import UserError
from xlnet_ernie.layers.memory import Memory
from xlnet_ernie.pretraining.baseline import baseline_of
from xlnet_ernie.pretraining.defaults import shape_of
from xlnet_ernie.pretraining.model import MultiTaskModel
from xlnet_ernie.pretraining.objective import Score
from xlnet_ernie.pretraining.recipe import Fit
from xlnet_ernie.pretraining.tasks.rows import IGNORE, Batch, Shape
from xlnet_ernie.pretraining.tasks.task import Task
from xlnet_ernie.pretraining.tasks.text import SHORT_TOKENS, Text
from xlnet_ernie.progress import Progress

ROWS = 16  # fixed, so that the examples don't depend on a run's batch size
STEPS_IN_A_ROW = 8  # then a task with memory starts afresh somewhere else
SEED = 2**32  # outside the range of runs' seeds
HELD_OUT_TOKENS = 65_536  # for each task, unless the recipe says how many rows
ONE_SIDED = 0.98
Scores = dict[str, dict[str, float]]  # by task, then by the score's name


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
        frequencies for each number of parts, which is there for anyone to see. Among a batch's
        passages it picks at random.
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
        if self.task.embeds:
            documents = np.stack([batch.inputs["documents"] for batch in self.batches])
            choices = 1 + (documents[:, :, None] != documents[:, None, :]).sum(axis=2).ravel()[scored[:, 0]]
            guessing = {"chance_loss": np.log(choices).mean(), "majority_accuracy": (1 / choices).mean()}
            return {"labels": count, **{name: float(score) for name, score in guessing.items()}}
        ids = np.concatenate([batch.inputs["token_ids"] for batch in self.batches])
        parts = (ids == training_text.tokenizer.special.sep).sum(axis=1)
        groups = [np.bincount(labels[(parts == n)[:, None] & scored], minlength=1) for n in np.unique(parts)]
        return {
            "labels": count,
            "chance_loss": float(sum(c.sum() * entr(c / c.sum()).sum() for c in groups if c.any()) / count),
            "majority_accuracy": float(sum(counts.max() for counts in groups) / count),
        }


class Evaluator:
    def __init__(self, model: MultiTaskModel, corpus: PreparedCorpus, fit: Fit | None = None) -> None:
        """Without `fit`, rows are as a new run on `corpus` would have them."""
        self._model = model
        self.text = Text(corpus.train, corpus.tokenizer, held_out=False)
        self.sides = self.text, Text(corpus.held_out, corpus.tokenizer, held_out=True)
        self.fit = fit or model.fitted_to(self.text)
        self._shape = shape_of(model.backbone.config, self.fit)
        # Short texts are few, and more rows would only repeat them.
        length = SHORT_TOKENS if self.fit.apart else self.fit.length
        self.rows = model.recipe.held_out_rows or max(HELD_OUT_TOKENS // length, 1)
        self._objective = cache(lambda name: model.objective(name, self.text, self.fit))
        self._held_out, self._sample = cache(self._prepare), cache(self._draw_sample)

    def scores(self, names: Sequence[str], shared: bool = False) -> Scores:
        """Held-out scores and baselines of these tasks, and of those joined to them.

        With `shared`, every worker must make the call, and each scores its part of the rows.
        """
        tasks, replicas = self._model.task_set.tasks, self._model.replicas
        scored = dict.fromkeys(each.name for name in names for each in tasks[name].objectives)
        runs = [
            (name, batches[first : first + STEPS_IN_A_ROW])
            for name in scored
            for batches in [self._held_out(name)[0].batches]
            for first in range(0, len(batches), STEPS_IN_A_ROW)
        ]
        own = runs[replicas.worker :: replicas.workers] if shared else runs
        sums = {name: np.zeros(len(Score._fields)) for name in scored}
        with Progress("Scoring", ROWS * sum(len(run) for _, run in own), "held-out rows") as progress:
            for name, run in own:
                memory = self._objective(name).empty_memory(ROWS)
                for batch in run:
                    score, memory = self._held_out(name)[1](batch, memory)
                    sums[name] += list(map(float, score))
                    progress.advance(ROWS)
        found = {}
        for name, each in sums.items():
            baselines = self._held_out(name)[0].baselines(self.text)
            loss, correct, count = (replicas.total(each.tolist()) if shared else each).tolist()
            found[name] = {"loss": loss / count, "accuracy": correct / count, **baselines}
        return found

    def sample_loss(self, name: str) -> float:
        """A task's loss on a few rows of training text, always the same. Overfitting does not raise it."""
        score, _ = self._held_out(name)[1](self._sample(name), self._objective(name).empty_memory(ROWS))
        return float(score.loss) / max(float(score.count), 1)

    def baseline(self, name: str) -> float:
        """The loss of a guesser that doesn't read the text."""
        return baseline_of(self._held_out(name)[0].baselines(self.text))[1]

    def is_one_sided(self, name: str) -> bool:
        """Whether nearly all the held-out labels are the same."""
        return self._held_out(name)[0].baselines(self.text)["majority_accuracy"] > ONE_SIDED

    def _draw_sample(self, name: str) -> Batch:
        alone = self._model.task_set.objectives[name].model_copy(update={"join": ()})
        return alone.batch(self.text, self._shape, ROWS, SEED, 0)

    def _prepare(self, name: str) -> tuple[HeldOut, Callable[..., tuple[Score, Memory]]]:
        task = self._model.task_set.objectives[name]

        def measure(batch: Batch, memory: Memory | None) -> tuple[Score, Memory | None]:
            scores, memory = self._objective(name).score(batch, memory, training=False)
            return scores[name], memory

        return HeldOut(task, self.sides[1], self._shape, self.rows), tf.function(measure, autograph=False)
