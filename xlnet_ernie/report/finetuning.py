"""The page of a fine-tuning run: its scores, curves, confusion matrix and worst errors."""

import math
from pathlib import Path

from xlnet_ernie.checkpoints.record import FineTuningRecord, read_record
from xlnet_ernie.report.confusion import confusion_section
from xlnet_ernie.report.page import Html, facts, page, section, table, tag
from xlnet_ernie.report.plots import draw_line, picture


def finetuning_page(folder: Path) -> str:
    run = read_record(folder)
    return page(
        folder.resolve().name,
        tag("p", _status(run)),
        *([_scores(run)] if run.scores else []),
        _curves(run),
        *([confusion_section(run.confusion)] if run.confusion else []),
        *([_worst(run)] if run.scores else []),
        section("Settings", facts(run.settings)),
    )


def _status(run: FineTuningRecord) -> str:
    start = f"Fine-tuned for {run.task}. The model is from epoch {run.kept_epoch} of {run.epochs}"
    if not run.scores:
        return f"{start}. There were no validation rows, so nothing was scored."
    return f"{start}, with {run.main_metric} {_number(run.scores[run.kept_epoch - 1].get(run.main_metric))}."


def _number(value: float | None) -> str:
    return "undefined" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.4f}"


def _scores(run: FineTuningRecord) -> Html:
    names = list(run.scores[0])
    rows = []
    for epoch, scores in enumerate(run.scores, 1):
        cells = [_number(scores.get(name)) for name in names]
        kept = [tag("b", cell) for cell in (f"{epoch} (kept)", *cells)]
        rows.append(kept if epoch == run.kept_epoch else [epoch, *cells])
    note = "These rows chose the epoch, so expect a little less on new text."
    return section(
        "Validation scores", *([tag("p", note)] if run.epochs > 1 else []), table(["Epoch", *names], rows)
    )


def _curves(run: FineTuningRecord) -> Html:
    steps, losses = zip(*run.losses, strict=True)
    starts = [max(steps) * epoch // run.epochs for epoch in range(run.epochs + 1)]
    plots = {("Training loss", "the bands are the epochs"): draw_line(steps, losses, "step", starts)}
    if len(run.scores) > 1:
        values = [scores.get(run.main_metric) for scores in run.scores]
        line = [math.nan if value is None else value for value in values]
        plots[f"Validation {run.main_metric}", "the ring is the epoch that was kept"] = draw_line(
            range(1, run.epochs + 1), line, "epoch", [1, run.epochs], ring=run.kept_epoch - 1
        )
    figures = (
        tag("figure", tag("figcaption", tag("h3", title), tag("small", note)), picture(title, plot))
        for (title, note), plot in plots.items()
    )
    return section("Curves", tag("div", *figures, class_="plots"))


def _worst(run: FineTuningRecord) -> Html:
    if not run.worst:
        return section("Worst errors", tag("p", "The model got every validation row right."))
    rows = ([quote.text, quote.expected, quote.predicted] for quote in run.worst)
    return section(
        "Worst errors",
        tag("p", "The validation rows that the model got most wrong. Some may be mistakes in the file."),
        tag("div", table(["Text", "Expected", "Predicted"], rows), class_="prose"),
    )
