"""What every table format is read into, and what can be told about its cells and columns."""

import ast
import json
import logging
import re
import warnings
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from statistics import fmean
from typing import Any

from xlnet_ernie.data.columns import Columns
from xlnet_ernie.errors import FileError

log = logging.getLogger(__name__)

MAX_COLUMNS = 1000
SAMPLE_ROWS = 2000

NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]\d+)?")
_WORDS = re.compile(r"[^\W\d_]{2}\S{0,30}\s+\S|\s[^\W\d_]{2}|[\u2e80-\u9fff]{2}")
_AMOUNT = re.compile(r"'?[-+−]?[.,]?\d[\d.,'’\s]*([eE][-+]?\d+)?%?")
_DATE_PART = re.compile(
    r"\b(?:(?i:mon|tue|wed|thu|fri|sat|sun|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
    r"|[A-Z]{2,4}|[ap]m|at)\b|(?<=\d)(?:st|nd|rd|th)\b|[年月日时分秒]|[上下]午"
)
_TRUTH = {"true": True, "yes": True, "是": True, "false": False, "no": False, "否": False}

_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_NUMPY_CALL = re.compile(rf"({_STRING})|array\(|,\s*dtype=[^)]{{1,20}}\)|(?<=\])\)")
_NUMPY_GAP = re.compile(rf"({_STRING}|\d+)(\s+(?=['\"\d-]))?")  # NumPy prints no commas


_AS_IS, _AS_JSON = "{}", "json"  # in `Row.forms`: a cell as it was written, and a JSON list or object
_AS_SCALAR = "{0}"  # formats as `_AS_IS` does, and was a number, true, false or null

# Equal cells, such as labels, come out of these as one object and not as a copy for each row.
_shared_cell = lru_cache(4096)(str.strip)
_shared_forms = lru_cache(256)(tuple[str, ...])


class _Absent(str):
    """Reads as an empty cell, and is told from one by identity."""


ABSENT = _Absent()  # in JSON, the cell of a key that only other records have


@dataclass(slots=True, eq=False)
class Row:
    """A table is held whole, so a row is kept small."""

    line: int
    cells: tuple[str, ...]  # without space around them; a row that stops early has fewer
    forms: tuple[str, ...] = ()  # how each was written, if any differs: "{} " had a space after it
    place: int = 0  # its `number`, where that is not its line

    @property
    def number(self) -> int:
        """The row's number as a spreadsheet or an editor shows it, or its place in a JSON list."""
        return self.place or self.line

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    def lacks(self, column: int) -> bool:
        return self.cell(column) is ABSENT

    def form(self, column: int) -> str:
        return self.forms[column] if column < len(self.forms) else _AS_IS

    def original(self, column: int) -> Any:
        """A cell as the file has it: with the space around it, or as its JSON value. None if it is absent."""
        cell, form = self.cell(column), self.form(column)
        if cell is ABSENT or (form == _AS_SCALAR and not cell):
            return None
        if form == _AS_SCALAR:
            return json.loads(cell.lower().replace("inf", "Infinity"))
        return json.loads(cell) if form == _AS_JSON else form.format(cell)

    def with_value(self, column: int, value: Any) -> "Row":
        width = max(len(self.cells), column + 1)
        cells, forms = [*map(self.cell, range(width))], [*map(self.form, range(width))]
        cells[column], forms[column] = cell_text(value), _form(value)
        return Row(self.line, tuple(cells), _shared_forms(tuple(forms)), self.place)


def row_of(line: int, written: Sequence[str], place: int = 0) -> Row:
    """A row from its cells as a text file has them."""
    cells = tuple(map(_shared_cell, written))
    forms = () if cells == tuple(written) else _shared_forms(tuple(map(_form, written)))
    return Row(line, cells, forms, 0 if place == line else place)


def row_of_values(line: int, values: Sequence[Any], place: int = 0) -> Row:
    """A row from values of any type, as JSON has them."""
    cells = tuple([value if value is ABSENT else _shared_cell(cell_text(value)) for value in values])
    forms = () if cells == tuple(values) else _shared_forms(tuple(map(_form, values)))
    return Row(line, cells, forms, place)


def _form(value: Any) -> str:
    if isinstance(value, int | float | None):
        return _AS_SCALAR
    if not isinstance(value, str):
        return _AS_JSON if isinstance(value, list | dict) else _AS_IS
    return value.replace(cell, _AS_IS, 1) if (cell := value.strip()) else value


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
    files: Sequence[Path] = ()  # in a folder, the file of each `Row.line`

    def describe(self, column: int) -> str:
        """A column as a message names it."""
        if self.names and column < len(self.names) and self.names[column]:
            return repr(shorten(self.names[column]))
        example = next(filter(None, (row.cell(column) for row in self.rows)), "")
        return f"column {column + 1} ({shorten(example, 24)!r})"

    def text(self, row: Row, column: int) -> str:
        """A cell that the row must have, though it may be empty."""
        if column >= len(row.cells):
            advice = "Is it the rest of the line above, or a note? Mend or remove it."
            raise self.error(row, f"ends before {self.describe(column)}. {advice}")
        if (cell := row.cells[column]) is ABSENT:
            raise self.error(row, f"has no {self.describe(column)}")
        return cell

    def verbatim(self, row: Row, column: int) -> str:
        """A text that offsets refer to, so with the space around it. A list is its lines."""
        cell = self.text(row, column)
        if (form := row.form(column)) != _AS_JSON:
            return cell if form == _AS_IS else form.format(cell)
        lines = json.loads(cell)
        return "\n".join(lines) if isinstance(lines, list) and all(type(x) is str for x in lines) else cell

    def value(self, row: Row, column: int) -> Any:
        """A cell that may be a list or an object."""
        if column in self.nested and row.form(column) != _AS_JSON:
            return self.verbatim(row, column)
        return parse_literal(self.text(row, column))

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
        if self.files:
            return FileError(self.files[row.line - 1], problem)
        if self.by_line:
            return FileError(self.path, problem, row.line)
        return FileError(self.path, f"row {row.line}: {problem}")

    def drain(self) -> Iterator[Row]:
        """Each row in turn, which the table lets go, so that what is made of it can take its memory.

        The first rows stay, for `describe` to quote.
        """
        later = self.rows[: SAMPLE_ROWS - 1 : -1]
        del self.rows[SAMPLE_ROWS:]
        yield from self.rows
        while later:
            yield later.pop()


