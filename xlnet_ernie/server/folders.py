"""A model's folder on disk: its numbered versions, and whether one has changed."""

import os
import re
from pathlib import Path

from xlnet_ernie.errors import FileError, UserError
from xlnet_ernie.files import as_path

Fingerprint = frozenset[tuple[Path, int, int]]


def local_path(given: str | os.PathLike[str]) -> Path:
    """The stock server also reads gs://, s3:// and hdfs://. This one contacts no such store."""
    text = os.fspath(given).removeprefix("file://")
    if "\0" in text:
        raise UserError(f"{text!r} is not a path")
    return as_path(text)


def find_versions(folder: Path) -> dict[int, Path]:
    """The subfolders named by a number that fits an int64, highest first."""
    numbered = [path for path in sorted(folder.iterdir()) if re.fullmatch("[0-9]+", path.name)]
    found = {int(path.name): path for path in numbered if int(path.name) < 2**63 and path.is_dir()}
    return dict(sorted(found.items(), reverse=True))


def has_saved_model(folder: Path) -> bool:
    return (folder / "saved_model.pb").is_file() or (folder / "saved_model.pbtxt").is_file()


def check_model_folder(folder: Path) -> None:
    """Refuse a folder in which there is plainly nothing to serve."""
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
