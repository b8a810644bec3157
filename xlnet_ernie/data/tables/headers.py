"""Finding a table's header, or that it has none, below any title lines."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Container
from dataclasses import replace
from itertools import pairwise
from statistics import median

from xlnet_ernie.data.tables.names import TOKENS, is_known, normal
from xlnet_ernie.data.tables.table import MAX_COLUMNS, NUMBER, Row, Table, shorten
from xlnet_ernie.errors import FileError, UserError

log = logging.getLogger(__name__)

MAX_TITLE_ROWS = 20
_MARK = re.compile(r"(?i)[01]([.,]0)?|true|false|yes|no|[x是否]?")
_GAPS = {"na", "nan", "null", "none", "unknown"}
_NUMBER_OR_DATE = re.compile(rf"{NUMBER.pattern}|\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}([ T]\d\d?:.{{2,25}})?")


def split_header(
    table: Table,
    names: Collection[str],
    values: Container[str],
    choice: str | None,
    labelled: bool,
    of_corpus: bool = False,
) -> Table:
    """Take the header off the rows. `names` are expected in a header, and `values` only below one.

    `choice` is the user's word: the header's row, or "none". A table `of_corpus` has no flag for that.
    """
    rows = table.rows
    for row in rows:
        if len(row.cells) > MAX_COLUMNS and any(row.cells[MAX_COLUMNS:]):
            raise table.error(row, f"has more than the limit of {MAX_COLUMNS:,} columns")
    if choice is None:
        start, has_header = _find_header(table, names, values, labelled, of_corpus)
    else:
        start, has_header = _chosen_header(table, str(choice).strip().lower())
    if start:
        title = shorten(next(filter(None, rows[0].cells), ""))
        log.warning("%s: skipping what stands above line %d (%r)", table.path, rows[start].line, title)
    header, body = (rows[start], rows[start + 1 :]) if has_header else (None, rows[start:])
    if _is_one_column(rows[start:]) and not (header and normal("".join(header.cells)) in TOKENS):
        body = _with_blank_cells(header.number if header else body[0].number - 1 if start else 0, body)
    elif header:
        body = _without_repeats(table, header, body)
    table = replace(table, rows=body, names=header.cells if header else None)
    return _of_one_width(table)


def _chosen_header(table: Table, choice: str) -> tuple[int, bool]:
    if choice == "none":
        return 0, False
    if not choice.isdecimal():
        raise UserError(f"--header takes the number of a row or none, not {choice!r}")
    for index, row in enumerate(table.rows):
        if str(row.number) == choice:
            return index, True
    raise FileError(
        table.path, f"has nothing in row {choice} for --header. For no header, give --header none."
    )


def _find_header(
    table: Table, names: Collection[str], values: Container[str], labelled: bool, of_corpus: bool
) -> tuple[int, bool]:
    """The first row below any titles, and whether it is a header."""
    rows = table.rows
    if any(_lists_classes(*pair, values) for pair in pairwise(rows[: MAX_TITLE_ROWS + 2])):
        values = ()
    start = _named_header(rows, {normal(name) for name in names}, values)
    if start is not None:
        for row in rows[:start]:
            if row.filled >= rows[start].filled > 1 and _recurs(row, rows[start + 1 :]):
                problem = f"looks like data, but stands above the header on line {rows[start].line}"
                other_way = "" if of_corpus else f", or skip it with --header {rows[start].number}"
                raise table.error(row, f"{problem}. Move it{other_way}.")
        return start, True
    start = _count_titles(rows)
    first, others = rows[start], rows[start + 1 :]
    if _stands_out(first, others, values):
        advice = "" if of_corpus else " If it is data, give --header none."
        log.info("%s: taking line %d as the header.%s", table.path, first.line, advice)
        return start, True
    if not _is_data(first, others, values) and _may_have_header(table, labelled):
        if of_corpus:
            return _header_of_corpus(table, start)
        cells = shorten(", ".join(filter(None, first.cells)), 60)
        advice = f"Give --header {first.number} if it names the columns, or --header none if it is data."
        raise FileError(table.path, f"{cells!r} could be a header or a row. {advice}", first.line)
    if start and first.line == rows[start - 1].line + 1 and not rows[0].cell(0).startswith("#"):
        return 0, False  # nothing sets these lines apart, so they may be rows that lack a cell
    return start, False


def _header_of_corpus(table: Table, start: int) -> tuple[int, bool]:
    """A name such as "Customer message" is a header. Any other does no harm among the texts."""
    first = table.rows[start]
    is_name = any(len(words) <= 3 and is_known(words[-1]) for words in map(str.split, first.cells) if words)
    log.info("%s: taking line %d as %s.", table.path, first.line, "the header" if is_name else "data")
    return (start, True) if is_name else (0, False)


def _may_have_header(table: Table, labelled: bool) -> bool:
    """Lines of plain text have none. One column has no labels, which is then the fault to report."""
    if not _is_one_column(table.rows):
        return table.format != "JSON"
    declared = {".csv", ".tsv"} & {suffix.lower() for suffix in table.path.suffixes}
    return not labelled and (bool(declared) or table.format.startswith("workbook"))


def _is_one_column(rows: list[Row]) -> bool:
    column = next((n for row in rows for n, cell in enumerate(row.cells) if cell), 0)
    return all(row.filled == bool(row.cell(column)) for row in rows)


def _with_blank_cells(above: int, rows: list[Row]) -> list[Row]:
    """In one column, each blank row below the number `above` is an empty text."""
    found = []
    for row in rows:
        gaps = range(row.number - above - 1, 0, -1)
        found += [*(Row(row.line - n, ("",) * len(row.cells), place=row.number - n) for n in gaps), row]
        above = row.number
    return found


def _recurs(row: Row, others: list[Row]) -> bool:
    """Whether one of its cells comes again in its column, as a class does and a column's name doesn't."""
    unlike = (other for other in others if other.cells != row.cells)
    return any(a and a == b for other in unlike for a, b in zip(row.cells, other.cells, strict=False))


def _is_data(first: Row, others: list[Row], values: Container[str]) -> bool:
    """Whether it holds what no header does: a label, a number, a list, a repeat, or several statements."""
    cells = list(filter(None, first.cells))
    if len(cells) < 2:
        return _recurs(first, others)
    labels = any(cell in values or all(word in values for word in cell.split()) for cell in cells)
    typed = any(NUMBER.fullmatch(cell) or cell[0] + cell[-1] == "[]" for cell in cells)
    letter = all(re.fullmatch("[A-Za-z]", row.cell(len(first.cells) - 1)) for row in [first, *others])
    statements = sum(cell[-1] in ".!。！" or len(cell) > 200 for cell in cells) > 1
    copies = Counter(row.cells for row in others)
    repeats = len(set(cells)) < len(cells) or (first.cells in copies and len(copies) < len(others) / 2)
    return labels or typed or letter or statements or repeats or _recurs(first, others)


def _lists_classes(row: Row, below: Row, values: Container[str]) -> bool:
    """A header over a column of marks for each class is the one place where `values` are names."""
    marks = [below.cell(column) for column, cell in enumerate(row.cells) if cell in values]
    return len(marks) > 1 and all(mark not in values and _MARK.fullmatch(mark) for mark in marks)


def _named_header(rows: list[Row], names: set[str], values: Container[str]) -> int | None:
    """The row near the top with the most column names, if what stands above it can be a title."""
    best, most = None, 0
    wide = _usual_filled(rows) > 1
    for index, row in enumerate(rows[: MAX_TITLE_ROWS + 1]):
        others = [other for other in rows[index + 1 : index + 1000] if other.cells != row.cells]
        found = sum(
            (is_known(cell) or (bool(cell) and normal(cell) in names))
            and cell not in values
            and not any(other.cell(column) == cell for other in others)  # a class may be called "question"
            for column, cell in enumerate(row.cells[:MAX_COLUMNS])
        )
        reads_as_data = any(cell in values or NUMBER.fullmatch(cell) or len(cell) > 60 for cell in row.cells)
        if found == 1 and not names and (reads_as_data or _recurs(row, others)):
            continue
        below_title = found > 1 or all(above.filled < row.filled for above in rows[:index])
        if found > most and below_title and (row.filled > 1 or len(row.cells) > 1 or not wide):
            best, most = index, found
    return best


def _count_titles(rows: list[Row]) -> int:
    above_index = len(rows[0].cells) == 2 and not rows[0].cells[0]  # pandas gives its index no name
    if _usual_filled(rows) < 2 or above_index:
        return 0
    return next((index for index, row in enumerate(rows[: MAX_TITLE_ROWS + 1]) if row.filled > 1), 0)


def _usual_filled(rows: list[Row]) -> int:
    counts = sorted(row.filled for row in rows[:1000])
    return counts[len(counts) * 3 // 4]


def _stands_out(first: Row, others: list[Row], values: Container[str]) -> bool:
    """Whether a row of unfamiliar names is a header: a word above numbers, or short and no class."""
    cells = list(filter(None, first.cells))
    if len(cells) > 1 and cells == [str(number) for number in range(len(cells))]:  # pandas' default names
        return not all(NUMBER.fullmatch(cell) for row in others[:5] for cell in row.cells)
    if not others or any(cell in values or NUMBER.fullmatch(cell) or len(cell) > 100 for cell in cells):
        return False
    terse = all(len(cell) <= 30 and len(cell.split()) <= 3 and cell[-1] not in ".!。！" for cell in cells)
    lengths = [sum(map(len, row.cells)) for row in others[:1000]]
    terse = terse and sum(map(len, cells)) < median(lengths) / 2
    evidence = False
    for column, cell in enumerate(first.cells):
        counts = Counter(filter(None, (row.cell(column) for row in others if row.cells != first.cells)))
        if not cell or not counts:
            continue
        if cell in counts:
            return False
        classes = len(counts) <= counts.total() / 2 or all(value in values for value in counts)
        is_word = any(map(str.isalpha, cell)) and normal(cell) not in _GAPS
        evidence |= len(first.cells) > 1 and (
            (is_word and all(map(_NUMBER_OR_DATE.fullmatch, counts))) or (terse and classes)
        )
    return evidence


def _without_repeats(table: Table, header: Row, rows: list[Row]) -> list[Row]:
    """Files that were joined end to end repeat their header."""
    repeats = [row.line for row in rows if row.cells == header.cells]
    if repeats:
        log.warning(
            "%s, line %d: skipping the repeated header (%d in all)", table.path, repeats[0], len(repeats)
        )
    return [row for row in rows if row.cells != header.cells] if repeats else rows


def _of_one_width(table: Table) -> Table:
    """A row with cells to spare was split in the wrong place, and its columns cannot be trusted."""
    if not table.rows:
        return table
    widths = Counter(len(row.cells) for row in table.rows)
    width = len(table.names) if table.names else min(widths, key=lambda n: (n == 1, -widths[n], n))
    wider = [row for row in table.rows if any(row.cells[width:])]
    for row in wider:
        if table.names or not table.format.startswith("tab") or not _ends_in_credits(row, width):
            expected = "the header has" if table.names else "other rows have"
            advice = "A text that holds the separator needs double quotes around it."
            raise table.error(row, f"has {len(row.cells)} cells, and {expected} {width}. {advice}")
    table.warn(wider, f"the cells after column {width}, which most rows lack, are not read")
    return replace(table, rows=[replace(r, cells=r.cells[:width]) for r in table.rows]) if wider else table


def _ends_in_credits(row: Row, width: int) -> bool:
    """Names or links of a pair's sources after its two texts, as in the STS benchmark."""
    extra, texts = row.cells[width:], row.cells[max(width - 2, 0) : width]
    names = all(" " not in cell or "://" in cell for cell in extra)
    return len(extra) == 2 and names and all(" " in cell for cell in texts)
