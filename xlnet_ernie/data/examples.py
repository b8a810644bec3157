"""Examples for classification, of one text or a pair, from any table."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from xlnet_ernie.data.column_finder import ColumnFinder
from xlnet_ernie.data.columns import AUTO, Columns
from xlnet_ernie.data.labels import how_to_skip, refuse_stray_labels, refuse_total, settle_spellings
from xlnet_ernie.data.reading import Reading, Roles, announcing, drop_skipped, first, refuse_blank
from xlnet_ernie.data.tables.formats import read_table
from xlnet_ernie.data.tables.prefixed import read_prefixed
from xlnet_ernie.data.tables.table import Row, Table, cell_text, parse_literal, truth
from xlnet_ernie.errors import FileError

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Example:
    text: str
    text_pair: str | None
    label: str | tuple[str, ...] | None  # in a multi-label file, a tuple in every row
    line: int  # where its row starts, from 1; in a folder, its place in the order
    row: int = field(default=0, compare=False)  # its number, as a spreadsheet or an editor shows it


def open_examples(
    path: str | Path,
    columns: Columns = AUTO,
    *,
    labelled: bool = True,
    pair: bool | None = None,
    known_labels: Sequence[str] | None = None,
    multi_label: bool | None = None,
    limit: int | None = None,
) -> Reading[Example]:
    """Every row of a table or a folder per class, in order, or the first `limit`.

    With `labelled=False`, labels are not needed and not read. `pair` says whether a trained model
    takes two texts, and `multi_label` whether it gives several labels; None leaves each to the file.
    A label outside `known_labels` is an error.
    """
    columns.check(path, "classify")
    known = set(known_labels or ())
    table = table_of_texts(path, columns, labelled, pair, known)
    finder = ColumnFinder(table, columns, several_labels=True)
    marks = finder.class_marks(known) if labelled else []
    label = finder.class_label(known) if labelled and not marks else None
    text, text_pair = finder.texts(pair)
    roles: Roles = {"text": [text], "text_pair": [text_pair], "label": [*marks, label]}
    labels: Sequence[str | tuple[str, ...] | None] = [None] * len(first(table.rows, limit))
    if labelled:
        cells = MarkCells(table, marks, known) if label is None else LabelCells(table, label, columns)
        drop_skipped(table, cells.written, columns)
        if label is not None and not {*known, *columns.keep_labels} & {table.rows[-1].cell(label)}:
            refuse_total(table, text, label)
        labels = _labels(table, cells, columns, known_labels, multi_label, limit)
        if pair is None and text_pair is None:
            finder.refuse_second_text(text, labels)
    examples = make_examples(Example, table, text, text_pair, labels)
    return Reading(examples, table, roles, {"multi_label": True} if isinstance(labels[0], tuple) else {})


read_examples = announcing(open_examples)


def table_of_texts(
    path: str | Path, columns: Columns, labelled: bool, pair: bool | None, known: Collection[str] = ()
) -> Table:
    has_columns = labelled or bool(pair) or any((columns.text, columns.text_pair, columns.label))
    table = read_table(
        path, columns, labelled=labelled, has_columns=has_columns, values=known, own_formats=[read_prefixed]
    )
    return replace(table, names=("source", "label", "mark", "sentence")) if _is_cola(table) else table


def _is_cola(table: Table) -> bool:
    """GLUE's one file without a header. Its column of sources would pass for classes."""
    return not table.names and all(
        len(row.cells) == 4 and row.cells[1] in ("0", "1") and re.fullmatch(r"\W{0,3}", row.cells[2])
        for row in table.rows
    )


def make_examples(
    record: Callable[..., T], table: Table, text: int, pair: int | None, labels: Sequence[object]
) -> list[T]:
    """A `record` for each of `labels`, from the table's first rows. This drains the table."""
    empty = [
        row
        for row in islice(table.rows, len(labels))
        if "" in (table.text(row, text), None if pair is None else table.text(row, pair))
    ]
    table.warn(empty, "the text is empty")
    return [
        record(row.cells[text], None if pair is None else row.cells[pair], label, row.line, row.number)
        for label, row in zip(labels, table.drain(), strict=False)
    ]


def _labels(
    table: Table,
    cells: "LabelCells | MarkCells",
    columns: Columns,
    known: Sequence[str] | None,
    multi_label: bool | None,
    limit: int | None,
) -> list[str] | list[tuple[str, ...]]:
    if multi_label is False and columns.label_separator:
        raise FileError(table.path, "one label is needed for each row, so --label-separator does not apply")
    one = multi_label is False or columns.single_label
    rows = first(table.rows, limit)
    if columns.blank_labels != "none":
        refuse_blank(table, rows, cells.written, cells.what, "" if one else "having no class")
    # A limit must not change the kind of file, nor what a label means.
    labelled = [row for row in table.rows if columns.blank_labels == "none" or cells.written(row) is not None]
    every = cells.labels(labelled)
    lists = every[: len(rows)]
    for row, names in zip(rows, lists, strict=True):
        if one and len(set(names)) != 1:
            raise table.error(row, f"has {len(names)} labels, and one is needed for each row")

    def written() -> Iterator[tuple[Row, str]]:
        return ((row, label) for row, names in zip(rows, lists, strict=True) for label in names)

    spellings = settle_spellings(table, written(), known, columns, can_skip=True)
    if known is None and isinstance(cells, LabelCells):
        counts = Counter(spellings.get(label, label) for names in every for label in names)
        found: dict[str, Row] = {}
        for row, label in written():
            found.setdefault(spellings[label], row)
        refuse_stray_labels(table, found, counts, columns, cells.listed)
    one_each = all(len(names) == 1 for names in every)
    if not multi_label and (one or (one_each and not cells.listed and not columns.label_separator)):
        return [spellings[names[0]] for names in lists]
    if multi_label is None and one_each and cells.listed:
        advice = "For a model that picks exactly one class, give --single-label."
        table.warn(rows[:1], f"each list has one label, and lists make a file multi-label. {advice}")
    spelled = cache(lambda *names: tuple(dict.fromkeys(spellings[label] for label in names)))
    return [spelled(*names) for names in lists]


