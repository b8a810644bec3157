"""Ranking files with several candidates in a row, such as triplets, spread out to a row for each."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from xlnet_ernie.data.columns import Columns
from xlnet_ernie.data.fields import Fields, pick
from xlnet_ernie.data.reading import Roles
from xlnet_ernie.data.tables import Row, Table
from xlnet_ernie.data.tables.column import Column
from xlnet_ernie.data.tables.names import QUESTIONS, normal
from xlnet_ernie.data.tables.table import cell_text
from xlnet_ernie.errors import FileError

_KIND = r"(ctx|context|passage|doc|document|text|answer|sentence)?s?\d*"
_POSITIVE = re.compile(rf"pos(itive)?{_KIND}")
_NEGATIVE = re.compile(rf"(hard)?neg(ative)?{_KIND}")
_TEXT_LISTS = ("passagespassagetext", "passages", "candidates", "documents", "docs")
_GRADE_LISTS = ("passagesisselected", "labels", "label", "scores", "relevance")
_QUERIES = (*QUESTIONS, "anchor")


def spread_candidates(table: Table, columns: Columns, labelled: bool) -> tuple[Table, Roles] | None:
    """A table of query, candidate and label, and where these came from. None if a row has one candidate."""
    fields = Fields(table, columns)
    query = fields.named(_QUERIES, fields.text)
    texts = [c for c in fields.free if not c.numeric]
    good, bad = ([c for c in texts if name.fullmatch(normal(c.name))] for name in (_POSITIVE, _NEGATIVE))
    if fields.pair is None and fields.label is None:
        if not table.names and query is None and _is_triplet(table, fields.free):
            table.warn(
                table.rows[:1], "reading three texts as a query, a relevant one and an irrelevant one."
            )
            query, good, bad = fields.free[0].index, fields.free[1:2], fields.free[2:]
        if good and bad:
            grades = {column.index: "1" if column in good else "0" for column in good + bad}
            if query is None:
                others = [c for c in texts if c.wordy and c.index not in grades]
                query = fields.only(others, "query", "--text")
            return _spread(table, query, grades, None), {"text": [query], "text_pair": [*grades]}
    listed = fields.named(_TEXT_LISTS, fields.pair)
    marks = fields.named(_GRADE_LISTS, fields.label) if labelled else None
    if listed is None or not table.holds_lists(listed):
        return None
    if query is None:
        query = fields.only([c for c in fields.free if c.wordy], "query", "--text")
    roles: Roles = {"text": [query], "text_pair": [listed], "label": [marks]}
    return _spread(table, query, {listed: ""}, marks), roles


def check_query_is_first(table: Table, *pair: int | None) -> None:
    """Rows are grouped by their first text. If only the second repeats, that may be the query."""
    first, second = (Column(table, index) for index in pair if index is not None)
    if second.repeats and not first.repeats and normal(first.name) not in (*_QUERIES, "texta"):
        choices = f"{table.describe(first.index)} or {table.describe(second.index)}"
        raise FileError(table.path, f"the query could be in {choices}. Choose with --text.")


def _is_triplet(table: Table, columns: list[Column]) -> bool:
    """Three texts, of which the last two are alike in length, unlike a question, a title and a passage."""
    if len(columns) != 3 or len(table.rows[0].cells) != 3 or not all(column.wordy for column in columns):
        return False
    return 0.5 < columns[1].length / columns[2].length < 2


def _spread(table: Table, query: int, grades: dict[int, str], marks: int | None) -> Table:
    """`grades` has each column's grade, unless the column `marks` lists one for each candidate."""
    rows, left_out = [], Counter(table.left_out)
    for row in table.rows:
        found = [(text, grade) for column, grade in grades.items() for text in _texts(table, row, column)]
        if marks is not None:
            blank = marks in row.absent or not table.text(row, marks)
            given = [None] * len(found) if blank else table.value(row, marks)
            if not isinstance(given, list) or len(given) != len(found):
                raise table.error(row, f"{table.describe(marks)} must list a grade for each candidate")
            found = [(text, cell_text(grade)) for (text, _), grade in zip(found, given, strict=True)]
        rows += [Row(row.line, [table.text(row, query), *pair], row.file, place=row.place) for pair in found]
        left_out["with no candidates"] += not found
    if not rows:
        raise table.error(table.rows[0], "has no candidates, and nor has any other row")
    names = ("query", "candidate", "label")
    return replace(table, rows=rows, names=names, nested=frozenset(), left_out=dict(+left_out))


def _texts(table: Table, row: Row, column: int) -> Iterator[str]:
    value: Any = table.value(row, column) if row.cell(column) else []
    for item in value if isinstance(value, list) else [row.cell(column)]:
        text = pick(item, ("text", "passagetext", "content", "contents")) if isinstance(item, dict) else item
        if text is None or isinstance(text, list | dict):
            raise table.error(row, 'a candidate must be a text, or like {"text": ...}')
        yield cell_text(text)
