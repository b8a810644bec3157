"""The settings and vocabularies that programs store beside a model or a corpus."""

import json
from pathlib import Path
from typing import Any

from xlnet_ernie.errors import FileError


def check_fetched(path: Path, start: bytes) -> None:
    """Refuse the stand-in that a clone without Git LFS leaves for a large file."""
    if start.startswith(b"version https://git-lfs"):
        raise FileError(path, "is a Git LFS pointer, not the file itself. Run `git lfs pull` in its folder.")


def read_bytes(path: Path, most: int = -1) -> bytes:
    """The whole file, or its first `most` bytes."""
    try:
        with path.open("rb") as file:
            content = file.read(most)
    except OSError as error:
        raise FileError(path, f"cannot be read: {error.strerror}") from None
    check_fetched(path, content)
    return content


def read_json(path: Path) -> dict[str, Any]:
    content = read_bytes(path)
    try:
        values = json.loads(content)
    except json.JSONDecodeError as error:
        raise FileError(path, f"is not valid JSON: {error.msg}", error.lineno) from None
    except (ValueError, RecursionError):
        raise FileError(path, "is not valid JSON") from None
    if not isinstance(values, dict):
        raise FileError(path, "must hold a JSON object")
    return values


def peek_json(path: Path) -> dict[str, Any]:
    """What a file says, or nothing if it is missing or damaged."""
    try:
        return read_json(path)
    except FileError:
        return {}


def write_json(path: Path, values: dict[str, Any], indent: int | None = 2) -> None:
    path.write_text(json.dumps(values, indent=indent, ensure_ascii=False) + "\n", encoding="utf-8")
