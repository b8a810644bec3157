"""ERNIE 2.0's sentence reordering: in which order were these parts written?"""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise, permutations

import numpy as np
from keras import ops
from pydantic import Field

from xlnet_ernie.layers.basic import Tensor
from xlnet_ernie.pretraining.tasks.rows import Row
from xlnet_ernie.pretraining.tasks.task import Example, SentenceTask
from xlnet_ernie.pretraining.tasks.text import Random, Text

IMPOSSIBLE = -1e4  # the logit of an order with another number of parts


@cache
def orders(max_parts: int) -> list[tuple[int, ...]]:
    """The classes: each permutation of 1 to `max_parts` parts, by length and then lexicographically."""
    return [order for count in range(1, max_parts + 1) for order in permutations(range(count))]


class SentenceReordering(SentenceTask):
    """Cuts a paragraph's opening into up to `max_parts` parts and shuffles them: 1! + ... + m! classes.

    They are numbered by the count of parts, and then in lexicographic order. The head reads each part's
    first token, since on xlnet all parts look alike from CLS. `cls_only` reads CLS all the same.
    """

    name = "sentence_reordering"

    max_parts: int = Field(3, ge=2, le=6)
    cls_only: bool = False  # the head reads CLS, and not the parts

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

    def answers(self, logits: Tensor, positions: Tensor) -> Tensor:
        """Each part votes on the order as it reads from that part on, round the row.

        CLS could not do it on xlnet, whose segments tell only "mine" from "another's": to CLS all look alike.
        """
        if self.cls_only:
            return logits
        every = orders(self.max_parts)
        sizes_C = np.array(list(map(len, every)), np.int32)
        number = {order: label for label, order in enumerate(every)}
        votes_BC = sum(
            ops.take(logits[:, part], [number[x[part:] + x[:part]] for x in every], axis=1)
            * (part < sizes_C).astype(np.float32)
            for part in range(self.max_parts)
        )
        parts_B1 = 1 + ops.sum(ops.cast(positions[:, 1:] != positions[:, :-1], "int32"), 1, keepdims=True)
        possible_BC = ops.where(ops.equal(parts_B1, sizes_C), votes_BC, IMPOSSIBLE)
        return ops.repeat(possible_BC[:, None], self.max_parts, axis=1)

    def label_name(self, label: int) -> str:
        return " ".join(str(place + 1) for place in orders(self.max_parts)[label])

    def _read_at(self, row: Row) -> Sequence[int]:
        """Each part's first token. Slots that are left over repeat the last."""
        if self.cls_only:
            return [row.summary]
        return [*row.starts, *[row.starts[-1]] * (self.max_parts - len(row.starts))]

    def _paragraph(self, text: Text, rng: Random) -> range:
        """The sentences of a paragraph that has enough. If the document has none, any stretch of it."""
        document = text.sentences(text.random_document(rng, self.max_parts))
        starts = text.split.paragraph_starts
        starts = starts[np.searchsorted(starts, document.start) : np.searchsorted(starts, document.stop) + 1]
        if len(long_enough := np.flatnonzero(np.diff(starts) >= self.max_parts)):
            chosen = rng.choice(long_enough)
            return range(*starts[chosen : chosen + 2])
        return range(int(rng.integers(document.start, document.stop - self.max_parts + 1)), document.stop)
