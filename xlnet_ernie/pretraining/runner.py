"""One pass of a model through a schedule on a corpus: its place, next batches and scores so far."""

import time
from bisect import bisect_left
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from xlnet_ernie.checkpoints.store import State
from xlnet_ernie.corpus.prepared import PreparedCorpus
from xlnet_ernie.corpus.raw import file_fingerprint
from xlnet_ernie.errors import UserError
from xlnet_ernie.layers.memory import Memory
from xlnet_ernie.pretraining.evaluator import Evaluator, Scores
from xlnet_ernie.pretraining.model import MultiTaskModel
from xlnet_ernie.pretraining.objective import Parts, Steps
from xlnet_ernie.pretraining.paths import without_paths
from xlnet_ernie.pretraining.recipe import fixed_settings
from xlnet_ernie.pretraining.tasks.pairs import PairTask
from xlnet_ernie.pretraining.tasks.task import Task
from xlnet_ernie.text.coverage import check_unknown_share
from xlnet_ernie.training.resuming import check_loss

BATCHES_AHEAD = 4
XLA_STEPS = 100  # about where compiling a step has paid for itself
DIVERGED_FACTOR, DIVERGED_MARGIN = 2, 1  # over a task's baseline, or its loss at the start if that is higher


class ScheduleRunner:
    def __init__(self, model: MultiTaskModel, corpus: PreparedCorpus, steps: int | None = None) -> None:
        self._model, self._corpus = model, corpus
        self._recipe = model.recipe if steps is None else model.recipe.replace(steps=steps)
        self._examiner = Evaluator(model, corpus)
        self.text = self._examiner.text
        self._check_unknown(corpus)
        self.schedule = model.roster.schedule(self._recipe.steps, self._examiner.sides)
        for task in self._with_files():
            self._check_unknown(task)
        budgets, xla = self.schedule.steps_by_task(), self._recipe.xla
        self.steps = Steps(
            model, [name for name in budgets if (budgets[name] >= XLA_STEPS if xla is None else xla)]
        )
        self.step = 0
        self.history: list[dict[str, Any]] = []  # {"step": N, "tasks": Scores} for each evaluation
        self._levels: dict[str, float] = {}  # what `check` measures each task's loss against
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
        if self.step in self.schedule.starts:
            self.check()
        return loss

    def measure_start(self) -> None:
        """Call this before the first step, and before taking up another course's state."""
        if not self._levels:
            examiner, names = self._examiner, self._objectives(self.schedule.tasks)
            self._levels = {name: max(examiner.baseline(name), examiner.sample_loss(name)) for name in names}

    def check(self) -> None:
        """Stop if the model has diverged. Tasks of earlier stages alone may just have been forgotten."""
        if not (self.step and self._levels):
            return
        stage = self.schedule.stages[bisect_left(self.schedule.starts, self.step) - 1]
        for name in self._objectives([name for name in self.begun if name in stage]):
            loss, level = self._examiner.sample_loss(name), self._levels[name]
            check_loss(loss, name, self.step)
            if loss > DIVERGED_FACTOR * level + DIVERGED_MARGIN:
                raise UserError(
                    f"training has diverged: the loss of {name} is {loss:.1f} at step {self.step:,}, against "
                    f"a baseline of {self._examiner.baseline(name):.1f}. "
                    "Start a new run with a lower learning rate (--learning-rate)."
                )

    def record(self) -> Scores:
        """Score the tasks begun so far, unless that has been done at this step, and keep the result."""
        if not self.history or self.history[-1]["step"] != self.step:
            self.check()
            self.history.append({"step": self.step, "tasks": self._examiner.scores(self.begun)})
        return self.history[-1]["tasks"]

    def settings(self) -> dict[str, Any]:
        """What another course must have in common with this one to take up its state."""
        tasks = self._model.roster.tasks
        recipe = fixed_settings(self._recipe.model_dump(mode="json", by_alias=True))
        # These are not under "from", "tasks" and "task options", where version 1 has whole paths.
        return {
            "starting model": recipe.pop("from"),
            "tasks asked for": recipe.pop("tasks"),
            **recipe,
            "plan": self.schedule.stages,
            "options of tasks": {name: without_paths(tasks[name].options()) for name in self.schedule.tasks},
            **{
                f"{task.name}'s {task.file.name} of checksum": file_fingerprint(task.file)[:12]
                for task in self._with_files()
                if task.file
            },
            "corpus": self._corpus.fingerprint,
        }

    def get_state(self) -> State:
        """Batches are functions of the step, so the step is all that is kept of the data."""
        self.check()  # so that no checkpoint is of a diverged model
        state: State = {"step": self.step, "history": self.history}
        for task, memory in self.steps.memories().items():
            state |= {f"memory/{task}": memory.states, f"memory_mask/{task}": memory.mask}
        return state

    def place(self) -> State:
        """A state without memory, and with what tells whether a course is the same one."""
        own = {"corpus": self._corpus.fingerprint, "plan": self.schedule.stages, "steps": self.schedule.steps}
        return {"step": self.step, "history": self.history, **own}

    def set_state(self, state: State) -> None:
        self.step, self.history = state["step"], state["history"]
        self.steps.set_memories(
            {
                task: Memory(state[f"memory/{task}"], state[f"memory_mask/{task}"])
                for task in self.schedule.tasks
                if f"memory/{task}" in state
            }
        )

    def _objectives(self, names: list[str]) -> list[str]:
        tasks = self._model.roster.tasks
        return list(dict.fromkeys(each.name for name in names for each in tasks[name].objectives))

    def _with_files(self) -> list[PairTask]:
        tasks = map(self._model.roster.tasks.get, self.schedule.tasks)
        return [task for task in tasks if isinstance(task, PairTask) and task.file]

    def _check_unknown(self, source: PreparedCorpus | PairTask) -> None:
        tokenizer, limit = self.text.tokenizer, self._recipe.max_unknown
        if isinstance(source, PreparedCorpus):
            counts = source.train.counts + source.held_out.counts
            check_unknown_share(int(counts[tokenizer.special.unk]), int(counts.sum()), limit)
            return
        ids = np.concatenate(tokenizer.encode(source.sample_texts()))
        try:
            check_unknown_share(int((ids == tokenizer.special.unk).sum()), len(ids), limit)
        except UserError as error:
            raise UserError(f"{source.file}: {error}") from None

    def _batch(self, step: int) -> tuple[Task, Parts]:
        """This process's rows, and no others."""
        turn, recipe = self.schedule.turn(step), self._recipe
        task = self._model.roster.tasks[turn.task]
        make = partial(
            task.batch, self.text, self._model.shape, recipe.batch_size, recipe.seed, turn.task_step
        )
        return task, [[make(rows) for rows in micro_batch] for micro_batch in self.steps.rows.tolist()]
