"""The folders of runs: what may be written there, and a pre-training run's settings and scores."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import Field

from xlnet_ernie.checkpoints.source import MARKER, check_model_folder
from xlnet_ernie.checkpoints.store import Store, differences, other_run
from xlnet_ernie.config import Settings, check_version
from xlnet_ernie.data.stored import read_json
from xlnet_ernie.distribution.cluster import is_chief
from xlnet_ernie.errors import FileError
from xlnet_ernie.files import LOCK, check_output_folder, locked, remove_partials, write_atomically
from xlnet_ernie.training.recipe import Recipe, fixed_settings

FORMAT_VERSION = 1
RUN_FILE = "run.json"
UNFINISHED = "unfinished"  # holds the checkpoints of a fine-tuning run until its model is written


class RunRecord(Settings):
    """The content of run.json."""

    format_version: int = FORMAT_VERSION
    recipe: dict[str, Any]
    corpus: str  # its fingerprint
    fitted: dict[str, Any] = Field(default_factory=dict)  # what the settings left open came to
    stages: tuple[dict[str, int], ...] = ()
    history: tuple[dict[str, Any], ...] = ()  # {"step": N, "tasks": {NAME: scores}} for each evaluation


def read_record(folder: Path) -> RunRecord:
    path = folder / RUN_FILE
    if not path.is_file():
        raise FileError(folder, f"is not the folder of a pre-training run: it has no {RUN_FILE}")
    return RunRecord.parse(check_version(read_json(path), FORMAT_VERSION, path), str(path))


def check_finetuning_folder(folder: Path, overwrite: bool) -> None:
    if (folder / RUN_FILE).exists():
        raise FileError(folder, "holds a pre-training run. Choose another folder.")
    if is_chief() and not Store(folder / UNFINISHED).steps:
        check_model_folder(folder, overwrite, ignore=UNFINISHED)


class RunFolder:
    """A new or unfinished run. Once it has a checkpoint, only the same settings and text may resume it.

    Of several workers, the chief alone holds the folder and writes to it.
    """

    def __init__(self, path: Path, recipe: Recipe, corpus_fingerprint: str) -> None:
        self.path, self.corpus, self.checkpoints = path, path / "corpus", path / "checkpoints"
        self.record = RunRecord(
            recipe=recipe.model_dump(mode="json", by_alias=True), corpus=corpus_fingerprint
        )
        self.is_chief = is_chief()
        if self.is_chief and not (path / RUN_FILE).exists():
            check_output_folder(path)

    @contextmanager
    def opened(self) -> Iterator[None]:
        if not self.is_chief:
            yield
            return
        with locked(self.path):
            self._claim()
            try:
                yield
            finally:
                if {path.name for path in self.path.iterdir()} == {RUN_FILE, LOCK}:  # refused at the start
                    (self.path / RUN_FILE).unlink()

    @property
    def has_checkpoint(self) -> bool:
        return bool(Store(self.checkpoints).steps)

    def update(self, **changes: Any) -> None:
        self.record = self.record.replace(**changes)
        if self.is_chief:
            write_atomically(self.path / RUN_FILE, self.record.model_dump_json(indent=1) + "\n")

    def _claim(self) -> None:
        if (self.path / RUN_FILE).exists():
            earlier = read_record(self.path)
            changes = differences(fixed_settings(earlier.recipe), fixed_settings(self.record.recipe))
            changes += ["another corpus or lexicon"] * (earlier.corpus != self.record.corpus)
            has_results = self.has_checkpoint or (self.path / MARKER).exists()
            if changes and has_results:
                raise other_run(self.path, changes)
            if has_results and not self.has_checkpoint:
                raise FileError(
                    self.path, "holds a finished run. Choose another folder, with --from to go on."
                )
            if has_results:
                self.record = self.record.replace(stages=earlier.stages, history=earlier.history)
        remove_partials(self.path)
        self.update()
