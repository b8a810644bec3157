"""How texts and special tokens make up a row. Each family's `layout` gives its own order."""

from collections.abc import Sequence
from typing import Literal, NamedTuple


class Piece(NamedTuple):
    """One stretch of a row."""

    holds: int | Literal["cls", "sep"]  # the number of a text, or the name of a special token
    segment: int


def separated(parts: int) -> list[Piece]:
    """`A SEP B SEP ...`, with a segment for each text and its separator."""
    return [piece for part in range(parts) for piece in (Piece(part, part), Piece("sep", part))]


def fit_lengths(lengths: Sequence[int], room: int) -> list[int]:
    """Shorten the longest texts until all fit in `room` tokens. On a tie the later one loses."""
    cut = list(range(len(lengths)))
    for index in sorted(cut, key=lengths.__getitem__):
        if lengths[index] <= room // len(cut):
            room -= lengths[index]
            cut.remove(index)
    kept = list(lengths)
    for place, index in enumerate(cut):
        kept[index] = room // len(cut) + (place < room % len(cut))
    return kept
