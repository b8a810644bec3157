"""Loading the versions of one model that its policy asks for, and freeing those that it no longer does."""

import gc
import logging
import time
import weakref
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import tensorflow as tf
from grpc import StatusCode

from xlnet_ernie import storage
from xlnet_ernie.errors import FileError, shown
from xlnet_ernie.server.config_files import ModelConfig
from xlnet_ernie.server.folders import (
    Fingerprint,
    check_model_folder,
    find_versions,
    fingerprint,
    has_saved_model,
    update,
)
from xlnet_ernie.server.memory import return_free_memory
from xlnet_ernie.server.metrics import Metrics
from xlnet_ernie.server.model import Model, from_op_error, warm_up
from xlnet_ernie.server.settings import Options
from xlnet_ernie.server.status import RequestError

log = logging.getLogger(__name__)


class Loader:
    """Loads and warms a version, and gives its memory back afterwards. For one thread at a time."""

    def __init__(self, options: Options, metrics: Metrics) -> None:
        self._options, self._metrics = options, metrics
        self._made: list[weakref.ref[Model]] = []
        self._has_garbage = False

    def load(self, name: str, number: int, path: Path, files: Fingerprint) -> Model:
        """A version that is ready for traffic, or a RequestError. `files` is its folder's fingerprint."""
        self._has_garbage = True
        try:
            if not has_saved_model(path):
                raise RequestError(StatusCode.NOT_FOUND, "saved_model.pb is missing")
            model = Model(path, number, self._options)
            self._made.append(weakref.ref(model))
            started = time.monotonic()
            replayed = sum(warm_up(model, path) for _ in range(self._options.warmup_repeats))
            if fingerprint(path) != files:
                raise RequestError(StatusCode.ABORTED, "its files changed while it was loading")
        except Exception as error:  # A damaged file can make the loader raise nearly anything.
            failure = from_op_error(error) if isinstance(error, tf.errors.OpError) else error
            code = failure.code if isinstance(failure, RequestError) else StatusCode.UNKNOWN
            self._metrics.refused_version(name, code)
            raise RequestError(code, " ".join(str(failure).split()) or type(failure).__name__) from None
        return_free_memory()  # Loading lets go of several copies of the weights.
        self._metrics.loaded_version(name, model, path.parent, time.monotonic() - started)
        log.info(
            "Loaded version %d of %r as %s (warm-up requests: %d)", number, name, model.runs_as, replayed
        )
        return model

    def sweep(self, in_use: Collection[Model]) -> None:
        """Free the other versions. One that a request still holds is left for a later call."""
        if not self._has_garbage and all(model() in in_use for model in self._made):
            return
        gc.collect()  # A failed request's traceback is a cycle that holds its model.
        alive = [model for model in self._made if model() is not None]
        if len(alive) < len(self._made):
            gc.collect()  # A graph is let go only once its model has gone, and is full of cycles itself.
        return_free_memory()
        self._made, self._has_garbage = alive, False


class VersionStatus(NamedTuple):
    state: str
    code: StatusCode = StatusCode.OK
    message: str = ""


