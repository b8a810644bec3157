"""URLs as paths. Each has a mirror in a temporary folder, and the rest of the package sees only that.

An object store has no rename. So while a folder changes, a journal in it lists the files that do not count,
and readers pass them over. Every function here does nothing for a path that is not in a mirror.
"""

import atexit
import errno
import glob
import json
import logging
import os
import re
import shutil
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from xlnet_ernie.errors import MIRRORS, FileError, shown

log = logging.getLogger(__name__)

PARTIAL = ".partial-"  # begins the name of whatever is still being written
LOCK = ".lock"
JOURNAL = f"{PARTIAL}upload"
PATIENCE = 600.0  # seconds, for a store that has answered before
LONGEST_PAUSE = 15.0
FILES_AT_ONCE = 32
MOST_ROUNDS = 10  # of fetching a folder that is being written

_URL = re.compile(r"\s*([a-z][\w+.:-]*):(?://|/|$)(.*)", re.ASCII | re.IGNORECASE | re.DOTALL)
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}
_WEB = ("http", "https")  # These give single files, and take none.
_LASTING = (PermissionError, FileNotFoundError, FileExistsError, TypeError, ValueError, NotImplementedError)

Result = TypeVar("Result")
Tags = dict[Path, str]  # each object's local path, and a value that changes when it does


class Copy(NamedTuple):
    """A local file as it was when it last matched the store's."""

    tag: str
    status: tuple[int, int, int]


def is_url(path: str) -> bool:
    """A `Path` has made one slash of two, which counts too."""
    return bool(_URL.match(path))


def mirror(url: str) -> Path:
    """Where a URL's local copy goes. Nothing is contacted."""
    parts = _URL.match(url)
    assert parts
    scheme, rest = parts[1].lower(), parts[2]
    if scheme == "file":
        return Path("/", rest.removeprefix("localhost/"))
    rest, mark, query = rest.partition("?") if scheme in _WEB else (rest, "", "")
    authority, _, key = rest.partition("/")
    host = re.sub(":[^@]*@", "@", authority)  # A password or a signature must not become a file's name.
    if host in ("", ".", "..") or ".." in key.split("/") or "::" in scheme:
        raise FileError(url, "is not a URL of the form SCHEME://BUCKET/PATH")
    root = _staging() / scheme / host
    store = _stores.setdefault(root, _Store(root, scheme, authority))
    MIRRORS[str(root)] = store.name
    store.queries[path := root / key.lstrip("/")] = mark + query
    return path


def fetch(path: Path, patient: bool = True) -> bool:
    """Bring a file, a folder or a glob's matches up to date. False if the store has nothing there.

    Of a folder of exported versions it takes only the highest, and the others' empty folders.
    """
    return store.fetch(path, patient) if (store := _store_of(path)) else True


def push(path: Path, *, whole: bool = False, last: str | None = None, removed: Collection[Path] = ()) -> None:
    """Send what has changed here, unless another writer has changed the same files.

    With `whole`, a reader sees the folder's changes all at once, and what killed writers left there goes.
    `last` is the file by which other programs know a finished folder. A file that the mirror lacks is deleted
    only if it is in `removed` or below one of those, since a temporary folder may lose files.
    """
    if (store := _store_of(path)) and not _is_unfinished(path.relative_to(store.root)):
        store.push(path, whole, last, removed)


def claim(path: Path) -> bool:
    """Make an empty object. False if it exists, so that only one of several writers gets it."""
    return store.claim(path) if (store := _store_of(path)) else True


def check_writable(folder: Path) -> None:
    """Find out now, and not after hours of training."""
    if store := _store_of(folder):
        store.check_writable(folder)


def forget(folder: Path) -> None:
    """Free the disk that a folder's copy takes."""
    if store := _store_of(folder):
        store.forget(folder)


def is_mirror(path: Path) -> bool:
    return _store_of(path) is not None


