"""`Corpus`: what a user hands to pre-training, whether raw files or a prepared folder."""

import os
import shutil
import tempfile
import weakref
from copy import copy
from pathlib import Path
from typing import TYPE_CHECKING, Self

from xlnet_ernie.corpus.prepare import prepare_files
from xlnet_ernie.corpus.prepared import MANIFEST, PreparedCorpus, Source, is_prepared
from xlnet_ernie.corpus.raw import RawFiles, combine
from xlnet_ernie.errors import FileError, UserError
from xlnet_ernie.files import as_path

if TYPE_CHECKING:
    from xlnet_ernie.text.tokenizer import Tokenizer


class Corpus:
    """Text to pre-train on: files, folders and globs, or one folder that `prepare` wrote.

    Args:
        sources: they must exist now, and are read when training first needs them.
        lexicon: a file of names and terms, one a line, to be treated as knowledge spans.
        text: the column of texts in a table, by name or by number from 1, where that is ambiguous.
        encoding: that of the files, and the lexicon, that are not UTF-8. If None, it is detected for each.
    """

    def __init__(
        self,
        *sources: Source,
        lexicon: Source | None = None,
        text: str | None = None,
        encoding: str | None = None,
    ) -> None:
        for source in sources:
            if not isinstance(source, str | os.PathLike):
                raise UserError(
                    f"Corpus takes paths, each as an argument of its own, and not a {type(source).__name__}."
                )
        self._content: PreparedCorpus | RawFiles
        self._made: list[PreparedCorpus] = []
        if len(sources) == 1 and is_prepared(sources[0]):
            self._content = PreparedCorpus.open(sources[0])
            for name, value in {"the lexicon": lexicon, "--text": text, "--encoding": encoding}.items():
                if value is not None:
                    raise _prepared_already(sources[0], name)
        else:
            self._content = RawFiles(sources, lexicon, text, encoding)

    @property
    def is_prepared(self) -> bool:
        return isinstance(self._content, PreparedCorpus)

    @property
    def lexicon(self) -> Path | None:
        """That of raw files. A prepared corpus holds the spans that its lexicon gave, and not the file."""
        return None if isinstance(self._content, PreparedCorpus) else self._content.lexicon

    def with_lexicon(self, lexicon: Source) -> Self:
        """The same text, with this lexicon."""
        if isinstance(self._content, PreparedCorpus):
            raise _prepared_already(self._content.folder, "the lexicon")
        other = copy(self)
        other._content, other._made = self._content.with_lexicon(lexicon), []
        return other

    @property
    def fingerprint(self) -> str:
        """An identity that changes with the text or the lexicon, and not with where they are kept."""
        if isinstance(self._content, PreparedCorpus):
            return self._content.fingerprint
        return combine([self._content.files_fingerprint, self._content.lexicon_fingerprint or ""])

    def checksums(self) -> dict[str, str]:
        """The digest of each file and of the lexicon, by a short name, to tell later which has changed."""
        if isinstance(self._content, PreparedCorpus):
            return {MANIFEST: self._content.fingerprint}
        return self._content.checksums

    def prepared(
        self,
        tokenizer: "Tokenizer | None" = None,
        *,
        vocab_size: int = 8000,
        folder: Source | None = None,
        replace: bool = False,
    ) -> PreparedCorpus:
        """The corpus as tokens, prepared now unless that has been done.

        Args:
            tokenizer: None takes a prepared corpus's own, or trains one of at most `vocab_size` pieces.
            folder: where to keep what raw files become. If None, a temporary folder, which goes
                once this object and the result are both gone.
            replace: prepare `folder` again if it was made from something else, and not refuse it.
        """
        content = self._content
        if isinstance(content, PreparedCorpus):
            if tokenizer is not None and tokenizer.fingerprint != content.origin.tokenizer:
                raise FileError(
                    content.folder,
                    "was prepared with another tokenizer than the model's. "
                    "Give the raw files, or prepare them again with --tokenizer MODEL.",
                )
            return content
        if folder is not None:
            return _open_or_prepare(content, as_path(folder), tokenizer, vocab_size, replace)
        for corpus in self._made:
            if not _difference(corpus, content, tokenizer, vocab_size):
                return corpus
        self._made.append(_prepare_temporarily(content, tokenizer, vocab_size))
        return self._made[-1]


def _prepared_already(folder: Source, option: str) -> FileError:
    return FileError(folder, f"is prepared already. Give {option} when preparing the raw files.")


def _open_or_prepare(
    raw: RawFiles, folder: Path, tokenizer: "Tokenizer | None", vocab_size: int, replace: bool
) -> PreparedCorpus:
    if not is_prepared(folder):
        return prepare_files(raw, folder, tokenizer, vocab_size)
    corpus = PreparedCorpus.open(folder)
    if difference := _difference(corpus, raw, tokenizer, vocab_size):
        if replace:
            return prepare_files(raw, folder, tokenizer, vocab_size, overwrite=True)
        raise FileError(folder, f"was prepared {difference}. Use what it was made with, or another folder.")
    return corpus


def _prepare_temporarily(raw: RawFiles, tokenizer: "Tokenizer | None", vocab_size: int) -> PreparedCorpus:
    folder = Path(tempfile.mkdtemp(prefix="xlnet-ernie-corpus-"))
    try:
        corpus = prepare_files(raw, folder / "corpus", tokenizer, vocab_size)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    weakref.finalize(corpus, shutil.rmtree, folder, ignore_errors=True)
    return corpus


def _difference(corpus: PreparedCorpus, raw: RawFiles, tokenizer: "Tokenizer | None", vocab_size: int) -> str:
    """How `corpus` differs from what would be prepared now. Empty if it does not."""
    origin = corpus.origin
    if origin.files != raw.files_fingerprint:
        if not origin.checksums:
            return "from other text: files have been added, removed or changed"
        before, now = origin.checksums, raw.checksums
        changed = [name for name in before | now if before.get(name) != now.get(name)]
        if not changed:
            return "from the same files in another order, or with another --text or --encoding"
        how = "is new" if changed[0] not in before else "has changed" if changed[0] in now else "is gone"
        more = f" (files that differ: {len(changed):,})" if len(changed) > 1 else ""
        return f"from other text: {changed[0]} {how}{more}"
    if origin.lexicon != raw.lexicon_fingerprint:
        if origin.lexicon is None:
            return "without a lexicon"
        return "with another lexicon" if raw.lexicon else "with a lexicon"
    if tokenizer is not None:
        return "" if origin.tokenizer == tokenizer.fingerprint else "with another tokenizer"
    if origin.vocab_size is None:
        return "with a model's tokenizer, not with a vocabulary of its own"
    if origin.vocab_size != vocab_size:
        return f"with a vocabulary size of {origin.vocab_size:,}, not {vocab_size:,}"
    return ""
