"""Checksums of a model folder's files. They follow what a file says, so a checkout on Windows keeps them."""

import hashlib
import json
from codecs import BOM_UTF8
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from xlnet_ernie.data.stored import read_bytes, read_json
from xlnet_ernie.errors import FileError

KEY = "checksums"


def checksum(path: Path) -> str:
    if path.suffix == ".json":
        return settings_checksum(read_json(path))
    if path.suffix == ".txt":
        lines = read_bytes(path).removeprefix(BOM_UTF8).replace(b"\r\n", b"\n").rstrip(b"\n")
        return hashlib.sha256(lines + b"\n").hexdigest()
    read_bytes(path, 64)  # names a file that is missing, or was not fetched
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def settings_checksum(values: Mapping[str, Any]) -> str:
    """Without the checksums themselves, so that their file can hold its own."""
    text = json.dumps({key: value for key, value in values.items() if key != KEY}, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def check_file(path: Path, checksums: Mapping[str, str], listed_in: str) -> None:
    if checksum(path) != checksums.get(path.name):
        raise FileError(
            path,
            "is damaged, or has changed since the model was saved: it does not match its checksum. "
            f'Copy the model again. If the change is meant, delete "{KEY}" from {listed_in}.',
        )
