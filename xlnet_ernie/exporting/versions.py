"""The numbered folders that TF Serving reads as versions."""

import os
import shutil
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from xlnet_ernie.checkpoints.source import FOREIGN_CONFIG, MARKER
from xlnet_ernie.errors import FileError
from xlnet_ernie.files import PARTIAL, atomic_folder, check_output_folder

_HIGHEST = 2**63 - 1  # servers skip a name that is a higher number


def check_versions_folder(folder: Path) -> None:
    """Refuse now a folder that could not take a new version."""
    if any((folder / name).exists() for name in (MARKER, FOREIGN_CONFIG, "saved_model.pb")):
        raise FileError(
            folder, "is itself a model. Exports need a folder of their own, for numbered versions."
        )
    check_output_folder(_hidden(folder))
    _next_version(folder)


def add_version(folder: Path, write: Callable[[Path], None]) -> Path:
    """Have `write` fill an empty folder, and rename that to the next number. A failure leaves nothing."""
    check_versions_folder(folder)
    made, ready = [path for path in (folder, *folder.parents) if not path.exists()], _hidden(folder)
    try:
        with atomic_folder(ready, replace=False) as staging:
            write(staging)
        return _number(ready)
    except BaseException:
        shutil.rmtree(ready, ignore_errors=True)
        with suppress(OSError):  # another export is using it
            for path in made:
                path.rmdir()
        raise


def _number(ready: Path) -> Path:
    """No rename replaces a folder that holds files, so of two exports that want a number, one moves on."""
    while True:
        version = _next_version(ready.parent)
        try:
            ready.rename(version)
            break
        except OSError:
            if not os.path.lexists(version):
                raise
    descriptor = os.open(version.parent, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
    return version


def _next_version(folder: Path) -> Path:
    names = os.listdir(folder) if folder.is_dir() else []  # noqa: PTH208
    numbers = [int(name) for name in names if name.isascii() and name.isdecimal()]
    latest = max((number for number in numbers if number <= _HIGHEST), default=0)
    if latest == _HIGHEST:
        raise FileError(folder, f"holds version {latest}, and a server reads none higher")
    return folder / str(latest + 1)


def _hidden(folder: Path) -> Path:
    return folder / f"{PARTIAL}{uuid.uuid4().hex[:8]}"
