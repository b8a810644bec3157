"""The thread that follows the model folders and the config file."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from xlnet_ernie.errors import UserError
from xlnet_ernie.server.catalog import Catalog
from xlnet_ernie.server.folders import Stamp, find_versions, stamp
from xlnet_ernie.server.model_config import ModelConfig, read_config_file
from xlnet_ernie.server.status import Refusal

log = logging.getLogger(__name__)
SWEEP_SECONDS = 1.0


class Watcher:
    """Runs from the moment it is made. A period of 0 means never."""

    def __init__(
        self, catalog: Catalog, folder_seconds: float, config_file: Path | None, config_seconds: float
    ) -> None:
        periods: dict[Callable[[], None], float] = {catalog.refresh: folder_seconds}
        if config_file:
            periods[ConfigFile(config_file, catalog).refresh] = config_seconds
        self._periods = {job: seconds for job, seconds in periods.items() if seconds}
        self._periods[catalog.sweep] = min([SWEEP_SECONDS, *self._periods.values()])
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="watcher", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()

    def join(self) -> None:
        self._thread.join()

    def _run(self) -> None:
        due = {job: time.monotonic() + seconds for job, seconds in self._periods.items()}
        while not self._stopping.wait(min(due.values()) - time.monotonic()):
            job = min(due, key=due.__getitem__)
            try:
                job()
            except Exception:  # Otherwise the server would look well and never see another version.
                log.exception("A check for new models failed")
            due[job] = time.monotonic() + self._periods[job]


class ConfigFile:
    """A bad file is reported once, and what is served stays as it is."""

    def __init__(self, path: Path, catalog: Catalog) -> None:
        self._path, self._catalog = path, catalog
        self._problem = ""
        self._refused: tuple[list[ModelConfig], list[Stamp]] | None = None

    def refresh(self) -> None:
        try:
            configs = read_config_file(self._path)
            if configs != self._catalog.configs:
                # Loading is costly, so a refused list is tried again only when it or its folders change.
                attempt = (configs, [_stamp(config.folder) for config in configs])
                if attempt == self._refused:
                    return
                self._refused = attempt
                self._catalog.apply(configs)
                log.info("Applied %s", self._path)
            self._problem, self._refused = "", None
        except (UserError, Refusal) as error:
            if str(error) != self._problem:
                log.warning("The model config is not applied, and the earlier one stays: %s", error)
            self._problem = str(error)


def _stamp(folder: Path) -> Stamp:
    with suppress(OSError):
        return frozenset().union(*map(stamp, find_versions(folder).values()))
    return frozenset()
