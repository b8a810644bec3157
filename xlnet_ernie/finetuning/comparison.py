"""Scores on validation rows with their uncertainty, and whether one model's differs from another's."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from xlnet_ernie.finetuning.head import Head, Outputs
from xlnet_ernie.runtime.signature import Row

BLOCKS = 40  # of the jackknife
FRACTIONS = ("accuracy", "f1", "ndcg")


class Estimate(NamedTuple):
    score: float
    low: float  # of a 95% interval
    high: float
    without_blocks: np.ndarray  # the score with each block of rows left out in turn

    def lead_over(self, other: "Estimate") -> tuple[float, float]:
        """The difference between two scores on the same rows, and its standard error."""
        return self.score - other.score, _standard_error(self.without_blocks - other.without_blocks)


def estimate(head: Head, rows: Sequence[Row], outputs: Outputs, blocks: Sequence[np.ndarray]) -> Estimate:
    """`blocks` are places in `rows`. Rows that are alike, such as repeats of a text, should share one."""

    def score_without(block: np.ndarray) -> float:
        places = np.setdiff1d(np.arange(len(rows)), block)
        return head.score_of([rows[at] for at in places], {name: x[places] for name, x in outputs.items()})

    score = head.score_of(rows, outputs)
    others = np.array([score_without(block) for block in blocks] if len(blocks) > 1 else [score])
    others = np.where(np.isfinite(others), others, score)  # as for an AUC, without its only positive row
    error, reach = _standard_error(others), stats.t.ppf(0.975, max(len(blocks) - 1, 1))
    if head.main_metric not in FRACTIONS:
        return Estimate(score, score - reach * error, score + reach * error, others)
    # Wilson's interval stays honest near 0 and 1. The jackknife says how many rows these are worth.
    worth = min(len(rows), score * (1 - score) / error**2) if error and 0 < score < 1 else len(rows)
    worth = 1 if len(blocks) == 1 else worth
    pull = 1.96**2 / worth
    half = np.sqrt(pull * score * (1 - score) + pull**2 / 4)
    low, high = ((score + pull / 2 + side * half) / (1 + pull) for side in (-1, 1))
    return Estimate(score, max(float(low), 0.0), min(float(high), 1.0), others)


def blocks_of(head: Head, rows: Sequence[Row]) -> list[np.ndarray]:
    """The rows' groups, dealt out in turn."""
    numbers: dict[object, int] = {}
    block = np.array([numbers.setdefault(head.split_key(row), len(numbers)) % BLOCKS for row in rows])
    return [np.flatnonzero(block == number) for number in np.unique(block)]


def _standard_error(without_blocks: np.ndarray) -> float:
    return float(np.sqrt((len(without_blocks) - 1) * without_blocks.var()))
