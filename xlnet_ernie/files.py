"""Writing results so that a reader sees all of one or none of it, and nothing is overwritten unasked."""

import fcntl
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from xlnet_ernie.errors import FileError

PARTIAL = ".partial-"
LOCK = ".lock"
_URL = re.compile(r"\s*[a-z][\w+.:-]*:(/|$)", re.ASCII | re.IGNORECASE)  # a `Path` has made one slash of two


def as_path(path: str | os.PathLike[str]) -> Path:
    """A user's path, with `~` expanded: a shell leaves it alone in `--out=~/model`. A URL is refused."""
    if _URL.match(text := os.fspath(path)):
        raise FileError(
            text if "://" in text else text.replace(":/", "://", 1),
            "is a URL, and only local paths work. Mount the storage, or use a local copy.",
        )
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's raises on an unknown user)


def check_output_folder(
    folder: Path, *, overwrite: bool = False, marker: str | None = None, ignore: str | None = None
) -> None:
    """Refuse a place that cannot be written, or that holds something the user would lose.

    `overwrite` allows replacing an earlier result, known by its `marker` file, and no other folder.
    An entry named `ignore` does not count.
    """
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise FileError(nearest, "is a file, and a folder is needed here")
    if not os.access(nearest, os.W_OK):
        raise FileError(nearest, "no permission to write here")
    if not folder.exists() or not set(_contents(folder)) - {ignore}:
        return
    if marker is None or not (folder / marker).exists():
        raise FileError(folder, "already holds other files. Choose a new or empty folder.")
    if not overwrite:
        raise FileError(
            folder,
            "already holds a result. Choose another folder, or pass --overwrite (in Python, overwrite=True).",
        )


@contextmanager
def atomic_folder(
    folder: Path, *, marker: str | None = None, stale: Iterable[str] = (), replace: bool = True
) -> Iterator[Path]:
    """Yield an empty folder whose contents become `folder`'s if the block succeeds.

    A new folder appears by one rename. One that exists may be a mount point or someone's working folder, so
    it stays, and the result is moved into it. `marker` is the file by which readers know a result: it
    arrives last, and only the new result's names and the `stale` ones are replaced. Without a marker, all
    that the folder held at the start is replaced.

    Without `replace`, a folder that someone else has filled meanwhile is kept, and that is an OSError.
    """
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    inside = replace and folder.is_dir()
    if inside and marker is None:
        stale = _contents(folder)
    staging = _beside(folder / "new" if inside else folder)
    staging.mkdir()
    try:
        yield staging
        for path in (*staging.rglob("*"), staging):
            _sync(path)
        if replace and folder.is_dir():
            _move_into(folder, staging, marker, stale)
            _sync(folder)
        else:
            staging.replace(folder)
            _sync(folder.parent)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def write_atomically(path: Path, text: str) -> None:
    """Replace one text file, whole."""
    staging = _beside(path)
    try:
        staging.write_text(text, encoding="utf-8")
        _sync(staging)
        staging.replace(path)
    finally:
        staging.unlink(missing_ok=True)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold a folder, which is made if need be and then not left empty. The lock dies with the process."""
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / LOCK  # a file, since over NFS a lock on a folder holds on one host only
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.path.samestat(os.fstat(file.fileno()), path.stat()):
                raise BlockingIOError  # its holder removed it meanwhile, and another has begun
        except (BlockingIOError, FileNotFoundError):
            raise FileError(folder, "is in use by another run") from None
        try:
            yield
        finally:
            path.unlink(missing_ok=True)
            if is_new:
                with suppress(OSError):
                    folder.rmdir()


def discard(folder: Path) -> None:
    """Delete a folder so that no part of it is ever seen under its name."""
    shutil.rmtree(folder.rename(_beside(folder)))


def remove_partials(folder: Path) -> None:
    """Clear away what killed writers left in a folder that is now `locked`."""
    for leftover in folder.glob(f"{PARTIAL}*"):
        shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()


def _contents(folder: Path) -> list[str]:
    """The names in a folder, less what a killed writer left there."""
    return [path.name for path in folder.iterdir() if not path.name.startswith(PARTIAL) and path.name != LOCK]


def _beside(path: Path) -> Path:
    return path.with_name(f"{PARTIAL}{uuid.uuid4().hex[:8]}-{path.name}")


def _move_into(folder: Path, staging: Path, marker: str | None, stale: Iterable[str]) -> None:
    """The old marker leaves first, so it never vouches for a mixture. A failure undoes every move."""
    new = sorted(_contents(staging), key=lambda name: name == marker)
    old = sorted({*new, *stale}.intersection(_contents(folder)), key=lambda name: name != marker)
    aside = _beside(folder / "old")
    aside.mkdir()
    moves = [(folder / name, aside / name) for name in old] + [
        (staging / name, folder / name) for name in new
    ]
    done = []
    try:
        for source, target in moves:
            done.append((source, target))
            source.rename(target)
    except BaseException:
        for source, target in reversed(done):
            if not os.path.lexists(source):
                target.rename(source)
        aside.rmdir()
        raise
    shutil.rmtree(aside)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
