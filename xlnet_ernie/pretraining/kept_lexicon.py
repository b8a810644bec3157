"""The lexicon that a model was trained with, which further training uses again."""

import logging
from pathlib import Path
from weakref import WeakKeyDictionary

from xlnet_ernie.checkpoints.checkpoint import InputFile
from xlnet_ernie.corpus.prepared import PreparedCorpus
from xlnet_ernie.corpus.raw import file_fingerprint
from xlnet_ernie.corpus.source import Corpus
from xlnet_ernie.errors import UserError

log = logging.getLogger(__name__)

_GIVE = "Give it with --lexicon FILE (in Python, Corpus(..., lexicon=FILE))"
_WITHOUT = "or go on without one with --no-lexicon (in Python, no_lexicon=True)"


class KeptLexicon:
    """`file` has an absolute path, or an empty one if the lexicon came inside a prepared corpus."""

    def __init__(self, file: InputFile | None) -> None:
        self.file = file
        self._paths = {file.sha256: file.path} if file else {}
        self._corpora: WeakKeyDictionary[Corpus, Corpus] = WeakKeyDictionary()

    def applied(self, corpus: Corpus) -> Corpus:
        """The corpus with this lexicon, unless it has its own or is prepared."""
        if self.file and not (corpus.lexicon or corpus.is_prepared):
            if corpus not in self._corpora:
                self._corpora[corpus] = corpus.with_lexicon(_found(self.file))
            corpus = self._corpora[corpus]
        self.offer(corpus)
        return corpus

    def offer(self, corpus: Corpus) -> None:
        """Learn where a corpus's lexicon is, which its prepared form does not say."""
        if corpus.lexicon:
            self._paths[file_fingerprint(corpus.lexicon)] = str(corpus.lexicon)

    def check(self, corpus: PreparedCorpus) -> None:
        if self.file and not corpus.origin.lexicon:
            raise UserError(
                f"the model was trained with {_named(self.file)}, and {corpus.folder} was prepared without "
                f"one. Give the raw files, prepare them again with --lexicon, {_WITHOUT}."
            )

    def note(self, corpus: PreparedCorpus) -> None:
        """From now on it is the lexicon of this corpus, which is being trained on."""
        checksum = corpus.origin.lexicon
        self.file = InputFile(path=self._paths.get(checksum, ""), sha256=checksum) if checksum else None


def _found(file: InputFile) -> Path:
    path = Path(file.path)
    if not file.path:
        problem = "which was part of a prepared corpus"
    elif not path.is_file():
        problem = "which is not there"
    elif file.sha256 and file.sha256 != file_fingerprint(path):
        problem = "which has changed since"
    else:
        log.info("Using the model's lexicon, %s.", path)
        return path
    raise UserError(f"the model was trained with {_named(file)}, {problem}. {_GIVE}, {_WITHOUT}.")


def _named(file: InputFile) -> str:
    return f"the lexicon {file.path}" if file.path else "a lexicon"
