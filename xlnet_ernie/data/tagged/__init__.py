"""Sentences with their entities, from tokens and tags in any scheme or from spans."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from xlnet_ernie.data.column_finder import ColumnFinder, Fields
from xlnet_ernie.data.columns import AUTO, Columns, NoLabelsError
from xlnet_ernie.data.labels import settle_spellings
from xlnet_ernie.data.offsets import parse_offsets
from xlnet_ernie.data.reading import Reading, Roles, announcing, first, is_null, settle_blanks
from xlnet_ernie.data.tables.formats import read_table
from xlnet_ernie.data.tables.names import TEXTS, TOKENS, normal
from xlnet_ernie.data.tables.table import Row, Table
from xlnet_ernie.data.tagged.conll import CONLL, read_conll, read_slashed
from xlnet_ernie.data.tagged.entities import Entity, Found, TagCells, Tagged, Token, from_tokens
from xlnet_ernie.data.tagged.spans import find_spans, flat_sentences, read_spans
from xlnet_ernie.data.tagged.tokens import (
    Sentences,
    find_inner,
    find_tags,
    items_of,
    layer_in,
    sentences_across,
    sentences_down,
    tags_of,
    unstacked,
    with_tag_names,
)
from xlnet_ernie.errors import FileError

__all__ = ["Entity", "Tagged", "open_tagged", "read_tagged"]

_NOTHING = "no entity"


def open_tagged(
    path: str | Path,
    columns: Columns = AUTO,
    *,
    labelled: bool = True,
    known_labels: Sequence[str] | None = None,
    limit: int | None = None,
) -> Reading[Tagged]:
    """Every sentence, or the first `limit`. A type outside `known_labels` is an error.

    Tokens are joined as a server would see them: with spaces in English, and without in Chinese.
    """
    columns.refuse(path, "tag", "text_pair", "skip_labels", "label_separator")
    table = read_table(
        path,
        columns,
        labelled=labelled,
        has_columns=labelled or bool(columns.text or columns.label),
        values=TagCells(),
        reshape=flat_sentences,
        own_formats=[read_slashed, read_conll],
    )
    found, roles, scheme = _read_layout(table, columns, labelled)
    found = first(found, limit)
    table.warn([sentence.row for sentence in found if not sentence.text.strip()], "the text is empty")
    written = [(row, entity.label) for sentence in found for entity, row in sentence.entities]
    spellings = settle_spellings(table, written, known_labels, columns)
    left_out: list[Row] = []
    rows = [
        Tagged(sentence.text, _trimmed(sentence, spellings, left_out), sentence.row.line, sentence.row.number)
        for sentence in found
    ]
    table.warn(left_out, "a span holds nothing but space, and is left out", "entities")
    return Reading(rows, table, roles, {"scheme": scheme} if labelled else {})


read_tagged = announcing(open_tagged)


def _read_layout(table: Table, columns: Columns, labelled: bool) -> tuple[list[Found], Roles, str]:
    given = parse_offsets(columns.offsets)
    columns, inner = _chosen_layers(table, columns)
    fields = Fields(table, columns)
    fields.unused = [column for column in fields.unused if column.index not in inner]
    spans = find_spans(fields)
    if spans is not None and inner:
        raise FileError(table.path, "--label takes several columns of tags, but only one of spans")
    tags = find_tags(fields) if spans is None else None
    if labelled and spans is None and tags is None:
        error = fields.error("has no tags or entities", "If it does, name their column with --label.")
        raise NoLabelsError(error.path, error.problem)
    if labelled and tags is not None and fields.label is None:
        inner = find_inner(fields, tags)
    if down := spans is None and _has_a_token_per_row(fields, tags):
        sentences, roles = sentences_down(fields, tags if labelled else None)
        rows = [sentence[0].row for sentence in sentences]
    else:
        text = _find_text(fields, columns, spans, tags)
        rows, roles = table.rows, {"text": [text]}
        if labelled and spans is not None:
            rows = settle_blanks(
                table,
                rows,
                lambda row: row if is_null(row.cell(spans)) else None,
                columns.blank_labels,
                _NOTHING,
            )
            found, scheme = read_spans(table, rows, text, spans, given)
            return found, roles | {"label": [spans]}, scheme
        if labelled and tags is not None:
            sentences = sentences_across(table, text, tags)
        elif table.holds_lists(text) or any("\x02" in row.cell(text) for row in rows):
            sentences = [[Token(token, "O", row) for token in items_of(table, row, text)] for row in rows]
        else:
            return [Found(table.verbatim(row, text), [], row) for row in rows], roles, ""
    sentences, rows = _without_blanks(table, sentences, rows, columns.blank_labels)
    layers = [sentences, *(layer_in(table, sentences, column, down) for column in inner if labelled)]
    (found, scheme), *others = (
        from_tokens(table, with_tag_names(table, flat), rows) for layer in layers for flat in unstacked(layer)
    )
    for layer, _ in others:
        for sentence, more in zip(found, layer, strict=True):
            sentence.entities.extend(more.entities)
    return found, roles | {"label": [tags, *inner] if labelled else []}, scheme


def _chosen_layers(table: Table, columns: Columns) -> tuple[Columns, list[int]]:
    """`--label 2,3` as the choice of its first column, and the others."""
    if "," not in (label := str(columns.label or "")) or label.strip() in (table.names or ()):
        return columns, []
    outer, *others = (replace(columns, label=part) for part in label.split(","))
    return outer, [column for each in others if (column := Fields(table, each).label) is not None]


def _without_blanks(
    table: Table, sentences: Sentences, rows: list[Row], choice: str | None
) -> tuple[Sentences, list[Row]]:
    """A sentence with a blank tag is left out whole, or the tag is read as O."""
    kept = settle_blanks(
        table,
        list(zip(sentences, rows, strict=True)),
        lambda pair: next((token.row for token in pair[0] if is_null(token.tag)), None),
        choice,
        _NOTHING,
    )
    filled = [[t._replace(tag="O") if is_null(t.tag) else t for t in tokens] for tokens, _ in kept]
    return filled, [row for _, row in kept]


def _has_a_token_per_row(fields: Fields, tags: int | None) -> bool:
    table = fields.table
    if table.format == CONLL:
        return True
    short = [c for c in fields.free if c.length < 12 and not table.holds_lists(c.index)]
    named = any(normal(column.name) in TOKENS for column in short)
    if tags is None or (not named and any(c.wordy and c not in short for c in fields.free)):
        return named
    cells = list(islice((row for row in table.rows if not is_null(row.cell(tags))), 200))
    return not table.holds_lists(tags) and all(len(tags_of(table, row, tags)) == 1 for row in cells)


def _find_text(fields: Fields, columns: Columns, spans: int | None, tags: int | None) -> int:
    """Spans count characters of a text if there is one, and tags follow the tokens if there are any."""
    names = (*TOKENS, *sorted(TEXTS[0])) if tags is not None else (*sorted(TEXTS[0]), *TOKENS)
    if (text := fields.named(names, fields.text)) is not None:
        return text
    if lists := [c for c in fields.free if fields.table.holds_lists(c.index) and not c.name]:
        return fields.only(lists, "text", "--text")
    label = tags if spans is None else spans
    others = columns if label is None else replace(columns, label=str(label + 1))
    return ColumnFinder(fields.table, others).texts(pair=False)[0]


def _trimmed(sentence: Found, spellings: dict[str, str], left_out: list[Row]) -> tuple[Entity, ...]:
    """Each entity once, without space at its ends, and an outer one before those inside it."""
    kept = set()
    for entity, row in sentence.entities:
        words = sentence.text[entity.start : entity.end]
        start, end = entity.end - len(words.lstrip()), entity.start + len(words.rstrip())
        if start >= end:
            left_out.append(row)
        else:
            kept.add(Entity(start, end, spellings[entity.label]))
    return tuple(sorted(kept, key=lambda entity: (entity.start, -entity.end, entity.label)))
