"""Keeping all copies of a paragraph on one side, in memory that grows only with the held-out text."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace

from xlnet_ernie.corpus.held_out import FEWEST_HELD_OUT, Keys
from xlnet_ernie.data.documents import Document

MOST_TAKEN_SHARE = 0.1  # of a corpus's characters, as the copies that training gives up


class Sides:
    """A paragraph that both sides have is left to training.

    But a held-out document keeps half of its text, the least repeated first, and training gives up its
    copies of that.

    Args:
        held_out: the keys of the held-out documents.
        corpus: gives the keys of every document, each time that it is called.
    """

    def __init__(self, held_out: set[bytes], corpus: Callable[[], Iterable[Keys]], characters: int) -> None:
        self._documents = held_out
        # Copies of a document may break into paragraphs differently.
        held = {(keys.document, *keys.paragraphs): keys for keys in corpus() if keys.document in held_out}
        in_training = Counter({key: 0 for keys in held.values() for key in keys.paragraphs})
        for keys in corpus():
            if keys.document not in held_out:
                for key, size in zip(keys.paragraphs, keys.sizes, strict=True):
                    if key in in_training:
                        in_training[key] += size
        self._paragraphs: set[bytes] = set()
        self.taken = 0  # characters
        for number, (_, keys) in enumerate(sorted(held.items())):
            kept, size = 0, sum(keys.sizes)
            pairs = zip(keys.paragraphs, keys.sizes, strict=True)
            for _, key, length in sorted((in_training[key] / length, key, length) for key, length in pairs):
                cost = 0 if key in self._paragraphs else in_training[key]
                affordable = 2 * kept < size and self.taken + cost <= MOST_TAKEN_SHARE * characters
                if not cost or affordable or (not kept and number < FEWEST_HELD_OUT):
                    self._paragraphs.add(key)
                    self.taken += cost
                    kept += length

    def place(self, document: Document, keys: Keys) -> tuple[Document, bool]:
        """The document less the paragraphs of the other side, and whether it is held out."""
        held = keys.document in self._documents
        kept = [number for number, key in enumerate(keys.paragraphs) if (key in self._paragraphs) == held]
        if len(kept) < len(keys.paragraphs):
            places = {number: place for place, number in enumerate(kept)}
            spans = [
                replace(x, paragraph=places[x.paragraph]) for x in document.spans if x.paragraph in places
            ]
            document = Document(tuple(document.paragraphs[n] for n in kept), document.title, tuple(spans))
        return document, held
