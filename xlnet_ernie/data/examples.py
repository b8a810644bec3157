"""Examples for classification, of one text or a pair, from any table."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from xlnet_ernie.data.column_finder import ColumnFinder
from xlnet_ernie.data.columns import Columns
from xlnet_ernie.data.labels import how_to_skip, settle_spellings, warn_of_stray_labels, without_skipped
from xlnet_ernie.data.reading import Reading, Roles, first
from xlnet_ernie.data.tables import Row, Table, read_table
from xlnet_ernie.data.tables.column import truth
from xlnet_ernie.data.tables.prefixed import read_prefixed
from xlnet_ernie.data.tables.table import cell_text
from xlnet_ernie.errors import FileError

__all__ = ["Columns", "Example", "open_examples", "read_examples"]


@dataclass(frozen=True, slots=True)
class Example:
    text: str
    text_pair: str | None
    label: str | tuple[str, ...] | None  # in a multi-label file, a tuple in every row
    line: int  # where its row starts, from 1; in a folder, its place in the order
    row: int = field(default=0, compare=False)  # its number, as a spreadsheet or an editor shows it


def read_examples(
    path: str | Path,
    columns: Columns = Columns(),  # noqa: B008 (it is frozen)
    *,
    labelled: bool = True,
    pair: bool | None = None,
    known_labels: Sequence[str] | None = None,
    multi_label: bool | None = None,
    limit: int | None = None,
) -> list[Example]:
    """Every row of a table or a folder per class, in order, or the first `limit`.

    With `labelled=False`, labels are not needed and not read. `pair` says whether a trained model
    takes two texts, and `multi_label` whether it gives several labels; None leaves each to the file.
    A label outside `known_labels` is an error.
    """
    return open_examples(
        path,
        columns,
        labelled=labelled,
        pair=pair,
        known_labels=known_labels,
        multi_label=multi_label,
        limit=limit,
    ).announced()


def open_examples(
    path: str | Path,
    columns: Columns,
    *,
    labelled: bool = True,
    pair: bool | None = None,
    known_labels: Sequence[str] | None = None,
    multi_label: bool | None = None,
    limit: int | None = None,
) -> Reading[Example]:
    known = set(known_labels or ())
    table = table_of_texts(path, columns, labelled, pair, known)
    finder = ColumnFinder(table, columns, several_labels=True)
    marks = finder.class_marks(known) if labelled else []
    label = finder.class_label(known) if labelled and not marks else None
    text, text_pair = finder.texts(pair)
    roles: Roles = {"text": [text], "text_pair": [text_pair], "label": [*marks, label]}
    if labelled:
        table = without_skipped(table, marks if label is None else [label], columns.skip_labels)
    rows = first(table.rows, limit)
    labels: Sequence[str | tuple[str, ...] | None]
    if marks:
        labels = _marked_labels(table, marks, known_labels, multi_label)[: len(rows)]
    elif label is None:
        labels = [None] * len(rows)
    elif _is_multi_label(table, label, columns.label_separator, multi_label):
        labels = _label_sets(table, rows, label, columns.label_separator, known_labels)
    else:
        labels = _single_labels(table, rows, label, known_labels)
    examples = [
        Example(*texts, name, row.line, row.number)
        for row, texts, name in zip(rows, texts_of(table, rows, text, text_pair), labels, strict=True)
    ]
    return Reading(examples, table, roles)


def table_of_texts(
    path: str | Path, columns: Columns, labelled: bool, pair: bool | None, known: Collection[str] = ()
) -> Table:
    has_columns = labelled or bool(pair) or any((columns.text, columns.text_pair, columns.label))
    prefixed = partial(read_prefixed, labelled=labelled, asked=str(columns.label) == "1", known=known)
    options: dict[str, Any] = {"labelled": labelled, "has_columns": has_columns, "names": columns.names}
    table = read_table(
        Path(path),
        values=known,
        own_format=prefixed,
        sheet=columns.sheet,
        encoding=columns.encoding,
        **options,
    )
    return replace(table, names=("source", "label", "mark", "sentence")) if _is_cola(table) else table


def _is_cola(table: Table) -> bool:
    """GLUE's one file without a header. Its column of sources would pass for classes."""
    return not table.names and all(
        len(row.cells) == 4 and row.cells[1] in ("0", "1") and re.fullmatch(r"\W{0,3}", row.cells[2])
        for row in table.rows
    )