def clean_up() -> None:
    """Delete all mirrors as the process ends, unless one holds a result that was not sent."""
    if _staging.cache_info().currsize and not any(store.unsent for store in list(_stores.values())):
        shutil.rmtree(_staging(), ignore_errors=True)


def names(folder: Path) -> list[str]:
    """What a folder holds, local or not, without fetching it."""
    if store := _store_of(folder):
        return store.directly(folder, "read", _names)
    return [path.name for path in folder.glob("*")]


def directly(url: str, verb: str, action: Callable[[Any, str], Result]) -> Result:
    """Call `action` with fsspec's file system and its name for the URL, for files that need no mirror."""
    store = _store_of(path := mirror(url))
    assert store
    return store.directly(path, verb, action)


class _Store:
    """A bucket or a host, and its mirror under `root`."""

    def __init__(self, root: Path, scheme: str, authority: str) -> None:
        self.root, self.name = root, f"{scheme}://{root.name}"
        self._scheme, self._url = scheme, f"{scheme}://{authority}"
        self.queries: dict[Path, str] = {}
        self.unsent: set[Path] = set()
        self._seen: Tags = {}
        self._copies: dict[Path, Copy] = {}
        self._abandoned: set[Path] = set()  # journals, and the files that they list
        self._has_answered = False
        self._lock = threading.RLock()

    def fetch(self, path: Path, patient: bool) -> bool:
        call = partial(self._call, path, "read", patient=patient)
        with self._lock:
            if self._scheme not in _WEB and glob.has_magic(str(path.relative_to(self.root))):
                matches = call(lambda: self._fs.glob(self._key(path)))
                found = [self._fetch(self._local(key), call) for key in matches]
                return any(found) or self._fetch(path, call)
            return self._fetch(path, call)

    def _fetch(self, path: Path, call: Callable[..., Any]) -> bool:
        """Until a listing brings nothing new, so that the copy is of one moment."""
        for _ in range(MOST_ROUNDS):
            tags = call(partial(self._list, path))
            try:
                hidden = call(partial(self._hidden, tags), vanishing=True)
                files = {file: tag for file, tag in tags.items() if file not in hidden}
                older = _older_versions(path, files)
                self._remove([file for file in _below(path, self._seen) if file not in files], path)
                self._seen |= tags
                self._abandoned = self._abandoned - set(_below(path, self._abandoned)) | hidden
                wanted = [
                    file
                    for file, tag in files.items()
                    if (file not in self._copies or self._copies[file].tag != tag)
                    and older.isdisjoint(file.parents)
                ]
                for folder in older:
                    folder.mkdir(parents=True, exist_ok=True)
                if not wanted:
                    return bool(files)
                for some in _in_parts(wanted):
                    call(partial(self._download, {file: files[file] for file in some}), vanishing=True)
            except FileNotFoundError:
                continue
        raise FileError(path, "keeps changing while it is being read. Try again later.")

    def push(self, path: Path, whole: bool, last: str | None, removed: Collection[Path]) -> None:
        with self._lock:
            local = {
                file: _status(file)
                for file in (path, *path.rglob("*"))
                if file.is_file() and not _is_unfinished(file.relative_to(path))
            }
            new = [x for x in local if x not in self._copies or self._copies[x].status != local[x]]
            gone = {file for each in removed for file in _below(each, self._copies)}
            gone = gone.union(_below(path, self._abandoned) if whole else ()) - local.keys()
            if not new and not gone:
                return
            self.unsent.add(path)
            call = partial(self._call, path, "written")
            other = FileError(path, f"was written by another run meanwhile. {self._kept()}")
            tags = call(partial(self._list, path))
            if any(tags.get(file) != self._seen.get(file) for file in (*new, *gone)):
                raise other
            journal, final = path / JOURNAL, [file for file in new if file.name == last]
            if whole:
                call(partial(self._hide, path, {*new, *gone}))
            for some in (*_in_parts([file for file in new if file not in final]), *_in_parts(final)):
                call(partial(self._fs.put, list(map(str, some)), list(map(self._key, some))))
            if whole and new and gone:
                call(partial(self._hide, path, gone))
            for file in sorted(gone - {journal}, key=lambda file: file.name == JOURNAL) + [journal] * whole:
                call(partial(self._delete, file))
                self._seen.pop(file, None)
                self._copies.pop(file, None)
            tags = call(partial(self._list, path))
            if not tags.keys() >= set(new):
                raise other
            for file in new:
                self._seen[file], self._copies[file] = tags[file], Copy(tags[file], local[file])
            self._abandoned -= {*new, *gone}
            self.unsent -= set(_below(path, self.unsent))

    def claim(self, path: Path) -> bool:
        def create() -> bool:
            try:
                self._fs.pipe_file(self._key(path), b"", mode="create")
            except FileExistsError:
                return False
            return True

        is_ours = self._call(path, "written", create)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        return is_ours

    def check_writable(self, folder: Path) -> None:
        trial = folder / f"{PARTIAL}{uuid.uuid4().hex[:8]}"
        self._call(folder, "written", partial(self._fs.pipe_file, self._key(trial), b""))
        self._call(folder, "written", partial(self._delete, trial))

    def directly(self, path: Path, verb: str, action: Callable[[Any, str], Result]) -> Result:
        self.queries.pop(path, None)
        return self._call(path, verb, lambda: action(self._fs, self._key(path)))

    def forget(self, folder: Path) -> None:
        with self._lock:
            for file in _below(folder, self._copies):
                file.unlink(missing_ok=True)
                del self._copies[file]

    @cached_property
    def _fs(self) -> Any:
        # Without these, a library that finds no credentials asks the cloud's metadata address for some.
        os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
        os.environ.setdefault("NO_GCE_CHECK", "true")
        extra = _EXTRAS.get(self._scheme)
        try:
            import fsspec

            options: dict[str, Any] = {"use_listings_cache": False}
            if extra == "gcs" and not any("token" in fsspec.config.conf.get(x, ()) for x in ("gs", "gcs")):
                options["token"] = "google_default"
            return fsspec.url_to_fs(self._url, **options)[0]
        except ImportError as error:
            advice = f"Install it with: pip install 'xlnet-ernie[{extra}]'" if extra else error
            raise FileError(self.name, f"needs a package that is missing. {advice}") from None
        except ValueError as error:
            raise FileError(self.name, f"cannot be opened: {error}") from None

    def _call(
        self,
        path: Path,
        verb: str,
        action: Callable[[], Result],
        patient: bool = True,
        vanishing: bool = False,
    ) -> Result:
        """Waits for a store that has gone away. With `vanishing`, a missing file is the caller's matter."""
        if verb == "written" and self._scheme in _WEB:
            raise FileError(path, "is a web address, which can only be read")
        deadline, pause = time.monotonic() + PATIENCE * (patient and self._has_answered), 0.0
        while True:
            try:
                result = action()
            except FileError:
                raise
            except Exception as error:  # Each store's library has errors of its own.
                if vanishing and isinstance(error, FileNotFoundError):
                    raise
                problem = f"cannot be {verb}: {str(error).rstrip('.') or type(error).__name__}."
                is_lasting = isinstance(error, _LASTING) or getattr(error, "errno", None) == errno.ENOSPC
                if is_lasting or time.monotonic() >= deadline:
                    self._has_answered = False
                    raise FileError(path, f"{problem} {self._kept()}".strip()) from None
                if not pause:
                    log.warning("%s %s Trying again for %.0f minutes.", shown(path), problem, PATIENCE / 60)
                time.sleep(pause := min(2 * pause or 0.5, LONGEST_PAUSE))
            else:
                self._has_answered = True
                return result

    def _kept(self) -> str:
        return f"What was not sent is kept under {_staging()}." if self.unsent else ""

    def _key(self, path: Path) -> str:
        url = "/".join((self._url, *path.relative_to(self.root).parts)) + self.queries.get(path, "")
        return self._fs._strip_protocol(url)

    def _local(self, key: str) -> Path:
        name = key.removeprefix(self._key(self.root)).lstrip("/")
        if ".." in name.split("/"):
            raise FileError(f"{self.name}/{name}", "has a name that leads out of its folder")
        return self.root / name

    def _list(self, path: Path) -> Tags:
        try:
            about = self._fs.info(self._key(path))
        except FileNotFoundError:
            return {}
        if about["type"] == "file":
            return {path: _tag(about)}
        found = self._fs.find(self._key(path), detail=True)
        return {self._local(key): _tag(x) for key, x in found.items() if not key.endswith("/")}

    def _hidden(self, tags: Tags) -> set[Path]:
        hidden = {file for file in tags if _is_unfinished(file.relative_to(self.root))}
        for journal in [file for file in hidden if file.name == JOURNAL]:
            hidden |= {journal.parent / name for name in json.loads(self._fs.cat_file(self._key(journal)))}
        return hidden & tags.keys()

    def _hide(self, folder: Path, files: Collection[Path]) -> None:
        names = sorted(str(file.relative_to(folder)) for file in files)
        self._fs.pipe_file(self._key(folder / JOURNAL), json.dumps(names).encode())

    def _download(self, files: Tags) -> None:
        """A file that is mapped into memory must be replaced, and not written over."""
        with tempfile.TemporaryDirectory(dir=_staging()) as scratch:
            arrivals = [Path(scratch, str(number)) for number in range(len(files))]
            self._fs.get(list(map(self._key, files)), list(map(str, arrivals)))
            for arrival, (file, tag) in zip(arrivals, files.items(), strict=True):
                file.parent.mkdir(parents=True, exist_ok=True)
                self._copies[file] = Copy(tag, _status(arrival.replace(file)))

    def _delete(self, file: Path) -> None:
        with suppress(FileNotFoundError):
            self._fs.rm_file(self._key(file))

    def _remove(self, files: Iterable[Path], top: Path) -> None:
        """The local side of objects that have gone. A file that was written here since is kept."""
        for file in files:
            del self._seen[file]
            if (copy := self._copies.pop(file, None)) and file.is_file() and _status(file) == copy.status:
                file.unlink()
            for folder in _below(top, file.parents):
                with suppress(OSError):
                    folder.rmdir()


