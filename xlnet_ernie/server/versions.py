"""Keeping the versions of one model loaded that its policy asks for, and that work."""

import logging
import weakref
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from grpc import StatusCode

from xlnet_ernie.errors import FileError
from xlnet_ernie.server.folders import Stamp, check_model_folder, find_versions, stamp
from xlnet_ernie.server.loading import Loader
from xlnet_ernie.server.model import Model
from xlnet_ernie.server.model_config import ModelConfig
from xlnet_ernie.server.status import Refusal

log = logging.getLogger(__name__)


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
        self._seen: dict[int, Stamp] = {}
        self._tried: dict[int, Stamp] = {}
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
            files = stamp(found[number])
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

    def _load(self, number: int, path: Path, files: Stamp) -> bool:
        self._tried[number] = files
        if number not in self.loaded:
            self._set(number, VersionStatus("LOADING"))
        try:
            model = self._loader.load(self.config.name, number, path, files)
        except Refusal as refusal:
            state = "AVAILABLE" if number in self.loaded else "END"
            self._set(number, VersionStatus(state, refusal.code, str(refusal)))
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
