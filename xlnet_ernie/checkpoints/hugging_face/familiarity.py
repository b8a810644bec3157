"""A classifier's class statistics, which no other tool reads.

Their file lies in a folder of its own, since some tools take every safetensors file at the top for weights.
"""

from pathlib import Path

from xlnet_ernie.checkpoints.source import STATISTICS
from xlnet_ernie.checkpoints.tensor_files import Tensors, read_tensors, write_tensors
from xlnet_ernie.errors import FileError

_PREFIX = "familiar."


def without_statistics(head: Tensors) -> Tensors:
    return {name: array for name, array in head.items() if not name.startswith(_PREFIX)}


def write_statistics(folder: Path, head: Tensors) -> None:
    """Write those of a head's arrays that are statistics, if it has any."""
    if statistics := {name: array for name, array in head.items() if name.startswith(_PREFIX)}:
        (folder / STATISTICS).parent.mkdir()
        write_tensors(folder / STATISTICS, statistics)


def read_statistics(folder: Path) -> Tensors:
    path = folder / STATISTICS
    statistics = read_tensors(path) if path.exists() else {}
    if others := without_statistics(statistics):
        raise FileError(path, f"holds {min(others)}, which is not one of a classifier's statistics")
    return statistics