def texts_of(table: Table, rows: list[Row], text: int, pair: int | None) -> list[tuple[str, str | None]]:
    texts = [(table.text(row, text), None if pair is None else table.text(row, pair)) for row in rows]
    table.warn([row for row, found in zip(rows, texts, strict=True) if "" in found], "the text is empty")
    return texts


def _is_multi_label(table: Table, column: int, separator: str | None, expected: bool | None) -> bool:
    has_lists = table.holds_lists(column)
    if expected is False and has_lists:
        problem = f"{table.describe(column)} holds lists, and one label is needed for each row"
        raise FileError(table.path, problem)
    if expected is False and separator:
        raise FileError(table.path, "one label is needed for each row, so --label-separator does not apply")
    return bool(expected or has_lists or separator)


def _single_labels(table: Table, rows: list[Row], column: int, known: Sequence[str] | None) -> list[str]:
    cells = table.filled(rows, column, "label", how_to_skip(""))
    spellings = settle_spellings(table, list(zip(rows, cells, strict=True)), known)
    labels = [spellings[cell] for cell in cells]
    if known is None:
        warn_of_stray_labels(table, rows, labels)
    return labels


def _label_sets(
    table: Table, rows: list[Row], column: int, separator: str | None, known: Sequence[str] | None
) -> list[tuple[str, ...]]:
    lists = [_listed(table, row, column, separator) for row in rows]
    if _are_indicators(lists):
        table.warn(rows[:1], "reading lists of 0 and 1 as a mark for each class, and numbering these from 0")
        lists = [[str(place) for place, mark in enumerate(marks) if mark == "1"] for marks in lists]
    table.warn([row for row in rows if not row.cell(column)], "an empty cell is read as having no labels")
    written = [(row, label) for row, labels in zip(rows, lists, strict=True) for label in labels]
    spellings = settle_spellings(table, written, known)
    return [tuple(dict.fromkeys(spellings[label] for label in labels)) for labels in lists]


def _marked_labels(
    table: Table, columns: list[int], known: Sequence[str] | None, multi_label: bool | None
) -> list[str] | list[tuple[str, ...]]:
    """From a column for each class. If every row has just one mark, each has one label."""
    names = {column: (table.names[column] if table.names else "") or str(column + 1) for column in columns}
    lists = [[names[column] for column in columns if _is_marked(table, row, column)] for row in table.rows]
    written = [(row, label) for row, labels in zip(table.rows, lists, strict=True) for label in labels]
    spellings = settle_spellings(table, written, known)
    others = [row for row, labels in zip(table.rows, lists, strict=True) if len(labels) != 1]
    if others and multi_label is False:
        raise table.error(others[0], "marks several classes or none, and one label is needed for each row")
    if others or multi_label:
        return [tuple(spellings[label] for label in labels) for labels in lists]
    return [spellings[label] for (label,) in lists]


def _is_marked(table: Table, row: Row, column: int) -> bool:
    cell = "" if column in row.absent else table.text(row, column).casefold()
    if (marked := {"": False, "x": True}.get(cell, truth(cell))) is None:
        advice = how_to_skip(row.cell(column))
        raise table.error(row, f"{table.describe(column)} holds something other than 0 and 1. {advice}")
    return marked


def _listed(table: Table, row: Row, column: int, separator: str | None) -> list[str]:
    value = table.value(row, column)
    if not isinstance(value, list):
        value = row.cell(column).split(separator) if separator else [row.cell(column)]
    if any(isinstance(item, list | dict) for item in value):
        advice = "If they are spans of the text, the task is tag."
        raise table.error(row, f"{table.describe(column)} holds more than names of classes. {advice}")
    return list(filter(None, map(cell_text, value)))


def _are_indicators(lists: list[list[str]]) -> bool:
    """Lists like [0, 1, 0], whose repeats show that they are not the classes "0" and "1"."""
    same_length = len(set(map(len, lists))) == 1 and all(set(marks) <= {"0", "1"} for marks in lists)
    return same_length and any(len(set(marks)) < len(marks) for marks in lists)
