"""Texts or pairs with a number each: for regression, and for ranking."""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from xlnet_ernie.data.candidates import check_query_is_first, spread_candidates
from xlnet_ernie.data.column_finder import ColumnFinder
from xlnet_ernie.data.columns import Columns
from xlnet_ernie.data.examples import table_of_texts, texts_of
from xlnet_ernie.data.labels import how_to_skip
from xlnet_ernie.data.reading import Reading, first
from xlnet_ernie.data.skipping import in_cell, refuse_blank, without_skipped
from xlnet_ernie.data.stray_labels import refuse_total
from xlnet_ernie.data.tables import Row, Table
from xlnet_ernie.data.tables.column import truth
from xlnet_ernie.data.tables.table import shorten
from xlnet_ernie.errors import FileError

_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ",."}
_SPACED_GROUP = re.compile(r"(?<=\d)[ '’](?=\d{3}(?!\d))")


@dataclass(frozen=True, slots=True)
class Scored:
    text: str
    text_pair: str | None
    label: float | None
    line: int | None = field(default=None, compare=False)
    row: int = field(default=0, compare=False)  # its number, as a spreadsheet or an editor shows it


def read_scored(
    path: str | Path,
    columns: Columns = Columns(),  # noqa: B008 (it is frozen)
    *,
    labelled: bool = True,
    pair: bool | None = None,
    limit: int | None = None,
) -> list[Scored]:
    """Every row of a table, or the first `limit`. `pair` says whether a trained model takes two texts."""
    return open_scored(path, columns, labelled=labelled, pair=pair, limit=limit).announced()


def read_ranked(
    path: str | Path,
    columns: Columns = Columns(),  # noqa: B008 (it is frozen)
    *,
    labelled: bool = True,
    limit: int | None = None,
) -> list[Scored]:
    """Rows of a query (`text`), a candidate (`text_pair`) and its relevance."""
    return open_ranked(path, columns, labelled=labelled, limit=limit).announced()


def open_ranked(
    path: str | Path, columns: Columns, *, labelled: bool = True, limit: int | None = None
) -> Reading[Scored]:
    columns.refuse(path, "rank", "label_separator", "offsets")
    table = table_of_texts(path, columns, labelled, pair=True)
    if (spread := spread_candidates(table, columns, labelled)) is None:
        found = _reading(table, columns, labelled, True, limit, _grades)
        if not (columns.text or columns.text_pair):
            check_query_is_first(table, *found.roles["text"], *found.roles["text_pair"])
        return found
    in_order = replace(columns, text="1", text_pair="2", label=None)
    found = _reading(spread[0], in_order, labelled, True, limit, _grades)
    return replace(found, table=replace(table, left_out=found.table.left_out), roles=spread[1])


def open_scored(
    path: str | Path,
    columns: Columns,
    *,
    labelled: bool = True,
    pair: bool | None = None,
    limit: int | None = None,
) -> Reading[Scored]:
    columns.refuse(path, "regress", "label_separator", "offsets")
    if columns.blank_labels == "none":
        raise FileError(path, "--blank-labels none does not apply to regress, where each row needs a score")
    return _reading(table_of_texts(path, columns, labelled, pair), columns, labelled, pair, limit, _scores)


def _reading(
    table: Table,
    columns: Columns,
    labelled: bool,
    pair: bool | None,
    limit: int | None,
    read: Callable[[Table, list[Row], int, Columns], Sequence[float]],
) -> Reading[Scored]:
    finder = ColumnFinder(table, columns)
    label = finder.score_label() if labelled else None
    text, text_pair = finder.texts(pair)
    if label is not None:
        table = without_skipped(table, in_cell(table, label), columns)
        refuse_total(table, text, label)
    rows = first(table.rows, limit)
    scores = [None] * len(rows) if label is None else read(table, rows, label, columns)
    if labelled and pair is None and text_pair is None:
        finder.refuse_second_text(text, rows, scores)
    scored = [
        Scored(*texts, score, row.line, row.number)
        for row, texts, score in zip(rows, texts_of(table, rows, text, text_pair), scores, strict=True)
    ]
    return Reading(scored, table, {"text": [text], "text_pair": [text_pair], "label": [label]})


def _scores(table: Table, rows: list[Row], column: int, columns: Columns) -> list[float]:
    refuse_blank(table, rows, in_cell(table, column), f"score in {table.describe(column)}")
    return _numbers(table, rows, column)[: len(rows)]


