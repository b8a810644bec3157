"""Results as tables for people."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any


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
