"""The one pass over the raw files, which settles all that must be known before any text is encoded."""

import logging
import pickle
from collections.abc import Iterator
from typing import IO

from xlnet_ernie.corpus.held_out import FEWEST_HELD_OUT, Census, characters, cut_into_passages, document_key
from xlnet_ernie.corpus.raw import RawFiles
from xlnet_ernie.data.documents import Document, read_documents
from xlnet_ernie.errors import UserError
from xlnet_ernie.progress import Progress

log = logging.getLogger(__name__)

FEWEST_CHARACTERS = 1_000
SAMPLE_CHARACTERS = 12_000_000


class Survey:
    """Reads a corpus, and picks its held-out documents.

    Documents wait in `spool`, an empty temporary file, so that they are decompressed and parsed only once.
    """

    def __init__(self, raw: RawFiles, spool: IO[bytes]) -> None:
        self._spool, self._spooled = spool, 0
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
            for passage in self._documents():
                census.add(passage)
            if census.distinct < 2 * FEWEST_HELD_OUT:
                raise UserError(
                    f"{raw.name}: too little different text to pre-train on. It gives {census.distinct} "
                    f"different passages, and at least {2 * FEWEST_HELD_OUT} are needed."
                )
            log.info("Too few documents to hold out whole ones: using passages of about %d characters", size)
        self._held_out = census.held_out()
        self._sides = bytearray()  # of the documents passed so far, so that later passes need not hash them

    def documents(self) -> Iterator[tuple[Document, bool]]:
        """Each document, in the order of the files, and whether it is held out. One pass at a time."""
        for number, document in enumerate(self._documents()):
            if number == len(self._sides):
                self._sides.append(document_key(document) in self._held_out)
            yield document, bool(self._sides[number])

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
        with Progress("Reading", sum(path.stat().st_size for path in raw.files) / 1e3, "kB") as progress:
            for path in raw.files:
                for document in read_documents(path, lambda count: progress.advance(count / 1e3)):
                    census.add(document)
                    pickle.dump(document, self._spool)
                    self._spooled += 1
        return census

    def _documents(self) -> Iterator[Document]:
        self._spool.seek(0)
        for _ in range(self._spooled):
            document = pickle.load(self._spool)
            yield from cut_into_passages(document, self._passage_size or characters(document))
