"""The page of a pre-training run: its results, curves, schedule and settings."""

import json
import math
from pathlib import Path

from xlnet_ernie.report.history import Run, TaskHistory, read_run
from xlnet_ernie.report.page import Html, facts, join, page, section, table, tag
from xlnet_ernie.report.plots import INK, SHADE, draw_curve, picture
from xlnet_ernie.training.schedule import Schedule

_LANE_HEIGHT = 26
_NARROWEST_NUMBERED = 0.035  # a stage's share of the run, below which its number would touch the next
_ALWAYS_SHOWN = ("backbone", "size", "length", "learning_rate")
_ENCODER_KEYS = {"backbone", "layers", "width", "heads", "vocab_size"}
_SHOWN_ELSEWHERE = ("format_version", "steps", "stages")


def pretraining_page(folder: Path) -> str:
    run = read_run(folder)
    return page(
        folder.resolve().name,
        tag("p", _status(run)),
        *([_results(run), _curves(run)] if run.tasks else []),
        *([_schedule(run)] if run.schedule.steps else []),
        section("Settings", facts(_settings(run))),
    )


def _status(run: Run) -> str:
    steps = run.schedule.steps
    if not steps:
        return "Pre-training has not begun: there is no schedule and no evaluation yet."
    if run.step is None:
        return f"Pre-training is unfinished: {steps:,} steps are planned, with no evaluation yet."
    if run.step < steps:
        return f"Pre-training is unfinished: last evaluated at step {run.step:,} of {steps:,}."
    return f"Pre-training finished after {steps:,} steps."


def _results(run: Run) -> Html:
    last = "Final" if run.step == run.schedule.steps else "Latest"
    header = ["Task", f"{last} loss", "Level", "Lost since best", "Best loss", "Best at step"]
    return section(
        "Held-out results",
        tag(
            "p",
            "The level is the loss of a guesser that knows only frequencies: of tokens (unigram) or of "
            "labels (chance). Majority is the accuracy of always giving the commonest answer. ",
            tag("strong", "Bold red"),
            " scores are no better than these.",
        ),
        table(
            [*header, "Accuracy", "Majority", "Labels"],
            ([name, *_result_cells(task)] for name, task in run.tasks.items()),
        ),
    )


def _result_cells(task: TaskHistory) -> list[str]:
    last = task.last
    loss, accuracy = _number(last.loss), _number(last.accuracy, ".1%")
    return [
        loss if last.loss < last.level else tag("strong", loss),
        _number(last.level),
        _number(last.loss - task.best_loss) if len(task.scores) > 1 else "–",
        _number(task.best_loss),
        "–" if task.best_step is None else f"{task.best_step:,}",
        accuracy if last.accuracy > last.majority_accuracy else tag("strong", accuracy),
        _number(last.majority_accuracy, ".1%"),
        f"{last.labels:,}",
    ]


def _number(value: float, form: str = ".3f") -> str:
    return "diverged" if math.isnan(value) else format(value, form)


def _curves(run: Run) -> Html:
    figures = []
    for name, task in run.tasks.items():
        last, losses = task.last, [scores.loss for scores in task.scores.values()]
        summary = f"loss {_number(last.loss)}, {last.level_name} level {_number(last.level)}"
        plot = picture(
            f"{name}: {summary}", draw_curve(list(task.scores), losses, last.level, run.schedule.starts)
        )
        figures.append(tag("figure", tag("figcaption", tag("h3", name), tag("small", summary)), plot))
    return section(
        "Held-out loss",
        tag("p", "The dashed line is the task's level, the ring is its best, and the bands are the stages."),
        tag("div", *figures, class_="plots"),
    )


def _schedule(run: Run) -> Html:
    schedule = run.schedule
    rows = [
        [task, *(f"{stage[task]:,}" if task in stage else "–" for stage in schedule.stages), f"{total:,}"]
        for task, total in schedule.steps_by_task().items()
    ]
    rows.append(["Ends at step", *(f"{end:,}" for end in schedule.starts[1:]), f"{schedule.steps:,}"])
    joined = ", ".join(name for name in run.tasks if name not in schedule.tasks)
    return section(
        "Schedule",
        tag("p", "A stage is as wide as it is long. A bar's height is the task's share of that stage."),
        _lanes(schedule),
        table(["Steps", *(f"Stage {n + 1}" for n in range(len(schedule.stages))), "Total"], rows),
        *([tag("p", f"Trained only within other tasks' steps: {joined}.")] if joined else []),
    )


def _lanes(schedule: Schedule) -> Html:
    """A lane for each task. Widths are percentages, so it fits any screen and its text keeps its size."""
    numbers: list[Html] = []
    lanes: dict[str, list[Html]] = {task: [] for task in schedule.tasks}
    for index, stage in enumerate(schedule.stages):
        steps = sum(stage.values())
        left, width = schedule.starts[index] / schedule.steps, steps / schedule.steps
        if width >= _NARROWEST_NUMBERED:
            middle = f"{left + width / 2:.3%}"
            numbers.append(tag("text", index + 1, x=middle, y=14, text_anchor="middle", font_size=12))
        place = {"x": f"{left:.3%}", "width": f"{width:.3%}"}
        for task, shapes in lanes.items():
            if index % 2:
                shapes.append(tag("rect", height=_LANE_HEIGHT, fill=SHADE, **place))
            if task in stage:
                height = max(_LANE_HEIGHT * stage[task] / steps, 1)
                tip = tag("title", f"{stage[task]:,} of the {steps:,} steps in stage {index + 1}")
                top = f"{_LANE_HEIGHT - height:.1f}"
                shapes.append(tag("rect", tip, y=top, height=f"{height:.1f}", fill=INK, **place))
    rows = (
        join([tag("div", task, class_="name"), tag("svg", *shapes, height=_LANE_HEIGHT)])
        for task, shapes in lanes.items()
    )
    return tag("div", tag("small", "Stage"), tag("svg", *numbers, height=18), *rows, class_="lanes")


def _settings(run: Run) -> dict[str, str]:
    """The recipe as given, and the model's shape. Of settings left open, only the main ones show."""
    recipe = dict(run.recipe)
    if recipe.get("stages"):
        recipe |= {"strategy": "stages as given", "replay": None}
    if recipe.get("from"):
        recipe = {key: value for key, value in recipe.items() if key not in ("backbone", "size")}
    if run.encoder:
        shape = run.encoder.model_dump(include=_ENCODER_KEYS)
        recipe = shape | recipe | shape  # listed first, and in place of the recipe's values
    return {
        key: _setting(value)
        for key, value in recipe.items()
        if key not in _SHOWN_ELSEWHERE and (key in _ALWAYS_SHOWN or value not in (None, {}, []))
    }


def _setting(value: object) -> str:
    if value is None:
        return "default"
    if isinstance(value, list):
        return ", ".join(map(_setting, value))
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
