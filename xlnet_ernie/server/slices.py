"""A large request as slices of its rows, and their outputs as one reply."""

from math import prod

import numpy as np

from xlnet_ernie.server.batching import Arrays, Batching


class Slices:
    """Rows of like length go together, longest first. A slice is one batch's worth, or else a single row."""

    def __init__(self, inputs: Arrays, lengths: np.ndarray, batching: Batching) -> None:
        self._inputs, self._batching = inputs, batching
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
    def work(self) -> int:
        """About how many tokens are left."""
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
