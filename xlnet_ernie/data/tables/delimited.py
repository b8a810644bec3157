"""TSV and CSV: which separator, and whether a quotation mark is syntax or text."""

import csv
import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice, pairwise
from pathlib import Path

from xlnet_ernie.data.decoding import MAX_LINE_CHARS, TextFile
from xlnet_ernie.data.tables.formulas import FIRST_COLUMN, restored
from xlnet_ernie.data.tables.names import is_known
from xlnet_ernie.data.tables.table import MAX_COLUMNS, NUMBER, Hints, Row, Table, row_of
from xlnet_ernie.errors import FileError

SAMPLE_LINES = 300
SEPARATORS = {"\t": "tab", ";": "semicolon", "|": "bar", ",": "comma"}  # the least likely in prose first
_RULE = re.compile(r"(?=.*[|+])(?=.*---)[-+|: ]+")  # under a header in Markdown, or around a query's result
_ROW_COUNT = re.compile(r"\(\d+ rows?\)|\d+ rows? in set.*")
_NO_SEPARATOR = "\udcfe"  # a lone surrogate, which decoded text never holds
_BLOCK_LINES = 64


class _Lines:
    """Lines to go through several times. Joined in blocks, short ones take half the memory of a list."""

    def __init__(self, lines: Iterator[str]) -> None:
        blocks = iter(lambda: list(islice(lines, _BLOCK_LINES)), [])
        self._blocks = list(map("\0".join, blocks))  # a `TextFile` gives no NUL
        self.sample = list(islice(self, SAMPLE_LINES))

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(block.split("\0") for block in self._blocks)

    def at(self, line: int) -> str:
        block, place = divmod(line - 1, _BLOCK_LINES)
        return self._blocks[block].split("\0")[place]


def read_delimited(file: TextFile, hints: Hints) -> Table:
    """Where no columns are needed, a file that does not say it is a table is a text per line, commas and all.

    It says so by its suffix, by tabs, by a header, or by an expected value in a cell of every line.
    """
    lines = _Lines(file.lines())
    sample, suffixes = lines.sample, {suffix.lower() for suffix in file.path.suffixes[-2:]}
    is_table = hints.has_columns or hints.columns.has_header_row or bool(suffixes & {".csv", ".tsv"})
    is_table = is_table or _holds(sample, hints.values)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARS))
    if sample and "_!_" in sample[0] and all("_!_" in line for line in sample if line.strip()):
        return Table(file.path, "'_!_'-separated text", _split(lines, "_!_"))  # Toutiao's news
    if sample and (declared := re.fullmatch(r'"?sep=([^"])"?', sample[0])):  # Excel's hint
        table = _separated(file.path, _Lines(chain([""], islice(lines, 1, None))), declared[1])
        for row in table.rows:
            row.place = row.number - 1
        return table
    if separator := _find_separator(sample, is_table, suffixes):
        return _separated(file.path, lines, separator)
    if is_table:
        rows = _parse(file.path, lines, _NO_SEPARATOR) if ".csv" in suffixes else _split(lines, _NO_SEPARATOR)
        return Table(file.path, "one column of text", _with_last_cell(rows, lines))
    rows = [Row(number, (line.strip(),)) for number, line in enumerate(lines, 1)]
    while rows and not rows[-1].filled:
        rows.pop()
    return Table(file.path, "a text per line", rows, names=("text",))


def _separated(path: Path, lines: _Lines, separator: str) -> Table:
    if separator == "|" and any(map(_RULE.fullmatch, lines.sample)):
        lines = _Lines("" if _RULE.fullmatch(line) or _ROW_COUNT.fullmatch(line) else line for line in lines)
    name = SEPARATORS.get(separator, repr(separator))
    rows = _parse(path, lines, separator)
    if all(row.form(1).startswith(" ") for row in rows if len(row.cells) > 1):
        for row in rows:
            row.forms = ()  # space after each separator is not part of a text
    if rows and rows[0].cell(0) == FIRST_COLUMN:
        for index, row in enumerate(rows):
            cells = [restored(row.original(column)) for column in range(len(row.cells))]
            rows[index] = row_of(row.line, cells, row.place)
    return Table(path, f"{name}-separated text", rows)


