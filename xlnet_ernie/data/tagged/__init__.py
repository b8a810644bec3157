"""Sentences with their entities, from tokens and tags in any scheme or from spans."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from xlnet_ernie.data.column_finder import ColumnFinder, Fields
from xlnet_ernie.data.columns import AUTO, Columns, NoLabelsError
from xlnet_ernie.data.labels import settle_spellings
from xlnet_ernie.data.offsets import parse_offsets
from xlnet_ernie.data.reading import Reading, Roles, first
from xlnet_ernie.data.tables.formats import read_table
from xlnet_ernie.data.tables.names import TEXTS, TOKENS
from xlnet_ernie.data.tables.table import Row, Table
from xlnet_ernie.data.tagged.conll import read_conll, read_slashed
from xlnet_ernie.data.tagged.entities import Entity, Found, TagCells, Tagged, Token
from xlnet_ernie.data.tagged.spans import find_spans, flat_sentences, read_spans
from xlnet_ernie.data.tagged.tokens import (
    find_inner,
    find_tags,
    has_a_token_per_row,
    items_of,
    read_tokens,
    sentences_across,
    sentences_down,
)
from xlnet_ernie.errors import FileError

__all__ = ["Entity", "Tagged", "open_tagged"]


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
    columns.check(path, "tag")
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
    if down := spans is None and has_a_token_per_row(fields, tags):
        sentences, roles = sentences_down(fields, tags if labelled else None)
        rows = [sentence[0].row for sentence in sentences]
    else:
        text = _find_text(fields, columns, spans, tags)
        rows, roles = table.rows, {"text": [text]}
        if labelled and spans is not None:
            found, scheme = read_spans(table, text, spans, given, columns.blank_labels)
            return found, roles | {"label": [spans]}, scheme
        if labelled and tags is not None:
            sentences = sentences_across(table, text, tags)
        elif table.holds_lists(text) or any("\x02" in row.cell(text) for row in rows):
            sentences = [[Token(token, "O", row) for token in items_of(table, row, text)] for row in rows]
        else:
            return [Found(table.verbatim(row, text), [], row) for row in rows], roles, ""
    layers = inner if labelled else []
    found, scheme = read_tokens(table, sentences, rows, layers, down, columns.blank_labels)
    return found, roles | {"label": [tags, *inner] if labelled else []}, scheme


def _chosen_layers(table: Table, columns: Columns) -> tuple[Columns, list[int]]:
    """`--label 2,3` as the choice of its first column, and the others."""
    if "," not in (label := str(columns.label or "")) or label.strip() in (table.names or ()):
        return columns, []
    outer, *others = (replace(columns, label=part) for part in label.split(","))
    return outer, [column for each in others if (column := Fields(table, each).label) is not None]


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
