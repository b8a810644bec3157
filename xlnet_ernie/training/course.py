"""One pass of a model through a schedule on a corpus: its place, next batches and scores so far."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

from xlnet_ernie.checkpoints.store import State
from xlnet_ernie.corpus.prepared import PreparedCorpus
from xlnet_ernie.distribution.resuming import check_loss
from xlnet_ernie.layers.memory import Memory
from xlnet_ernie.tasks.pretraining.task import Task
from xlnet_ernie.training.examiner import Examiner, Scores
from xlnet_ernie.training.model import MultiTaskModel
from xlnet_ernie.training.recipe import fixed_settings
from xlnet_ernie.training.steps import Parts, Steps

BATCHES_AHEAD = 4
XLA_STEPS = 100  # about where compiling a step has paid for itself


class Course:
    def __init__(self, model: MultiTaskModel, corpus: PreparedCorpus, steps: int | None = None) -> None:
        self._model, self._corpus = model, corpus
        self._recipe = model.recipe if steps is None else model.recipe.replace(steps=steps)
        self._examiner = Examiner(model, corpus)
        self.text = self._examiner.text
        self.schedule = model.roster.schedule(self._recipe.steps, self._examiner.sides)
        budgets, xla = self.schedule.steps_by_task(), self._recipe.xla
        self.steps = Steps(
            model, [name for name in budgets if (budgets[name] >= XLA_STEPS if xla is None else xla)]
        )
        self.step = 0
        self.history: list[dict[str, Any]] = []  # {"step": N, "tasks": Scores} for each evaluation
        self.seconds_waited = 0.0  # for input
        self._thread = ThreadPoolExecutor(1, "batches")
        self._coming: dict[int, Future[tuple[Task, Parts]]] = {}

    @property
    def begun(self) -> list[str]:
        return [name for name, steps in self.schedule.steps_by_task(self.step).items() if steps]

    def can_go_on(self, corpus: PreparedCorpus, steps: int | None) -> bool:
        same = corpus.fingerprint == self._corpus.fingerprint and steps in (None, self.schedule.steps)
        return same and self.step < self.schedule.steps

    def advance(self) -> float:
        """Take the next training step, and return its loss."""
        started = time.perf_counter()
        for ahead in range(self.step, min(self.step + BATCHES_AHEAD, self.schedule.steps)):
            if ahead not in self._coming:
                self._coming[ahead] = self._thread.submit(self._batch, ahead)
        task, parts = self._coming.pop(self.step).result()
        self.seconds_waited += time.perf_counter() - started

        loss = self.steps.train(task, parts)
        self.step += 1
        check_loss(loss, task.name, self.step)
        return loss

    def record(self) -> Scores:
        """Score the tasks begun so far, unless that has been done at this step, and keep the result."""
        if not self.history or self.history[-1]["step"] != self.step:
            self.history.append({"step": self.step, "tasks": self._examiner.scores(self.begun)})
        return self.history[-1]["tasks"]

    def settings(self) -> dict[str, Any]:
        """What another course must have in common with this one to take up its state."""
        tasks = self._model.roster.tasks
        return {
            **fixed_settings(self._recipe.model_dump(mode="json", by_alias=True)),
            "plan": self.schedule.stages,
            "task options": {name: tasks[name].options() for name in self.schedule.tasks},
            "corpus": self._corpus.fingerprint,
        }

    def get_state(self) -> State:
        """Batches are functions of the step, so the step is all that is kept of the data."""
        state: State = {"step": self.step, "history": self.history}
        for task, memory in self.steps.memories().items():
            state |= {f"memory/{task}": memory.states, f"memory_mask/{task}": memory.mask}
        return state

    def set_state(self, state: State) -> None:
        self.step, self.history = state["step"], state["history"]
        self.steps.set_memories(
            {
                task: Memory(state[f"memory/{task}"], state[f"memory_mask/{task}"])
                for task in self.schedule.tasks
                if f"memory/{task}" in state
            }
        )

    def _batch(self, step: int) -> tuple[Task, Parts]:
        """This process's rows, and no others."""
        turn, recipe = self.schedule.turn(step), self._recipe
        task = self._model.roster.tasks[turn.task]
        make = partial(
            task.batch, self.text, self._model.shape, recipe.batch_size, recipe.seed, turn.task_step
        )
        return task, [[make(rows) for rows in micro_batch] for micro_batch in self.steps.rows.tolist()]
