"""A document for each JSON record, with its title and annotated spans, or for each row of a table."""

import logging
import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from xlnet_ernie.data.column_finder import ColumnFinder
from xlnet_ernie.data.columns import Columns
from xlnet_ernie.data.corpora import Paragraph, Part, SpanKind, Title
from xlnet_ernie.data.corpora.wiki import clean_wiki_text
from xlnet_ernie.data.decoding import TextFile
from xlnet_ernie.data.json_records import read_json_records
from xlnet_ernie.data.tables.formats import read_table
from xlnet_ernie.data.tables.headers import UnknownHeaderError
from xlnet_ernie.errors import FileError, UserError

log = logging.getLogger(__name__)

TEXT_KEYS = ("text", "content", "contents", "body")
SPAN_KEYS: dict[str, SpanKind] = {"spans": "entity", "entities": "entity", "phrases": "phrase"}
_OFFSET = re.compile(r"-?\d{1,12}(\.0)?")
_TRIMMED_LINE = re.compile(r"\S(?:[^\n]*\S)?")

Marked = tuple[int, int, SpanKind]


def text_keys(chosen: str | None) -> tuple[str, ...]:
    return (chosen.strip().lower(),) if chosen else TEXT_KEYS


def read_records(file: TextFile, key: str | None = None) -> Iterator[Part]:
    lost = 0
    for line, record in read_json_records(file):
        try:
            title, text, spans = _fields(record, text_keys(key))
        except UserError as error:
            raise FileError(file.path, str(error), line) from None
        yield Title(title)
        lost += len(spans)
        for index, match in enumerate(_TRIMMED_LINE.finditer(text)):
            start, end = match.span()
            near = spans[bisect_left(spans, (start,)) : bisect_left(spans, (end,))]
            inside = tuple((a - start, b - start, kind) for a, b, kind in near if b <= end)
            lost -= len(inside)
            if index or match[0] != title:
                yield Paragraph(match[0], inside)
    if lost:
        log.warning("%s: left out %d annotated spans that are blank or cross a line break", file.path, lost)


def _fields(record: Any, keys: tuple[str, ...]) -> tuple[str, str, list[Marked]]:
    if isinstance(record, str):
        return "", record, []
    if not isinstance(record, dict):
        raise UserError('must be a JSON object with a "text"')
    fields = {key.strip().lower(): value for key, value in record.items()}
    key = next((key for key in keys if key in fields), None)
    if key is None:
        raise UserError(f'has no "{keys[0]}". Its keys are: {", ".join(list(record)[:20]) or "none"}.')
    text = "" if fields[key] is None else fields[key]
    if isinstance(text, list) and all(isinstance(item, str) for item in text):
        text = "\n".join(text)
    if not isinstance(text, str):
        raise UserError(f'"{key}" must be a string')
    title = str(fields.get("title") or "").strip()
    spans: set[Marked] = set()
    for name, kind in SPAN_KEYS.items():
        items = fields.get(name) or []
        if not isinstance(items, list):
            raise UserError(f'"{name}" must be a list of spans')
        spans.update(_span(item, kind, text) for item in items)
    if not spans and {"id", "url", "title"} <= fields.keys():  # WikiExtractor's --json
        title, text = clean_wiki_text(title), clean_wiki_text(text)
    return title, text, sorted(spans)


def _span(item: Any, kind: SpanKind, text: str) -> Marked:
    if isinstance(item, dict):
        start, end = item.get("start", item.get("start_offset")), item.get("end", item.get("end_offset"))
        label = item.get("kind") or item.get("label") or item.get("type")
    else:
        start, end, label, *_ = [*item, None, None, None] if isinstance(item, list) else [None] * 3
    if not (_OFFSET.fullmatch(str(start)) and _OFFSET.fullmatch(str(end))):
        raise UserError(f'a span is {{"start": 0, "end": 8}} or [0, 8, "LABEL"], not {str(item)[:60]}')
    start, end = int(float(str(start))), int(float(str(end)))
    if not 0 <= start < end <= len(text):
        raise UserError(f"the span {start} to {end} is not within the text's {len(text)} characters")
    marked = text[start:end]
    start += len(marked) - len(marked.lstrip())
    return start, start + len(marked.strip()), "phrase" if str(label).lower() == "phrase" else kind


def read_column(path: Path, text: str | None, encoding: str | None) -> Iterator[Part]:
    """A document for each cell in a table's column of texts."""
    columns = Columns(text=text, encoding=encoding)
    try:
        try:
            table = read_table(path, columns, labelled=False)
        except UnknownHeaderError:  # a column's name among the texts does no harm, and none is lost
            table = read_table(path, replace(columns, header="none"), labelled=False)
        column, _ = ColumnFinder(table, columns).texts(pair=False)
    except FileError as error:
        problem = error.problem.replace(", and --text-pair for a pair", "")
        problem = problem.replace("the model reads one text, which could be", "the text could be in")
        if "--sheet" in problem:
            problem = "has several sheets. For a corpus, save the one with the texts in a file of its own."
        raise FileError(error.path, problem, error.line) from None
    # As in SQuAD's files, where the only plain column holds the titles.
    for nested in table.nested if text is None else table.nested & {column}:
        values = (table.value(row, nested) for row in table.rows if row.cell(nested))
        items = (item for value in values if isinstance(value, list) for item in value)
        if any(isinstance(item, list | dict) for item in items):
            advice = "Name a column of plain texts with --text, or save the texts as JSON Lines."
            raise FileError(path, f"has further records inside {table.describe(nested)}. {advice}")
    for row in table.rows:
        yield Title()
        lines = map(str.strip, table.verbatim(row, column).split("\n"))
        yield from map(Paragraph, filter(None, lines))
    log.info("%s: %s rows; text from %s", path, f"{len(table.rows):,}", table.describe(column))
