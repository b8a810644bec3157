"""The one pass over the raw files, which settles all that must be known before any text is encoded."""

import logging
import pickle
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

from xlnet_ernie.corpus.held_out import FEWEST_HELD_OUT, Census, Keys, characters, cut_into_passages
from xlnet_ernie.corpus.raw import RawFiles
from xlnet_ernie.corpus.sides import Sides
from xlnet_ernie.data.documents import Document, read_documents
from xlnet_ernie.data.encodings import announced_together
from xlnet_ernie.errors import UserError
from xlnet_ernie.progress import Progress

log = logging.getLogger(__name__)

FEWEST_CHARACTERS = 1_000
SAMPLE_CHARACTERS = 12_000_000


class Survey:
    """Reads a corpus, and picks its held-out documents.

    Documents wait in `spool`, an empty temporary file, so that they are decompressed and parsed only once.
    Their keys wait in `index`, another.
    """

    def __init__(self, raw: RawFiles, spool: IO[bytes], index: IO[bytes]) -> None:
        self._spool, self._index = spool, index
        self._passage_size: int | None = None
        census = self._read(raw)
        self.characters = census.characters
        if not census.distinct:
            raise UserError(f"{raw.name}: holds no text, only signs")
        if census.characters < FEWEST_CHARACTERS:
            raise UserError(
                f"{raw.name}: {census.characters:,} characters are too few to pre-train on. "
                f"At least {FEWEST_CHARACTERS:,} are needed."
            )
        if (size := census.passage_size()) is not None:
            self._passage_size, census = size, Census()
            index.seek(0)
            index.truncate()
            for passage in self._documents():
                pickle.dump(tuple(census.add(passage)), index)
            if census.distinct < 2 * FEWEST_HELD_OUT:
                raise UserError(
                    f"{raw.name}: too little different text to pre-train on. It gives {census.distinct} "
                    f"different passages, and at least {2 * FEWEST_HELD_OUT} are needed."
                )
            log.info("Too few documents to hold out whole ones: using passages of about %d characters", size)
        self._sides = Sides(census.held_out(), self._keys, self.characters)
        if 2 * self._sides.taken > self.characters:
            raise UserError(f"{raw.name}: too little different text to pre-train on. Its lines are repeats.")

    def documents(self) -> Iterator[tuple[Document, bool]]:
        """Each document, in the order of the files, and whether it is held out. One pass at a time."""
        for document, keys in zip(self._documents(), self._keys(), strict=True):
            document, held = self._sides.place(document, keys)
            if document.paragraphs:
                yield document, held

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

    def _read(self, raw: RawFiles) -> Census:
        census = Census()
        size = sum(path.stat().st_size for path in raw.files)
        with announced_together() as on_encoding, Progress("Reading", size / 1e3, "kB") as progress:
            for path in raw.files:
                for document in read_documents(
                    path,
                    lambda count: progress.advance(count / 1e3),
                    text=raw.text,
                    encoding=raw.encoding,
                    on_encoding=on_encoding,
                ):
                    pickle.dump(document, self._spool)
                    pickle.dump(tuple(census.add(document)), self._index)
        return census

    def _documents(self) -> Iterator[Document]:
        for document in _load(self._spool):
            yield from cut_into_passages(document, self._passage_size or characters(document))

    def _keys(self) -> Iterator[Keys]:
        return map(Keys._make, _load(self._index))


def _load(file: IO[bytes]) -> Iterator[Any]:
    file.seek(0)
    with suppress(EOFError):
        while True:
            yield pickle.load(file)
