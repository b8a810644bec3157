"""Writing results so that a reader sees all of one or none of it, and nothing is overwritten unasked."""

import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

from xlnet_ernie import storage
from xlnet_ernie.errors import FileError
from xlnet_ernie.storage import LOCK, PARTIAL


def as_path(path: str | os.PathLike[str]) -> Path:
    """A user's path, with `~` expanded: a shell leaves it alone in `--out=~/model`.

    A URL gives its local mirror, which is fetched now. What this module writes there is sent on.
    """
    if storage.is_url(text := os.fspath(path)):
        storage.fetch(mirror := storage.mirror(text))
        return mirror
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's raises on an unknown user)


def check_output_folder(
    folder: Path, *, overwrite: bool = False, marker: str | None = None, ignore: str | None = None
) -> None:
    """Refuse a place that cannot be written, or that holds something the user would lose.

    `overwrite` allows replacing an earlier result, known by its `marker` file, and no other folder.
    An entry named `ignore` does not count.
    """
    folder = as_path(folder)
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise FileError(nearest, "is a file, and a folder is needed here")
    if not os.access(nearest, os.W_OK):
        raise FileError(nearest, "no permission to write here")
    if not folder.exists() or not set(contents(folder)) - {ignore}:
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
    folder: Path,
    *,
    marker: str | None = None,
    stale: Iterable[str] = (),
    replace: bool = True,
    overwrite: bool = True,
) -> Iterator[Path]:
    """Yield an empty folder whose contents become `folder`'s if the block succeeds.

    A new folder appears by one rename. One that exists may be a mount point or someone's working folder, so
    it stays, and the result is moved into it. `marker` is the file by which readers know a result: it
    arrives last, and only the new result's names and the `stale` ones are replaced. Without a marker, all
    that the folder held at the start is replaced.

    A result that another writer has put there meanwhile is kept, and so is any without `overwrite`: that is a
    `FileError`. Hold a folder that exists, with `locked` or `held`.
    Without `replace`, a folder that someone else has filled meanwhile is kept, and that is an OSError.
    """
    folder = as_path(folder).resolve()
    earlier = _identity(folder, marker) if overwrite else None
    folder.parent.mkdir(parents=True, exist_ok=True)
    inside = replace and folder.is_dir()
    if inside and marker is None:
        stale = contents(folder)
    staging = _beside(folder / "new" if inside else folder)
    staging.mkdir()
    try:
        yield staging
        for path in (*staging.rglob("*"), staging):
            _sync(path)
        stale = {*stale, *contents(staging)}
        if (replace and folder.is_dir()) or not _renamed(staging, folder, replace):
            with nullcontext() if inside else locked(folder):
                if _identity(folder, marker) != earlier:
                    raise FileError(folder, "was written by another run meanwhile. Choose another folder.")
                _move_into(folder, staging, marker, stale)
            _sync(folder)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    storage.push(folder, whole=True, last=marker, removed=[folder / name for name in stale])


def write_atomically(path: Path, text: str) -> None:
    """Replace one text file, whole."""
    staging = _beside(path)
    try:
        staging.write_text(text, encoding="utf-8")
        _sync(staging)
        staging.replace(path)
    finally:
        staging.unlink(missing_ok=True)
    storage.push(path)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold a folder, which is made if need be and then not left empty. The lock dies with the process.

    An object store has no locks. There, of two runs the second to write a file is stopped.
    """
    import filelock  # here, so that `--help` and the server do without it

    folder = as_path(folder)
    storage.check_writable(folder)
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    # A soft lock, which is only a file's presence, would outlive a killed run.
    lock = filelock.FileLock(folder / LOCK, blocking=False, fallback_to_soft=False)
    try:
        lock.acquire()
    except (filelock.Timeout, FileNotFoundError):  # the second: its holder has just removed the folder
        raise FileError(folder, "is in use by another run") from None
    try:
        yield
        storage.push(folder, whole=True)
    finally:
        (folder / LOCK).unlink(missing_ok=True)  # while it is held, or it might be the next run's
        lock.release()
        if is_new:
            with suppress(OSError):
                folder.rmdir()


def held(folder: Path) -> AbstractContextManager[None]:
    """`locked`, if the folder exists. A new one can then still appear by one rename."""
    return locked(folder) if folder.is_dir() else nullcontext()


def discard(folder: Path) -> None:
    """Delete a folder so that no part of it is ever seen under its name."""
    shutil.rmtree(folder.rename(_beside(folder)))
    storage.push(folder, whole=True, removed=[folder])


def remove(file: Path) -> None:
    file.unlink(missing_ok=True)
    storage.push(file, removed=[file])


def remove_partials(folder: Path) -> None:
    """Clear away what killed writers left in a folder that is now `locked`."""
    for leftover in folder.glob(f"{PARTIAL}*"):
        shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()


def contents(folder: Path) -> list[str]:
    """The names in a folder, less what a killed writer left there."""
    return [path.name for path in folder.iterdir() if not path.name.startswith(PARTIAL) and path.name != LOCK]


def _renamed(staging: Path, folder: Path, replace: bool) -> bool:
    """False if someone has just made the folder, and its contents may be replaced."""
    try:
        staging.replace(folder)
    except OSError:
        if replace and staging.exists() and folder.is_dir():
            return False
        raise
    _sync(folder.parent)
    return True


def _identity(folder: Path, marker: str | None) -> tuple[int, int] | None:
    """What tells the folder's result from the next one, or None if it holds none."""
    if marker is None or not (folder / marker).exists():
        return None
    status = (folder / marker).stat()
    return status.st_ino, status.st_mtime_ns


def _beside(path: Path) -> Path:
    return path.with_name(f"{PARTIAL}{uuid.uuid4().hex[:8]}-{path.name}")


def _move_into(folder: Path, staging: Path, marker: str | None, stale: Iterable[str]) -> None:
    """The old marker leaves first, so it never vouches for a mixture. A failure undoes every move."""
    new = sorted(contents(staging), key=lambda name: name == marker)
    old = sorted({*new, *stale}.intersection(contents(folder)), key=lambda name: name != marker)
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
