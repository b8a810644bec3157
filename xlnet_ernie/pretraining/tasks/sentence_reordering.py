"""ERNIE 2.0's sentence reordering: in which order were these parts written?"""

from functools import cache
from itertools import pairwise, permutations

import numpy as np
from pydantic import Field

from xlnet_ernie.pretraining.tasks.task import Example, SentenceTask
from xlnet_ernie.pretraining.tasks.text import Random, Text


@cache
def orders(max_parts: int) -> list[tuple[int, ...]]:
    """The classes: each permutation of 1 to `max_parts` parts, by length and then lexicographically."""
    return [order for count in range(1, max_parts + 1) for order in permutations(range(count))]


class SentenceReordering(SentenceTask):
    """Cuts a paragraph's opening into up to `max_parts` parts and shuffles them: 1! + ... + m! classes."""

    name = "sentence_reordering"

    max_parts: int = Field(3, ge=2, le=6)

    @property
    def classes(self) -> int:  # type: ignore[override]
        return len(orders(self.max_parts))

    @property
    def segments(self) -> int:  # type: ignore[override]
        return self.max_parts

    def unmet_need(self, text: Text) -> str | None:
        return None if len(text.documents(self.max_parts)) else f"no document has {self.max_parts} sentences"

    def example(self, text: Text, room: int, rng: Random) -> Example:
        label = int(rng.integers(self.classes))
        order = orders(self.max_parts)[label]
        sentences = self._paragraph(text, rng)
        # The count ignores the sentences' lengths. Filling the row would make the last part the short one.
        count = min(int(rng.integers(len(order), len(order) + 3)), len(sentences))
        first = sentences.start
        cuts = np.sort(rng.permutation(count - 1)[: len(order) - 1]) + 1
        parts = [
            text.passage(first + start, first + stop, room) for start, stop in pairwise([0, *cuts, count])
        ]
        return Example([parts[index] for index in order], label)

    def _paragraph(self, text: Text, rng: Random) -> range:
        """The sentences of a paragraph that has enough. If the document has none, any stretch of it."""
        document = text.sentences(text.random_document(rng, self.max_parts))
        starts = text.split.paragraph_starts
        starts = starts[np.searchsorted(starts, document.start) : np.searchsorted(starts, document.stop) + 1]
        if len(long_enough := np.flatnonzero(np.diff(starts) >= self.max_parts)):
            chosen = rng.choice(long_enough)
            return range(*starts[chosen : chosen + 2])
        return range(int(rng.integers(document.start, document.stop - self.max_parts + 1)), document.stop)
