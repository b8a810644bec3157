"""How small requests are merged into a batch, and a large one is cut into slices."""

from collections.abc import Hashable, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from xlnet_ernie.runtime.names import BYTES_PER_TOKEN
from xlnet_ernie.server.settings import Batching

Arrays = dict[str, np.ndarray]
STATE_PER_TOKEN = 1024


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
    return Size((owner, shapes), rows, max(_row_lengths(inputs)))


def _row_lengths(inputs: Arrays) -> list[int]:
    """About how many tokens each row has. A lone text counts once for each text of a list beside it."""
    lists = [array.size // len(array) for array in inputs.values() if array.dtype.kind == "O"]
    columns = []
    for array in inputs.values():
        if array.dtype.kind != "O":
            columns.append([_number_tokens(array, inputs) // len(array)] * len(array))
        elif array.ndim == 1:
            columns.append([_tokens(text) * max(lists) for text in array.tolist()])
        else:
            columns.append([sum(map(_tokens, row)) for row in array.reshape(len(array), -1).tolist()])
    return [max(sum(row), 1) for row in zip(*columns, strict=True)]


def count_tokens(inputs: Arrays) -> int:
    """About how many tokens there are, in inputs of any shapes."""
    return sum(
        sum(map(_tokens, x.flat)) if x.dtype.kind == "O" else _number_tokens(x, inputs)
        for x in inputs.values()
    )


def _number_tokens(array: np.ndarray, inputs: Arrays) -> int:
    """Floats beside a text are states, such as a stream's memory. Any other number counts as a token."""
    is_state = array.dtype.kind == "f" and any(x.dtype.kind == "O" for x in inputs.values())
    return array.size // STATE_PER_TOKEN if is_state else array.size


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


def merge(calls: Sequence[Arrays]) -> Arrays:
    return {name: np.concatenate([inputs[name] for inputs in calls]) for name in calls[0]}


def split(outputs: Arrays, rows: Sequence[int]) -> list[Arrays] | None:
    """Each call's own rows, or None if an output does not have one for each row of the batch."""
    ends = np.cumsum(rows).tolist()
    if any(array.shape[:1] != (ends[-1],) for array in outputs.values()):
        return None
    return [
        {name: array[end - count : end] for name, array in outputs.items()}
        for count, end in zip(rows, ends, strict=True)
    ]


class Slices:
    """Rows of like length go together, longest first. A slice is one batch's worth, or else a single row."""

    def __init__(self, inputs: Arrays, batching: Batching) -> None:
        self._inputs, self._batching = inputs, batching
        lengths = np.array(_row_lengths(inputs))
        self._order = np.argsort(-lengths, kind="stable")
        self._lengths = lengths[self._order]
        self._done = 0
        self._answered: list[tuple[np.ndarray, Arrays]] = []
        self._shapes: dict[str, tuple[int, ...]] = {}

    @property
    def is_done(self) -> bool:
        return self._done == len(self._order)

    @property
    def longest(self) -> int:
        """The length of the longest row that is left."""
        return int(self._lengths[self._done])

    @property
    def tokens_left(self) -> int:
        return int(self._lengths[self._done :].sum())

    @property
    def reply_values(self) -> int:
        """The size of the whole reply, at the widths seen so far."""
        return sum(map(prod, self._shapes.values()))

    def next_inputs(self) -> Arrays:
        rows = self._next_rows()
        return {name: array[rows] for name, array in self._inputs.items()}

    def add(self, outputs: Arrays, may_pad: bool) -> bool:
        """Keep the next slice's outputs. False if they cannot be joined to the others."""
        rows = self._next_rows()
        for name, array in outputs.items():
            widths = self._shapes.get(name, array.shape)[1:]
            if array.shape[:1] != rows.shape or (widths != array.shape[1:] and not may_pad):
                return False
            self._shapes[name] = (len(self._order), *map(max, widths, array.shape[1:]))
        self._answered.append((rows, outputs))
        self._done += len(rows)
        return True

    def joined(self) -> Arrays:
        """In the request's order, padded as our exports pad: with zeros and empty strings."""
        whole = {}
        for name, shape in self._shapes.items():
            dtype = self._answered[0][1][name].dtype
            whole[name] = np.full(shape, b"" if dtype.kind == "O" else 0, dtype)
            for rows, outputs in self._answered:
                widths = [slice(width) for width in outputs[name].shape[1:]]
                whole[name][:, *widths][rows] = outputs[name]
        return whole

    def _next_rows(self) -> np.ndarray:
        count = min(max(self._batching.tokens // self.longest, 1), self._batching.max_rows)
        return self._order[self._done : self._done + count]
