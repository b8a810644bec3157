"""The numbered folders that TF Serving reads as versions."""

import os
import re
import shutil
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from glob import glob
from pathlib import Path

from xlnet_ernie.checkpoints.source import FOREIGN_CONFIG, MARKER
from xlnet_ernie.errors import FileError
from xlnet_ernie.files import atomic_folder, check_output_folder
from xlnet_ernie.storage import PARTIAL, claim, push

_HIGHEST = 2**63 - 1  # servers skip a name that is a higher number
PUBLISHED = ".published"  # an empty file for each number that has been given. Servers ignore the folder.


def check_versions_folder(folder: Path) -> None:
    """Refuse now a folder that could not take a new version."""
    if any((folder / name).exists() for name in (MARKER, FOREIGN_CONFIG, "saved_model.pb")):
        raise FileError(
            folder, "is itself a model. Exports need a folder of their own, for numbered versions."
        )
    check_output_folder(_hidden(folder))
    _next_version(folder)


def latest_version(folder: Path) -> Path | None:
    """The highest version that holds a SavedModel."""
    versions = sorted(_numbered(folder).items(), reverse=True)
    return next((path for _, path in versions if any(path.glob("saved_model.pb*"))), None)


def add_version(folder: Path, write: Callable[[Path], None]) -> Path:
    """Have `write` fill an empty folder, and rename that to the next number. A failure leaves nothing."""
    check_versions_folder(folder)
    made, ready = [path for path in (folder, *folder.parents) if not path.exists()], _hidden(folder)
    try:
        with atomic_folder(ready, replace=False) as staging:
            write(staging)
        version = _number(ready)
    except BaseException:
        shutil.rmtree(ready, ignore_errors=True)
        with suppress(OSError):  # another export is using it
            for path in made:
                path.rmdir()
        raise
    push(version, whole=True, last="saved_model.pb")
    return version


def _number(ready: Path) -> Path:
    """No rename replaces a folder that holds files, so of two exports that want a number, one moves on."""
    while True:
        version = _next_version(ready.parent)
        if not claim(version.parent / PUBLISHED / version.name):
            continue
        try:
            ready.rename(version)
            break
        except OSError:
            if not os.path.lexists(version):
                raise
    (version.parent / PUBLISHED).mkdir(exist_ok=True)
    (version.parent / PUBLISHED / version.name).touch()
    descriptor = os.open(version.parent, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
    return version


def _next_version(folder: Path) -> Path:
    """A number is never given twice: clients, logs and caches may know a version that has been taken away."""
    latest = max([0, *_numbered(folder), *_numbered(folder / PUBLISHED), *_set_aside(folder)])
    if latest == _HIGHEST:
        raise FileError(folder, f"holds version {latest}, and a server reads none higher")
    return folder / str(latest + 1)


def _numbered(folder: Path) -> dict[int, Path]:
    paths = folder.iterdir() if folder.is_dir() else ()
    numbered = {int(path.name): path for path in paths if path.name.isascii() and path.name.isdecimal()}
    return {number: path for number, path in numbered.items() if number <= _HIGHEST}


def _set_aside(folder: Path) -> list[int]:
    """The numbers of versions that were renamed, as to 2.bad or old/2. The first release recorded none."""
    # Unlike Path's, this glob bears with another export renaming its folder.
    find = partial(glob, root_dir=folder, include_hidden=True)
    found = [*find("*/saved_model.pb*"), *find("*/*/saved_model.pb*")]
    names = [Path(file).parent.name for file in found if not file.startswith(PARTIAL)]
    return [int(match[1]) for name in names if (match := re.match("[^0-9]*([0-9]{1,3})(?![0-9])", name))]


def _hidden(folder: Path) -> Path:
    return folder / f"{PARTIAL}{uuid.uuid4().hex[:8]}"


def version_at(path: Path) -> Path | None:
    """The export that a path names: one version's folder, or the newest in a folder of them."""
    return path if (path / "saved_model.pb").exists() else latest_version(path)
