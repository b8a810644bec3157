"""TSV and CSV: which separator, and whether a quotation mark is syntax or text."""

import csv
import re
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from xlnet_ernie.data.decoding import MAX_LINE_CHARS, TextFile
from xlnet_ernie.data.tables.headers import NUMBER
from xlnet_ernie.data.tables.names import is_known
from xlnet_ernie.data.tables.table import MAX_COLUMNS, Row, Table, row_of
from xlnet_ernie.errors import FileError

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
        table = _separated(file.path, ["", *lines[1:]], declared[1])
        return replace(table, rows=[row._replace(place=row.number - 1) for row in table.rows])
    if separator := _find_separator(lines[:SAMPLE_LINES], is_table, suffixes):
        return _separated(file.path, lines, separator)
    if is_table:
        rows = _parse(file.path, lines, _NO_SEPARATOR) if ".csv" in suffixes else _split(lines, _NO_SEPARATOR)
        return Table(file.path, "one column of text", _with_last_cell(rows, lines))
    while lines and not lines[-1].strip():
        lines.pop()
    rows = [Row(number, [line.strip()]) for number, line in enumerate(lines, 1)]
    return Table(file.path, "a text per line", rows, names=("text",))


def _separated(path: Path, lines: list[str], separator: str) -> Table:
    if separator == "|" and any(map(_RULE.fullmatch, lines[:SAMPLE_LINES])):
        lines = ["" if _RULE.fullmatch(line) or _ROW_COUNT.fullmatch(line) else line for line in lines]
    name = SEPARATORS.get(separator, repr(separator))
    rows = _parse(path, lines, separator)
    if all(row.values and row.values[1].startswith(" ") for row in rows if len(row.cells) > 1):
        rows = [row._replace(values=()) for row in rows]  # space after each separator is not part of a text
    return Table(path, f"{name}-separated text", rows)


def _with_last_cell(rows: list[Row], lines: list[str]) -> list[Row]:
    """In one column, CSV writers spell an empty text as "". No later row shows that the last one is there."""
    end = rows[-1].line + rows[-1].cells[0].count("\n") if rows else len(lines)
    empty = [line for line in range(end + 1, len(lines) + 1) if lines[line - 1] == '""']
    return rows + [Row(line, [""], place=rows[-1].number + line - end) for line in empty[-1:]]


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
        if (header and (is_table or likely)) or (is_table and likely and not is_known(first)):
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
                return _checked(path, lines, separator, rows)
        raise
    quotes_all = all(lines[row.line - 1].startswith('"') for row in quoted)
    if separator == "\t" and not quotes_all:
        # A CSV writer would have quoted every cell with a mark in it. GLUE's files quote nothing.
        bare_marks = any('"' in cell and cell[0] != '"' for row in literal for cell in row.cells)
        if _joins_rows(quoted, literal) or (
            bare_marks and len(quoted) == len(literal) and _is_regular(literal)
        ):
            return literal
    return _checked(path, lines, separator, quoted)


def _checked(path: Path, lines: list[str], separator: str, rows: list[Row]) -> list[Row]:
    """Two stray marks make valid CSV, with the rows between them inside one cell."""
    broken = [row for row in rows if any("\n" in cell and separator in cell for cell in row.cells)]
    if not broken:
        return rows
    width = len(rows[-1].cells)
    seen = [{row.cell(column) for row in rows} - {""} for column in range(min(width, MAX_COLUMNS))]
    whole = (row for row in rows if not any("\n" in cell for cell in row.cells))
    by_hand = not any(separator in cell or '""' in lines[row.line - 1] for row in whole for cell in row.cells)
    for row in broken:
        last = row.line + sum(cell.count("\n") for cell in row.cells)
        if _are_rows(row, lines[row.line - 1 : last], separator, seen, by_hand):
            problem = (
                f"a quotation mark opens a cell that runs to line {last:,}, over lines that look like rows. "
                'If the mark is text, put its cell in quotes and write it as "". '
                "If those lines are one cell, quote every cell, or save the file as .xlsx."
            )
            raise FileError(path, problem, row.line)
    return rows


def _are_rows(row: Row, lines: list[str], separator: str, seen: list[set[str]], by_hand: bool) -> bool:
    """Whether most lines of one row hold a value that is `seen` in another column, such as a label.

    Where nothing shows that a program did the quoting, it is enough that they split as rows do.
    """
    if any(f'"{separator}"' in line or '""' in line for line in lines):
        return False
    inside = next(column for column, cell in enumerate(row.cells) if "\n" in cell)
    parts = [line.split(separator) for line in lines if line.strip()]

    def fits(cells: list[str], column: int) -> bool:
        cell = cells[column if column < inside else column - len(seen)]
        numbers = by_hand and NUMBER.fullmatch(cell) and NUMBER.fullmatch(row.cell(column))
        return cell.strip() in seen[column] or bool(numbers)

    others = [column for column in range(len(seen)) if column != inside]
    fitting = sum(len(cells) >= len(seen) and any(fits(cells, n) for n in others) for cells in parts)
    tidy = all(len(cells) == len(seen) and all(cell[:1].strip() for cell in cells) for cells in parts)
    telling = len(parts) > 2 or row.cell(inside).isascii()  # Chinese prose has no space after a comma
    return fitting > max(len(parts) / 2, 1) or (by_hand and tidy and telling)


def _quotes_a_column(rows: list[Row]) -> bool:
    """Whether every cell of some column, below any header, stands in quotation marks."""
    columns = zip(*(row.cells for row in rows[1:]), strict=False)
    return any(all(len(cell) > 1 and cell[0] == cell[-1] == '"' for cell in cells) for cells in columns)


def _joins_rows(quoted: list[Row], literal: list[Row]) -> bool:
    """Whether quotes join lines that would each be a whole row without them."""
    starts = {row.line for row in quoted}
    for above, row in pairwise(literal):
        joined = above.line in starts and row.line not in starts
        if joined and len(above.cells) == len(row.cells) == len(quoted[-1].cells):
            return True
    return False


def _split(lines: Sequence[str], separator: str) -> list[Row]:
    rows = (row_of(n, line.split(separator)) for n, line in enumerate(lines, 1))
    return [row for row in rows if row.filled]


def _unquote(path: Path, lines: Sequence[str], separator: str, escape: str | None = None) -> list[Row]:
    padded = re.compile(rf'(^|{re.escape(separator)}) +"(?!"[^"])')
    reader = csv.reader(
        map(_for_csv, lines),
        delimiter=separator,
        escapechar=escape,
        skipinitialspace=any(map(padded.search, lines)),
        strict=True,
    )
    rows, start = [], 1
    try:
        for number, cells in enumerate(reader, 1):
            rows.append(row_of(start, cells, number))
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
        rows += [row._replace(line=number, place=0) for row in found]
    return rows


def _is_regular(rows: list[Row]) -> bool:
    """Whether all rows are equally wide, after any title lines."""
    width = len(rows[-1].cells)
    first = next(index for index, row in enumerate(rows) if len(row.cells) == width)
    titles = rows[:first]
    if len(titles) > 20 or any(len(row.cells) > 1 for row in titles):
        return False
    return all(len(row.cells) == width for row in rows[first:])