class LabelCells:
    """A row's classes in one cell: a name, names with a separator, a list or an object, in any mix."""

    def __init__(self, table: Table, column: int, columns: Columns) -> None:
        self._table, self._column, self._columns = table, column, columns
        self.what = f"label in {table.describe(column)}"
        self._parsed: dict[str, list[str] | None] = {}  # by cell, since labels repeat
        cells = {row.cell(column) for row in table.rows}
        self.listed = any(isinstance(self._value(cell), list) for cell in cells)

    def written(self, row: Row) -> list[str] | None:
        """The cell and the names in it, or None if it is blank. An empty list is not."""
        names = self._names(row)
        return None if names is None else [row.cell(self._column), *names]

    def labels(self, rows: list[Row]) -> list[list[str]]:
        lists = [self._names(row) or [] for row in rows]
        if not self.listed or not all(truth(name) is not None for names in lists for name in names):
            return lists
        filled = [(row, names) for row, names in zip(rows, lists, strict=True) if names]
        width = len(filled[0][1]) if filled else 1
        # Were 0 and 1 the classes, no list would repeat one, nor would every list have both.
        if uneven := [row for row, names in filled if len(names) != width]:
            if any(len(set(names)) < len(names) for _, names in filled):
                raise self._table.error(uneven[0], f"must list {width} marks, as the first row does")
            return lists
        if width == 1:
            return lists
        problem = "reading lists of 0 and 1 as a mark for each class, and numbering these from 0."
        self._table.warn(rows[:1], problem)
        return [[str(place) for place, mark in enumerate(marks) if truth(mark)] for marks in lists]

    def _value(self, cell: str) -> Any:
        match value := cell if self._columns.keeps(cell) else parse_literal(cell):
            case {"choices": list() as inner} | {"cats": dict() as inner}:  # Label Studio and spaCy
                return inner
        return value

    def _names(self, row: Row) -> list[str] | None:
        if names := self._parsed.get(cell := row.cell(self._column)):
            return names
        if row.lacks(self._column) or not self._table.text(row, self._column).strip("\u200b "):
            return None
        return self._parsed.setdefault(cell, self._parse(row))

    def _parse(self, row: Row) -> list[str] | None:
        value = self._value(row.cell(self._column))
        if isinstance(value, dict):
            if not value:
                return None
            marks = {name: truth(cell_text(mark)) for name, mark in value.items()}
            value = [value] if None in marks.values() else [name for name, mark in marks.items() if mark]
        elif not isinstance(value, list):
            separator = self._columns.label_separator
            value = value.split(separator) if separator and not self._columns.keeps(value) else [value]
        if any(isinstance(item, list | dict) for item in value):
            problem = f"{self._table.describe(self._column)} holds more than names of classes."
            raise self._table.error(row, f"{problem} If they are spans of the text, the task is tag.")
        names = list(filter(None, map(cell_text, value)))
        return None if value and not names else names


class MarkCells:
    """A row's classes as a mark in a column for each. If every row has just one mark, each has one label."""

    what = "mark in a column of classes"
    listed = False

    def __init__(self, table: Table, columns: list[int], known: Collection[str]) -> None:
        self._table, self._columns = table, columns
        names = [(table.names[column] if table.names else "") or str(column + 1) for column in columns]
        within = names[0].partition(".")[0] + "."  # the object that the keys came from, as in `cats.delay`
        if all(name.startswith(within) and name not in known for name in names):
            names = [name.removeprefix(within) for name in names]
        self._names = names
        self._writes_no = any(truth(row.cell(column)) is False for row in table.rows for column in columns)

    def written(self, row: Row) -> list[str] | None:
        """The cells and the classes marked, or None if blank. Where others write 0, one blank is enough."""
        cells = self._cells(row)
        if not any(cells) or (self._writes_no and not all(cells)):
            return None
        return cells + [name for name, cell in zip(self._names, cells, strict=True) if _mark(cell)]

    def labels(self, rows: list[Row]) -> list[list[str]]:
        shared: dict[tuple[str, ...], list[str]] = {}
        return [shared.setdefault(tuple(names), names) for names in map(self._marked, rows)]

    def _cells(self, row: Row) -> list[str]:
        return ["" if row.lacks(column) else self._table.text(row, column) for column in self._columns]

    def _marked(self, row: Row) -> list[str]:
        marks = list(map(_mark, self._cells(row)))
        if None in marks:
            column = self._columns[marks.index(None)]
            problem = f"{self._table.describe(column)} holds something other than 0 and 1."
            raise self._table.error(row, f"{problem} {how_to_skip(row.cell(column))}")
        return [name for name, mark in zip(self._names, marks, strict=True) if mark]


def _mark(cell: str) -> bool | None:
    return {"": False, "x": True}.get(cell.casefold(), truth(cell))
