"""The user's own files under a folder, less what we wrote there."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from xlnet_ernie.data.decoding import is_binary
from xlnet_ernie.data.stored import read_bytes
from xlnet_ernie.errors import FileError

log = logging.getLogger(__name__)

# A file at the top of each kind of folder, and words that it holds where its name is a common one.
_MARKERS = {
    "xlnet_ernie.json": b"",  # a model
    "prepared-corpus.json": b"",
    "saved_model.pb": b"",  # a version of an export
    "tokenizer_config.json": b"",
    "config.json": b'"model_type"',  # Hugging Face layout
    "run.json": b'"recipe"',  # a pre-training run, from its start
    "state.json": b'"format_version"',  # a checkpoint
}
_REPORT = b'<meta name="generator" content="xlnet-ernie report">'


def is_hidden(name: str) -> bool:
    """Dot files, and what Office, macOS and Windows leave in a folder."""
    return name.startswith((".", "~$")) or name in ("__MACOSX", "desktop.ini", "Thumbs.db")


def walk(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """The visible files under a folder, sorted, less our results. Links are followed, but not in a circle."""
    real = folder.resolve()
    if real in above:
        return
    try:
        children = sorted(path for path in folder.iterdir() if not is_hidden(path.name))
    except OSError as error:
        raise FileError(folder, f"cannot be read: {error.strerror}") from None
    for path in children:
        if not path.exists():
            raise FileError(path, "is a broken link. Mend or remove it.")
        if is_output(path):
            log.info("Skipping %s: it is a model or another result", path)
        elif path.is_dir():
            yield from walk(path, above | {real})
        elif path.is_file():
            yield path
        else:
            log.warning("Skipping %s: it is not a regular file", path)


def without_binaries(files: Sequence[Path], encoding: str | None = None) -> list[Path]:
    """The text files among `files`. One warning counts the others."""
    binary = dict.fromkeys(path for path in files if is_binary(path, encoding))
    warn_of_skipped(list(binary), "text")
    return [path for path in files if path not in binary]


def warn_of_skipped(files: Sequence[Path], wanted: str) -> None:
    if files:
        count = "1 file that is" if len(files) == 1 else f"{len(files):,} files that are"
        names = ", ".join(map(str, files[:3])) + (", ..." if len(files) > 3 else "")
        log.warning("Skipping %s not %s: %s", count, wanted, names)


def is_output(path: Path) -> bool:
    """Whether it is the folder of a model, run, export or prepared corpus, or the page of a report.

    All else that a run or an export keeps in its folder is hidden, or is such a folder itself.
    """
    if not path.is_dir():
        return _holds(path, _REPORT, 100)
    return any(_holds(path / name, words, 100_000) for name, words in _MARKERS.items())


def _holds(path: Path, words: bytes, within: int) -> bool:
    return path.is_file() and (not words or words in read_bytes(path, within))
