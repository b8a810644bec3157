"""Tokens with a tag each, or with layers of tags: a token in each row, or a sentence in each row."""

import json
import logging
import re
from collections.abc import Sequence
from itertools import groupby, islice, pairwise
from pathlib import Path
from typing import Any

from xlnet_ernie import storage
from xlnet_ernie.data.column_finder import Fields
from xlnet_ernie.data.decoding import read_text
from xlnet_ernie.data.reading import Roles, is_null, settle_blanks
from xlnet_ernie.data.tables.names import TAGS, TOKENS, normal
from xlnet_ernie.data.tables.table import Column, Row, Table, cell_text
from xlnet_ernie.data.tagged.conll import CONLL
from xlnet_ernie.data.tagged.entities import (
    OUTSIDE,
    Found,
    Token,
    from_tokens,
    is_tag,
    look_like_tags,
    split_tag,
    stacked,
)
from xlnet_ernie.errors import FileError

log = logging.getLogger(__name__)

TAG_NAME_FILES = ("label_map.json", "label2id.json", "label.json", "labels.json", "labels.txt", "tags.txt")
LONG_SENTENCE = 1000
_SENTENCE = re.compile(r"(sentence|sent|句子)(id|idx|index|no|num|number|编号)?")
_DOCUMENT = re.compile(r"(document|doc)(id|idx|index|no|num|number)?")
_LANGUAGE = re.compile(r"[a-z]{2,3}(?:-[a-z]+)*:(.+)")  # WikiANN's en:Rome
_PLACE = re.compile(r"(.)\d{1,2}")  # Weibo NER's 北0 京1
_PHRASES = {"NP", "VP", "PP", "ADVP", "ADJP", "SBAR", "PRT"}

Sentences = list[list[Token]]


def items_of(table: Table, row: Row, column: int) -> list[str]:
    """A cell's tags or tokens: a list, or one text with \\x02 or spaces between them."""
    value = table.value(row, column)
    if isinstance(value, list):
        return [cell_text(item.get("text") if isinstance(item, dict) else item) for item in value]
    cell = row.cell(column)
    return cell.split("\x02") if "\x02" in cell else cell.split()


def tags_of(table: Table, row: Row, column: int) -> list[str]:
    """None of them for a blank cell."""
    if is_null(cell := row.cell(column)):
        return []
    if is_tag(cell):
        return [cell]
    tags = items_of(table, row, column)
    return re.findall(r"[^\s,;|]+", " ".join(tags)) if re.search("[,;|]", "".join(tags)) else tags


def all_tags(table: Table, rows: Sequence[Row], column: int) -> list[str]:
    return [tag for row in rows for tag in tags_of(table, row, column) or [""]]


