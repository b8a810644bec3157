"""The raw files of a corpus, and an identity for them that does not depend on where they are."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from pathlib import Path

from xlnet_ernie.corpus.prepared import Source, is_prepared
from xlnet_ernie.data.documents import find_files, read_documents
from xlnet_ernie.data.stored import read_bytes
from xlnet_ernie.errors import FileError, UserError
from xlnet_ernie.files import as_path

_BLOCK_BYTES = 2**20
_MOST_BLOCKS = 64


class RawFiles:
    """The text files that `sources` name, and a lexicon. Making one checks that there is some text."""

    def __init__(
        self,
        sources: Sequence[Source] | Source,
        lexicon: Source | None = None,
        text: str | None = None,
        encoding: str | None = None,
    ) -> None:
        self.text, self.encoding = text, encoding
        listed = [sources] if isinstance(sources, str | os.PathLike) else sources
        names = [os.fspath(source) for source in listed]
        self.name = ", ".join(names[:3]) + (", ..." if len(names) > 3 else "")
        for name in names:
            if is_prepared(name):
                raise FileError(
                    name, "is a prepared corpus. Train on it alone, or name the raw files instead."
                )
        self.lexicon = None if lexicon is None else as_path(lexicon).absolute()
        if self.lexicon and not self.lexicon.is_file():
            raise FileError(lexicon or self.lexicon, "no such lexicon file")

        # A folder of text may also hold its lexicon, or what was prepared or trained from it earlier.
        named = [as_path(name).absolute() for name in names]

        @cache
        def is_skipped(folder: Path) -> bool:
            was_named = any(path.is_relative_to(folder) for path in named)
            return is_prepared(folder) or (not was_named and _holds_a_model(folder))

        self.files = [
            path
            for path in map(Path.absolute, find_files(names))
            if not any(map(is_skipped, path.parents)) and not (self.lexicon and path.samefile(self.lexicon))
        ]
        if not self.files:
            raise UserError(f"{self.name}: holds no text, apart from a lexicon or earlier results")
        if not any(next(read_documents(path), None) for path in self.files):
            raise UserError(f"{self.name}: holds no text")

    @cached_property
    def checksums(self) -> dict[str, str]:
        """By each file's path below the folder that holds them all."""
        top = os.path.commonpath([path.parent for path in self.files])
        found = {path.relative_to(top).as_posix(): _file_fingerprint(path) for path in self.files}
        return found | ({"the lexicon": self.lexicon_fingerprint} if self.lexicon_fingerprint else {})

    @cached_property
    def files_fingerprint(self) -> str:
        return combine(map(_file_fingerprint, self.files))

    @cached_property
    def lexicon_fingerprint(self) -> str | None:
        return _file_fingerprint(self.lexicon) if self.lexicon else None


def combine(fingerprints: Iterable[str]) -> str:
    return hashlib.sha256(" ".join(fingerprints).encode()).hexdigest()


def _holds_a_model(folder: Path) -> bool:
    """Whether `pretrain` or `finetune` wrote it. As text, it would keep a run from resuming."""
    record = folder / "run.json"
    return (folder / "xlnet_ernie.json").is_file() or (
        record.is_file() and b'"recipe"' in read_bytes(record, 64)
    )


def _file_fingerprint(path: Path) -> str:
    """A hash of a file's content. Of a large file it takes the size and evenly spread blocks."""
    try:
        size = path.stat().st_size
        digest = hashlib.sha256(str(size).encode())
        step = max(_BLOCK_BYTES, (size - _BLOCK_BYTES) // (_MOST_BLOCKS - 1))
        with path.open("rb") as file:
            for start in range(0, size, step):
                file.seek(start)
                digest.update(file.read(_BLOCK_BYTES))
    except OSError as error:
        raise FileError(path, f"cannot be read: {error.strerror}") from None
    return digest.hexdigest()
