"""One pass of a model through a schedule on a corpus: its trainer, its scores, and its checks."""

import json
import logging
import time
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from xlnet_ernie.checkpoints.checkpoint import TaskRecord
from xlnet_ernie.checkpoints.lineage import file_checksum, last_name
from xlnet_ernie.checkpoints.store import State, differences
from xlnet_ernie.config import Step, StepData
from xlnet_ernie.corpus.prepared import PreparedCorpus
from xlnet_ernie.corpus.raw import file_fingerprint
from xlnet_ernie.errors import Diverged, UserError
from xlnet_ernie.pretraining.evaluator import Evaluator, Scores
from xlnet_ernie.pretraining.model import MultiTaskModel
from xlnet_ernie.pretraining.objective import SelfSupervised
from xlnet_ernie.pretraining.paths import without_paths
from xlnet_ernie.pretraining.planning import Course, earlier_course, earlier_fit, new_course, steps_within
from xlnet_ernie.pretraining.recipe import fixed_settings
from xlnet_ernie.pretraining.tasks.pairs import PairTask
from xlnet_ernie.pretraining.tasks.task import Task
from xlnet_ernie.pretraining.timing import agreed, step_seconds
from xlnet_ernie.progress import silenced
from xlnet_ernie.text.coverage import check_unknown_share
from xlnet_ernie.training.keras_hooks import Logs
from xlnet_ernie.training.resuming import check_loss
from xlnet_ernie.training.schedule import Schedule
from xlnet_ernie.training.trainer import Trainer

log = logging.getLogger(__name__)

XLA_STEPS = 100  # about where compiling a step has paid for itself
XLA_SECONDS = 10  # the same for a run in minutes, for each task and layer
TIMED_SHARE = 0.02  # of such a run, spent on measuring its speed
MOST_PASSES = 5  # over a task's examples, before it is likely to learn them by heart
DIVERGED_FACTOR, DIVERGED_MARGIN = 2, 1  # over a task's baseline, or its loss at the start if that is higher