def find_tags(fields: Fields) -> int | None:
    """The column of entity tags. Tags of phrases, or of entities inside others, give way to it."""
    if fields.label is not None:
        return fields.label
    table = fields.table
    if (named := fields.named(("nertags", "nertag"))) is not None and not table.is_blank(named):
        return named  # even as numbers, beside other tags that are spelled out
    rows = table.rows[:: len(table.rows) // 5000 + 1]
    found = {}
    for column in fields.free:
        tags = [tag for row in rows if row.cell(column.index) for tag in tags_of(table, row, column.index)]
        if normal(column.name) not in TOKENS and look_like_tags(tags):
            found[column] = tags
    if not found:
        named = fields.named(TAGS)
        return None if named is None or table.is_blank(named) else named
    entities = [c for c, tags in found.items() if {*tags} - OUTSIDE and not are_phrases(tags)]
    by_name = [column for name in TAGS for column in found if normal(column.name) == name]
    candidates = by_name[:1] or entities or list(found)[-1:]
    if len(candidates) > 1:
        layers = {column: all_tags(table, table.rows, column.index) for column in candidates}
        for outer in candidates:
            if all(is_inside(layers[column], layers[outer]) for column in candidates if column is not outer):
                return fields.take(outer)
        every = ",".join(str(column.index + 1) for column in candidates)
        advice = f"Choose with --label, or give --label {every} if all of them are gold."
        raise fields.error("the tag could be in", advice, candidates)
    return fields.take(candidates[0])


def are_phrases(tags: Sequence[str]) -> bool:
    types = [split_tag(tag)[1] for tag in tags if tag and tag not in OUTSIDE]
    return sum(kind in _PHRASES for kind in types) >= len(types) / 2


def is_inside(inner: Sequence[str], outer: Sequence[str]) -> bool:
    """Whether one column marks parts of another's entities, and is not a second opinion on them."""
    pairs = [(a, b) for a, b in zip(inner, outer, strict=False) if b]
    both = [(a, b) for a, b in pairs if a and a not in OUTSIDE]
    around = sum(b not in OUTSIDE for _, b in pairs)
    within = len(both) < around and not any(b in OUTSIDE for _, b in both)
    return within and (2 * len(both) < around or any(a != b for a, b in both))


def has_a_token_per_row(fields: Fields, tags: int | None) -> bool:
    table = fields.table
    if table.format == CONLL:
        return True
    short = [c for c in fields.free if c.length < 12 and not table.holds_lists(c.index)]
    named = any(normal(column.name) in TOKENS for column in short)
    if tags is None or (not named and any(c.wordy and c not in short for c in fields.free)):
        return named
    cells = list(islice((row for row in table.rows if not is_null(row.cell(tags))), 200))
    return not table.holds_lists(tags) and all(len(tags_of(table, row, tags)) == 1 for row in cells)


def sentences_down(fields: Fields, tag: int | None) -> tuple[list[list[Token]], Roles]:
    """From a token in each row. A sentence ends where its column changes, or else at a blank row."""
    table = fields.table
    token = fields.named((*TOKENS, "text"), fields.text)
    marker = next((c for c in fields.unused if _SENTENCE.fullmatch(normal(c.name))), None)
    starts = [n for n, (a, b) in enumerate(pairwise(table.rows), 1) if b.line > a.line + 1]
    if marker is None and not starts:
        marker = next((c for c in fields.unused if _numbers_sentences(table, c)), None)
    if token is None:
        words = [c for c in fields.free if c is not marker and not c.numeric]
        varied = [c for c in words if not _numbers_sentences(table, c) and c.distinct > 1]
        token = fields.only((varied or words or fields.free)[:1], "token", "--text")
    if marker:
        dividers = [marker, *(c for c in fields.unused if _DOCUMENT.fullmatch(normal(c.name)))]
        starts = sorted({start for column in dividers for start in _changes(table.rows, column.index)})
    elif not starts:
        starts = next(filter(None, (_restarts(table.rows, c) for c in fields.unused if c.index < token)), [])
    if not starts and len(table.rows) > LONG_SENTENCE:
        log.warning("%s: no blank line or sentence column divides it, so it is one sentence", table.path)
    tags = ["O" if tag is None else row.cell(tag) for row in table.rows]
    bare = _without_notes(table, [table.text(row, token) for row in table.rows])
    tokens = [Token(*parts) for parts in zip(bare, tags, table.rows, strict=True)]
    sentences = [tokens[start:end] for start, end in pairwise([0, *starts, len(tokens)])]
    return sentences, {"text": [token], "sentence": [marker.index if marker else None]}


def _without_notes(table: Table, tokens: list[str]) -> list[str]:
    """Tokens less what a file adds to every one of them."""
    notes = {"language": _LANGUAGE}
    if len({token[:1] for token in tokens if not token.isascii()}) > 2:
        notes["place in its word"] = _PLACE
    for what, pattern in notes.items():
        if len(tokens) > 4 and all(map(pattern.fullmatch, tokens)):
            log.warning("%s: removing the %s that each token has, as in %r", table.path, what, tokens[0])
            return [pattern.sub(r"\1", token, count=1) for token in tokens]
    return tokens


def _numbers_sentences(table: Table, column: Column) -> bool:
    """Whether its values come in runs, and never come back."""
    cells = [row.cell(column.index) for row in table.rows]
    runs = [cell for cell, _ in groupby(filter(None, cells))]
    return 1 < len(runs) == len(set(runs)) <= len(cells) / 2 and all(re.search(r"\d", cell) for cell in runs)


def _changes(rows: Sequence[Row], column: int) -> list[int]:
    """The rows that start a sentence. The column may be filled on those alone."""
    filled = [(index, row.cell(column)) for index, row in enumerate(rows) if row.cell(column) or not index]
    return [index for (_, before), (index, cell) in pairwise(filled) if cell != before]


def _restarts(rows: Sequence[Row], column: Column) -> list[int]:
    """Where the tokens' numbers start again."""
    cells = [row.cell(column.index) for row in rows]
    return [n for n, cell in enumerate(cells) if n and cell == cells[0]] if column.numeric else []


def sentences_across(table: Table, text: int, tag: int) -> list[list[Token]]:
    """From a sentence in each row. Text without spaces has a tag for each character."""
    sentences = []
    for row in table.rows:
        tokens, tags = items_of(table, row, text), tags_of(table, row, tag)
        tags = tags or [""] * len(tokens)
        if len(tokens) != len(tags) and not isinstance(table.value(row, text), list):
            readings = (list(table.verbatim(row, text)), list("".join(tokens)))
            tokens = next((found for found in readings if len(found) == len(tags)), tokens)
        if len(tokens) != len(tags):
            raise table.error(row, f"has {len(tokens):,} tokens and {len(tags):,} tags")
        sentences.append([Token(token, name, row) for token, name in zip(tokens, tags, strict=True)])
    return sentences


def read_tokens(
    table: Table, sentences: Sentences, rows: list[Row], inner: list[int], down: bool, blanks: str | None
) -> tuple[list[Found], str]:
    """Each sentence with the entities of its tags and of the `inner` columns, and the name of the scheme."""
    # A sentence with a blank tag is left out whole, or the tag is read as O.
    kept = settle_blanks(table, list(zip(sentences, rows, strict=True)), _blank_tag, blanks, "no entity")
    sentences = [[t._replace(tag="O") if is_null(t.tag) else t for t in tokens] for tokens, _ in kept]
    rows = [row for _, row in kept]
    layers = [sentences, *(_layer_in(table, sentences, column, down) for column in inner)]
    (found, scheme), *others = (
        from_tokens(table, _with_tag_names(table, flat), rows) for each in layers for flat in _unstacked(each)
    )
    for layer, _ in others:
        for sentence, more in zip(found, layer, strict=True):
            sentence.entities.extend(more.entities)
    return found, scheme


def _blank_tag(sentence: tuple[list[Token], Row]) -> Row | None:
    return next((token.row for token in sentence[0] if is_null(token.tag)), None)


def _with_tag_names(table: Table, sentences: list[list[Token]]) -> list[list[Token]]:
    """Tags that are numbers get their names from a file beside the data."""
    tags = {token.tag for tokens in sentences for token in tokens}
    if not (numbers := tags - {"O"}) or not all(map(str.isdecimal, numbers)) or tags == {"O", "0"}:
        return sentences
    beside = map(table.path.with_name, TAG_NAME_FILES)
    path = next((each for each in beside if storage.fetch(each) and each.is_file()), None)
    if path is None:
        advice = 'Put their names beside it in labels.json, in order: ["O", "B-PER", "I-PER", ...].'
        raise FileError(table.path, f"its tags are numbers, which don't say where entities start. {advice}")
    names = _tag_names(path) | {"O": "O"}
    log.info("%s: taking the tags' names from %s", table.path, path.name)
    for token in (token for tokens in sentences for token in tokens if token.tag not in names):
        raise table.error(token.row, f"the tag {token.tag} has no name in {path.name}")
    return [[token._replace(tag=names[token.tag]) for token in tokens] for tokens in sentences]


def _tag_names(path: Path) -> dict[str, str]:
    text = read_text(path)
    try:
        lines = [line.strip() for line in text.splitlines() if line.strip()]  # a type may hold spaces
        names: Any = json.loads(text) if path.suffix == ".json" else lines if lines[1:] else text.split()
        pairs = [(str(a), str(b)) for a, b in (enumerate(names) if type(names) is list else names.items())]
    except (ValueError, AttributeError, RecursionError):
        raise FileError(path, "must be a JSON list of tags, or an object of tags and numbers") from None
    return dict(pair if pair[0].isdecimal() else pair[::-1] for pair in pairs)


def find_inner(fields: Fields, outer: int) -> list[int]:
    """The columns of entities that lie inside those of `outer`."""
    table, found = fields.table, []
    for column in fields.free:
        named = normal(column.name).startswith(("nested", "inner"))
        if normal(column.name) in TOKENS or (column.numeric and not named):
            continue
        tags = all_tags(table, table.rows, column.index)
        marked = {*tags} - OUTSIDE - {""}
        of_entities = named or all(is_tag(tag) for tag in marked) or tags.count("O") > len(tags) / 2
        if not marked or not of_entities or are_phrases(tags):
            continue
        if named or is_inside(tags, all_tags(table, table.rows, outer)):
            found.append(fields.take(column))
    return found


def _layer_in(table: Table, sentences: Sentences, column: int, down: bool) -> Sentences:
    """The same tokens with another column's tags, where a blank is outside any entity."""
    if down:
        return [[t._replace(tag=t.row.cell(column) or "O") for t in tokens] for tokens in sentences]
    layer = []
    for tokens in sentences:
        tags = (tags_of(table, tokens[0].row, column) if tokens else []) or [""] * len(tokens)
        if len(tags) != len(tokens):
            problem = f"has {len(tokens):,} tokens and {len(tags):,} tags in {table.describe(column)}"
            raise table.error(tokens[0].row, problem)
        layer.append([token._replace(tag=tag or "O") for token, tag in zip(tokens, tags, strict=True)])
    return layer


def _unstacked(sentences: Sentences) -> list[Sentences]:
    """A layer for each tag that a token has."""
    stacks = {tag: stacked(tag) for tag in {token.tag for tokens in sentences for token in tokens}}
    if (depth := max(map(len, stacks.values()), default=1)) == 1:
        return [sentences]
    padded = {tag: [*stack, *"O" * depth] for tag, stack in stacks.items()}
    return [
        [[t._replace(tag=padded[t.tag][n]) for t in tokens] for tokens in sentences] for n in range(depth)
    ]
