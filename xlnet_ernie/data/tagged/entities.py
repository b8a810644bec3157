"""A text with its entities, and how tokens with a tag each become one."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from xlnet_ernie.data.tables.table import Row, Table, shorten

UNTYPED = "ENTITY"  # the type in files whose tags are just B, I and O
OUTSIDE = {"O", "o", "0", "_", "-"}

_WORD = r"[^\s,;|\x02]+"
_TYPE = rf"{_WORD}(?: (?!O\b|[BIESLUM][-_]){_WORD})*"  # "Company Name", but not the tags that follow
_PREFIXED = re.compile(rf"([BIESLUM])(?:[-_]({_TYPE}))?", re.IGNORECASE)
_SUFFIXED = re.compile(rf"({_WORD})[-_]([BIESLUM])")
_UNSPACED = re.compile("[\u2e80-\u312f\u3400-\u9fff\uf900-\ufaff\uff00-\uff9f\U00020000-\U0003ffff]")
_LATIN = re.compile("[A-Za-z0-9]{2}")


@dataclass(frozen=True, slots=True)
class Entity:
    start: int  # in characters
    end: int  # exclusive
    label: str  # the type, such as PER


@dataclass(frozen=True, slots=True)
class Tagged:
    text: str
    entities: tuple[Entity, ...]  # in order; some may lie inside others, or overlap them
    line: int | None = field(default=None, compare=False)
    row: int = field(default=0, compare=False)  # its number in the file; in CoNLL, its first line


class Token(NamedTuple):
    text: str
    tag: str
    row: Row


class Found(NamedTuple):
    """A text as a layout gives it: each entity with its row, to name in messages."""

    text: str
    entities: list[tuple[Entity, Row]]
    row: Row


def is_tag(cell: str) -> bool:
    """Whether it is surely one. A bare B or I may be a word."""
    return cell == "O" or bool(split_tag(cell)[0] and len(cell) > 2)


class TagCells:
    """As a container, every cell that holds only tags: one, or those of a sentence."""

    def __contains__(self, cell: object) -> bool:
        tags = re.split(r"[\s,;|\x02]+", str(cell))
        return is_tag(str(cell)) or all(map(is_tag, tags))


def split_tag(tag: str) -> tuple[str, str]:
    """The place in the entity ("" if the tag doesn't say) and the type: B-PER and PER-B are B and PER."""
    if match := _PREFIXED.fullmatch(tag):
        return match[1].upper(), match[2] or UNTYPED
    if match := _SUFFIXED.fullmatch(tag):
        return match[2], match[1]
    return "", tag


def stacked(tag: str) -> list[str]:
    """The tags of a token that lies in several entities, as in `I-ORG|B-LOC`."""
    parts = tag.split("|")
    return parts if parts[1:] and all(part != "O" and is_tag(part) for part in parts) else [tag]


def look_like_tags(cells: Sequence[str]) -> bool:
    """Mostly O and tags like B-PER, or else O among a few bare types."""
    counts = Counter(stacked(cell)[0] for cell in cells)
    marked = sum(n for tag, n in counts.items() if tag in ("O", "o") or split_tag(tag)[0])
    sure = sum(n for tag, n in counts.items() if is_tag(tag) or tag[:2] in ("b-", "i-"))
    few = len(counts) <= max(5, min(200, len(cells) / 4))
    return (marked > 0.8 * len(cells) and sure > 0) or (few and counts["O"] >= max(1, 0.3 * len(cells)))


def from_tokens(table: Table, sentences: list[list[Token]], rows: list[Row]) -> tuple[list[Found], str]:
    """Each sentence as one text with its entities, and the name of the scheme."""
    tags = Counter(token.tag for sentence in sentences for token in sentence)
    parts = {tag: split_tag(tag) for tag in tags if tag not in OUTSIDE}
    placed = sum(tags[tag] for tag, (place, _) in parts.items() if place)
    if placed < sum(tags[tag] for tag in parts) / 2:
        place = "I" if tags["O"] else "S"  # with no O, as with parts of speech, each token stands alone
        parts = {tag: (place, tag) for tag in parts}
    by_character = is_by_character(token.text for sentence in sentences for token in sentence)
    found, openings = [], []
    for sentence, row in zip(sentences, rows, strict=True):
        text, spans = join_tokens([token.text for token in sentence], by_character)
        entities = []
        for start, end, label in _chunks(table, sentence, parts):
            entities.append((Entity(spans[start][0], spans[end][1], label), sentence[start].row))
            openings.append((parts[sentence[start].tag][0], sentence[start].row))
        found.append(Found(text, entities, row))
    unopened = [row for place, row in openings if place not in "BSU"]
    scheme = _scheme({place for place, _ in parts.values()}, len(unopened) > len(openings) / 2)
    if scheme.startswith("B"):
        table.warn(unopened, f"an entity starts without a B tag in {scheme}, and is kept", "entities")
    return found, scheme


def _chunks(
    table: Table, tokens: list[Token], parts: dict[str, tuple[str, str]]
) -> list[tuple[int, int, str]]:
    """The first token, last token and type of each entity. This rule, conlleval's, reads every scheme."""
    chunks: list[tuple[int, int, str]] = []
    is_open = False
    for index, token in enumerate(tokens):
        place, label = parts.get(token.tag, ("O", ""))
        if not place:
            raise table.error(token.row, f"{shorten(token.tag)!r} is not a tag like O, B-PER or I-PER")
        if place in "IMEL" and is_open and chunks[-1][2].casefold() == label.casefold():
            chunks[-1] = (chunks[-1][0], index, chunks[-1][2])
        elif place != "O":
            chunks.append((index, index, label))
        is_open = place in "BIM"
    return chunks


def _scheme(places: set[str], opens_inside: bool) -> str:
    if places == {"S"}:
        return "a tag per token"
    if "B" not in places:
        return "IOE" if "E" in places else "IO"
    marks = {"M": "BMES", "L": "BILOU", "U": "BILOU", "E": "BIOES", "S": "BIOES"}
    return next((name for mark, name in marks.items() if mark in places), "IOB1" if opens_inside else "BIO")


def is_by_character(tokens: Iterable[str]) -> bool:
    """Whether a file gives a character at a time, so that "I", "B", "M" is one word."""
    counts = Counter(tokens)
    single = sum(n for token, n in counts.items() if len(token) <= 1)
    return single > 0.95 * counts.total() and any(not t.strip() or _UNSPACED.match(t) for t in counts)


def join_tokens(tokens: Sequence[str], by_character: bool) -> tuple[str, list[tuple[int, int]]]:
    """The text as it would be written, and each token's span. Chinese has spaces only between Latin words."""
    chinese = by_character or sum(bool(_UNSPACED.search(token)) for token in tokens) > 0.3 * len(tokens)
    pieces, spans, length, before = [], [], 0, " "
    for token in tokens:
        word = token.strip() or " "
        between_words = len(before + word) > 2 and _LATIN.fullmatch(before[-1] + word[0])
        gap = " " if " " not in (before, word) and (not chinese or between_words) else ""
        pieces.append(gap + word)
        spans.append((length + len(gap), length := length + len(gap) + len(word)))
        before = word
    return "".join(pieces), spans
