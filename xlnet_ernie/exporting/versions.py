"""The numbered folders that TF Serving reads as versions."""

from pathlib import Path

from xlnet_ernie.checkpoints.source import FOREIGN_CONFIG, MARKER
from xlnet_ernie.errors import FileError
from xlnet_ernie.files import check_output_folder


def next_version(folder: Path) -> Path:
    """Where the next export goes. It is refused now if it could not be written."""
    if any((folder / name).exists() for name in (MARKER, FOREIGN_CONFIG, "saved_model.pb")):
        raise FileError(
            folder, "is itself a model. Exports need a folder of their own, for numbered versions."
        )
    taken = [int(path.name) for path in folder.glob("*") if path.name.isascii() and path.name.isdecimal()]
    version = folder / str(max(taken, default=0) + 1)
    check_output_folder(version)
    return version
