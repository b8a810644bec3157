"""Raw text to a prepared corpus, in memory that does not grow with it."""

import logging
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from xlnet_ernie.corpus.encoding import DocumentEncoder
from xlnet_ernie.corpus.held_out import characters
from xlnet_ernie.corpus.prepared import (
    FORMAT_VERSION,
    MANIFEST,
    SET_ASIDE,
    Manifest,
    Origin,
    PreparedCorpus,
    check_replaceable,
)
from xlnet_ernie.corpus.raw import RawFiles, combine
from xlnet_ernie.corpus.split import EncodedBatch, Split, SplitWriter
from xlnet_ernie.corpus.survey import Survey, batches, spool_documents
from xlnet_ernie.data.corpora import Document
from xlnet_ernie.data.corpora.formats import read_documents
from xlnet_ernie.data.decoding import announced_together
from xlnet_ernie.data.rejects import Reject, warn_of
from xlnet_ernie.data.stored import write_json
from xlnet_ernie.errors import FileError, UserError
from xlnet_ernie.files import atomic_folder, locked, remove_partials
from xlnet_ernie.progress import Progress
from xlnet_ernie.spool import Spool
from xlnet_ernie.text.coverage import check_unknown_share
from xlnet_ernie.text.spans import Lexicon, WordStatistics

if TYPE_CHECKING:
    from xlnet_ernie.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

BATCH_CHARACTERS = 250_000  # larger batches fall out of the processor's cache
MOST_WORKERS = 8  # more would only wait for the interpreter lock
BYTES_TOGETHER = 500_000  # of small files

Result = TypeVar("Result")
Encoded = tuple[bool, int, EncodedBatch]  # whether it is held out, its characters, and its tokens


class Workers:
    """What does the two long stages, reading and encoding: here, this process's threads.

    The tokenizer and the array work run outside the interpreter lock, and threads need no start-up, no second
    copy of TensorFlow and no `__main__` guard in the user's script.
    """

    def spool(self, out: Path) -> Spool:
        return Spool(str(out))

    def read(self, raw: RawFiles, spool: Spool) -> tuple[list[str], list[Reject]]:
        """The spooled parts, and the records that were set aside."""
        size = sum(path.stat().st_size for path in raw.files)
        with announced_together() as on_encoding, Progress("Reading", size / 1e3, "kB") as progress:

            def advance(count: int) -> None:
                progress.advance(count / 1e3)

            def read(prefix: str, files: list[Path]) -> list[str]:
                options: dict[str, Any] = {
                    "text": raw.text,
                    "encoding": raw.encoding,
                    "on_encoding": on_encoding,
                }
                documents = (each for path in files for each in read_documents(path, advance, **options))
                return spool_documents(documents, spool, prefix)

            return [name for names in _in_order(read, runs_of_files(raw)) for name in names], []

    def encode(self, survey: Survey, encoder: DocumentEncoder, spool: Spool) -> Iterator[Encoded]:
        return _in_order(partial(encode_batch, encoder), one_sided_batches(survey.documents()))


def _in_order(function: Callable[..., Result], calls: Iterable[tuple[Any, ...]]) -> Iterator[Result]:
    """On threads. Only a few calls are under way at a time."""
    workers = worker_count()
    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(workers, thread_name_prefix="prepare")
    try:
        for arguments in calls:
            pending.append(pool.submit(function, *arguments))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # A file may take long, and ends with the spool.


def runs_of_files(raw: RawFiles) -> list[tuple[str, list[Path]]]:
    """What one worker reads in a row, and how the names of its parts begin."""
    runs = batches(raw.files, lambda path: path.stat().st_size, BYTES_TOGETHER)
    return [(f"files-{number}", run) for number, run in enumerate(runs)]


def one_sided_batches(documents: Iterable[tuple[Document, bool]]) -> Iterator[tuple[bool, list[Document]]]:
    for batch in batches(documents, lambda pair: characters(pair[0]), BATCH_CHARACTERS):
        for side in (False, True):
            if own := [document for document, held in batch if held == side]:
                yield side, own


def encode_batch(encoder: DocumentEncoder, held: bool, documents: list[Document]) -> Encoded:
    return held, sum(map(characters, documents)), encoder.encode(documents)


