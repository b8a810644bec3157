"""The page of a fine-tuning run: its scores, curves, confusion matrix and worst errors."""

import math
from collections.abc import Sequence
from pathlib import Path

from xlnet_ernie.checkpoints.record import FineTuningRecord, Quote, read_record
from xlnet_ernie.report.confusion import confusion_section
from xlnet_ernie.report.page import Html, facts, page, section, table, tag
from xlnet_ernie.report.plots import draw_line, picture
from xlnet_ernie.report.quotes import quote_errors


def finetuning_page(folder: Path, may_quote: bool = False, data: Path | None = None) -> str:
    """Errors are row numbers, unless the page `may_quote` and has their text: from `data`, or the record."""
    run = read_record(folder)
    quotes = () if not may_quote else quote_errors(folder, run, data) if data else run.worst
    return page(
        folder.resolve().name,
        tag("p", _status(run)),
        *([_scores(run)] if run.scores else []),
        _curves(run),
        *([confusion_section(run.confusion)] if run.confusion else []),
        *([_worst(run, quotes)] if run.scores else []),
        section("Settings", facts(run.settings)),
    )


def _status(run: FineTuningRecord) -> str:
    start = f"Fine-tuned for {run.task}. The model is from epoch {run.kept_epoch} of {run.epochs}"
    if not run.scores:
        return f"{start}. There were no validation rows, so nothing was scored."
    scores, name = run.scores[run.kept_epoch - 1], run.main_metric
    text = f"{start}, with {name} {_number(scores.get(name))}."
    if seen := scores.get("seen_rows"):
        without = _number(scores.get(f"unseen_{name}"))
        text += f" Rows that were also trained on: {_number(seen)}. Without them it is {without}."
    return text


def _number(value: float | None) -> str:
    return "undefined" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.4f}"


def _scores(run: FineTuningRecord) -> Html:
    names = list(run.scores[-1])
    rows = []
    for epoch, scores in enumerate(run.scores, 1):
        cells = [_number(scores.get(name)) for name in names]
        kept = [tag("b", cell) for cell in (f"{epoch} (kept)", *cells)]
        rows.append(kept if epoch == run.kept_epoch else [epoch, *cells])
    note = "These rows chose the epoch, so expect a little less on new text."
    chose = run.format_version == 1 and run.epochs > 1
    return section("Validation scores", *([tag("p", note)] if chose else []), table(["Epoch", *names], rows))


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


def _worst(run: FineTuningRecord, quotes: Sequence[Quote]) -> Html:
    about = "The validation rows that the model got most wrong. Some may be mistakes in the file."
    if quotes:
        rows = ([quote.text, quote.expected, quote.predicted, quote.row or "–"] for quote in quotes)
        listed = tag("div", table(["Text", "Expected", "Predicted", "Row"], rows), class_="prose")
        return section("Worst errors", tag("p", about), listed)
    if run.scored and run.worst_rows:
        numbers = ", ".join(str(numbers[0]) for numbers in run.worst_rows)
        text = f"In {run.scored.name}, rows {numbers}. To see their text, give report that file as --data."
        return section("Worst errors", tag("p", about), tag("p", text))
    if run.worst:
        return section(
            "Worst errors", tag("p", "To see them, give report an --out outside the model's folder.")
        )
    return section("Worst errors", tag("p", "The model got every validation row right."))
