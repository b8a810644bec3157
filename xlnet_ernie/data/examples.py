"""Examples for classification, of one text or a pair, from any table."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from xlnet_ernie.data.columns import ColumnFinder, Columns
from xlnet_ernie.data.labels import settle_spellings, warn_of_stray_labels
from xlnet_ernie.data.reading import Reading, first
from xlnet_ernie.data.tables import Row, Table, read_table
from xlnet_ernie.data.tables.table import cell_text
from xlnet_ernie.errors import FileError

__all__ = ["Columns", "Example", "open_examples", "read_examples"]


@dataclass(frozen=True, slots=True)
class Example:
    text: str
    text_pair: str | None
    label: str | tuple[str, ...] | None  # in a multi-label file, a tuple in every row
    line: int  # where its row starts, from 1; in a folder, its place in the order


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
    finder = ColumnFinder(table, columns)
    label = finder.class_label(known) if labelled else None
    text, text_pair = finder.texts(pair)
    rows = first(table.rows, limit)
    labels: Sequence[str | tuple[str, ...] | None]
    if label is None:
        labels = [None] * len(rows)
    elif _is_multi_label(table, label, columns.label_separator, multi_label):
        labels = _label_sets(table, rows, label, columns.label_separator, known_labels)
    else:
        labels = _single_labels(table, rows, label, known_labels)
    examples = [
        Example(*texts, name, row.line)
        for row, texts, name in zip(rows, texts_of(table, rows, text, text_pair), labels, strict=True)
    ]
    return Reading(examples, table, {"text": [text], "text_pair": [text_pair], "label": [label]})


def table_of_texts(
    path: str | Path, columns: Columns, labelled: bool, pair: bool | None, known: Collection[str] = ()
) -> Table:
    has_columns = labelled or bool(pair) or any((columns.text, columns.text_pair, columns.label))
    return read_table(
        Path(path), labelled=labelled, has_columns=has_columns, names=columns.names, values=known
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
    cells = table.filled(rows, column, "label")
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
