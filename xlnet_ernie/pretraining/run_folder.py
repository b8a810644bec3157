"""The folders of runs: what may be written there, and a pre-training run's settings and scores."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import Field

from xlnet_ernie.checkpoints.source import MARKER, RUN_FILE
from xlnet_ernie.checkpoints.store import Store, differences, other_run
from xlnet_ernie.config import Settings, check_version
from xlnet_ernie.corpus.prepared import MANIFEST, is_prepared
from xlnet_ernie.data.stored import read_json
from xlnet_ernie.errors import FileError
from xlnet_ernie.files import (
    as_path,
    check_output_folder,
    discard,
    locked,
    remove,
    remove_partials,
    write_atomically,
)
from xlnet_ernie.pretraining.paths import without_paths
from xlnet_ernie.pretraining.recipe import Recipe, fixed_settings
from xlnet_ernie.storage import LOCK, push
from xlnet_ernie.training.cluster import is_chief

FORMAT_VERSION = 2
CORPUS = "corpus"  # holds what raw files became, until the model is written
_WITH_HOST = re.compile(r"(events\.out\.tfevents\.\d+)\..+(\.\d+\.\d+\.v2)")  # as TensorFlow names a log
INPUTS_FILE = "inputs.json"
MOST_FILES = 100_000
_DIGITS = 12
_MOST_NAMED = 3


class ProbeRecord(Settings):
    """A probe's scores so far. The weights that are kept are the first to have got the best of them."""

    metric: str
    identity: str
    scores: tuple[tuple[int, float], ...] = Field(min_length=1)  # by step
    held_out: dict[str, Any] | None = (
        None  # the tasks' scores with the kept weights, if those aren't the last
    )

    @property
    def kept_step(self) -> int:
        return max(self.scores, key=lambda point: point[1])[0]

    @property
    def helped(self) -> bool:
        return self.kept_step > self.scores[0][0]

    @property
    def summary(self) -> dict[str, Any]:
        """`after` is the score of the weights that are kept."""
        before, after, last = self.scores[0][1], dict(self.scores)[self.kept_step], self.scores[-1][1]
        own = {"last": last, "kept_step": self.kept_step, "helped": self.helped}
        return {"metric": self.metric, "before": before, "after": after, **own}

    @property
    def verdict(self) -> str:
        if self.helped:
            form = "The probe's {metric} rose from {before:.4f} to {after:.4f}, with the weights of step "
            return (form + "{kept_step:,}, which are kept.").format(**self.summary)
        form = "Adapting did not help: the probe's {metric} was {before:.4f} at the start, never higher, "
        return (form + "and {last:.4f} at the end. The starting weights are kept.").format(**self.summary)


class RunRecord(Settings):
    """The content of run.json."""

    format_version: int = FORMAT_VERSION
    recipe: dict[str, Any]
    corpus: str  # its fingerprint
    origin: str | None = None  # NAME@COMMIT of the hub model that the weights began as
    prepared: str | None = None  # and that of its tokens
    fitted: dict[str, Any] = Field(default_factory=dict)  # what the settings left open came to
    stages: tuple[dict[str, int], ...] = ()
    history: tuple[dict[str, Any], ...] = ()  # {"step": N, "tasks": {NAME: scores}} for each evaluation
    probe: ProbeRecord | None = None
    from_python: bool = False  # `save_pretrained` wrote it, and it goes when the model is replaced


def read_record(folder: Path) -> RunRecord:
    path = folder / RUN_FILE
    if not path.is_file():
        raise FileError(folder, f"is not the folder of a pre-training run: it has no {RUN_FILE}")
    return RunRecord.parse(check_version(read_json(path), FORMAT_VERSION, path), str(path))


def write_record(folder: Path, record: RunRecord) -> None:
    write_atomically(folder / RUN_FILE, record.model_dump_json(indent=1) + "\n")


