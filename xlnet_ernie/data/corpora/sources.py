"""From the files, folders and globs that a user names to the files of a corpus."""

import glob
import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from xlnet_ernie.data.corpora.formats import find_kind
from xlnet_ernie.data.decoding import is_binary
from xlnet_ernie.data.walking import is_output, walk, warn_of_skipped
from xlnet_ernie.errors import FileError, UserError
from xlnet_ernie.files import as_path

_UNDERSTOOD = "A corpus is plain text, Markdown, JSON Lines, Parquet, Arrow, or a table that you name"


def find_files(
    sources: Sequence[str | Path], text: str | None = None, encoding: str | None = None
) -> list[Path]:
    """The prose of all `sources` and the tables among them, each once, in the same order on every machine."""
    if not sources:
        raise UserError("No corpus was given. Name a file, a folder or a glob.")
    found: dict[Path, Path] = {}
    skipped: dict[Path, Path] = {}
    for source in sources:
        if source == "":
            raise UserError("The name of a corpus is empty.")
        path = as_path(source)
        if os.path.isfile(path):  # noqa: PTH113 (Path's raises on a name that is too long)
            _check_named(path, text, encoding)
            found.setdefault(path.resolve(), path)
            continue
        if len(sources) > 1 and os.path.isdir(path) and is_output(path):  # noqa: PTH112
            skipped[path.resolve()] = path  # as the shell makes of notes/*
            continue
        kinds = {file: find_kind(file, text, encoding) for file in _expand(path)}
        for file, kind in kinds.items():
            (found if kind == "prose" else skipped).setdefault(file.resolve(), file)
        if "prose" not in kinds.values():
            problem = f", only files such as {next(iter(kinds))}. {_UNDERSTOOD}." if kinds else ""
            raise FileError(path, f"holds no text{problem}")
    warn_of_skipped([path for real, path in skipped.items() if real not in found], "prose")
    return list(found.values())


def _check_named(path: Path, text: str | None, encoding: str | None) -> None:
    if not path.stat().st_size:
        raise FileError(path, "is empty")
    if is_output(path) or (path.name == "vocab.txt" and is_output(path.parent)):
        raise FileError(path, f"is a report or a part of a model. {_UNDERSTOOD}.")
    if find_kind(path, text, encoding) == "other":
        if is_binary(path, encoding):
            raise FileError(path, f"is not a text file. {_UNDERSTOOD}.")
        advice = "Save its prose alone, in a .txt file."
        raise FileError(path, f"is not prose, by its name or its first line. {_UNDERSTOOD}. {advice}")


def _expand(path: Path) -> list[Path]:
    """The files of a folder or a glob, less empty ones and our own results."""
    if os.path.isdir(path):  # noqa: PTH112
        if is_output(path):
            raise FileError(path, f"is a model or another result. {_UNDERSTOOD}.")
        return [file for file in walk(path) if file.stat().st_size]
    if os.path.exists(path):  # noqa: PTH110
        raise FileError(path, "is a pipe or a device. Save the text in a file first.")
    matches = sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207 (may be absolute)
    if not matches:
        raise FileError(path, "matches no file" if glob.has_magic(str(path)) else "no such file or folder")
    is_ours = cache(is_output)
    matches = [
        match
        for match in matches
        if not any(is_ours(place) for place in (match, *match.parents) if place not in path.parents)
    ]
    files = [file for match in matches for file in (walk(match) if match.is_dir() else [match])]
    return [file for file in dict.fromkeys(files) if file.is_file() and file.stat().st_size]