def _with_last_cell(rows: list[Row], lines: _Lines) -> list[Row]:
    """In one column, CSV writers spell an empty text as "". No later row shows that the last one is there."""
    if not rows:
        return rows
    end = rows[-1].line + rows[-1].cells[0].count("\n")
    empty = [number for number, line in enumerate(lines, 1) if number > end and line == '""']
    return rows + [Row(line, ("",), place=rows[-1].number + line - end) for line in empty[-1:]]


def _holds(lines: list[str], values: Container[str]) -> bool:
    rows = [re.split("[,;|]", line) for line in lines if line.strip()][1:]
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


def _parse(path: Path, lines: _Lines, separator: str) -> list[Row]:
    cells = (cell for line in lines if '"' in line for cell in line.split(separator))
    if not any(cell.lstrip().startswith('"') for cell in cells):
        return _split(lines, separator)
    if separator == "\t":
        return _parse_tabs(path, lines)
    try:
        rows = _unquote(path, lines, separator)
    except FileError:
        readings = (read(path, lines, separator) for read in (_with_backslashes, _line_by_line))
        if not (rows := next((found for found in readings if found and _is_regular(found)), [])):
            raise
    return _checked(path, lines, separator, rows)


def _parse_tabs(path: Path, lines: _Lines) -> list[Row]:
    """Between tabs, quotation marks are more often text than syntax."""
    try:
        quoted = _unquote(path, lines, "\t")
    except FileError:
        quoted = None
    literal = _split(lines, "\t")
    if quoted is None:
        rows = _with_backslashes(path, lines, "\t") if _quotes_a_column(literal) else []
        return rows if len(rows) == len(literal) and _is_regular(rows) else literal
    if not all(lines.at(row.line).startswith('"') for row in quoted):
        # A CSV writer would have quoted every cell with a mark in it. GLUE's files quote nothing.
        bare_marks = any('"' in cell and cell[0] != '"' for row in literal for cell in row.cells)
        all_whole = bare_marks and len(quoted) == len(literal) and _is_regular(literal)
        if all_whole or _joins_rows(quoted, literal):
            return literal
    return _checked(path, lines, "\t", quoted)


def _checked(path: Path, lines: _Lines, separator: str, rows: list[Row]) -> list[Row]:
    """Two stray marks make valid CSV, with the rows between them inside one cell."""
    broken = [row for row in rows for cell in row.cells if "\n" in cell and separator in cell]
    if not broken:
        return rows
    width = len(rows[-1].cells)
    seen = [{row.cell(column) for row in rows} - {""} for column in range(min(width, MAX_COLUMNS))]
    whole = (row for row in rows if not any("\n" in cell for cell in row.cells))
    by_hand = not any(separator in cell or '""' in lines.at(row.line) for row in whole for cell in row.cells)
    for row in broken:
        last = row.line + sum(cell.count("\n") for cell in row.cells)
        if _are_rows(row, [*map(lines.at, range(row.line, last + 1))], separator, seen, by_hand):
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


def _split(lines: Iterable[str], separator: str) -> list[Row]:
    rows = (row_of(n, line.split(separator)) for n, line in enumerate(lines, 1))
    return [row for row in rows if row.filled]


def _unquote(path: Path, lines: Iterable[str], separator: str, escape: str | None = None) -> list[Row]:
    padded = re.compile(rf'(^|{re.escape(separator)}) +"(?!"[^"])')
    reader = csv.reader(
        map(_for_csv, lines),
        delimiter=separator,
        escapechar=escape,
        skipinitialspace=any(' "' in line and padded.search(line) for line in lines),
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


def _with_backslashes(path: Path, lines: _Lines, separator: str) -> list[Row]:
    """As databases write CSV, with \\" for a quotation mark."""
    try:
        return _unquote(path, lines, separator, escape="\\")
    except FileError:
        return []


def _line_by_line(path: Path, lines: _Lines, separator: str) -> list[Row]:
    """As people type CSV: quotes that make sense within their line are syntax, and the others are text."""
    rows = []
    for number, line in enumerate(lines, 1):
        try:
            found = _unquote(path, [line], separator)
        except FileError:
            found = _split([line], separator)
        rows += [replace(row, line=number, place=0) for row in found]
    return rows


def _is_regular(rows: list[Row]) -> bool:
    """Whether all rows are equally wide, after any title lines."""
    width = len(rows[-1].cells)
    first = next(index for index, row in enumerate(rows) if len(row.cells) == width)
    titles = rows[:first]
    if len(titles) > 20 or any(len(row.cells) > 1 for row in titles):
        return False
    return all(len(row.cells) == width for row in rows[first:])
