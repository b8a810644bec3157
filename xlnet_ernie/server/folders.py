"""A model's folder on disk: its numbered versions, and whether one has changed."""

import errno
import os
import re
from pathlib import Path

from xlnet_ernie import storage
from xlnet_ernie.errors import FileError, UserError
from xlnet_ernie.files import as_path

Fingerprint = frozenset[tuple[Path, int, int]]


def local_path(given: str | os.PathLike[str]) -> Path:
    """A URL's mirror is filled by `update`."""
    if "\0" in (text := os.fspath(given)):
        raise UserError(f"{text!r} is not a path")
    return storage.mirror(text) if storage.is_url(text) else as_path(text)


def update(path: Path) -> None:
    """Fetch what has changed, if it is a mirror. A store that is away fails at once, as a disk would."""
    try:
        if not storage.fetch(path, patient=False):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
    except FileError as error:
        raise OSError(errno.EIO, error.problem.removeprefix("cannot be read: ").rstrip("."), path) from None


def find_versions(folder: Path) -> dict[int, Path]:
    """The subfolders named by a number that fits an int64, highest first. In a mirror, some may be empty."""
    update(folder)
    numbered = [path for path in sorted(folder.iterdir()) if re.fullmatch("[0-9]+", path.name)]
    found = {int(path.name): path for path in numbered if int(path.name) < 2**63 and path.is_dir()}
    return dict(sorted(found.items(), reverse=True))


def has_saved_model(folder: Path) -> bool:
    return (folder / "saved_model.pb").is_file() or (folder / "saved_model.pbtxt").is_file()


def check_model_folder(folder: Path) -> None:
    """Refuse a folder in which there is plainly nothing to serve."""
    storage.fetch(folder, patient=False)
    try:
        if not folder.is_dir():
            raise FileError(folder, "is a file, not a folder" if folder.exists() else "no such folder")
        if any(map(has_saved_model, find_versions(folder).values())):
            return
        is_version = has_saved_model(folder)
    except OSError as error:
        raise FileError(folder, f"cannot be read: {error.strerror}") from None
    if is_version:
        raise FileError(folder, "is a single version. Give the folder that holds versions, as in DIR/1/.")
    raise FileError(folder, "holds no numbered SavedModel. `xlnet-ernie export MODEL --out DIR` writes one.")


def fingerprint(version: Path) -> Fingerprint:
    """A value that changes when any file in the folder does."""
    files = ((path, path.stat()) for path in version.rglob("*") if path.is_file())
    return frozenset((path, stat.st_size, stat.st_ctime_ns) for path, stat in files)
