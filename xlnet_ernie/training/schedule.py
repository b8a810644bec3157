"""ERNIE 2.0's stages: how many steps each task gets in each, and which task runs at each step."""

from bisect import bisect_right
from collections.abc import Collection, Mapping, Sequence
from fractions import Fraction
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from xlnet_ernie.errors import UserError

Stage = Mapping[str, int]  # steps by task name


class Turn(NamedTuple):
    task: str
    task_step: int  # how many steps this task has had before


class Schedule:
    """Stages in order. Within one, the tasks take turns evenly. It is a function of the seed and the step."""

    def __init__(self, stages: Sequence[Stage], seed: int = 0) -> None:
        self.stages = [{task: count for task, count in stage.items() if count} for stage in stages]
        self.starts = [0, *accumulate(sum(stage.values()) for stage in self.stages)]
        self.steps = self.starts[-1]
        self.tasks = list(dict.fromkeys(task for stage in self.stages for task in stage))
        self.seed = seed
        self._turns = lru_cache(maxsize=2)(self._interleave)

    def turn(self, step: int) -> Turn:
        stage = bisect_right(self.starts, step) - 1
        tasks, task_steps = self._turns(stage)
        at = step - self.starts[stage]
        return Turn(list(self.stages[stage])[tasks[at]], int(task_steps[at]))

    def steps_by_task(self, done: int | None = None) -> dict[str, int]:
        """How many steps each task has had after `done` steps, or at the end."""
        done = self.steps if done is None else done
        counts = dict.fromkeys(self.tasks, 0)
        for index, stage in enumerate(self.stages):
            if done >= self.starts[index + 1]:
                had = list(stage.values())
            elif done > self.starts[index]:
                tasks = self._turns(index)[0][: done - self.starts[index]]
                had = np.bincount(tasks, minlength=len(stage)).tolist()
            else:
                break
            for task, count in zip(stage, had, strict=True):
                counts[task] += count
        return counts

    def __str__(self) -> str:
        rows = [["steps", *(f"stage {number + 1}" for number in range(len(self.stages))), "total"]]
        for task, total in self.steps_by_task().items():
            counts = [*(stage.get(task, 0) for stage in self.stages), total]
            rows.append([task, *(f"{count:,}" if count else "-" for count in counts)])
        width = max(len(row[0]) for row in rows)
        return "\n".join(row[0].ljust(width) + "".join(cell.rjust(10) for cell in row[1:]) for row in rows)

    def _interleave(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        stage, rng = self.stages[index], np.random.default_rng([self.seed, index])
        own_steps = [np.arange(count) for count in stage.values()]
        times = np.concatenate([(steps + rng.random()) / len(steps) for steps in own_steps])
        order = np.argsort(times, kind="stable")
        tasks = np.repeat(np.arange(len(stage)), list(stage.values()))
        earlier = np.array([sum(before.get(task, 0) for before in self.stages[:index]) for task in stage])
        return tasks[order], (np.concatenate(own_steps) + earlier[tasks])[order]


def plan_stages(
    shares: Mapping[str, float],
    steps: int,
    strategy: str = "sequential",
    rehearsed: Collection[str] = (),
    replay: float | None = None,
) -> list[Stage]:
    """Split `steps` among the tasks by their `shares`, and each task's budget among the stages.

    sequential: a stage for each task, in which every earlier task gets `replay` of its budget again.
    The default, 1 / (tasks + 1), gives the paper's table. continual: the same with no rehearsal.
    multi-task: one stage.

    Tasks that are only `rehearsed`, from an earlier run, get no stage of their own, and just the replay.
    """
    new = [task for task in shares if task not in rehearsed]
    if not new:
        return [_apportion(shares, steps)]
    if strategy == "continual":
        return [
            {task: count} for task, count in _apportion({task: shares[task] for task in new}, steps).items()
        ]
    replay = replay or 1 / (len(shares) + 1)
    if strategy == "sequential" and replay * (len(new) - 1) >= 1:
        raise UserError(
            f"a replay of {replay:g} in {len(new) - 1} later stages leaves {new[0]} no stage of its own"
        )
    weights = {task: share * (1 if task in new else replay * len(new)) for task, share in shares.items()}
    budgets = _apportion(weights, steps)
    if strategy == "multi-task":
        return [budgets]

    stages: list[dict[str, int]] = [{} for _ in new]
    for task, budget in budgets.items():
        first = new.index(task) if task in new else 0
        later = len(new) - first - 1
        if task in new:
            # The small term keeps a product such as 49 * (1 / 49) from rounding down.
            again = min(int(budget * replay + 1e-9), (budget - 1) // max(later, 1))
        else:
            again = budget // len(new)
        for stage in stages[first + 1 :]:
            stage[task] = again
        stages[first][task] = budget - again * later
    return list(stages)


def _apportion(weights: Mapping[str, float], steps: int) -> dict[str, int]:
    """Whole numbers in proportion to the weights, at least 1 each, that add up to `steps`."""
    if steps < len(weights):
        raise UserError(f"{steps} steps cannot cover {len(weights)} tasks: {', '.join(weights)}")
    total = sum(map(Fraction, weights.values()))
    exact = {task: steps * Fraction(weight) / total for task, weight in weights.items()}
    counts = {task: max(int(value), 1) for task, value in exact.items()}
    while (missing := steps - sum(counts.values())) > 0:
        counts[max(counts, key=lambda task: exact[task] - counts[task])] += 1
    for _ in range(-missing):
        counts[max(counts, key=lambda task: counts[task])] -= 1
    return counts
