"""The models being served, and the thread that follows their folders, the config and the certificates."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from grpc import StatusCode

from xlnet_ernie.errors import UserError
from xlnet_ernie.server.certificates import RENEWAL_SECONDS, Certificates
from xlnet_ernie.server.config_files import ModelConfig, read_config_file
from xlnet_ernie.server.folders import Fingerprint, find_versions, fingerprint
from xlnet_ernie.server.status import RequestError
from xlnet_ernie.server.versions import Loader, Versions

log = logging.getLogger(__name__)
SWEEP_SECONDS = 1.0


class ModelManager:
    """Any thread may read `models` and `removed`, which are replaced and never edited."""

    def __init__(self, loader: Loader, allow_unavailable_labels: bool = False) -> None:
        self.models: dict[str, Versions] = {}
        self.removed: dict[str, Versions] = {}  # so that a model's status can be followed to END
        self.on_change: Callable[[], None] = lambda: None
        self._loader, self._allow_unavailable_labels = loader, allow_unavailable_labels
        self._changing = threading.Lock()

    @property
    def ready(self) -> bool:
        return all(versions.loaded for versions in self.models.values())

    def apply(self, configs: Sequence[ModelConfig]) -> None:
        """Serve these models and no others, or raise a RequestError and change nothing."""
        with self._changing:
            before = self.models
            self.models = {config.name: self._prepare(config) for config in configs}
            gone = {name: versions for name, versions in before.items() if name not in self.models}
            for versions in gone.values():
                versions.keep_only(())
            self.removed = {name: x for name, x in (self.removed | gone).items() if name not in self.models}
            self.on_change()

    def refresh(self) -> None:
        """Look for new and removed versions."""
        with self._changing:
            for versions in self.models.values():
                versions.refresh()
                self.on_change()

    def sweep(self) -> None:
        with self._changing:
            self._loader.sweep({model for each in self.models.values() for model in each.loaded.values()})

    def _prepare(self, config: ModelConfig) -> Versions:
        earlier = self.models.get(config.name)
        if earlier and earlier.config == config:
            return earlier
        versions = Versions(config, self._loader, earlier)
        try:
            versions.load_now()
        except UserError as error:
            raise RequestError(StatusCode.UNKNOWN, str(error)) from None
        known = earlier.config.labels if earlier else {}
        for label, number in config.labels.items():
            # Moving a label to a version that is not there would fail requests that work today.
            is_moved = known.get(label, number) != number
            if number not in versions.loaded and (is_moved or not self._allow_unavailable_labels):
                raise RequestError(
                    StatusCode.FAILED_PRECONDITION,
                    f"label {label!r} of model {config.name!r} names version {number}, which is not "
                    f"available for inference. The policy serves {sorted(versions.loaded)}.",
                )
        if config.asks_for_request_logs:
            log.warning("logging_config of model %r has no effect: requests are never logged", config.name)
        return versions


class Watcher(threading.Thread):
    """Runs from the moment it is made. A period of 0 means never."""

    def __init__(
        self,
        manager: ModelManager,
        folder_seconds: float,
        config_file: Path | None,
        config_seconds: float,
        certificates: Certificates | None,
    ) -> None:
        super().__init__(name="watcher", daemon=True)
        periods: dict[Callable[[], None], float] = {manager.refresh: folder_seconds}
        if config_file:
            periods[ConfigFile(config_file, manager).refresh] = config_seconds
        if certificates:
            periods[certificates.refresh] = RENEWAL_SECONDS
        self._periods = {job: seconds for job, seconds in periods.items() if seconds}
        self._periods[manager.sweep] = min([SWEEP_SECONDS, *self._periods.values()])
        self._stopping = threading.Event()
        self.start()

    def stop(self) -> None:
        self._stopping.set()

    def run(self) -> None:
        due = {job: time.monotonic() + seconds for job, seconds in self._periods.items()}
        while not self._stopping.wait(min(due.values()) - time.monotonic()):
            job = min(due, key=due.__getitem__)
            try:
                job()
            except Exception:  # Otherwise the server would look well and never see another version.
                log.exception("A check for new models or certificates failed")
            due[job] = time.monotonic() + self._periods[job]


class ConfigFile:
    """A bad file is reported once, and what is served stays as it is."""

    def __init__(self, path: Path, manager: ModelManager) -> None:
        self._path, self._manager = path, manager
        self._problem = ""
        self._refused: tuple[list[ModelConfig], list[Fingerprint]] | None = None

    def refresh(self) -> None:
        try:
            configs = read_config_file(self._path)
            if configs != [versions.config for versions in self._manager.models.values()]:
                # Loading is costly, so a refused list is tried again only when it or its folders change.
                attempt = (configs, [_fingerprint(config.folder) for config in configs])
                if attempt == self._refused:
                    return
                self._refused = attempt
                self._manager.apply(configs)
                log.info("Applied %s", self._path)
            self._problem, self._refused = "", None
        except (UserError, RequestError) as error:
            if str(error) != self._problem:
                log.warning("The model config is not applied, and the earlier one stays: %s", error)
            self._problem = str(error)


def _fingerprint(folder: Path) -> Fingerprint:
    with suppress(OSError):
        return frozenset().union(*map(fingerprint, find_versions(folder).values()))
    return frozenset()
