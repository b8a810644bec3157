"""From the files, folders and globs that a user names to a list of text files."""

import glob
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from xlnet_ernie.data.decoding import is_binary
from xlnet_ernie.errors import FileError, UserError

log = logging.getLogger(__name__)

NOT_PROSE = {".csv", ".tsv", ".html", ".htm", ".xml", ".rtf"}


def find_files(sources: Sequence[str | Path]) -> list[Path]:
    """The text files of all `sources`, each once, in an order that is the same on every machine."""
    if isinstance(sources, str | Path):
        sources = [sources]
    if not sources:
        raise UserError("No corpus was given. Name a file, a folder or a glob.")
    found: dict[Path, Path] = {}
    for source in sources:
        for path in _expand(source):
            found.setdefault(path.resolve(), path)
    if odd := [path for path in found.values() if NOT_PROSE & {s.lower() for s in path.suffixes[-2:]}]:
        log.warning(
            "Reading %s as plain text, columns and markup included. Save the prose alone.",
            _some(odd),
        )
    return list(found.values())


def is_hidden(name: str) -> bool:
    """Dot files, and what Office, macOS and Windows leave in a folder."""
    return name.startswith((".", "~$")) or name in ("__MACOSX", "desktop.ini", "Thumbs.db")


def walk(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """The visible files under a folder, sorted. Links are followed, but not in a circle."""
    real = folder.resolve()
    if real in above:
        return
    try:
        children = sorted(path for path in folder.iterdir() if not is_hidden(path.name))
    except OSError as error:
        raise FileError(folder, f"cannot be read: {error.strerror}") from None
    for path in children:
        if path.is_dir():
            yield from walk(path, above | {real})
        elif path.is_file():
            yield path
        else:
            log.warning("Skipping %s: it is a broken link, or not a regular file", path)


def without_binaries(files: Sequence[Path]) -> list[Path]:
    """The text files among `files`. One warning names the others."""
    binary = dict.fromkeys(filter(is_binary, files))
    if binary:
        log.warning("Skipping what is not text: %s", _some(list(binary)))
    return [path for path in files if path not in binary]


def _some(files: list[Path]) -> str:
    return ", ".join(map(str, files[:3])) + (f" and {len(files) - 3:,} more" if len(files) > 3 else "")


def _expand(source: str | Path) -> list[Path]:
    if source == "":
        raise UserError("The name of a corpus is empty.")
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (Path's raises on an unknown user)
    if os.path.isfile(path):  # noqa: PTH113 (Path's raises on a name that is too long)
        if not path.stat().st_size:
            raise FileError(path, "is empty")
        if is_binary(path):
            raise FileError(path, "is not a text file. A corpus is text, Markdown or JSON Lines.")
        return [path]
    if os.path.isdir(path):  # noqa: PTH112
        matches = [path]
    elif os.path.exists(path):  # noqa: PTH110
        raise FileError(path, "is a pipe or a device. Save the text in a file first.")
    else:
        matches = sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207 (may be absolute)
    if not matches:
        raise FileError(path, "matches no file" if glob.has_magic(str(path)) else "no such file or folder")
    files = [file for match in matches for file in (walk(match) if match.is_dir() else [match])]
    files = without_binaries(
        [file for file in dict.fromkeys(files) if file.is_file() and file.stat().st_size]
    )
    if not files:
        raise FileError(path, "holds no text")
    return files
