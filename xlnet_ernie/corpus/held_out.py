"""Choosing the held-out documents, by a hash of their text, so that order and place change nothing."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from xlnet_ernie.data.corpora import Document, Span
from xlnet_ernie.data.repeats import normalised
from xlnet_ernie.text.words import sentence_starts

HELD_OUT_SHARE = 0.04
MOST_HELD_OUT_CHARACTERS = 4_000_000
FEWEST_HELD_OUT = 8  # documents
FEWEST_WHOLE_DOCUMENTS = 5 * FEWEST_HELD_OUT  # a corpus with fewer is cut into passages
LONG_DOCUMENT = 50_000  # characters
CANDIDATES = 20_000
_READABLE = re.compile(r"\w")

MOST_TAKEN_SHARE = 0.1  # of a corpus's characters, as the copies that training gives up


class Keys(NamedTuple):
    """Hashes of normalised text, so equal for copies. The title is no part of them."""

    document: bytes
    paragraphs: list[bytes]
    sizes: list[int]  # of the paragraphs, in characters
    has_a_word: bool


def find_keys(document: Document) -> Keys:
    texts = [normalised(paragraph).encode() for paragraph in document.paragraphs]
    whole, *parts = (hashlib.blake2b(text, digest_size=12).digest() for text in (b"".join(texts), *texts))
    has_a_word = any(map(_READABLE.search, document.paragraphs))
    return Keys(whole, parts, list(map(len, document.paragraphs)), has_a_word)


def characters(document: Document) -> int:
    return sum(map(len, document.paragraphs))


@dataclass
class _Candidate:
    size: int
    copies: int = 0


class Census:
    """Measures a corpus as it passes, remembering only the documents with the lowest keys."""

    def __init__(self) -> None:
        self.characters = 0
        self._candidates: dict[bytes, _Candidate] = {}
        self._highest = b"\xff" * 13

    def add(self, keys: Keys) -> None:
        size, key = sum(keys.sizes), keys.document
        self.characters += size
        if key <= self._highest and keys.has_a_word:
            self._candidates.setdefault(key, _Candidate(size)).copies += 1
            if len(self._candidates) == 2 * CANDIDATES:
                self._candidates = dict(self._lowest())
                self._highest = max(self._candidates)

    @property
    def distinct(self) -> int:
        """How many different documents hold a word, counted up to `CANDIDATES`."""
        return min(len(self._candidates), CANDIDATES)

    def passage_size(self) -> int | None:
        """The length to cut documents to, if they are too few or one of them is much of the text."""
        sizes = [candidate.size for _, candidate in self._lowest()]
        text = sum(sizes)
        # To hold out eight of a few dozen books would waste much of the text.
        long = text > LONG_DOCUMENT * len(sizes)
        fewest = FEWEST_HELD_OUT / HELD_OUT_SHARE if long else FEWEST_WHOLE_DOCUMENTS
        if len(sizes) >= fewest and 4 * max(sizes) <= self.characters:
            return None
        # Enough passages that the held-out ones are a small share, yet long enough for several sentences.
        return max(min(text // 200, 10_000), min(text // 48, 1_500), 1)

    def held_out(self) -> set[bytes]:
        """The keys to hold out. All copies of a document share a key, so they land on one side."""
        weights = {key: candidate.size * candidate.copies for key, candidate in self._lowest()}
        budget = min(HELD_OUT_SHARE * self.characters, MOST_HELD_OUT_CHARACTERS)
        # One long document would use up the budget, and the estimate would rest on it alone.
        longest = max(budget / 4, 2 * sum(weights.values()) / len(weights))
        most = len(weights) // 5
        chosen: set[bytes] = set()
        for key, weight in weights.items():
            if len(chosen) >= FEWEST_HELD_OUT and (budget <= 0 or len(chosen) >= most):
                break
            if weight <= longest:
                chosen.add(key)
                budget -= weight
        return chosen

    def _lowest(self) -> list[tuple[bytes, _Candidate]]:
        return sorted(self._candidates.items(), key=lambda item: item[0])[:CANDIDATES]


def cut_into_passages(document: Document, size: int) -> Iterator[Document]:
    """Passages of at least `size` characters, but for the last. Only the first keeps the title.

    Cuts fall between paragraphs, or in a long one between sentences, and never inside a span.
    """
    if characters(document) <= size:
        yield document
        return
    title, length = document.title, 0
    paragraphs: list[str] = []
    spans: list[Span] = []
    for text, at, its_spans in _pieces(document, size):
        spans += (Span(len(paragraphs), span.start - at, span.end - at, span.kind) for span in its_spans)
        paragraphs.append(text)
        length += len(text)
        if length >= size:
            yield Document(tuple(paragraphs), title, tuple(spans))
            title, length, paragraphs, spans = "", 0, [], []
    if paragraphs:
        yield Document(tuple(paragraphs), title, tuple(spans))


def _pieces(document: Document, size: int) -> Iterator[tuple[str, int, Iterable[Span]]]:
    """Paragraphs or parts of them, each with its offset in the paragraph and its spans."""
    spans_in: dict[int, list[Span]] = {}
    for span in document.spans:
        spans_in.setdefault(span.paragraph, []).append(span)
    for number, text in enumerate(document.paragraphs):
        spans, at = spans_in.get(number, []), 0
        for cut in sentence_starts(text) if len(text) > size else []:
            is_long = cut - at - text.count(" ", at, cut) >= size  # so that a space more moves no cut
            if is_long and not any(span.start < cut < span.end for span in spans):
                yield text[at:cut], at, [span for span in spans if at <= span.start < cut]
                at = cut
        yield text[at:], at, [span for span in spans if at <= span.start]


class Sides:
    """Keeps all copies of a paragraph on one side, in memory that grows only with the held-out text.

    A paragraph that both sides have is left to training. But a held-out document keeps half of its text,
    the least repeated first, and training gives up its copies of that.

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
