"""Classes of the user's own, named on the command line or in a recipe."""

import importlib
import runpy
from pathlib import Path
from typing import TypeVar

from xlnet_ernie.errors import FileError, UserError

Base = TypeVar("Base")


def import_class(name: str, base: type[Base], kinds: str) -> type[Base]:
    """The subclass of `base` named `file.py:Class` or `module:Class`. `kinds` is what errors call `base`.

    This runs the user's code, so `name` must never come from a model folder.
    """
    place, _, class_name = name.rpartition(":")
    if place.endswith(".py"):
        if not Path(place).is_file():
            raise FileError(place, "no such file")
        members = runpy.run_path(place)
    else:
        try:
            members = vars(importlib.import_module(place))
        except (ModuleNotFoundError, TypeError, ValueError) as error:
            raise UserError(f"cannot import the task {name}: {error}") from None
    found = members.get(class_name)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise UserError(f"{place} has no subclass of {kinds} named {class_name!r}")
    return found
