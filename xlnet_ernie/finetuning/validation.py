"""Setting some of the training rows aside, to score the model on."""

import random
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

Row = TypeVar("Row")

SHARE = 0.1
FEWEST_ROWS, MOST_ROWS = 10, 1_000


def set_aside(
    rows: Sequence[Row],
    group_of: Callable[[Row], Hashable | None],
    labels_of: Callable[[Row], Iterable[Hashable]],
    seed: int,
) -> tuple[list[Row], list[Row]]:
    """The rows to train on and the rows to validate on, each in their first order.

    Rows of one group stay together, and every label keeps at least half of its rows in training.
    If that leaves too few rows to say anything, none are set aside.
    """
    groups: dict[tuple[bool, Hashable], list[int]] = {}
    for index, row in enumerate(rows):
        key = group_of(row)
        groups.setdefault((True, index) if key is None else (False, key), []).append(index)
    totals = Counter(label for row in rows for label in set(labels_of(row)))
    spare = {label: total // 2 for label, total in totals.items()}
    wanted = min(int(SHARE * len(rows)), MOST_ROWS)

    chosen: set[int] = set()
    for group in random.Random(seed).sample(list(groups.values()), len(groups)):
        if len(chosen) >= wanted:
            break
        labels = Counter(label for index in group for label in set(labels_of(rows[index])))
        fits = len(chosen) + len(group) <= min(2 * wanted, MOST_ROWS)
        if fits and all(count <= spare[label] for label, count in labels.items()):
            chosen.update(group)
            spare |= {label: spare[label] - count for label, count in labels.items()}
    if len(chosen) < FEWEST_ROWS:
        return list(rows), []
    return [row for i, row in enumerate(rows) if i not in chosen], [rows[i] for i in sorted(chosen)]
