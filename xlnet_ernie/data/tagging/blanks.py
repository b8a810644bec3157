"""Sentences and questions that are not labelled yet, which must not pass for gold "nothing"."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from xlnet_ernie.data.tables import Row, Table
from xlnet_ernie.errors import FileError

T = TypeVar("T")

_NULLS = {"", "null", "none", "nan", "n/a", "#n/a", "<na>", "\\n"}


def is_null(cell: str) -> bool:
    """Empty, or as a program or a spreadsheet writes a missing value."""
    return cell.casefold() in _NULLS


def settle_blanks(
    table: Table, items: Sequence[T], blank_at: Callable[[T], Row | None], choice: str | None, nothing: str
) -> list[T]:
    """The items to read, as `--blank-labels` chooses. `blank_at` gives the row of an item's blank label."""
    places = list(map(blank_at, items))
    blank = [row for row in places if row is not None]
    if not blank or choice == "none":
        return list(items)
    if choice is None:
        raise table.error(
            blank[0],
            f"the label is blank, null or missing (rows like this: {len(blank):,}). Give --blank-labels skip "
            f"to leave such rows out, or --blank-labels none to read a blank as {nothing}.",
        )
    if len(blank) == len(items):
        raise FileError(table.path, "--blank-labels skip leaves none of its rows")
    table.left_out["with a blank label"] = len(blank)
    return [item for item, row in zip(items, places, strict=True) if row is None]
