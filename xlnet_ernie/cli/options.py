"""What several commands share: arguments and options, and the tables that results are printed in."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from xlnet_ernie.errors import FileError
from xlnet_ernie.files import as_path


def expanded(path: Path | None) -> Path | None:
    """The callback of an option that names a place to write."""
    return path and as_path(path)


def existing(path: Path | None) -> Path | None:
    """An option's callback that refuses a missing file before anything slow is loaded."""
    path = expanded(path)
    if path is not None and path != Path("-") and not path.exists():
        raise FileError(path, "no such file or folder")
    return path


Model = Annotated[
    str,
    typer.Argument(metavar="MODEL", help="A model folder, ours or in Hugging Face layout, or a hub name."),
]
Labelled = Annotated[
    Path, typer.Argument(callback=existing, help="Labelled text. `inspect` shows how it will be read.")
]
Out = Annotated[Path, typer.Option(callback=expanded, metavar="DIR", help="The folder to write.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON value.")]
Limit = Annotated[int | None, typer.Option(min=1, metavar="N", help="Take only the first N rows.")]
OwnTasks = Annotated[
    list[str] | None,
    typer.Option("--task", metavar="FILE.py:CLASS", help="The class of a head of your own. Can be repeated."),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier result in DIR.")]
MaxLength = Annotated[
    int | None,
    typer.Option(min=5, metavar="N", help="Tokens in a window.", show_default="as fine-tuned, or 512"),
]
MaxWindows = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="Windows read of a long text.", show_default="as fine-tuned, or 1"),
]


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """The first column flush left, and the others flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *others in rows:
        cells = [cell.rjust(width + 3) for cell, width in zip(others, widths[1:], strict=True)]
        print(first.ljust(widths[0]) + "".join(cells))


def print_metrics(metrics: Mapping[str, float], as_json: bool) -> None:
    if as_json:
        print(json.dumps({name: x if math.isfinite(x) else None for name, x in metrics.items()}))
    elif metrics:
        print_table([[name, f"{x:,}" if isinstance(x, int) else f"{x:.4f}"] for name, x in metrics.items()])


def print_pretraining(summary: Mapping[str, Any]) -> None:
    """Each task's held-out scores, beside those of a guesser that knows only frequencies."""
    rows = [["held out", "steps", "loss", "baseline", "accuracy", "baseline", "labels"]]
    for name, task in summary["tasks"].items():
        baseline = task.get("unigram_loss", task.get("chance_loss"))
        scores = (task["loss"], baseline, task["accuracy"], task["majority_accuracy"])
        rows.append([name, f"{task['steps']:,}", *(f"{x:.3f}" for x in scores), f"{task['labels']:,}"])
    print_table(rows)
