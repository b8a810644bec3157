"""The errors that the command line shows as one message, without a traceback."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from os import PathLike, fspath

MIRRORS: dict[str, str] = {}  # the URL that each of `storage`'s local folders stands for


def shown(text: str | PathLike[str]) -> str:
    """A path or a message, with mirrors named by their URLs."""
    text = fspath(text)
    for folder, url in list(MIRRORS.items()):
        text = text.replace(folder, url)
    return text


class UserError(ValueError):
    """A mistake in what the user gave us. The message names the cause and, if it can, the fix."""

    def __str__(self) -> str:
        return shown(super().__str__())


class FileError(UserError):
    """A mistake in a file, at a line (counted from 1) where there is one."""

    def __init__(self, path: str | PathLike[str], problem: str, line: int | None = None) -> None:
        super().__init__(f"{path}{f', line {line}' if line else ''}: {problem}")
        self.path, self.problem, self.line = path, problem, line

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (self.path, self.problem, self.line)


class Diverged(UserError):
    """Training has blown up."""

    def __str__(self) -> str:
        return f"{super().__str__()}. Start a new run with a lower learning rate."


@contextmanager
def memory_advice(advice: str) -> Iterator[None]:
    """Running out of memory becomes a `UserError`, since the same command would only do so again."""
    try:
        yield
    except Exception as error:
        exhausted = type(error).__name__ == "ResourceExhaustedError"  # TensorFlow's word for a full disk too
        if isinstance(error, MemoryError) or (exhausted and re.search("OOM|memory|allocat", str(error))):
            raise UserError(f"out of memory. {advice}.") from error
        raise


def suggest(wrong: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or else all of them."""
    names = list(known)
    nearest = get_close_matches(wrong, names, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(names)}."
