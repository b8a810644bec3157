"""The files that a model was trained with: found to go on from it, and noted when it is saved."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from xlnet_ernie.checkpoints.checkpoint import Checkpoint, InputFile
from xlnet_ernie.checkpoints.loading import load_checkpoint
from xlnet_ernie.checkpoints.source import check_source
from xlnet_ernie.corpus.prepared import PreparedCorpus
from xlnet_ernie.errors import UserError
from xlnet_ernie.files import as_path
from xlnet_ernie.pretraining.paths import located, relative, with_paths
from xlnet_ernie.pretraining.run_folder import CORPUS, RUN_FILE, read_record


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
    change = partial(relative, folder=folder)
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
