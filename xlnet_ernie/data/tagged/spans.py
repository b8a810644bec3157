"""Entities given as offsets into a text, as spaCy, doccano, Label Studio and CLUENER write them."""

import re
from typing import Any

from xlnet_ernie.data.column_finder import Fields
from xlnet_ernie.data.offsets import Convention, Mark, Ruler, find_convention, whole_matches
from xlnet_ernie.data.reading import is_null, settle_blanks
from xlnet_ernie.data.tables.names import TAGS, TOKENS, normal, pick
from xlnet_ernie.data.tables.table import Row, Table, cell_text, parse_literal, shorten
from xlnet_ernie.data.tagged.entities import Entity, Found, is_by_character, is_tag, join_tokens
from xlnet_ernie.data.tagged.tokens import items_of

_LISTS = ("entities", "spans", "ents", "entitylist", "annotations", "mentions", "实体", *TAGS)
_STARTS = ("start", "startoffset", "startidx", "startindex", "startpos", "startchar", "begin")
_ENDS = ("end", "endoffset", "endidx", "endindex", "endpos", "endchar")
_TYPES = ("label", "labels", "type", "entitytype", "labeltype", "entitygroup", "tag", "category", "entity")
_WORDS = ("text", "entity", "word", "mention", "value")


def flat_sentences(record: Any) -> list[Any]:
    """Each tool's record as a text and a list of spans."""
    match record:
        case [str() as text, dict() as notes] if "entities" in notes or not notes:  # spaCy
            return [{"text": text, "entities": notes.get("entities")}]
        case {"annotations": [[str(), dict()], *_] as records}:  # the same, wrapped
            return [row for inner in records for row in flat_sentences(inner)]
        case {"data": dict() as data, "annotations": [*_, {"result": list() as results}]}:  # Label Studio
            values = [result.get("value") for result in results if isinstance(result, dict)]
            return [data | {"entities": [v for v in values if isinstance(v, dict) and "start" in v]}]
        case {"data": dict() as data, "annotations": []}:
            return [data | {"entities": None}]
        case {"text": str(), "label": dict() as types} if all(type(v) is dict for v in types.values()):
            return [record | {"label": _from_cluener(types)}]
        case {"tokens": [str(), *_]} | {"words": [str(), *_]}:
            return [record | {"": None}]  # alone in a file, nothing but lists would be taken for columns
        case [[str(), str()], *_] if all(map(_is_token_and_tag, record)):
            return [{"tokens": [token for token, _ in record], "tags": [tag for _, tag in record]}]
    return [record]


def _is_token_and_tag(item: Any) -> bool:
    return isinstance(item, list) and len(item) == 2 and is_tag(str(item[1]))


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
        cells = (cell for row in table.rows if (cell := row.cell(column)) != "[]" and not is_null(cell))
        value = parse_literal(next(cells, ""))
        return isinstance(value, list) and bool(value) and isinstance(value[0], list | dict)

    if fields.label is not None:
        return fields.label if holds_spans(fields.label) else None
    found = [c for c in fields.free if normal(c.name) not in TOKENS and holds_spans(c.index)]
    named = [column for name in _LISTS for column in found if normal(column.name) == name]
    found = named[:1] or found
    return fields.only(found, "list of entities", "--label") if found else None


def read_spans(
    table: Table, text: int, column: int, given: Convention | None, blanks: str | None
) -> tuple[list[Found], str]:
    """Each row's text and entities, and how the offsets count."""
    rows = settle_blanks(
        table, table.rows, lambda r: r if is_null(r.cell(column)) else None, blanks, "no entity"
    )
    by_token = table.holds_lists(text)
    if by_token:
        tokens = [items_of(table, row, text) for row in rows]
        by_character = is_by_character(token for row in tokens for token in row)
        rulers = [Ruler(*join_tokens(row, by_character)) for row in tokens]
    else:
        rulers = [Ruler(table.verbatim(row, text)) for row in rows]
    listed = [_marks(table, row, column, ruler) for row, ruler in zip(rows, rulers, strict=True)]
    marks = [mark for in_row in listed for mark in in_row]
    how = find_convention(table, marks, given)
    found = [
        Found(ruler.text, [(_entity(table, mark, how), row) for mark in in_row], row)
        for row, ruler, in_row in zip(rows, rulers, listed, strict=True)
    ]
    moved = [mark.row for mark in marks if mark.words and not mark.holds_its_words(how)]
    table.warn(moved, "an entity's offsets are wrong, and were moved to its words", "entities")
    cut = [mark.row for mark in marks if not mark.words and mark.cuts_a_word(how)]
    table.warn(cut, "an entity starts or ends inside a word, and is kept", "entities")
    scheme = f"{'token' if by_token else 'character'} spans"
    return found, scheme if how == Convention() else f"{scheme}, from offsets that are {how}"


def _entity(table: Table, mark: Mark, how: Convention) -> Entity:
    """Where a span is said to be. If its words are not there, where they must be instead."""
    place = mark.place(how)
    problem = "is not inside the text. If the file counts in another way, say how with --offsets."
    if mark.words and not mark.holds_its_words(how):
        words = r"\s*".join(map(re.escape, mark.words.split())) or re.escape(mark.words)
        places = [match.span() for match in whole_matches(words, mark.ruler.text)]
        near = [(start, end) for start, end in places if place and start < place[1] and place[0] < end]
        place = (near or places)[0] if len(near or places) == 1 else None
        problem = f"does not hold {shorten(mark.words)!r}, which the text has {len(places):,} times"
    if place is None:
        raise table.error(mark.row, f"the {mark.label} span from {mark.start} to {mark.end} {problem}")
    return Entity(*place, mark.label)


def _marks(table: Table, row: Row, column: int, ruler: Ruler) -> list[Mark]:
    value = [] if is_null(row.cell(column)) else table.value(row, column)
    items = value if isinstance(value, list) else [value]
    return [mark for item in items for mark in _typed(table, row, item, ruler)]


def _typed(table: Table, row: Row, item: Any, ruler: Ruler) -> list[Mark]:
    """A span once for each type that it is given."""
    parts, words, more = item, None, []
    if isinstance(item, dict):
        label = pick(item, _TYPES)
        first, *more = label if label and type(label) is list else [label]
        parts = [pick(item, _STARTS), pick(item, _ENDS), first]
        words = pick({key: value for key, value in item.items() if value is not label}, _WORDS)
    if isinstance(parts, list) and len(parts) >= 3 and not any(isinstance(p, list | dict) for p in parts[:3]):
        start, end, label = map(cell_text, parts[:3])
        if not start.isdecimal():
            label, start, end = start, end, label
        if start.isdecimal() and end.isdecimal() and label and len(start + end) < 20:
            words = words if isinstance(words, str) else None
            types = filter(None, (label, *map(cell_text, more)))
            return [Mark(ruler, int(start), int(end), words, row, each) for each in types]
    form = '[start, end, "TYPE"] or {"start": ..., "end": ..., "label": ...}'
    raise table.error(row, f"the entity {shorten(cell_text(item), 60)} must be like {form}")
