"""One pass of a model through a schedule on a corpus: its trainer, its scores, and its checks."""

from bisect import bisect_left
from typing import Any

import numpy as np

from xlnet_ernie.checkpoints.store import State
from xlnet_ernie.corpus.prepared import PreparedCorpus
from xlnet_ernie.corpus.raw import file_fingerprint
from xlnet_ernie.errors import UserError
from xlnet_ernie.pretraining.evaluator import Evaluator, Scores
from xlnet_ernie.pretraining.model import MultiTaskModel
from xlnet_ernie.pretraining.paths import without_paths
from xlnet_ernie.pretraining.recipe import fixed_settings
from xlnet_ernie.pretraining.tasks.pairs import PairTask
from xlnet_ernie.text.coverage import check_unknown_share
from xlnet_ernie.training.keras_hooks import Logs
from xlnet_ernie.training.resuming import check_loss
from xlnet_ernie.training.trainer import Trainer

XLA_STEPS = 100  # about where compiling a step has paid for itself
DIVERGED_FACTOR, DIVERGED_MARGIN = 2, 1  # over a task's baseline, or its loss at the start if that is higher


class ScheduleRunner(Trainer):
    """The trainer of a `Pretrainer`'s tasks. It keeps their held-out scores, and stops if they diverge."""

    early_stop_is_final = False

    def __init__(self, model: MultiTaskModel, corpus: PreparedCorpus, steps: int | None = None) -> None:
        self._model, self._corpus = model, corpus
        self._recipe = model.recipe if steps is None else model.recipe.replace(steps=steps)
        self._evaluator = Evaluator(model, corpus)
        self.text = self._evaluator.text
        self._check_unknown(corpus)
        schedule = model.task_set.schedule(self._recipe.steps, self._evaluator.sides)
        xla = self._recipe.xla
        objectives = [
            model.objective(name, self.text, steps >= XLA_STEPS if xla is None else xla)
            for name, steps in schedule.steps_by_task().items()
        ]
        super().__init__(model, objectives, schedule)
        for task in self._with_files():
            self._check_unknown(task)
        self.history: list[dict[str, Any]] = []  # {"step": N, "tasks": Scores} for each evaluation
        self._baselines: dict[str, float] = {}  # what `check` measures each task's loss against

    @property
    def begun(self) -> list[str]:
        return [name for name, steps in self.schedule.steps_by_task(self.step).items() if steps]

    def can_go_on(self, corpus: PreparedCorpus, steps: int | None) -> bool:
        same = corpus.fingerprint == self._corpus.fingerprint and steps in (None, self.schedule.steps)
        return same and self.step < self.schedule.steps

    def advance(self) -> Logs:
        logs = super().advance()
        if self.step in self.schedule.starts:
            self.check()
        return logs

    def measure_start(self) -> None:
        """Call this before the first step, and before taking up another run's state."""
        if not self._baselines:
            evaluator, names = self._evaluator, self._objectives(self.schedule.tasks)
            self._baselines = {
                name: max(evaluator.baseline(name), evaluator.sample_loss(name)) for name in names
            }

    def check(self) -> None:
        """Stop if the model has diverged. Tasks of earlier stages alone may just have been forgotten."""
        if not (self.step and self._baselines):
            return
        stage = self.schedule.stages[bisect_left(self.schedule.starts, self.step) - 1]
        for name in self._objectives([name for name in self.begun if name in stage]):
            loss, start = self._evaluator.sample_loss(name), self._baselines[name]
            check_loss(loss, name, self.step)
            if loss > DIVERGED_FACTOR * start + DIVERGED_MARGIN:
                raise UserError(
                    f"training has diverged: the loss of {name} is {loss:.1f} at step {self.step:,}, against "
                    f"a baseline of {self._evaluator.baseline(name):.1f}. "
                    "Start a new run with a lower learning rate (--learning-rate)."
                )

    def record(self) -> Scores:
        """Score the tasks begun so far, unless that has been done at this step, and keep the result."""
        if not self.history or self.history[-1]["step"] != self.step:
            self.check()
            self.history.append({"step": self.step, "tasks": self._evaluator.scores(self.begun)})
        return self.history[-1]["tasks"]

    def settings(self) -> dict[str, Any]:
        """What another run must have in common with this one to take up its state."""
        tasks = self._model.task_set.tasks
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
        self.check()  # so that no checkpoint is of a diverged model
        return {"history": self.history, **super().get_state()}

    def place(self) -> State:
        """A state without memory, and with what tells whether a run is the same one."""
        own = {"corpus": self._corpus.fingerprint, "plan": self.schedule.stages, "steps": self.schedule.steps}
        return {"step": self.step, "history": self.history, **own}

    def set_state(self, state: State) -> None:
        self.history = state["history"]
        super().set_state(state)

    def _objectives(self, names: list[str]) -> list[str]:
        tasks = self._model.task_set.tasks
        return list(dict.fromkeys(each.name for name in names for each in tasks[name].objectives))

    def _with_files(self) -> list[PairTask]:
        tasks = map(self._model.task_set.tasks.get, self.schedule.tasks)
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
