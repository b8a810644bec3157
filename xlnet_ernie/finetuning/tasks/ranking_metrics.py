"""How well one query's candidates are ordered."""

import numpy as np


def query_metrics(labels: np.ndarray, scores: np.ndarray) -> dict[str, float]:
    """Reciprocal rank, average precision and nDCG, of a query with at least one label above 0.

    Those are the relevant candidates, and nDCG takes their labels as gains. Each metric is its mean over
    every order of the candidates whose scores tie, so the order of the file counts for nothing.
    """
    gains = np.maximum(labels, 0)
    discounts = 1 / np.log2(np.arange(len(gains)) + 2)
    reciprocal = precision = gain = 0.0
    above = found = 0
    order = np.argsort(-scores)
    for tied in np.split(gains[order], np.flatnonzero(np.diff(scores[order])) + 1):
        size, relevant = len(tied), int(np.count_nonzero(tied))
        if relevant:
            before = np.arange(size)  # how many of the tie precede each place in it
            ranks = above + before + 1
            if not found:
                hit = np.minimum(relevant / (size - before), 1)  # the chance, if all before were misses
                reciprocal = np.sum(np.cumprod([1, *(1 - hit[:-1])]) * hit / ranks)
            others = before * (relevant - 1) / max(size - 1, 1)
            precision += np.sum(relevant / size * (found + 1 + others) / ranks)
            gain += tied.mean() * discounts[ranks - 1].sum()
        above, found = above + size, found + relevant
    best = np.sort(gains)[::-1] @ discounts
    return {"mrr": float(reciprocal), "map": float(precision / found), "ndcg": float(gain / best)}