class Versions:
    """One thread at a time changes it. Any may read `loaded`, which is replaced and never edited."""

    def __init__(self, config: ModelConfig, loader: Loader, earlier: "Versions | None" = None) -> None:
        """Starts with the versions that `earlier` has loaded from the same folder, and leaves it as it is."""
        self.config, self._loader = config, loader
        self.loaded: dict[int, Model] = {}
        self._statuses: dict[int, VersionStatus] = {}
        self._retired: weakref.WeakValueDictionary[int, Model] = weakref.WeakValueDictionary()
        self._seen: dict[int, Fingerprint] = {}
        self._tried: dict[int, Fingerprint] = {}
        self._unreadable = False
        if earlier and earlier.config.folder == config.folder:
            self.loaded, self._statuses = earlier.loaded, earlier._statuses
            self._retired.update(earlier._retired)
            self._tried = {number: earlier._tried[number] for number in self.loaded}

    @property
    def current(self) -> Model | None:
        loaded = self.loaded
        return loaded[max(loaded)] if loaded else None

    @property
    def statuses(self) -> dict[int, VersionStatus]:
        """A version that is no longer served is UNLOADING for as long as a request holds it."""
        return {
            number: status._replace(state="UNLOADING")
            if status.state == "END" and number in self._retired
            else status
            for number, status in self._statuses.items()
        }

    def load_now(self) -> None:
        """Load what the policy asks for. Raises if no version works, or one that it names does not."""
        config = self.config
        check_model_folder(config.folder)
        try:
            found = find_versions(config.folder)
            refused = self._follow(found, patient=False)
        except OSError as error:
            raise FileError(error.filename or config.folder, f"cannot be read: {error.strerror}") from None
        why = "; ".join(f"version {number}: {self._statuses[number].message}" for number in refused)
        if not any(map(config.allows, self.loaded)):
            why = why or f"it holds {sorted(found)}, and the policy names {sorted(config.specific or ())}"
            raise FileError(config.folder, f"no version can be served ({why})")
        if config.specific and refused:
            raise FileError(config.folder, f"a version that the policy names cannot be served ({why})")
        for number in sorted((config.specific or set()) - found.keys()):
            log.warning("%s holds no version %d yet. It is loaded when it appears.", config.folder, number)
        self._report(refused)

    def refresh(self) -> None:
        """Look at the folder once, and change versions if it calls for that."""
        folder = self.config.folder
        try:
            self._report(self._follow(find_versions(folder), patient=True))
            self._unreadable = False
        except OSError as error:
            if not self._unreadable:
                log.warning("Cannot read %s (%s). What is loaded stays loaded.", folder, error.strerror)
            self._unreadable = True

    def keep_only(self, numbers: Collection[int]) -> None:
        before = self.loaded
        self.loaded = {number: model for number, model in before.items() if number in numbers}
        for number in before.keys() - self.loaded.keys():
            self._retired[number] = before[number]
            self._set(number, VersionStatus("END"))
            storage.forget(self.config.folder / str(number))
            del self._tried[number]  # It worked, so a roll-back may load it again.

    def _follow(self, found: dict[int, Path], patient: bool) -> list[int]:
        """Returns the versions that were tried and refused."""
        latest = self.config.latest
        kept: list[int] = []
        refused: list[int] = []
        arriving = 0
        seen, self._seen = self._seen, {}
        for number in filter(self.config.allows, found):
            if len(kept) + arriving == latest:
                break
            update(found[number])
            files = fingerprint(found[number])
            if files != self._tried.get(number):
                # A copy may be under way, so wait until two looks in a row agree.
                if patient and files != seen.get(number):
                    self._seen[number] = files
                    arriving += number not in self.loaded
                elif not self._load(number, found[number], files):
                    refused.append(number)
            if number in self.loaded:
                kept.append(number)
        others = sorted(self.loaded.keys() - kept, reverse=True)
        if found and not kept:  # Nothing can take their place.
            kept = others
        elif latest:
            kept += others[:arriving]
        if not found and self.loaded:
            log.warning(
                "%s holds no version any more, so %r is unloaded", self.config.folder, self.config.name
            )
        self.keep_only(kept)
        return refused

    def _load(self, number: int, path: Path, files: Fingerprint) -> bool:
        self._tried[number] = files
        if number not in self.loaded:
            self._set(number, VersionStatus("LOADING"))
        try:
            model = self._loader.load(self.config.name, number, path, files)
        except RequestError as error:
            state = "AVAILABLE" if number in self.loaded else "END"
            self._set(number, VersionStatus(state, error.code, shown(str(error))))
            return False
        self.loaded = {**self.loaded, number: model}
        self._set(number, VersionStatus("AVAILABLE"))
        return True

    def _set(self, number: int, status: VersionStatus) -> None:
        self._statuses = {**self._statuses, number: status}

    def _report(self, refused: list[int]) -> None:
        for number in refused:
            name, problem = self.config.name, self._statuses[number].message
            log.warning("Refused version %d of %r until its files change: %s", number, name, problem)
