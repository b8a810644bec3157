"""The file of a model's errors that `evaluate --errors` writes."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xlnet_ernie.client.rows import json_line
from xlnet_ernie.data.tables.formulas import FIRST_COLUMN
from xlnet_ernie.errors import FileError
from xlnet_ernie.files import write_atomically
from xlnet_ernie.report.spreadsheet import BOM, csv_lines

if TYPE_CHECKING:
    from xlnet_ernie.finetuning.head import Mistake

_COLUMNS = (FIRST_COLUMN, "expected", "predicted", "text")


def check_errors_file(path: Path, data: Path, model: Path | str) -> None:
    """Refuse a place where something would be lost, or that must hold no text. `model` may be a hub name."""
    place, advice = path.resolve(), "Choose another file for --errors."
    if place.is_relative_to(data.resolve()) or (path.exists() and data.exists() and path.samefile(data)):
        raise FileError(path, f"is {'among' if data.is_dir() else 'the file of'} the rows to score. {advice}")
    if isinstance(model, Path) and place.is_relative_to(model.resolve()):
        raise FileError(path, f"is inside the model's folder, which must hold none of your text. {advice}")
    if path.exists() and not _holds_errors(path):
        raise FileError(path, f"already exists and is not a list of errors. {advice}")
    folder = next(parent for parent in place.parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise FileError(path, f"cannot be written, since {folder} is not a folder to write in. {advice}")


def write_errors(path: Path, mistakes: Sequence["Mistake"]) -> None:
    """CSV or JSON lines, by the file's name. Where an answer is made of several rows, `rows` lists them."""
    several = any(len(set(each.rows)) > 1 for each in mistakes)
    names = (*_COLUMNS, "rows") if several else _COLUMNS
    rows: list[Sequence[Any]] = [
        (x.rows[0], x.expected, x.predicted, x.text, sorted(set(x.rows)))[: len(names)] for x in mistakes
    ]
    if path.suffix.lower() == ".csv":
        text = BOM + csv_lines([names, *rows])
    else:
        text = "".join(json_line(dict(zip(names, row, strict=True))) + "\n" for row in rows)
    path.resolve().parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path.resolve(), text)


def _holds_errors(path: Path) -> bool:
    """Whether it is empty, or starts as `write_errors` starts one."""
    if not path.is_file():
        return False
    with path.open(encoding="utf-8", errors="replace") as file:
        start = file.read(100)
    is_json = start.startswith(f'{{"{FIRST_COLUMN}": ') and start.partition(", ")[2].startswith(
        '"expected": '
    )
    return not start or is_json or start.startswith(BOM + csv_lines([_COLUMNS]).rstrip())
