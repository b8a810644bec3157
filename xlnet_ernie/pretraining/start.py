"""The lexicon and other files that a model was trained with: found to go on, and noted when it is saved."""

import logging
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from weakref import WeakKeyDictionary

from xlnet_ernie.checkpoints.checkpoint import Checkpoint, InputFile
from xlnet_ernie.checkpoints.loading import load_checkpoint
from xlnet_ernie.checkpoints.source import check_source
from xlnet_ernie.corpus.prepared import PreparedCorpus
from xlnet_ernie.corpus.raw import file_fingerprint
from xlnet_ernie.corpus.source import Corpus
from xlnet_ernie.errors import UserError
from xlnet_ernie.files import as_path
from xlnet_ernie.pretraining.paths import located, nearby, with_paths
from xlnet_ernie.pretraining.run_folder import CORPUS, RUN_FILE, read_record

log = logging.getLogger(__name__)

_GIVE = "Give it with --lexicon FILE (in Python, Corpus(..., lexicon=FILE))"
_WITHOUT = "or go on without one with --no-lexicon (in Python, no_lexicon=True)"


def load_start(model: str | Path) -> Checkpoint:
    """The model, with absolute paths to its lexicon and its tasks' files."""
    start, folder = load_checkpoint(model), check_source(model)
    if not isinstance(folder, Path):
        return start
    start = seen_from(start, folder)
    return start if start.lexicon else replace(start, lexicon=_lexicon_in_record(folder))


def seen_from(model: Checkpoint, folder: Path) -> Checkpoint:
    """The reverse of `portable`."""
    tasks, lexicon = list(model.tasks), model.lexicon
    for place, task in enumerate(tasks):
        if isinstance(file := task.options.get("file"), str):
            tasks[place] = task.replace(options=task.options | {"file": located(file, folder)})
    if lexicon and lexicon.path:
        lexicon = lexicon.replace(path=located(lexicon.path, folder))
    return replace(model, tasks=tuple(tasks), lexicon=lexicon)


def portable(model: Checkpoint, folder: Path) -> Checkpoint:
    """The model, with its paths relative to `folder`."""
    change = partial(nearby, folder=folder)
    tasks = tuple(task.replace(options=with_paths(task.options, change)) for task in model.tasks)
    lexicon = model.lexicon and model.lexicon.replace(path=with_paths(model.lexicon.path, change))
    return replace(model, tasks=tasks, lexicon=lexicon)


def _lexicon_in_record(folder: Path) -> InputFile | None:
    """Version 1 of run.json has the path as it was typed. The checksum is known if the corpus is there."""
    if not (folder / RUN_FILE).exists():
        return None
    record, checksum = read_record(folder), None
    if record.format_version > 1 or not (path := record.recipe.get("lexicon")):
        return None
    with suppress(UserError):
        checksum = PreparedCorpus.open(folder / CORPUS).origin.lexicon
    return InputFile(path=str(as_path(path).absolute()), sha256=checksum or "")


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
