"""Raw documents, parsed once and spooled in parts, and the choice of the held-out ones among them."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from statistics import median
from typing import TypeVar

from xlnet_ernie.corpus.held_out import (
    FEWEST_HELD_OUT,
    Census,
    Keys,
    Sides,
    characters,
    cut_into_passages,
    find_keys,
)
from xlnet_ernie.corpus.split import SHORT_SENTENCES
from xlnet_ernie.data.corpora import Document
from xlnet_ernie.errors import UserError
from xlnet_ernie.spool import Spool
from xlnet_ernie.text.words import sentence_starts

log = logging.getLogger(__name__)

PART_CHARACTERS = 2_000_000
MEASURED_PARAGRAPHS = 1_000
FEWEST_CHARACTERS = 1_000
SAMPLE_CHARACTERS = 12_000_000

Item = TypeVar("Item")


def spool_documents(documents: Iterable[Document], spool: Spool, prefix: str) -> list[str]:
    """The names of the parts that now hold them, in order."""
    names: list[str] = []
    for part in batches(documents, characters, PART_CHARACTERS):
        names.append(name := f"{prefix}-{len(names)}")
        spool.put(name, part)
        spool.put(f"{name}-keys", list(map(find_keys, part)))
    return names


def placed(spool: Spool, part: str, sides: Sides) -> Iterator[tuple[Document, bool]]:
    """A part's documents, each with whether it is held out."""
    found = map(sides.place, spool.get(part), spool.get(f"{part}-keys"))
    return ((document, held) for document, held in found if document.paragraphs)


class Survey:
    """Picks the held-out documents before any text is encoded. `name` is the corpus's, for messages."""

    def __init__(self, name: str, spool: Spool, parts: Sequence[str]) -> None:
        self._spool, self.parts = spool, parts
        census = self._census()
        self.characters = census.characters
        if not census.distinct:
            raise UserError(f"{name}: holds no text, only signs")
        if census.characters < FEWEST_CHARACTERS:
            raise UserError(
                f"{name}: {census.characters:,} characters are too few to pre-train on. "
                f"At least {FEWEST_CHARACTERS:,} are needed."
            )
        if (size := census.passage_size()) is not None:
            cut = (x for part in parts for whole in spool.get(part) for x in cut_into_passages(whole, size))
            self.parts = spool_documents(cut, spool, "passages")
            census = self._census()
            paragraphs = (text for part in self.parts for x in spool.get(part) for text in x.paragraphs)
            sentences = [len(sentence_starts(text)) for text in islice(paragraphs, MEASURED_PARAGRAPHS)]
            if census.distinct < 2 * FEWEST_HELD_OUT:
                raise UserError(
                    f"{name}: too little different text to pre-train on. It gives {census.distinct} "
                    f"different passages, and at least {2 * FEWEST_HELD_OUT} are needed."
                )
            log.info("Too few documents to hold out whole ones: using passages of about %d characters", size)
            if median(sentences) <= SHORT_SENTENCES:
                log.warning(
                    "The lines are short, and are read as running text. If each is a text of its own, such "
                    "as a message, give them as JSON Lines or a table, to get the defaults for short texts."
                )
        self.sides = Sides(census.held_out(), self._keys, self.characters)
        if 2 * self.sides.taken > self.characters:
            raise UserError(f"{name}: too little different text to pre-train on. Its lines are repeats.")

    def documents(self) -> Iterator[tuple[Document, bool]]:
        """Each document, in the order of the files, and whether it is held out."""
        return (pair for part in self.parts for pair in placed(self._spool, part, self.sides))

    def training_paragraphs(self) -> Iterator[str]:
        return (text for document, held in self.documents() if not held for text in document.paragraphs)

    def sample(self) -> Iterator[str]:
        """Training paragraphs from all over the corpus, about `SAMPLE_CHARACTERS` of them at most."""
        share, credit = SAMPLE_CHARACTERS / self.characters, 0.0
        for paragraph in self.training_paragraphs():
            credit += share * len(paragraph)
            if credit > 0:
                credit -= len(paragraph)
                yield paragraph

    def _census(self) -> Census:
        census = Census()
        for keys in self._keys():
            census.add(keys)
        return census

    def _keys(self) -> Iterator[Keys]:
        return (keys for part in self.parts for keys in self._spool.get(f"{part}-keys"))


def batches(items: Iterable[Item], size: Callable[[Item], int], least: int) -> Iterator[list[Item]]:
    """Runs of items whose sizes add up to `least`, but for the last."""
    batch: list[Item] = []
    total = 0
    for item in items:
        batch.append(item)
        total += size(item)
        if total >= least:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch
