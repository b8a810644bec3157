"""TSV and CSV: which separator, and whether a quotation mark is syntax or text."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Container, Sequence
from itertools import pairwise
from pathlib import Path

from xlnet_ernie.data.decoding import MAX_LINE_CHARS, TextFile
from xlnet_ernie.data.tables.names import is_known
from xlnet_ernie.data.tables.table import Row, Table
from xlnet_ernie.errors import FileError

log = logging.getLogger(__name__)

SAMPLE_LINES = 300
SEPARATORS = {"\t": "tab", ";": "semicolon", "|": "bar", ",": "comma"}  # the least likely in prose first
_RULE = re.compile(r"(?=.*[|+])(?=.*---)[-+|: ]+")  # under a header in Markdown, or around a query's result
_ROW_COUNT = re.compile(r"\(\d+ rows?\)|\d+ rows? in set.*")
_NO_SEPARATOR = "\udcfe"  # a lone surrogate, which decoded text never holds


def read_delimited(file: TextFile, may_be_plain: bool, values: Container[str]) -> Table:
    """With `may_be_plain`, a file that does not say it is a table is a text per line, commas and all.

    It says so by its suffix, by tabs, by a header, or by one of `values` in a cell of every line.
    """
    lines = list(file.lines())
    suffixes = {suffix.lower() for suffix in file.path.suffixes[-2:]}
    is_table = not may_be_plain or bool(suffixes & {".csv", ".tsv"}) or _holds(lines, values)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARS))
    if lines and all("_!_" in line for line in lines[:SAMPLE_LINES] if line.strip()) and "_!_" in lines[0]:
        return Table(file.path, "'_!_'-separated text", _split(lines, "_!_"))  # Toutiao's news
    if lines and (declared := re.fullmatch(r'"?sep=([^"])"?', lines[0])):  # Excel's hint
        separator, lines[0] = declared[1], ""
    else:
        separator = _find_separator(lines[:SAMPLE_LINES], is_table, suffixes)
    if separator == "|" and any(map(_RULE.fullmatch, lines[:SAMPLE_LINES])):
        lines = ["" if _RULE.fullmatch(line) or _ROW_COUNT.fullmatch(line) else line for line in lines]
    if separator:
        name = SEPARATORS.get(separator, repr(separator))
        return Table(file.path, f"{name}-separated text", _parse(file.path, lines, separator))
    if is_table:
        rows = _parse(file.path, lines, _NO_SEPARATOR) if ".csv" in suffixes else _split(lines, _NO_SEPARATOR)
        return Table(file.path, "one column of text", _with_empty_cells(rows, lines))
    while lines and not lines[-1].strip():
        lines.pop()
    rows = [Row(number, [line.strip()]) for number, line in enumerate(lines, 1)]
    return Table(file.path, "a text per line", rows, names=("text",))


def _with_empty_cells(rows: list[Row], lines: list[str]) -> list[Row]:
    """In one column, CSV writers spell an empty text as "". Without it, answers would shift up a row."""
    filled = {row.line + n for row in rows for n in range(row.cells[0].count("\n") + 1)}
    numbers = range(rows[0].line + 1, len(lines) + 1) if rows else ()
    empty = [Row(n, [""]) for n in numbers if lines[n - 1] == '""' and n not in filled]
    return sorted(rows + empty)


def _holds(lines: list[str], values: Container[str]) -> bool:
    rows = [re.split("[,;|]", line) for line in lines[:SAMPLE_LINES] if line.strip()][1:]
    return bool(rows) and all(
        len(row) > 1 and any(cell.strip('" ') in values for cell in row) for row in rows
    )


def _find_separator(lines: list[str], is_table: bool, suffixes: set[str]) -> str:
    """The separator that gives a known header, or else the most rows of one width; "" for none."""
    first = next((line.strip('" ') for line in lines if line.strip()), "")
    scores = {}
    for separator in SEPARATORS:
        reader = csv.reader(map(_for_csv, lines), delimiter=separator)
        try:
            cells = [line.split("\t") for line in lines] if separator == "\t" else list(reader)
        except csv.Error:
            continue
        rows = [[cell.strip('" ') for cell in row] for row in cells if "".join(row).strip()]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        if not widths:
            continue
        header = _has_header(rows, 20 if is_table else 1)
        regular = max(widths.values()) / len(rows)
        if separator == "\t" and (header or (widths.total() > len(rows) / 2 and not is_known(first))):
            return separator
        # Where every line of a .csv has the separator, uneven rows are a fault to report.
        likely = regular > (0.9 if ".tsv" in suffixes else 0.5) or (
            ".csv" in suffixes and widths.total() == len(rows)
        )
        if header or (is_table and likely and not is_known(first)):
            scores[separator] = (header, round(regular, 1))
    return max(scores, key=scores.__getitem__, default="")


def _has_header(rows: list[list[str]], depth: int) -> bool:
    """Two known names in an early row, or one among short cells in the first."""
    first = rows[0]
    short = len(first) > 1 and all(len(cell.split()) <= 2 for cell in first)
    return (short and any(map(is_known, first))) or any(sum(map(is_known, row)) > 1 for row in rows[:depth])


def _parse(path: Path, lines: list[str], separator: str) -> list[Row]:
    literal = _split(lines, separator)
    if not any(cell.startswith('"') for row in literal for cell in row.cells):
        return literal
    try:
        quoted = _unquote(path, lines, separator)
    except FileError:
        if separator == "\t":
            rows = _with_backslashes(path, lines, separator) if _quotes_a_column(literal) else []
            return rows if len(rows) == len(literal) and _is_regular(rows) else literal
        for rows in (_with_backslashes(path, lines, separator), _line_by_line(path, lines, separator)):
            if rows and _is_regular(rows):
                return rows
        raise
    swallowed = _first_swallowed(quoted, literal)
    quotes_all = all(lines[row.line - 1].startswith('"') for row in quoted)
    if separator == "\t" and not quotes_all:
        # A CSV writer would have quoted every cell with a mark in it. GLUE's files quote nothing.
        bare_marks = any('"' in cell and cell[0] != '"' for row in literal for cell in row.cells)
        return (
            literal
            if swallowed or (bare_marks and len(quoted) == len(literal) and _is_regular(literal))
            else quoted
        )
    if swallowed:
        log.warning(
            "%s, line %d: looks like a row, but quotes make it part of the one above", path, swallowed
        )
    return quoted


def _quotes_a_column(rows: list[Row]) -> bool:
    """Whether every cell of some column, below any header, stands in quotation marks."""
    columns = zip(*(row.cells for row in rows[1:]), strict=False)
    return any(all(len(cell) > 1 and cell[0] == cell[-1] == '"' for cell in cells) for cells in columns)


def _first_swallowed(quoted: list[Row], literal: list[Row]) -> int | None:
    """The first line where quotes join lines that would each be a whole row without them."""
    starts = {row.line for row in quoted}
    for above, row in pairwise(literal):
        joined = above.line in starts and row.line not in starts
        if joined and len(above.cells) == len(row.cells) == len(quoted[-1].cells):
            return row.line
    return None


def _split(lines: Sequence[str], separator: str) -> list[Row]:
    rows = (Row(n, [cell.strip() for cell in line.split(separator)]) for n, line in enumerate(lines, 1))
    return [row for row in rows if row.filled]


def _unquote(path: Path, lines: Sequence[str], separator: str, escape: str | None = None) -> list[Row]:
    reader = csv.reader(
        map(_for_csv, lines),
        delimiter=separator,
        escapechar=escape,
        skipinitialspace=True,
        strict=True,
    )
    rows, start = [], 1
    try:
        for cells in reader:
            rows.append(Row(start, [cell.strip() for cell in cells]))
            start = reader.line_num + 1
    except csv.Error:
        problem = 'a quoted cell is not closed properly. Inside quotes, write a quotation mark as "".'
        raise FileError(path, problem, start) from None
    return [row for row in rows if row.filled]


def _for_csv(line: str) -> str:
    """The csv module refuses a lone CR, and spaces after the last closing quote."""
    trimmed = line.rstrip(" ")
    closes = trimmed.endswith('"') and not trimmed.endswith('""')
    return (trimmed if closes else line).replace("\r", " ") + "\n"


def _with_backslashes(path: Path, lines: list[str], separator: str) -> list[Row]:
    """As databases write CSV, with \\" for a quotation mark."""
    try:
        return _unquote(path, lines, separator, escape="\\")
    except FileError:
        return []


def _line_by_line(path: Path, lines: list[str], separator: str) -> list[Row]:
    """As people type CSV: quotes that make sense within their line are syntax, and the others are text."""
    rows = []
    for number, line in enumerate(lines, 1):
        try:
            found = _unquote(path, [line], separator)
        except FileError:
            found = _split([line], separator)
        rows += [row._replace(line=number) for row in found]
    return rows


def _is_regular(rows: list[Row]) -> bool:
    """Whether all rows are equally wide, after any title lines."""
    width = len(rows[-1].cells)
    first = next(index for index, row in enumerate(rows) if len(row.cells) == width)
    titles = rows[:first]
    if len(titles) > 20 or any(len(row.cells) > 1 for row in titles):
        return False
    return all(len(row.cells) == width for row in rows[first:])
