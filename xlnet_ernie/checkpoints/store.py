"""A folder of training checkpoints. Each appears and goes whole, and one that is damaged is passed over."""

import hashlib
import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from xlnet_ernie.checkpoints.tensor_files import read_tensors, write_tensors
from xlnet_ernie.config import check_version
from xlnet_ernie.data.stored import read_json
from xlnet_ernie.errors import FileError
from xlnet_ernie.files import atomic_folder, discard

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
TENSORS, HEADER = "state.safetensors", "state.json"
State = dict[str, Any]  # arrays and JSON values


class Store:
    def __init__(self, folder: Path, keep: int = 2) -> None:
        self.folder, self._keep = folder, keep

    @property
    def steps(self) -> list[int]:
        """The newest first."""
        names = (path.name.removeprefix("step-") for path in self.folder.glob("step-*"))
        return sorted((int(name) for name in names if name.isdecimal()), reverse=True)

    def save(self, step: int, state: State) -> None:
        """Older checkpoints go only once this one is on the disk."""
        tensors = {name: value for name, value in state.items() if isinstance(value, np.ndarray)}
        values = {name: value for name, value in state.items() if name not in tensors}
        version = values.pop("format_version", FORMAT_VERSION)
        with atomic_folder(self._path(step), replace=False) as staging:
            write_tensors(staging / TENSORS, tensors)
            header = {"format_version": version, "digest": _digest(staging, values), "values": values}
            (staging / HEADER).write_text(json.dumps(header))
            if step in self.steps:  # a damaged one, which this run has caught up with
                discard(self._path(step))
        for old in [saved for saved in self.steps if saved <= step][self._keep :]:
            discard(self._path(old))

    def newest(self) -> tuple[int, State] | None:
        """The step and content of the newest sound checkpoint. It is an error if all are damaged.

        The content of an earlier format has its `format_version`.
        """
        steps = self.steps
        for step in steps:
            path = self._path(step)
            try:
                header = read_json(path / HEADER)
                if (version := header.get("format_version")) in (1, FORMAT_VERSION):
                    tensors = read_tensors(path / TENSORS)
                    if header.get("digest") == _digest(path, header.get("values")):
                        older = {} if version == FORMAT_VERSION else {"format_version": version}
                        return step, header["values"] | tensors | older
                damage = FileError(path, "is damaged: it does not match its checksum")
            except FileError as error:
                damage = error
            else:
                check_version(header, FORMAT_VERSION, path)
            if step == steps[-1]:
                raise damage
            log.warning("%s. Going back to the checkpoint before it.", damage)
        return None

    def clear(self) -> None:
        for step in reversed(self.steps):
            discard(self._path(step))

    def _path(self, step: int) -> Path:
        return self.folder / f"step-{step}"


def differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """Such as "seed 0, not 1", for each setting in both that has changed."""
    changed = [key for key, value in now.items() if before.get(key, value) != value]
    return [f"{key} {_shown(before[key])}, not {_shown(now[key])}" for key in changed]


def other_run(folder: Path, changes: list[str]) -> FileError:
    advice = "Repeat the first command to resume it, or else delete this folder or choose another"
    return FileError(folder, f"holds a run with {'; '.join(changes)}. {advice}.")


def _shown(value: object) -> str:
    return "unset" if value is None else json.dumps(value, ensure_ascii=False)


def _digest(folder: Path, values: object) -> str:
    with (folder / TENSORS).open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    digest.update(json.dumps(values).encode())
    return digest.hexdigest()
