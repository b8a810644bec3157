"""What a classifier takes for granted before it has learnt: how common its classes are, and their names."""

import re
from collections.abc import Sequence

import numpy as np

ENOUGH_ROWS = 100  # A class with fewer may have been labelled less, rather than be rarer.
NEARLY_EVEN = 1.5
TELLING_RANK = 0.25  # A name that says nothing has half of the other classes nearer than its own.


def class_weights(counts: np.ndarray) -> np.ndarray:
    """[C]: each class counts as `ENOUGH_ROWS` at least, or as the largest if that has fewer."""
    weights = np.where(counts > 0, np.maximum(min(counts.max(), ENOUGH_ROWS) / np.maximum(counts, 1), 1), 1.0)
    return weights if weights.max() > NEARLY_EVEN else np.ones(len(counts))


def name_texts(labels: Sequence[str]) -> list[str]:
    """`card_arrival` and `CardArrival` as words. None at all, if the names differ only in their numbers."""
    texts = [" ".join(re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", label).split()) for label in labels]
    return texts if len({re.sub(r"[\W\d]", "", text) for text in texts}) > len(labels) / 2 else []


def names_fit(names: np.ndarray, states: np.ndarray, members: np.ndarray) -> bool:
    """Whether the summaries of the names [C, D] lie near those of their classes' rows, unlike codes."""
    from sklearn.metrics.pairwise import cosine_similarity

    if len(present := np.flatnonzero(members.any(axis=0))) < 2:
        return False
    means = (members.T @ states)[present] / members.sum(axis=0)[present, None]
    cosines = cosine_similarity(names[present] - names[present].mean(axis=0), means - means.mean(axis=0))
    nearer = (cosines > cosines.diagonal()[:, None]).sum(axis=1) / (len(present) - 1)
    return bool(nearer.mean() <= TELLING_RANK)
