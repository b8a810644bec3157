"""The cells in a table's column of texts. A large file of lines is read a piece at a time."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

from xlnet_ernie.data.column_finder import ColumnFinder
from xlnet_ernie.data.columns import Columns
from xlnet_ernie.data.decoding import TextFile, open_text
from xlnet_ernie.data.json_records import has_a_record_per_line, looks_like_json
from xlnet_ernie.data.tables.columnar import columnar_pieces, is_columnar
from xlnet_ernie.data.tables.delimited import SAMPLE_LINES, read_delimited
from xlnet_ernie.data.tables.formats import read_table
from xlnet_ernie.data.tables.headers import split_header
from xlnet_ernie.data.tables.names import TEXTS, normal
from xlnet_ernie.data.tables.records import read_json_table
from xlnet_ernie.data.tables.table import SAMPLE_ROWS, Hints, Table, forget_cells
from xlnet_ernie.data.tables.workbooks import is_workbook
from xlnet_ernie.errors import FileError

log = logging.getLogger(__name__)

PIECE_CHARS = 2_000_000
MAX_CELL_LINES = 2000  # a quotation mark that is still open after these is taken for text


def read_cells(path: Path, text: str | None, encoding: str | None) -> Iterator[str]:
    columns = Columns(text=text, encoding=encoding)
    if is_columnar(path):
        tables = columnar_pieces(path, SAMPLE_ROWS)
    else:
        tables = _in_pieces(path, columns) if _is_large(path, encoding) else _whole(path, columns)
    with _about_a_corpus():
        first = next(tables)
        column, _ = ColumnFinder(first, columns).texts(pair=False)
    if text is None:
        _refuse_blank_texts(first, column)
    _refuse_inner_records(first, first.nested if text is None else first.nested & {column})
    rows = 0
    for table in chain([first], tables):
        yield from (table.verbatim(row, column) for row in table.rows)
        rows += len(table.rows)
    log.info("%s: %s rows; text from %s", path, f"{rows:,}", first.describe(column))


def _is_large(path: Path, encoding: str | None) -> bool:
    """Workbooks and single JSON values have no lines to cut at."""
    if path.stat().st_size <= PIECE_CHARS or is_workbook(path):
        return False
    with open_text(path, encoding=encoding, on_encoding=None) as file:
        return not looks_like_json(file.head) or has_a_record_per_line(file.head)


def _whole(path: Path, columns: Columns) -> Iterator[Table]:
    yield read_table(path, columns, labelled=False, of_corpus=True)


def _in_pieces(path: Path, columns: Columns) -> Iterator[Table]:
    """Each later piece is parsed below the file's opening, which settles the separator and the keys."""
    with open_text(path, encoding=columns.encoding) as file:
        lines = file.lines()
        opening = _to_end_of_row(list(islice(lines, SAMPLE_LINES)), lines)
        piece = _next_piece(lines)
        first = _parse(path, opening + piece, columns)
        if first.rows and first.names is None:
            first = split_header(first, columns.names, (), None, labelled=False, of_corpus=True)
        if not first.rows:
            raise FileError(path, "has no rows of data")
        yield first
        width, skipped = len(first.names or ()) or max(len(row.cells) for row in first.rows), len(piece)
        while piece := _next_piece(lines):
            try:
                table = _parse(path, opening + piece, columns)
            except FileError as error:
                raise FileError(path, error.problem, error.line and error.line + skipped) from None
            rows = [row for row in table.rows if row.line > len(opening) and row.cells != first.names]
            for row in rows:
                row.line += skipped
                if table.names is None and any(row.cells[width:]):
                    advice = "A text that holds the separator needs double quotes around it."
                    raise table.error(row, f"has {len(row.cells)} cells, and others have {width}. {advice}")
            yield replace(table, rows=rows, names=first.names)
            skipped += len(piece)


def _next_piece(lines: Iterator[str]) -> list[str]:
    piece, size = [], 0
    for line in lines:
        piece.append(line)
        if (size := size + len(line) + 1) > PIECE_CHARS:
            break
    return _to_end_of_row(piece, lines)


def _to_end_of_row(piece: list[str], lines: Iterator[str]) -> list[str]:
    """Outside a quoted cell, an even number of quotation marks has gone by."""
    marks, limit = sum(line.count('"') for line in piece), len(piece) + MAX_CELL_LINES
    while marks % 2 and len(piece) < limit and (line := next(lines, None)) is not None:
        piece.append(line)
        marks += line.count('"')
    return piece


def _parse(path: Path, lines: list[str], columns: Columns) -> Table:
    chunks = iter(["\n".join(lines) + "\n"])
    file = TextFile(path, chunks, misfit=lambda line: FileError(path, "is not text", line))
    hints = Hints(columns, labelled=False, has_columns=True, values=(), reshape=None)
    table = read_json_table(file, hints) or read_delimited(file, hints)
    forget_cells()
    return table


@contextmanager
def _about_a_corpus() -> Iterator[None]:
    """Errors without the flags that only labelled files have."""
    try:
        yield
    except FileError as error:
        problem = error.problem.replace(", and --text-pair for a pair", "")
        problem = problem.replace("the model reads one text, which could be", "the text could be in")
        if "--sheet" in problem:
            problem = "has several sheets. For a corpus, save the one with the texts in a file of its own."
        raise FileError(error.path, problem, error.line) from None


def _refuse_blank_texts(table: Table, found: int) -> None:
    """Where the column named as texts is blank, the one that was found instead may be anything."""
    named = [column for column, name in enumerate(table.names or ()) if normal(name) in TEXTS[0]]
    if named and all(map(table.is_blank, named)):
        advice = f" To read {table.describe(found)}, name it with --text." if found not in named else ""
        raise FileError(table.path, f"holds no text in {table.describe(named[0])}.{advice}")


def _refuse_inner_records(table: Table, columns: frozenset[int]) -> None:
    """As in SQuAD's files, where the only plain column holds the titles."""
    for column in columns:
        values = (table.value(row, column) for row in table.rows if row.cell(column))
        items = (item for value in values if isinstance(value, list) for item in value)
        if any(isinstance(item, list | dict) for item in items):
            advice = "Name a column of plain texts with --text, or save the texts as JSON Lines."
            raise FileError(table.path, f"has further records inside {table.describe(column)}. {advice}")
