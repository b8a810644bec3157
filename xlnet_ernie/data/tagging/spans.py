"""Entities given as offsets into a text, as spaCy, doccano, Label Studio and CLUENER write them."""

from typing import Any, NamedTuple

from xlnet_ernie.data.fields import Fields, pick
from xlnet_ernie.data.tables import Row, Table
from xlnet_ernie.data.tables.literals import parse_literal
from xlnet_ernie.data.tables.names import TAGS, TOKENS, normal
from xlnet_ernie.data.tables.table import cell_text, shorten
from xlnet_ernie.data.tagging.entities import AnyTag, Entity, Found, is_by_character, join_tokens
from xlnet_ernie.data.tagging.tokens import items_of

_LISTS = ("entities", "spans", "ents", "entitylist", "annotations", "mentions", "实体", *TAGS)
_STARTS = ("start", "startoffset", "startidx", "startindex", "startpos", "startchar", "begin")
_ENDS = ("end", "endoffset", "endidx", "endindex", "endpos", "endchar")
_TYPES = ("label", "labels", "type", "entitytype", "labeltype", "entitygroup", "tag", "category", "entity")
_WORDS = ("text", "entity", "word", "mention", "value")


class _Span(NamedTuple):
    start: int
    end: int
    label: str
    words: str | None  # what the file says stands there


def flat_sentences(record: Any) -> list[Any]:
    """Each tool's record as a text and a list of spans."""
    match record:
        case [str() as text, {"entities": spans}]:  # spaCy
            return [{"text": text, "entities": spans}]
        case {"annotations": [[str(), dict()], *_] as records}:  # the same, wrapped
            return [row for inner in records for row in flat_sentences(inner)]
        case {"data": dict() as data, "annotations": [*_, {"result": list() as results}]}:  # Label Studio
            values = [result.get("value") for result in results if isinstance(result, dict)]
            return [data | {"entities": [v for v in values if isinstance(v, dict) and "start" in v]}]
        case {"data": dict() as data, "annotations": []}:
            return [data | {"entities": []}]
        case {"text": str(), "label": dict() as types} if all(type(v) is dict for v in types.values()):
            return [record | {"label": _from_cluener(types)}]
        case {"tokens": [str(), *_]} | {"words": [str(), *_]}:
            return [record | {"": None}]  # alone in a file, nothing but lists would be taken for columns
        case [[str(), str()], *_] if all(_is_token_and_tag(item) for item in record):
            return [{"tokens": [token for token, _ in record], "tags": [tag for _, tag in record]}]
    return [record]


def _is_token_and_tag(item: Any) -> bool:
    return isinstance(item, list) and len(item) == 2 and item[1] in AnyTag()


def _from_cluener(types: dict[str, dict[str, Any]]) -> list[Any]:
    return [
        {"start": span[0], "end": span[1], "label": label, "text": words}
        if isinstance(span, list) and len(span) == 2
        else span
        for label, mentions in types.items()
        for words, spans in mentions.items()
        for span in (spans if isinstance(spans, list) else [spans])
    ]


def find_spans(fields: Fields) -> int | None:
    """The column whose cells are lists of spans. Lists of tags or of tokens are not."""
    table = fields.table

    def holds_spans(column: int) -> bool:
        cells = (row.cell(column) for row in table.rows if row.cell(column) not in ("", "[]"))
        value = parse_literal(next(cells, ""))
        return isinstance(value, list) and bool(value) and isinstance(value[0], list | dict)

    if fields.label is not None:
        return fields.label if holds_spans(fields.label) else None
    found = [c for c in fields.free if normal(c.name) not in TOKENS and holds_spans(c.index)]
    named = [column for name in _LISTS for column in found if normal(column.name) == name]
    found = named[:1] or found
    return fields.only(found, "list of entities", "--label") if found else None