def _grades(table: Table, rows: list[Row], column: int, columns: Columns) -> list[float]:
    """Counted so that a grade above 0 is relevant."""
    if columns.blank_labels != "none":
        refuse_blank(
            table, rows, in_cell(table, column), f"grade in {table.describe(column)}", "not relevant"
        )
    numbers = zip(table.rows, _numbers(table, rows, column), strict=True)
    zero = columns.not_relevant or 0
    grades = [number - zero if row.cell(column) else 0.0 for row, number in numbers]
    if not any(grade <= 0 for grade in grades):
        least = min(filter(math.isfinite, grades))
        lowest = zero + least
        problem = f'no grade says "not relevant": the lowest is {lowest:g}, so any order would be right.'
        advice = (
            f"If {lowest:g} means that, give --not-relevant {lowest:g}. If not, add irrelevant candidates."
        )
        raise table.error(table.rows[grades.index(least)], f"{problem} {advice}")
    return grades[: len(rows)]


def _numbers(table: Table, rows: list[Row], column: int) -> list[float]:
    """Of the whole table, as a limit must not change what a comma means. In `rows`, only a blank is NaN."""
    cells = [_tidy(row.cell(column)) for row in table.rows]
    point = _decimal_mark(table, [cell.removesuffix("%").strip() for cell in cells])
    scores = [_number(cell, point) for cell in cells]
    for row, score in zip(rows, scores, strict=False):
        if row.cell(column) and not math.isfinite(score):
            problem = f"{shorten(row.cell(column))!r} in {table.describe(column)} is not a number."
            some = any(map(math.isfinite, scores))
            advice = how_to_skip(row.cell(column)) if some else "For classes, the task is classify."
            raise table.error(row, f"{problem} {advice}")
    _check_one_scale(table, column, scores)
    return scores


def _check_one_scale(table: Table, column: int, scores: list[float]) -> None:
    """Beside 85%, a bare 85 or 0.85 could be either. Beside 4.5, "no" is no score."""
    found = [(row, score) for row, score in zip(table.rows, scores, strict=True) if math.isfinite(score)]
    words = [row for row, _ in found if row.cell(column).isalpha()]
    percents = [row for row, _ in found if _tidy(row.cell(column)).endswith("%")]
    bare = [row for row, score in found if percents and score and not _tidy(row.cell(column)).endswith("%")]
    graded = [row for row, score in found if score not in (0, 1)]
    for ones, others in ((percents, bare), (words, graded)):
        if ones and others:
            odd, usual = (rows[0] for rows in sorted((others, ones), key=len))
            problem = f"{odd.cell(column)!r} may not be on the scale of {usual.cell(column)!r}"
            advice = f"Write every score in {table.describe(column)} the same way."
            raise table.error(odd, f"{problem}, in row {usual.number}. {advice}")


def _tidy(cell: str) -> str:
    plain = unicodedata.normalize("NFKC", cell).lower().replace("−", "-").lstrip("'")
    said = truth(plain) if plain.isalpha() else None
    return _SPACED_GROUP.sub("", plain) if said is None else str(int(said))


def _decimal_mark(table: Table, cells: list[str]) -> str:
    """Whether "1,250" is a little over one, or over a thousand. The whole column decides."""
    with_comma = [cell for cell in cells if "," in cell]
    if not with_comma:
        return "."
    if any(cell.rfind(",") > cell.rfind(".") and not _GROUPED[","].fullmatch(cell) for cell in with_comma):
        return ","
    if any("." in cell or cell.count(",") > 1 for cell in cells):
        return "."
    if table.format.startswith("semicolon"):
        return ","
    advice = "Write the scores with a decimal point, and nothing between thousands."
    problem = f"the comma in {with_comma[0]!r} could mark decimals or thousands. {advice}"
    raise table.error(table.rows[cells.index(with_comma[0])], problem)


def _number(cell: str, point: str) -> float:
    """NaN for what is not a number."""
    if cell.endswith("%"):
        return _number(cell.rstrip("% "), point) / 100
    thousands = "," if point == "." else "."
    whole, mark, fraction = cell.partition(point)
    if _GROUPED[thousands].fullmatch(whole):
        if not mark and whole.count(".") == 1:  # 1.250 among decimal commas could be either
            return math.nan
        whole = whole.replace(thousands, "")
    try:
        return math.nan if "_" in cell else float(f"{whole}.{fraction}" if mark else whole)
    except ValueError:
        return math.nan
