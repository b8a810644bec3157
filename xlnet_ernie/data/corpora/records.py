"""A document for each record of JSON, Parquet or Arrow, with its title and spans, or for a table's cell."""

import logging
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from xlnet_ernie.data.corpora import Paragraph, Part, SpanKind, Title
from xlnet_ernie.data.corpora.cells import read_cells
from xlnet_ernie.data.corpora.wiki import clean_wiki_text
from xlnet_ernie.data.rejects import reject
from xlnet_ernie.data.tables.columnar import read_columnar_records
from xlnet_ernie.errors import FileError, UserError

log = logging.getLogger(__name__)

TEXT_KEYS = ("text", "content", "contents", "body")
SPAN_KEYS: dict[str, SpanKind] = {"spans": "entity", "entities": "entity", "phrases": "phrase"}
_OFFSET = re.compile(r"-?\d{1,12}(\.0)?")
_TRIMMED_LINE = re.compile(r"\S(?:[^\n]*\S)?")

Numbered = Iterable[tuple[int, Any]]  # records, each after its line or row
Marked = tuple[int, int, SpanKind]


def text_keys(chosen: str | None) -> tuple[str, ...]:
    return (chosen.strip().lower(),) if chosen else TEXT_KEYS


def columnar_records(path: Path, key: str | None, on_bytes: Callable[[int], None] | None = None) -> Numbered:
    """With only the columns that a document is made of."""
    wanted = {*text_keys(key), "title", *SPAN_KEYS}
    return enumerate(read_columnar_records(path, lambda name: name.strip().lower() in wanted, on_bytes), 1)


def read_records(path: Path, records: Numbered, key: str | None = None) -> Iterator[Part]:
    lost = 0
    for line, record in records:
        try:
            title, text, spans = _fields(record, text_keys(key))
        except UserError as error:
            reject(FileError(path, str(error), line))
            continue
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
        log.warning("%s: left out %d annotated spans that are blank or cross a line break", path, lost)


def read_record_texts(path: Path, records: Numbered, key: str | None = None) -> Iterator[str]:
    """Each record's text as it is written. Its other keys are not read."""
    keys = text_keys(key)
    for line, record in records:
        try:
            yield _text(record, keys)[0]
        except UserError as error:
            raise FileError(path, str(error), line) from None


def _text(record: Any, keys: tuple[str, ...]) -> tuple[str, dict[str, Any]]:
    """A record's text, and all its values under lower-case keys."""
    if isinstance(record, str):
        return record, {}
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
    return text, fields


def _fields(record: Any, keys: tuple[str, ...]) -> tuple[str, str, list[Marked]]:
    text, fields = _text(record, keys)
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
    for cell in read_cells(path, text, encoding):
        yield Title()
        yield from map(Paragraph, filter(None, map(str.strip, cell.split("\n"))))
