"""A bad record stops a reader, unless the caller has asked for such records to be set aside."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from xlnet_ernie.errors import FileError, shown

log = logging.getLogger(__name__)

Reject = dict[str, str | int | None]  # its `file`, `line` and `reason`
_rejects: ContextVar[list[Reject] | None] = ContextVar("rejects", default=None)


@contextmanager
def setting_aside() -> Iterator[list[Reject]]:
    token = _rejects.set(found := list[Reject]())
    try:
        yield found
    finally:
        _rejects.reset(token)


def reject(error: FileError, and_the_rest: bool = False) -> None:
    """Raise the error, or note it. `and_the_rest` says that its file cannot be read any further."""
    if (found := _rejects.get()) is None:
        raise error from None
    reason = error.problem.rstrip(".") + ". The rest of the file was not read." * and_the_rest
    found.append({"file": shown(error.path), "line": error.line, "reason": reason})


def warn_of(rejects: Sequence[Reject], listed_in: Path) -> None:
    if rejects:
        first = "{file}, line {line}: {reason}".format(**rejects[0]).replace(", line None", "")
        log.warning("Set aside: %s, listed in %s. The first is %s", f"{len(rejects):,}", listed_in, first)
