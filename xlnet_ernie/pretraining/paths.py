"""Paths in what is stored. An absolute one tells of the user's machine, so none is kept."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from xlnet_ernie import storage
from xlnet_ernie.errors import shown


def without_paths(settings: Any) -> Any:
    """JSON values, with each absolute path or URL cut to its last name and a digest that tells it apart."""

    def cut(path: str) -> str:
        digest = hashlib.sha256(os.fsencode(os.path.normpath(shown(path)))).hexdigest()
        return f"{Path(path).name} (path {digest[:8]})"

    return with_paths(settings, cut, urls=True)


def with_paths(values: Any, change: Callable[[str], str], urls: bool = False) -> Any:
    """JSON values, with `change` applied to each absolute path."""
    if isinstance(values, dict):
        return {key: with_paths(value, change, urls) for key, value in values.items()}
    if isinstance(values, list | tuple):
        return [with_paths(value, change, urls) for value in values]
    is_path = isinstance(values, str) and (values.startswith("/") or (urls and storage.is_url(values)))
    return change(values) if is_path else values


def relative(path: str, folder: Path) -> str:
    return os.path.relpath(Path(path).parent.resolve() / Path(path).name, folder.resolve())


def nearby(path: str, folder: Path) -> str:
    """`relative`, or only the name if the way there leads through the root or into a store's mirror."""
    shared = os.path.commonpath([Path(path).parent.resolve(), folder.resolve()])
    is_far = shared == os.sep or storage.is_mirror(Path(path)) != storage.is_mirror(folder)
    return Path(path).name if is_far else relative(path, folder)


def located(path: str, folder: Path) -> str:
    """The reverse of `relative`."""
    storage.fetch(Path(found := os.path.normpath(folder.resolve() / path)))
    return found
