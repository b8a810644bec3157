"""Where each backbone wants its special tokens."""

from collections.abc import Sequence
from typing import NamedTuple

from xlnet_ernie.text.tokenizer import SpecialIds


class Piece(NamedTuple):
    """One stretch of a row: the text numbered `part`, or else the special token `token_id`."""

    segment: int
    part: int | None = None
    token_id: int = 0


def layout(backbone: str, special: SpecialIds, parts: int) -> list[Piece]:
    """`A SEP B SEP CLS` for xlnet, where CLS is a segment of its own, and `CLS A SEP B SEP` for ernie."""
    body = [piece for part in range(parts) for piece in (Piece(part, part), Piece(part, None, special.sep))]
    if backbone == "xlnet":
        return [*body, Piece(max(parts, 2), None, special.cls)]
    return [Piece(0, None, special.cls), *body]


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
