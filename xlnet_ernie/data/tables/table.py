"""What every table format is read into."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from xlnet_ernie.data.tables.literals import parse_literal
from xlnet_ernie.errors import FileError

log = logging.getLogger(__name__)

MAX_COLUMNS = 1000


class Row(NamedTuple):
    line: int
    cells: list[str]  # without space around them; a row that stops early has fewer
    file: Path | None = None  # in a folder, where each row is a file
    absent: tuple[int, ...] = ()  # in JSON, the columns that only other rows have
    values: Sequence[Any] = ()  # the cells as they were: in JSON, and where space was taken off
    place: int = 0  # its `number`, where that is not its line

    @property
    def number(self) -> int:
        """The row's number as a spreadsheet or an editor shows it, or its place in a JSON list."""
        return self.place or self.line

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")


@dataclass(frozen=True)
class LeftOut:
    """Stands for a JSON record that is not gold, so that the records after it keep their numbers."""

    reason: str


@dataclass(frozen=True)
class Table:
    """Rows of text cells. `names` is None until a header is found, and stays so if there is none."""

    path: Path
    format: str
    rows: list[Row]
    names: tuple[str, ...] | None = None
    nested: frozenset[int] = frozenset()  # columns whose cells are lists, kept as JSON text
    by_line: bool = True  # otherwise, rows have no lines of their own and `Row.line` counts rows
    left_out: dict[str, int] = field(default_factory=dict)  # rows that are not gold, counted by reason

    def describe(self, column: int) -> str:
        """A column as a message names it."""
        if self.names and column < len(self.names) and self.names[column]:
            return repr(shorten(self.names[column]))
        example = next(filter(None, (row.cell(column) for row in self.rows)), "")
        return f"column {column + 1} ({shorten(example, 24)!r})"

    def text(self, row: Row, column: int) -> str:
        """A cell that the row must have, though it may be empty."""
        if column in row.absent:
            raise self.error(row, f"has no {self.describe(column)}")
        if column >= len(row.cells):
            advice = "Is it the rest of the line above, or a note? Mend or remove it."
            raise self.error(row, f"ends before {self.describe(column)}. {advice}")
        return row.cells[column]

    def verbatim(self, row: Row, column: int) -> str:
        """A text that offsets refer to, so with the space around it. A list is its lines."""
        cell = self.text(row, column)
        value = row.values[column] if row.values else cell
        if isinstance(value, list) and all(isinstance(line, str) for line in value):
            return "\n".join(value)
        return value if isinstance(value, str) else cell

    def value(self, row: Row, column: int) -> Any:
        """A cell that may be a list or an object."""
        cell = self.text(row, column)
        return row.values[column] if row.values and column in self.nested else parse_literal(cell)

    def filled(self, rows: Sequence[Row], column: int, role: str, advice: str = "") -> list[str]:
        """A column's cells, of which none may be empty."""
        cells = [self.text(row, column) for row in rows]
        if "" in cells:
            problem = f"has no {role} in {self.describe(column)} (rows like this: {cells.count(''):,})"
            raise self.error(rows[cells.index("")], f"{problem}. {advice}" if advice else problem)
        return cells

    def holds_lists(self, column: int) -> bool:
        cells = [cell for row in self.rows[:100] if (cell := row.cell(column))]
        spelled = bool(cells) and all(isinstance(parse_literal(cell), list) for cell in cells)
        return spelled or column in self.nested

    def is_blank(self, column: int) -> bool:
        return all(row.cell(column) in ("", "[]") for row in self.rows)

    def warn(self, rows: Sequence[Row], problem: str, unit: str = "rows") -> None:
        """One warning for all of `rows`, if there are any, at the first."""
        if rows:
            count = "" if problem.endswith(".") else f" ({unit} like this: {len(rows):,})"
            log.warning("%s", self.error(rows[0], problem + count))

    def error(self, row: Row, problem: str) -> FileError:
        if row.file:
            return FileError(row.file, problem)
        return (
            FileError(self.path, problem, row.line)
            if self.by_line
            else FileError(self.path, f"row {row.line}: {problem}")
        )


def row_of(line: int, written: list[str], place: int = 0) -> Row:
    cells = [cell.strip() for cell in written]
    return Row(line, cells, values=() if cells == written else written, place=place)


def cell_text(value: object) -> str:
    """A typed value from JSON or a workbook, as a person would have typed it."""
    if value is None or value != value:  # NaN is how pandas writes a gap
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return str(value).strip()


def shorten(text: str, length: int = 40) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."
