"""Scoring a model's tasks on the held-out side of a corpus."""

from collections.abc import Callable, Sequence
from functools import cache

import tensorflow as tf

from xlnet_ernie.corpus.prepared import PreparedCorpus
from xlnet_ernie.layers.memory import Memory
from xlnet_ernie.pretraining.held_out import ROWS, SEED, STEPS_IN_A_ROW, HeldOut
from xlnet_ernie.pretraining.model import MultiTaskModel, Score
from xlnet_ernie.pretraining.tasks.rows import Batch
from xlnet_ernie.pretraining.tasks.text import Text
from xlnet_ernie.progress import Progress

HELD_OUT_TOKENS = 65_536  # for each task, unless the recipe says how many rows
Scores = dict[str, dict[str, float]]  # by task, then by the score's name


class Evaluator:
    def __init__(self, model: MultiTaskModel, corpus: PreparedCorpus) -> None:
        self._model = model
        self.text = Text(corpus.train, corpus.tokenizer, held_out=False)
        self.sides = self.text, Text(corpus.held_out, corpus.tokenizer, held_out=True)
        self._exam, self._sample = cache(self._set_exam), cache(self._draw_sample)

    def scores(self, names: Sequence[str]) -> Scores:
        """Held-out scores and baselines of these tasks, and of those joined to them."""
        tasks = self._model.roster.tasks
        scored = dict.fromkeys(each.name for name in names for each in tasks[name].objectives)
        exams = {name: self._exam(name) for name in scored}
        rows = ROWS * sum(len(held_out.batches) for held_out, _ in exams.values())
        with Progress("Scoring", rows, "held-out rows") as progress:
            return {name: self._score(*exam, progress) for name, exam in exams.items()}

    def sample_loss(self, name: str) -> float:
        """A task's loss on a few rows of training text, always the same. Overfitting does not raise it."""
        held_out, measure = self._exam(name)
        score, _ = measure(self._sample(name), self._model.empty_memory(held_out.task, ROWS))
        return float(score.loss) / max(float(score.count), 1)

    def baseline(self, name: str) -> float:
        """The loss of a guesser that doesn't read the text."""
        found = self._exam(name)[0].baselines(self.text)
        return found["unigram_loss"] if "unigram_loss" in found else found["chance_loss"]

    def _draw_sample(self, name: str) -> Batch:
        alone = self._model.roster.objectives[name].model_copy(update={"join": ()})
        return alone.batch(self.text, self._model.shape, ROWS, SEED, 0)

    def _score(
        self, held_out: HeldOut, measure: Callable[..., tuple[Score, Memory]], progress: Progress
    ) -> dict[str, float]:
        baselines = held_out.baselines(self.text)
        totals, memory = Score(0.0, 0.0, 0.0), None
        for number, batch in enumerate(held_out.batches):
            if number % STEPS_IN_A_ROW == 0:
                memory = self._model.empty_memory(held_out.task, ROWS)
            score, memory = measure(batch, memory)
            totals = Score(*(total + float(part) for total, part in zip(totals, score, strict=True)))
            progress.advance(ROWS)
        return {"loss": totals.loss / totals.count, "accuracy": totals.correct / totals.count, **baselines}

    def _set_exam(self, name: str) -> tuple[HeldOut, Callable[..., tuple[Score, Memory]]]:
        model, task = self._model, self._model.roster.objectives[name]
        rows = model.recipe.held_out_rows or max(HELD_OUT_TOKENS // model.shape.length, 1)

        def measure(batch: Batch, memory: Memory | None) -> tuple[Score, Memory | None]:
            scores, memory = model.score(task, batch, memory, training=False)
            return scores[name], memory

        return HeldOut(task, self.sides[1], model.shape, rows), tf.function(measure, autograph=False)