class RunFolder:
    """A run's folder. Once it has a checkpoint or a model, only the same settings and text may resume it.

    Of several workers, the chief alone holds the folder and writes to it. `checksums` are the corpus's.
    """

    def __init__(
        self, path: Path, recipe: Recipe, corpus_fingerprint: str, checksums: Mapping[str, str] | None = None
    ) -> None:
        self.path, self.corpus, self.checkpoints = path, path / CORPUS, path / "checkpoints"
        self.logs, self._checksums = path / "logs", checksums or {}
        settings = without_paths(recipe.model_dump(mode="json", by_alias=True))
        self.record = RunRecord(recipe=settings, corpus=corpus_fingerprint)
        self.is_chief, self._batch_is_given = is_chief(), "batch_size" in recipe.model_fields_set
        if recipe.start_from is not None and self.holds(as_path(recipe.start_from)):
            raise FileError(
                path, "holds the model that --from names, which is kept as it is. Give --out a new folder."
            )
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
                self._rename_logs()
                if {path.name for path in self.path.glob("*")} - {INPUTS_FILE} == {RUN_FILE, LOCK}:
                    for name in (INPUTS_FILE, RUN_FILE):  # it was refused at the start
                        remove(self.path / name)

    def holds(self, folder: Path) -> bool:
        """Whether this is that folder or one above it, however either is spelt."""
        folder, own = folder.resolve(), self.path.resolve()
        return folder.is_dir() and own.is_dir() and any(map(own.samefile, (folder, *folder.parents)))

    @property
    def has_checkpoint(self) -> bool:
        return bool(Store(self.checkpoints).steps)

    @property
    def is_finished(self) -> bool:
        if not (self.path / MARKER).exists():
            return False
        record = read_record(self.path)
        steps = sum(sum(stage.values()) for stage in record.stages)
        return bool(record.history) and record.history[-1].get("step") == steps

    @property
    def origin(self) -> str | None:
        """Read from the folder, since only the chief's `record` has what an earlier start wrote."""
        return read_record(self.path).origin if (self.path / RUN_FILE).exists() else None

    def update(self, **changes: Any) -> None:
        self.record = self.record.replace(**changes)
        if self.is_chief:
            write_record(self.path, self.record)
            push(self.logs)

    def clear_text(self) -> None:
        """Delete the run's copy of the corpus, and the names of its files."""
        if is_prepared(self.corpus):
            fingerprint = read_json(self.corpus / MANIFEST).get("fingerprint")
            if self.record.prepared in (None, fingerprint):  # or the user has put it there since
                _delete(self.corpus)
        write_inputs(self.path, self._checksums, named=False)

    def clear_checkpoints(self) -> None:
        """Their recurrent memory holds the last rows of text, as embeddings."""
        if self.checkpoints.exists():
            Store(self.checkpoints).clear()
            remove_partials(self.checkpoints)
            (self.checkpoints / LOCK).unlink(missing_ok=True)
            with suppress(OSError):  # a link, a mount point, or the user's own files
                self.checkpoints.rmdir()

    def _claim(self) -> None:
        if (self.path / RUN_FILE).exists():
            earlier = read_record(self.path)
            before, now = fixed_settings(earlier.recipe), fixed_settings(self.record.recipe)
            if batch_size := earlier.fitted.get("batch_size"):  # left open, it stays what it came to
                before["batch_size"] = batch_size if self._batch_is_given else now["batch_size"]
            changes = differences(before, now)
            if earlier.corpus != self.record.corpus:
                files = changed_inputs(self.path, self._checksums)
                other = f" ({files})" if files else ", or another --text or --encoding"
                changes.append("another corpus or lexicon" + other)
            has_results = self.has_checkpoint or (self.path / MARKER).exists()
            if changes and has_results:
                raise other_run(self.path, changes)
            if has_results and not (self.has_checkpoint or self.is_finished):
                raise FileError(self.path, "holds a model. Choose another folder, with --from to go on.")
            if has_results:
                kept = earlier.model_dump(
                    include={"origin", "prepared", "fitted", "stages", "history", "probe"}
                )
                self.record = self.record.replace(**kept)
            if self.is_finished:
                self.record = self.record.replace(recipe=without_paths(earlier.recipe))
        remove_partials(self.path)
        self.update()
        write_inputs(self.path, self._checksums, named=not self.is_finished)

    def _rename_logs(self) -> None:
        """Take the host's name out of theirs."""
        for path in sorted(self.logs.glob("events.*")):
            if parts := _WITH_HOST.fullmatch(path.name):
                path.rename(path.with_name("".join(parts.groups())))
                with suppress(FileError):  # The run's own error says more.
                    push(self.logs, removed=[path])


def _delete(folder: Path) -> None:
    folder.unlink() if folder.is_symlink() else discard(folder)


def write_inputs(folder: Path, checksums: Mapping[str, str], named: bool) -> None:
    """A file's name may say what is in it, so unless `named` the list has only digests of the names."""
    if not 0 < len(checksums) <= MOST_FILES:
        remove(folder / INPUTS_FILE)
        return
    files = {_digest(name): [checksum[:_DIGITS], name * named] for name, checksum in checksums.items()}
    write_atomically(folder / INPUTS_FILE, json.dumps(files) + "\n")


def changed_inputs(folder: Path, checksums: Mapping[str, str]) -> str:
    """Such as "a.txt has changed, b.txt is new". Empty if the list cannot tell."""
    try:
        before = {key: (checksum, name) for key, (checksum, name) in read_json(folder / INPUTS_FILE).items()}
    except (FileError, TypeError, ValueError):
        return ""
    now = {_digest(name): (checksum[:_DIGITS], name) for name, checksum in checksums.items()}
    # A short name shifts when a file is added beside the others' folder, so content is matched too.
    old, new = ({checksum for checksum, _ in files.values()} for files in (before, now))
    changes = [
        f"{name} has changed" if key in before else f"{name} is new"
        for key, (checksum, name) in now.items()
        if (
            before[key][0] != checksum
            if key in before
            else checksum not in old or before.keys() <= now.keys()
        )
    ]
    gone = [
        name
        for key, (checksum, name) in before.items()
        if key not in now and (checksum not in new or now.keys() <= before.keys())
    ]
    changes += [f"{name} is gone" for name in gone if name]
    if unnamed := gone.count(""):
        changes.append(f"{unnamed:,} of its {len(before):,} files {'is' if unnamed == 1 else 'are'} gone")
    more = len(changes) - _MOST_NAMED
    return ", ".join(changes[:_MOST_NAMED]) + f" and {more:,} more" * (more > 0)


def _digest(name: str) -> str:
    return hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:_DIGITS]
