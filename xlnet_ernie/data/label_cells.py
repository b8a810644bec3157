"""How a row's classes are written: in one cell, or as a mark in a column for each class."""

from collections.abc import Collection
from typing import Any

from xlnet_ernie.data.columns import Columns
from xlnet_ernie.data.labels import how_to_skip
from xlnet_ernie.data.tables import Row, Table
from xlnet_ernie.data.tables.column import truth
from xlnet_ernie.data.tables.literals import parse_literal
from xlnet_ernie.data.tables.table import cell_text


class LabelCells:
    """A name, names with a separator, a list, or an object. One column may mix them."""

    def __init__(self, table: Table, column: int, columns: Columns) -> None:
        self._table, self._column, self._columns = table, column, columns
        self.what = f"label in {table.describe(column)}"
        self._parsed: dict[str, list[str] | None] = {}  # by cell, since labels repeat
        self.listed = any(isinstance(self._value(row), list) for row in table.rows)

    def written(self, row: Row) -> list[str] | None:
        """The cell and the names in it, or None if it is blank. An empty list is not."""
        names = self._names(row)
        return None if names is None else [row.cell(self._column), *names]

    def labels(self, rows: list[Row]) -> list[list[str]]:
        lists = [self._names(row) or [] for row in rows]
        filled = [(row, names) for row, names in zip(rows, lists, strict=True) if names]
        if not self.listed or not all(truth(name) is not None for _, names in filled for name in names):
            return lists
        # Were 0 and 1 the classes, no list would repeat one, nor would every list have both.
        if uneven := [row for row, names in filled if len(names) != len(filled[0][1])]:
            if any(len(set(names)) < len(names) for _, names in filled):
                raise self._table.error(
                    uneven[0], f"must list {len(filled[0][1])} marks, as the first row does"
                )
            return lists
        if not filled or len(filled[0][1]) == 1:
            return lists
        problem = "reading lists of 0 and 1 as a mark for each class, and numbering these from 0."
        self._table.warn(rows[:1], problem)
        return [[str(place) for place, mark in enumerate(marks) if truth(mark)] for marks in lists]

    def _value(self, row: Row) -> Any:
        cell = row.cell(self._column)
        match value := cell if self._columns.keeps(cell) else parse_literal(cell):
            case {"choices": list() as inner} | {"cats": dict() as inner}:  # Label Studio and spaCy
                return inner
        return value

    def _names(self, row: Row) -> list[str] | None:
        if self._column in row.absent or not self._table.text(row, self._column).strip("\u200b "):
            return None
        if (cell := row.cell(self._column)) not in self._parsed:
            self._parsed[cell] = self._parse(row)
        return self._parsed[cell]

    def _parse(self, row: Row) -> list[str] | None:
        value = self._value(row)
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
    """If every row has just one mark, each has one label."""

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
        return [self._marked(row) for row in rows]

    def _cells(self, row: Row) -> list[str]:
        return ["" if column in row.absent else self._table.text(row, column) for column in self._columns]

    def _marked(self, row: Row) -> list[str]:
        marks = list(map(_mark, self._cells(row)))
        if None in marks:
            column = self._columns[marks.index(None)]
            problem = f"{self._table.describe(column)} holds something other than 0 and 1."
            raise self._table.error(row, f"{problem} {how_to_skip(row.cell(column))}")
        return [name for name, mark in zip(self._names, marks, strict=True) if mark]


def _mark(cell: str) -> bool | None:
    return {"": False, "x": True}.get(cell.casefold(), truth(cell))
