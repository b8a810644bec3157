"""Which waiting calls run together, and how their tensors are joined and parted."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xlnet_ernie.errors import UserError

Arrays = dict[str, np.ndarray]
BYTES_PER_TOKEN = 4  # The server has no tokenizer. An English piece is about 4 bytes, and a Chinese one 3.


@dataclass(frozen=True, kw_only=True)
class Batching:
    """Limits on a merged batch. A request that is larger by itself runs in slices of this size.

    With `enabled` unset, only our own exports are batched: another model's rows may depend on each other.
    """

    enabled: bool | None = None
    max_rows: int = 256
    tokens: int = 2048

    def __post_init__(self) -> None:
        for name, value in (("rows", self.max_rows), ("tokens", self.tokens)):
            if value < 1:
                raise UserError(f"a batch's limit on {name} must be at least 1, not {value:,}")


class Size(NamedTuple):
    """Calls of one `group` can be joined. `length` is about the number of tokens in the longest row."""

    group: Hashable
    rows: int
    length: int


def size_of(inputs: Arrays, owner: Hashable) -> Size | None:
    """None if the inputs don't share a first axis that has rows."""
    counts = {len(array) if array.ndim else 0 for array in inputs.values()}
    if len(counts) != 1 or 0 in counts:
        return None
    [rows] = counts
    shapes = tuple(sorted((name, array.shape[1:]) for name, array in inputs.items()))
    return Size((owner, shapes), rows, max(row_lengths(inputs)))


def row_lengths(inputs: Arrays) -> list[int]:
    """About how many tokens each row has. A lone text counts once for each text of a list beside it."""
    lists = [array.size // len(array) for array in inputs.values() if array.dtype.kind == "O"]
    columns = []
    for array in inputs.values():
        if array.dtype.kind != "O":
            columns.append([array.size // len(array)] * len(array))
        elif array.ndim == 1:
            columns.append([_tokens(text) * max(lists) for text in array.tolist()])
        else:
            columns.append([sum(map(_tokens, row)) for row in array.reshape(len(array), -1).tolist()])
    return [max(sum(row), 1) for row in zip(*columns, strict=True)]


def work_of(inputs: Arrays) -> int:
    """About how many tokens there are, in inputs of any shapes."""
    return sum(sum(map(_tokens, x.flat)) if x.dtype.kind == "O" else x.size for x in inputs.values())


def _tokens(text: bytes) -> int:
    return -(-len(text) // BYTES_PER_TOKEN)


def choose(sizes: Sequence[Size | None], batching: Batching) -> list[int]:
    """The first call, so that none starves, and then those nearest to it in length, while they fit.

    The budget counts every row as long as the longest, so a short text never waits for a very long one.
    """
    if (first := sizes[0]) is None:
        return [0]
    alike = [
        (abs(size.length - first.length), index, size)
        for index, size in enumerate(sizes)
        if index and size and size.group == first.group
    ]
    chosen, rows, length = [0], first.rows, first.length
    for _, index, size in sorted(alike):
        more_rows, longest = rows + size.rows, max(length, size.length)
        if more_rows <= batching.max_rows and more_rows * longest <= batching.tokens:
            chosen.append(index)
            rows, length = more_rows, longest
    return chosen


def join(calls: Sequence[Arrays]) -> Arrays:
    return {name: np.concatenate([inputs[name] for inputs in calls]) for name in calls[0]}


def part(outputs: Arrays, rows: Sequence[int]) -> list[Arrays] | None:
    """Each call's own rows, or None if an output does not have one for each row of the batch."""
    ends = np.cumsum(rows).tolist()
    if any(array.shape[:1] != (ends[-1],) for array in outputs.values()):
        return None
    return [
        {name: array[end - count : end] for name, array in outputs.items()}
        for count, end in zip(rows, ends, strict=True)
    ]