def prepare_files(
    raw: RawFiles,
    out: Path,
    tokenizer: "Tokenizer | None",
    vocab_size: int,
    overwrite: bool = False,
    max_unknown: float | None = None,
    workers: Workers | None = None,
) -> PreparedCorpus:
    """Tokenize the files into the folder `out`, where the result appears whole or not at all.

    Without a `tokenizer`, one of at most `vocab_size` pieces is trained on the training documents.
    With `max_unknown`, a larger share of unknown tokens is an error.
    """
    check_replaceable(out, overwrite)
    lexicon = Lexicon.read(raw.lexicon, raw.encoding) if raw.lexicon else None
    try:
        with locked(out):
            check_replaceable(out, overwrite)  # another may have finished meanwhile
            remove_partials(out)
            with atomic_folder(out, marker=MANIFEST, stale=[SET_ASIDE]) as folder:
                workers = workers or Workers()
                with workers.spool(out) as spool:
                    parts, rejects = workers.read(raw, spool)
                    if rejects:
                        write_json(folder / SET_ASIDE, {"records": rejects})
                        warn_of(rejects, out / SET_ASIDE)
                    survey = Survey(raw.name, spool, parts)
                    encoder = _encoder(raw, survey, lexicon, tokenizer, vocab_size)
                    origin = _origin(raw, encoder.tokenizer, vocab_size if tokenizer is None else None)
                    encoded = workers.encode(survey, encoder, spool)
                    manifest = _write(folder, encoder.tokenizer, encoded, survey.characters, origin)
                _check(raw, folder, manifest, encoder.tokenizer, max_unknown)
                check_replaceable(out, overwrite)  # or the user saved a file there
    except OSError as error:
        raise FileError(out, f"cannot be written: {error.strerror or error}") from None
    corpus = PreparedCorpus.open(out)
    corpus.tokenizer = encoder.tokenizer
    return corpus


def _encoder(
    raw: RawFiles, survey: Survey, lexicon: Lexicon | None, tokenizer: "Tokenizer | None", vocab_size: int
) -> DocumentEncoder:
    def joined(paragraphs: Iterable[str]) -> Iterator[str]:
        return map("\n".join, batches(paragraphs, len, BATCH_CHARACTERS))

    if lexicon and not any(map(lexicon.find, joined(survey.training_paragraphs()))):
        log.warning("%s: none of its entries is in the text. It takes one entry a line.", raw.lexicon)
    if tokenizer is None:
        from xlnet_ernie.text.vocabulary import train_tokenizer

        log.info("Training a vocabulary of at most %d pieces", vocab_size)
        every = (text for one, _ in survey.documents() for text in (one.title, *one.paragraphs))
        spell = chain(every, lexicon.entries if lexicon else ())
        tokenizer = train_tokenizer(survey.training_paragraphs(), vocab_size, spell=spell)
    return DocumentEncoder(tokenizer, WordStatistics.of(joined(survey.sample())), lexicon)


def _origin(raw: RawFiles, tokenizer: "Tokenizer", trained_size: int | None) -> Origin:
    return Origin(
        files=raw.files_fingerprint,
        lexicon=raw.lexicon_fingerprint,
        tokenizer=tokenizer.fingerprint,
        vocab_size=trained_size,
        checksums=raw.checksums,
    )


def _write(
    folder: Path, tokenizer: "Tokenizer", encoded: Iterable[Encoded], size: int, origin: Origin
) -> Manifest:
    tokenizer.save(folder / "tokenizer")
    train, held_out = (SplitWriter(folder / name, tokenizer.vocab_size) for name in ("train", "held-out"))
    with Progress("Tokenizing", size / 1e3, "thousand characters") as progress:
        for held, done, batch in encoded:
            (held_out if held else train).add(batch)
            progress.advance(done / 1e3)
    layouts = {"train": train.finish(), "held_out": held_out.finish()}
    fingerprint = combine([origin.tokenizer, train.fingerprint, held_out.fingerprint])
    manifest = Manifest(format_version=FORMAT_VERSION, fingerprint=fingerprint, origin=origin, **layouts)
    write_json(folder / MANIFEST, manifest.model_dump(mode="json"))
    return manifest


def _check(
    raw: RawFiles, folder: Path, manifest: Manifest, tokenizer: "Tokenizer", max_unknown: float | None
) -> None:
    if not manifest.train.tokens or not manifest.held_out.tokens:
        raise UserError(f"{raw.name}: the tokenizer finds too few tokens in this text")
    if max_unknown is not None:
        unknown = Split(folder / "train", manifest.train).counts[tokenizer.special.unk]
        check_unknown_share(int(unknown), manifest.train.tokens, max_unknown)


def worker_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores + 1, MOST_WORKERS)
