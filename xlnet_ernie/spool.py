"""Values that wait between two stages of a job, in a folder that all its workers can reach."""

import pickle
import shutil
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from xlnet_ernie import storage
from xlnet_ernie.errors import FileError


class Spool:
    """A hidden folder inside `place`, which is a local folder or a URL. Leaving the block deletes it.

    A value appears whole, and a second one of its name replaces it. So work may be done twice.
    """

    def __init__(self, place: str) -> None:
        self._folder = f"{place}/{storage.PARTIAL}spool-{uuid.uuid4().hex[:8]}"
        self._is_local = not storage.is_url(place)

    def __enter__(self) -> Self:
        if self._is_local:
            Path(self._folder).mkdir(parents=True)
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_local:
            with suppress(OSError):  # Once it is renamed, a worker that is still at it can add nothing.
                shutil.rmtree(Path(self._folder).rename(f"{self._folder}-done"))
            return
        with suppress(FileError):  # It may be empty. If the store is away, the next run here deletes it.
            storage.directly(self._folder, "written", lambda fs, key: [*map(fs.rm_file, fs.find(key))])

    def put(self, name: str, value: object) -> None:
        content = pickle.dumps(value)
        if self._is_local:
            (arriving := Path(self._folder, uuid.uuid4().hex)).write_bytes(content)
            arriving.replace(arriving.with_name(name))
        else:
            storage.directly(f"{self._folder}/{name}", "written", lambda fs, key: fs.pipe_file(key, content))

    def get(self, name: str) -> Any:
        if self._is_local:
            return pickle.loads(Path(self._folder, name).read_bytes())
        return pickle.loads(
            storage.directly(f"{self._folder}/{name}", "read", lambda fs, key: fs.cat_file(key))
        )
