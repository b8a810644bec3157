"""Texts or pairs with a number each: for regression, and for ranking."""

import math
import re
import unicodedata
from dataclasses import dataclass, field, replace
from pathlib import Path

from xlnet_ernie.data.candidates import check_query_is_first, spread_candidates
from xlnet_ernie.data.column_finder import ColumnFinder
from xlnet_ernie.data.columns import Columns
from xlnet_ernie.data.examples import table_of_texts, texts_of
from xlnet_ernie.data.labels import how_to_skip, without_skipped
from xlnet_ernie.data.reading import Reading, first
from xlnet_ernie.data.tables import Row, Table
from xlnet_ernie.data.tables.column import truth
from xlnet_ernie.data.tables.table import shorten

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
    table = table_of_texts(path, columns, labelled, pair=True)
    if (spread := spread_candidates(table, columns, labelled)) is None:
        found = _reading(table, columns, labelled, True, limit)
        if not (columns.text or columns.text_pair):
            check_query_is_first(table, *found.roles["text"], *found.roles["text_pair"])
        return found
    found = _reading(spread[0], Columns("1", "2", skip_labels=columns.skip_labels), labelled, True, limit)
    return replace(found, table=table, roles=spread[1])


def open_scored(
    path: str | Path,
    columns: Columns,
    *,
    labelled: bool = True,
    pair: bool | None = None,
    limit: int | None = None,
) -> Reading[Scored]:
    return _reading(table_of_texts(path, columns, labelled, pair), columns, labelled, pair, limit)


def _reading(
    table: Table, columns: Columns, labelled: bool, pair: bool | None, limit: int | None
) -> Reading[Scored]:
    columns.refuse(table.path, "scores", "label_separator")
    finder = ColumnFinder(table, columns)
    label = finder.score_label() if labelled else None
    text, text_pair = finder.texts(pair)
    if label is not None:
        table = without_skipped(table, [label], columns.skip_labels)
    rows = first(table.rows, limit)
    scores = [None] * len(rows) if label is None else _scores(table, rows, label)
    scored = [
        Scored(*texts, score, row.line, row.number)
        for row, texts, score in zip(rows, texts_of(table, rows, text, text_pair), scores, strict=True)
    ]
    return Reading(scored, table, {"text": [text], "text_pair": [text_pair], "label": [label]})


def _scores(table: Table, rows: list[Row], column: int) -> list[float]:
    table.filled(rows, column, "score", how_to_skip(""))
    cells = [_tidy(row.cell(column)) for row in table.rows]  # a limit must not change what a comma means
    point = _decimal_mark(table, [cell.removesuffix("%").strip() for cell in cells])
    scores = [_number(cell, point) for cell in cells[: len(rows)]]
    for row, score in zip(rows, scores, strict=True):
        if not math.isfinite(score):
            problem = f"{shorten(row.cell(column))!r} in {table.describe(column)} is not a number."
            some = any(map(math.isfinite, scores))
            advice = how_to_skip(row.cell(column)) if some else "For classes, the task is classify."
            raise table.error(row, f"{problem} {advice}")
    return scores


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