class ScheduleRunner(Trainer):
    """The trainer of a `Pretrainer`'s tasks. It keeps their held-out scores, and stops if they diverge."""

    early_stop_is_final = False

    def __init__(
        self,
        model: MultiTaskModel,
        corpus: PreparedCorpus,
        steps: int | None = None,
        earlier: Mapping[str, Any] | None = None,
        trained: Sequence[str] = (),
    ) -> None:
        """`earlier` are the settings of a checkpoint to go on from. `trained` tasks have had steps before."""
        self._began, self._model, self.corpus, self._trained = time.perf_counter(), model, corpus, trained
        recipe = self._recipe = (
            model.recipe if steps is None else model.recipe.replace(steps=steps, minutes=None)
        )
        self._first_readings = False  # whether the run began in version 1
        course = self._adopted(earlier or {})
        self.evaluator = Evaluator(model, corpus, earlier_fit(model, earlier) if course and earlier else None)
        self.text, self.fitted = self.evaluator.text, self.evaluator.fit
        self._check_unknown(corpus)
        self.course = course or new_course(model, recipe.steps, self.evaluator, trained)
        self.minutes = recipe.minutes
        self.needs_timing = bool(recipe.minutes) and course is None  # until then its schedule is a draft
        budgets = self.course.schedule.steps_by_task()
        objectives = [model.objective(x, self.text, self.fitted, self._xla(budgets, x)) for x in budgets]
        super().__init__(model, objectives, self.course.schedule)
        for task in self._with_files():
            self._check_unknown(task)
        self.history: list[dict[str, Any]] = []  # {"step": N, "tasks": Scores} for each evaluation
        self.kept_step: int | None = None  # if the weights have been put back to those of an earlier step
        self._baselines: dict[str, float] = {}  # what `check` measures each task's loss against

    @property
    def begun(self) -> list[str]:
        return [name for name, steps in self.schedule.steps_by_task(self.step).items() if steps]

    @property
    def learnt(self) -> list[str]:
        """The tasks that have shaped the present weights."""
        done = self.step if self.kept_step is None else self.kept_step
        return [name for name, steps in self.schedule.steps_by_task(done).items() if steps]

    def fit_to_time(self, share: float) -> None:
        """Measure the steps, and plan as many as fill that `share` of the minutes that are left."""
        model, evaluator, allowed = self._model, self.evaluator, 60 * (self.minutes or 0)
        self._measure_baselines()
        costs = step_seconds(model, list(self.objectives.values()), TIMED_SHARE * allowed)
        left = max(allowed - agreed(model.replicas, time.perf_counter() - self._began), allowed / 2)
        scored = evaluator.rows / self.fitted.batch_size
        steps = steps_within(share * left, self.schedule, costs, scored, self._recipe.evaluations)
        with silenced():
            self.course = new_course(model, steps, evaluator, self._trained)
        self.schedule, self.needs_timing = self.course.schedule, False
        log.info(f"At the measured speed, {self.minutes:g} minutes are {self.schedule.steps:,} steps.")

    def can_go_on(self, corpus: PreparedCorpus, steps: int | None) -> bool:
        same = corpus.fingerprint == self.corpus.fingerprint and steps in (None, self.schedule.steps)
        return same and self.step < self.schedule.steps

    def advance(self) -> Logs:
        for objective in self.objectives.values():
            if isinstance(objective, SelfSupervised):
                objective.heads_only = self.step < self.course.head_warmup
        logs = super().advance()
        if self.step in self.schedule.starts:
            self.check()
        return logs

    def measure_start(self) -> None:
        """Call this before the first step, and before taking up another run's state."""
        self._measure_baselines()
        for name in self._baselines:
            if self.evaluator.is_one_sided(name):
                log.warning(
                    "%s has next to nothing to learn from this corpus: one answer nearly always fits.", name
                )
        for name, steps in self.schedule.steps_by_task().items():
            supply = self._model.task_set.tasks[name].supply(self.text)
            if supply and (passes := steps * self.fitted.batch_size // supply) > MOST_PASSES:
                log.warning(
                    f"{name} has only about {supply:,} examples, and will see each {passes:,} times. "
                    "It may learn them by heart: give it more text, or a smaller share."
                )

    def check(self) -> None:
        """Stop if the model has diverged. Tasks of earlier stages alone may just have been forgotten."""
        if not (self.step and self._baselines):
            return
        stage = self.schedule.stages[bisect_left(self.schedule.starts, self.step) - 1]
        for name in self._objectives([name for name in self.begun if name in stage]):
            loss, start = self.evaluator.sample_loss(name), self._baselines[name]
            check_loss(loss, name, self.step)
            if loss > DIVERGED_FACTOR * start + DIVERGED_MARGIN:
                raise Diverged(
                    f"training has diverged: the loss of {name} is {loss:.1f} at step {self.step:,}, against "
                    f"a baseline of {self.evaluator.baseline(name):.1f}"
                )

    def record(self) -> Scores:
        """Score the tasks begun so far, unless that has been done at this step, and keep the result."""
        if not self.history or self.history[-1]["step"] != self.step:
            self.check()
            self.history.append({"step": self.step, "tasks": self.evaluator.scores(self.begun, shared=True)})
        return self.history[-1]["tasks"]

    def settings(self) -> dict[str, Any]:
        """What another run must have in common with this one to take up its state."""
        return {
            **self._given(self._model.task_set.tasks, self.schedule),
            "batch_size": self.fitted.batch_size,
            **self._settled(),
            **{
                f"{task.name}'s {task.file.name} of checksum": file_fingerprint(task.file)[:12]
                for task in self._with_files()
                if task.file
            },
        }

    def lineage_step(self) -> Step:
        """The corpus is not named, since its files' names may be its documents' titles."""
        corpus = self.corpus
        documents = sum(len(side.document_starts) - 1 for side in (corpus.train, corpus.held_out))
        data = [StepData(role="corpus", rows=documents, sha256=corpus.fingerprint)]
        data += [
            StepData(role=task.name, name=last_name(task.file), sha256=file_checksum(task.file))
            for task in self._with_files()
            if task.file
        ]
        return Step(action="pretrain", tasks=tuple(self._objectives(self.schedule.tasks)), data=tuple(data))

    def get_state(self) -> State:
        self.check()  # so that no checkpoint is of a diverged model
        return {"history": self.history, **super().get_state()}

    def place(self) -> State:
        """A state without memory, and with what tells whether a run is the same one."""
        own = {"corpus": self.corpus.fingerprint, "steps": self.schedule.steps, **self._settled()}
        return {"step": self.step, "history": self.history, **own}

    def set_state(self, state: State) -> None:
        self.history = state["history"]
        super().set_state(state)

    def _adopted(self, earlier: Mapping[str, Any]) -> Course | None:
        """The course of a checkpoint that has this corpus, recipe and tasks. They are then read as it did."""
        task_set = self._model.task_set
        if (course := earlier_course(self._model, earlier)) is None:
            return None
        first = earlier.get("first readings", "fitted" not in earlier)
        readings = TaskRecord.FIRST_READINGS if first else {}
        tasks = {name: task.with_defaults(readings) for name, task in task_set.tasks.items()}
        given = json.loads(json.dumps(self._given(tasks, course.schedule)))
        if "batch_size" not in self._recipe.model_fields_set:
            del given["batch_size"]
        if differences(earlier, given):
            return None
        task_set.tasks, self._first_readings = tasks, first
        return course

    def _given(self, tasks: Mapping[str, Task], schedule: Schedule) -> dict[str, Any]:
        recipe = fixed_settings(self._recipe.model_dump(mode="json", by_alias=True))
        # These are not under "from", "tasks" and "task options", where version 1 has whole paths.
        return {
            "starting model": recipe.pop("from"),
            "tasks asked for": recipe.pop("tasks"),
            **recipe,
            "tasks in order": self._model.task_set.asked,
            "options of tasks": {name: without_paths(tasks[name].options()) for name in schedule.tasks},
            "corpus": self.corpus.fingerprint,
        }

    def _settled(self) -> dict[str, Any]:
        return {
            "plan": self.schedule.stages,
            "head warm-up": self.course.head_warmup,
            "fitted": self.fitted._asdict(),
            "first readings": self._first_readings,
        }

    def _xla(self, budgets: Mapping[str, int], name: str) -> bool:
        """It does not depend on measured speed, since a resumed run must round as it did before."""
        if self._recipe.xla is not None:
            return self._recipe.xla
        if self.minutes:
            return 60 * self.minutes >= XLA_SECONDS * len(budgets) * self._model.backbone.config.layers
        return budgets[name] >= XLA_STEPS

    def _measure_baselines(self) -> None:
        if not self._baselines:
            evaluator, names = self.evaluator, self._objectives(self.schedule.tasks)
            self._baselines = {
                name: max(evaluator.baseline(name), evaluator.sample_loss(name)) for name in names
            }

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
