"""Keeping the highest working version of one model loaded."""

import gc
import logging
from pathlib import Path
from typing import NamedTuple

import tensorflow as tf
from grpc import StatusCode

from xlnet_ernie.errors import FileError
from xlnet_ernie.server.folders import Stamp, find_versions, has_saved_model, stamp
from xlnet_ernie.server.model import Model, runtime_refusal
from xlnet_ernie.server.status import Refusal
from xlnet_ernie.server.warmup import warm_up

log = logging.getLogger(__name__)


class VersionStatus(NamedTuple):
    state: str
    code: StatusCode = StatusCode.OK
    message: str = ""


class Versions:
    """One thread calls `refresh`. Any may read `current` and `statuses`, which are replaced, never edited."""

    def __init__(self, name: str, folder: Path) -> None:
        self.name, self.folder = name, folder
        self.current: Model | None = None
        self.statuses: dict[int, VersionStatus] = {}
        self._seen: dict[int, Stamp] = {}
        self._tried: dict[int, Stamp] = {}
        self._unreadable = False

    def load_first(self) -> None:
        """Load the highest version that works, or raise."""
        problems = []
        try:
            for number, path in find_versions(self.folder).items():
                self._tried[number] = stamp(path)
                if self._load(number, path):
                    break
                problems.append(number)
        except OSError as error:
            raise FileError(error.filename or self.folder, f"cannot be read: {error.strerror}") from None
        if self.current is None:
            why = "; ".join(f"version {number}: {self.statuses[number].message}" for number in problems)
            raise FileError(self.folder, f"no version can be served ({why})")
        for number in problems:
            self._report_refusal(number)

    def refresh(self) -> None:
        """Look at the folder once, and change version if it calls for that."""
        try:
            self._follow(find_versions(self.folder))
            self._unreadable = False
        except OSError as error:
            if not self._unreadable:
                log.warning("Cannot read %s (%s). What is loaded stays loaded.", self.folder, error.strerror)
            self._unreadable = True

    def _follow(self, found: dict[int, Path]) -> None:
        if not found and self.current:
            log.warning("%s holds no version any more, so %r is unloaded", self.folder, self.name)
            self._replace(None)
        for number, path in found.items():
            files = stamp(path)
            if files != self._tried.get(number):
                # A copy may be under way, so wait until two looks in a row agree.
                if files != self._seen.get(number):
                    self._seen[number] = files
                    return
                self._tried[number] = files
                if not self._load(number, path):
                    self._report_refusal(number)
            if self._is_serving(number):
                return

    def _load(self, number: int, path: Path) -> bool:
        previous = self.statuses.get(number) if self._is_serving(number) else None
        self._set(number, previous or VersionStatus("LOADING"))
        try:
            if not has_saved_model(path):
                raise Refusal(StatusCode.NOT_FOUND, "saved_model.pb is missing")
            model = Model(path, number)
            replayed = warm_up(model, path)
            if stamp(path) != self._tried[number]:
                raise Refusal(StatusCode.ABORTED, "its files changed while it was loading")
        except Exception as error:  # A damaged file can make the loader raise nearly anything.
            failure = runtime_refusal(error) if isinstance(error, tf.errors.OpError) else error
            code = failure.code if isinstance(failure, Refusal) else StatusCode.UNKNOWN
            message = str(Refusal(code, " ".join(str(failure).split()) or type(failure).__name__))
            self._set(number, VersionStatus("AVAILABLE" if previous else "END", code, message))
            return False
        self._replace(model)
        log.info("Loaded version %d of %r (warm-up requests: %d)", number, self.name, replayed)
        return True

    def _replace(self, model: Model | None) -> None:
        retired = self.current.version if self.current else None
        self.current = model
        if model:
            self._set(model.version, VersionStatus("AVAILABLE"))
        if retired is not None:
            if not self._is_serving(retired):
                self._set(retired, VersionStatus("END"))
                del self._tried[retired]  # It worked, so a roll-back may load it again.
            gc.collect()  # A graph is full of reference cycles.

    def _is_serving(self, number: int) -> bool:
        return self.current is not None and self.current.version == number

    def _set(self, number: int, status: VersionStatus) -> None:
        self.statuses = {**self.statuses, number: status}

    def _report_refusal(self, number: int) -> None:
        problem = self.statuses[number].message
        log.warning("Refused version %d of %r until its files change: %s", number, self.name, problem)