_stores: dict[Path, _Store] = {}


@cache
def _staging() -> Path:
    atexit.register(clean_up)
    return Path(tempfile.mkdtemp(prefix="xlnet-ernie-")).resolve()


def _store_of(path: Path) -> _Store | None:
    """Only a store that the user has named is ever contacted, whatever path a stored file spells."""
    return next((store for root, store in list(_stores.items()) if path.is_relative_to(root)), None)


def _names(fs: Any, key: str) -> list[str]:
    try:
        return [Path(name).name for name in fs.ls(key, detail=False) if name != f"{key}/"]
    except FileNotFoundError:
        return []


def _older_versions(folder: Path, files: Iterable[Path]) -> set[Path]:
    versions = [x.parent for x in files if x.name == "saved_model.pb" and x.parent.parent == folder]
    numbered = sorted((x for x in versions if re.fullmatch("[0-9]+", x.name)), key=lambda x: int(x.name))
    return set(numbered[:-1])


def _is_unfinished(relative: Path) -> bool:
    return any(part.startswith(PARTIAL) or part == LOCK for part in relative.parts)


def _below(path: Path, files: Iterable[Path]) -> list[Path]:
    return [file for file in files if file.is_relative_to(path)]


def _in_parts(files: list[Path]) -> Iterator[list[Path]]:
    return (files[at : at + FILES_AT_ONCE] for at in range(0, len(files), FILES_AT_ONCE))


def _status(file: Path) -> tuple[int, int, int]:
    status = file.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _tag(about: dict[str, Any]) -> str:
    """A listing and a look at one object may give its time differently, so a checksum comes first."""
    marks = (about.get(name) for name in ("ETag", "etag", "blob_id", "mtime", "last_modified", "created"))
    return f"{about['size']} {next(filter(None, marks), '')}"
