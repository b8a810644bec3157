"""`prepare --beam`: workers read the files, and later encode their parts."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from xlnet_ernie import storage
from xlnet_ernie.beam.pipeline import Pipeline, Stage
from xlnet_ernie.corpus.encoding import DocumentEncoder
from xlnet_ernie.corpus.held_out import Sides
from xlnet_ernie.corpus.prepare import Encoded, Workers, encode_batch, one_sided_batches, runs_of_files
from xlnet_ernie.corpus.raw import RawFiles
from xlnet_ernie.corpus.survey import Survey, placed, spool_documents
from xlnet_ernie.data.corpora import Document
from xlnet_ernie.data.corpora.formats import read_documents
from xlnet_ernie.data.decoding import announced_together
from xlnet_ernie.data.rejects import Reject, reject, setting_aside
from xlnet_ernie.errors import FileError, shown
from xlnet_ernie.files import as_path
from xlnet_ernie.spool import Spool
from xlnet_ernie.text.spans import Lexicon


class BeamWorkers(Workers):
    def __init__(self, options: str) -> None:
        self._pipeline = Pipeline(options)

    def spool(self, out: Path) -> Spool:
        return Spool(shown(out.absolute()))

    def read(self, raw: RawFiles, spool: Spool) -> tuple[list[str], list[Reject]]:
        items = [(prefix, list(map(shown, files))) for prefix, files in runs_of_files(raw)]
        parts, rejects = [], []
        with announced_together() as on_encoding:
            for names, bad, encodings in self._pipeline.run(
                "Reading", Read(raw.text, raw.encoding), items, spool
            ):
                parts += names
                rejects += bad
                for file, encoding in encodings.items():
                    on_encoding(file, encoding)
        return parts, rejects

    def encode(self, survey: Survey, encoder: DocumentEncoder, spool: Spool) -> Iterator[Encoded]:
        results = self._pipeline.run("Encoding", Encode(encoder, survey.sides), survey.parts, spool)
        return (batch for part in results for batch in part)


@dataclass
class Read(Stage):
    text: str | None
    encoding: str | None

    def __call__(
        self, item: tuple[str, list[str]], spool: Spool
    ) -> tuple[list[str], list[Reject], dict[str, str]]:
        """The parts' names, the records that were set aside, and the files that are not UTF-8."""
        (prefix, files), encodings = item, dict[str, str]()
        with setting_aside() as rejects:
            documents = (document for file in files for document in self._documents(file, encodings))
            return spool_documents(documents, spool, prefix), rejects, encodings

    def _documents(self, file: str, encodings: dict[str, str]) -> Iterator[Document]:
        is_borrowed = storage.is_url(file) and not storage.mirror(file).exists()
        if not (path := as_path(file)).is_file():
            raise FileError(file, "is not there for this worker. All must see the same files.")
        try:
            yield from read_documents(
                path,
                text=self.text,
                encoding=self.encoding,
                on_encoding=lambda _, found: encodings.update({file: found}),
            )
        except FileError as error:
            reject(error, and_the_rest=True)
        if is_borrowed:
            storage.forget(path)


class Encode(Stage):
    """It travels with its tokenizer as files, and with its lexicon as entries."""

    def __init__(self, encoder: DocumentEncoder, sides: Sides) -> None:
        with tempfile.TemporaryDirectory() as folder:
            encoder.tokenizer.save(Path(folder))
            self._files = {path.name: path.read_bytes() for path in Path(folder).iterdir()}
        self._entries = encoder.lexicon.entries if encoder.lexicon else None
        self._statistics, self._sides = encoder.statistics, sides

    def set_up(self) -> None:
        from xlnet_ernie.text.loading import load_tokenizer

        with tempfile.TemporaryDirectory() as folder:
            for name, content in self._files.items():
                Path(folder, name).write_bytes(content)
            tokenizer = load_tokenizer(Path(folder))
        lexicon = Lexicon(self._entries) if self._entries else None
        self._encoder = DocumentEncoder(tokenizer, self._statistics, lexicon)

    def __call__(self, item: str, spool: Spool) -> list[Encoded]:
        documents = placed(spool, item, self._sides)
        return [encode_batch(self._encoder, *batch) for batch in one_sided_batches(documents)]
