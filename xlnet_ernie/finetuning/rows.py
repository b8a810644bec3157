"""A labelled file's rows in little memory, and setting some of them aside to score the model on."""

import pickle
import random
from array import array
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from copy import copy
from typing import Any, Self, TypeVar

import numpy as np

T = TypeVar("T")

SHARE = 0.1  # of the rows, to set aside
LEEWAY = 1.2  # times its share, that a label may give
FEWEST_ROWS, MOST_ROWS = 10, 1_000


class Rows(Sequence[Any]):
    """Rows packed into one buffer, each made a dictionary when it is read.

    As Python objects, short rows would take ten times the size of their file.
    """

    def __init__(self, records: Iterable[Any]) -> None:
        """`records` are dictionaries or dataclasses."""
        self._packed, self._splits = bytearray(), array("q", [0])
        for record in records:
            self._packed += pickle.dumps(_plain(record))
            self._splits.append(len(self._packed))
        self._places = np.arange(len(self._splits) - 1, dtype=np.int32)

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: Any) -> Any:
        return list(self.only(index)) if isinstance(index, slice) else self._unpack(self._places[index])

    def __iter__(self) -> Iterator[Any]:
        return map(self._unpack, self._places)

    def only(self, places: np.ndarray | slice) -> Self:
        """Some of the rows, which share this buffer."""
        some = copy(self)
        some._places = self._places[places]
        return some

    def _unpack(self, place: Any) -> Any:
        return pickle.loads(self._packed[self._splits[place] : self._splits[place + 1]])


def _plain(value: Any) -> Any:
    """As `dataclasses.asdict`, without its slow deep copies."""
    if type(value) in (tuple, list):
        return type(value)(map(_plain, value))
    if fields := getattr(value, "__dataclass_fields__", None):
        return {name: _plain(getattr(value, name)) for name in fields}
    return value


def set_aside(
    rows: Sequence[T],
    group_of: Callable[[T], Hashable | None],
    labels_of: Callable[[T], Iterable[Hashable]],
    seed: int,
    share: float | None = None,
) -> np.ndarray:
    """For each row, whether it is for validation instead of training.

    Rows of one group stay together, and every label keeps at least half of its rows in training.
    If that leaves too few rows to say anything, none are set aside. With a `share`, each label gives about
    that much, or up to a third in a small file. Without one, it is the tenth that version 1 of a run drew.
    """
    keys, totals = np.empty(len(rows), np.int64), Counter[Hashable]()
    for index, row in enumerate(rows):
        key = group_of(row)  # it may be the row's whole text, so only its hash is kept
        keys[index] = hash(f"row {index}" if key is None else f"group {key!r}")
        totals.update(set(labels_of(row)))
    _, firsts, sizes = np.unique(keys, return_index=True, return_counts=True)
    members, ends = np.argsort(keys), sizes.cumsum()
    in_file_order = np.argsort(firsts)  # hashes differ between processes, and so must decide nothing
    spare = {label: total // 2 for label, total in totals.items()}
    wanted = min(int(SHARE * len(rows)), MOST_ROWS)
    if share is not None:
        wanted = min(max(round(share * len(rows)), FEWEST_ROWS), len(rows) // 3, MOST_ROWS)
        part = LEEWAY * wanted / len(rows)
        spare = {label: min(spare[label], max(round(part * total), 1)) for label, total in totals.items()}

    chosen: list[int] = []
    for number in _shuffled(in_file_order, seed):
        if len(chosen) >= wanted:
            break
        if len(chosen) + sizes[number] > min(2 * wanted, MOST_ROWS):
            continue
        group = members[ends[number] - sizes[number] : ends[number]].tolist()
        labels = Counter(label for index in group for label in set(labels_of(rows[index])))
        if all(count <= spare[label] for label, count in labels.items()):
            chosen += group
            spare |= {label: spare[label] - count for label, count in labels.items()}
    return np.isin(np.arange(len(rows)), chosen if len(chosen) >= FEWEST_ROWS else [])


def _shuffled(values: np.ndarray, seed: int) -> Iterator[int]:
    """The order that `random.sample` gives, drawn only as far as it is read. It uses up `values`."""
    rng = random.Random(seed)
    for left in range(len(values), 0, -1):
        at = rng.randrange(left)
        yield values[at]
        values[at] = values[left - 1]