@dataclass(frozen=True)
class Hints:
    """What a format is told about the file that it reads."""

    columns: Columns  # the user's word
    labelled: bool  # if so, rows that a tool marks as not gold are left out
    has_columns: bool  # if not, the file may be just a text per line
    values: Container[str]  # such as a model's labels, which stand only below a header
    reshape: Callable[[Any], list[Any]] | None  # from one JSON record to the flat rows that it holds


def forget_cells() -> None:
    """Let go of the cells that were kept for sharing, which may be long texts."""
    _shared_cell.cache_clear()


def cell_text(value: object) -> str:
    """A typed value from JSON or a workbook, as a person would have typed it."""
    if isinstance(value, str):
        return value.strip()
    if value is None or value != value:  # NaN is how pandas writes a gap
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return str(value).strip()


def shorten(text: str, length: int = 40) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."


class Column:
    """What one column looks like, from rows spread over the whole table."""

    def __init__(self, table: Table, index: int) -> None:
        rows = table.rows[:: len(table.rows) // SAMPLE_ROWS + 1]
        self.index, self.nested = index, index in table.nested
        self.name = table.names[index] if table.names else ""
        self.values = [cell for row in rows if (cell := row.cell(index))]
        self.distinct = len(set(self.values))
        self.mostly_filled = len(self.values) > len(rows) / 2
        self.length = fmean(map(len, self.values or [""]))

    @cached_property
    def numeric(self) -> bool:
        return all(map(NUMBER.fullmatch, self.values))

    @property
    def mostly_numbers(self) -> bool:
        return sum(bool(_AMOUNT.fullmatch(value)) for value in self.values) > len(self.values) / 2

    @property
    def fractional(self) -> bool:
        return self.numeric and any(float(value.replace(",", ".")) % 1 for value in self.values)

    @cached_property
    def binary(self) -> bool:
        """Nearly all 0 and 1, so that a faulty cell is named and does not hide its column."""
        return bool(self.values) and fmean(truth(value) is not None for value in self.values) >= 0.9

    @property
    def codes(self) -> bool:
        """Years, or whole numbers padded with zeros: they name things, and measure nothing."""
        padded = any(re.fullmatch(r"0\d+", value) for value in self.values)
        years = all(re.fullmatch(r"(19|20)\d\d[a-z]*", value) for value in self.values)
        return years or (padded and not self.fractional)

    @property
    def stamps(self) -> bool:
        """Dates, times or serial codes: they tell rows apart, and say nothing about them."""
        return not self.wordy and all(re.search(r"\d", value) for value in self.values)

    @property
    def counts_up(self) -> bool:
        """Whole numbers that only rise, as the numbers of rows do."""
        numbers = [int(value) for value in self.values if value.isdecimal() and len(value) < 20]
        return len(numbers) == len(self.values) > 2 and numbers == sorted(set(numbers))

    @cached_property
    def wordy(self) -> bool:
        """Mostly several words, and so not ids, dates or one-word classes."""
        wordy = sum(bool(_WORDS.search(_without_date(value[:200]))) for value in self.values)
        return not self.nested and self.mostly_filled and wordy >= len(self.values) / 2

    @property
    def brief(self) -> bool:
        """Short enough to be the names of classes."""
        return not self.wordy or (self.length <= 25 and self.distinct <= 100)

    @property
    def repeats(self) -> bool:
        return self.distinct <= 0.7 * len(self.values)


def truth(cell: str) -> bool | None:
    """What a cell says if it is 0 or 1 in any spelling, or a word such as `no`."""
    if NUMBER.fullmatch(cell):
        return {0.0: False, 1.0: True}.get(float(cell.replace(",", ".")))
    return _TRUTH.get(cell.casefold())


def _without_date(value: str) -> str:
    """Nothing, for a value like `Mon Apr 06 22:19:45 PDT 2009`."""
    is_date = len(value) <= 40 and re.search(r"\d{4}|\d:\d\d", value)
    return "" if is_date and not any(map(str.isalpha, _DATE_PART.sub("", value))) else value


def parse_literal(cell: str) -> Any:
    """The list or object that a cell spells, or else the cell."""
    if cell[:1] + cell[-1:] not in ("[]", "{}"):
        return cell
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        plain = _NUMPY_CALL.sub(lambda match: match[1] or "", cell)
        plain = _NUMPY_GAP.sub(lambda match: match[1] + ("," if match[2] else ""), plain)
    try:
        with warnings.catch_warnings(action="ignore"):  # about backslashes
            return json.loads(json.dumps(ast.literal_eval(plain)))  # tuples become lists
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return cell