def read_spans(table: Table, text: int, column: int) -> tuple[list[Found], str]:
    """Each row's text and entities, and how the offsets count."""
    listed = [_spans(table, row, column) for row in table.rows]
    tokens = [items_of(table, row, text) for row in table.rows] if table.holds_lists(text) else None
    by_character = is_by_character(token for row in tokens or () for token in row)
    if tokens:
        joined = [join_tokens(row, by_character) for row in tokens]
    else:
        joined = [(table.verbatim(row, text), []) for row in table.rows]
    inclusive = _ends_are_inclusive(joined, listed)
    found, moved = [], []
    for row, (words, offsets), spans in zip(table.rows, joined, listed, strict=True):
        entities = []
        for span in spans:
            start, end = _characters(span, inclusive, offsets, len(words))
            if span.words and not tokens and words[start:end] != span.words:
                places = [n for n in range(len(words)) if words.startswith(span.words, n)]
                start = min(places, key=lambda place: abs(place - span.start), default=-1)
                end = start + len(span.words)
                moved.append(row)
            if not 0 <= start < end:
                what = f"does not hold {shorten(span.words)!r}" if span.words else "is not inside the text"
                raise table.error(row, f"the {span.label} span from {span.start} to {span.end} {what}")
            entities.append((Entity(start, end, span.label), row))
        found.append(Found(words, entities, row))
    table.warn(moved, "an entity's offsets are wrong, and were moved to the nearest match", "entities")
    cut = [
        sentence.row
        for sentence in found
        for entity, _ in sentence.entities
        if _splits_word(sentence.text, entity.start) or _splits_word(sentence.text, entity.end)
    ]
    table.warn(cut, "an entity starts or ends inside a word, so its offsets may be wrong", "entities")
    table.warn(
        [row for row in table.rows if not row.cell(column)],
        "has no list of entities, and is read as having none",
    )
    return found, f"{'token' if tokens else 'character'} spans{', ends included' * inclusive}"


def _characters(span: _Span, inclusive: bool, tokens: list[tuple[int, int]], length: int) -> tuple[int, int]:
    """(0, 0) for a span outside the text."""
    end = span.end + inclusive
    if not 0 <= span.start < end <= (len(tokens) or length):
        return 0, 0
    return (tokens[span.start][0], tokens[end - 1][1]) if tokens else (span.start, end)


def _ends_are_inclusive(texts: list[tuple[str, list[tuple[int, int]]]], listed: list[list[_Span]]) -> bool:
    """The entities' own words tell. Without them, empty spans do, or spans that stop in mid-word."""
    votes = 0
    for (text, tokens), spans in zip(texts, listed, strict=True):
        for span in spans:
            start, end = span[:2]
            if span.words and not tokens:
                votes += (text[start : end + 1] == span.words) - (text[start:end] == span.words)
            elif start == end:
                votes += 1
            elif tokens:
                votes -= end == len(tokens)
            else:
                votes += 1 if _splits_word(text, end) and not _splits_word(text, end + 1) else -1
    return votes > 0


def _splits_word(text: str, at: int) -> bool:
    around = text[max(at - 1, 0) : at + 1]
    return len(around) == 2 and around.isascii() and around.isalnum()


def _spans(table: Table, row: Row, column: int) -> list[_Span]:
    items = table.value(row, column) if row.cell(column) else []
    return [_span(table, row, item) for item in (items if isinstance(items, list) else [items])]


def _span(table: Table, row: Row, item: Any) -> _Span:
    parts, words = item, None
    if isinstance(item, dict):
        label = pick(item, _TYPES)
        parts = [pick(item, _STARTS), pick(item, _ENDS), label[0] if label and type(label) is list else label]
        words = pick({key: value for key, value in item.items() if value is not label}, _WORDS)
    if isinstance(parts, list) and len(parts) >= 3 and not any(isinstance(p, list | dict) for p in parts[:3]):
        start, end, label = map(cell_text, parts[:3])
        if not start.isdecimal():
            label, start, end = start, end, label
        if start.isdecimal() and end.isdecimal() and label and len(start + end) < 20:
            return _Span(int(start), int(end), label, words if isinstance(words, str) else None)
    form = '[start, end, "TYPE"] or {"start": ..., "end": ..., "label": ...}'
    raise table.error(row, f"the entity {shorten(cell_text(item), 60)} must be like {form}")
