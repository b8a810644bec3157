"""What the readers share: their result, and leaving out rows that have no gold label."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import wraps
from typing import Generic, ParamSpec, TypeVar

from xlnet_ernie.data.columns import Columns
from xlnet_ernie.data.labels import as_flag, exact, how_to_skip, is_missing, loose
from xlnet_ernie.data.tables.table import Row, Table
from xlnet_ernie.errors import FileError, UserError

log = logging.getLogger(__name__)

T = TypeVar("T")
P = ParamSpec("P")
Roles = dict[str, list[int | None]]  # the columns, from 0, that each part of a row came from

Written = Callable[[Row], Sequence[str] | None]  # a row's labels as they are written; None if blank

_NULLS = {"", "null", "none", "nan", "n/a", "#n/a", "<na>", "\\n"}


@dataclass(frozen=True)
class Reading(Generic[T]):
    rows: list[T]
    table: Table
    roles: Roles
    notes: dict[str, str | int] = field(default_factory=dict)  # what else was found, such as the tag scheme

    @property
    def columns(self) -> dict[str, str]:
        described = {
            role: ", ".join(self.table.describe(column) for column in columns if column is not None)
            for role, columns in self.roles.items()
        }
        return {role: names for role, names in described.items() if names}

    @property
    def left_out(self) -> str:
        """The rows of the file that are not among `rows`, counted by reason."""
        return ", ".join(f"{count:,} {reason}" for reason, count in self.table.left_out.items())

    def announced(self) -> list[T]:
        """The rows, after a line on standard error that says where they came from."""
        roles = ", ".join(f"{role} from {names}" for role, names in self.columns.items())
        kind = ", multi-label" if self.notes.get("multi_label") else ""
        left_out = f"; left out: {self.left_out}" if self.left_out else ""
        log.info("%s: %s rows%s; %s%s", self.table.path, f"{len(self.rows):,}", kind, roles, left_out)
        return self.rows


def announcing(open_file: Callable[P, Reading[T]]) -> Callable[P, list[T]]:
    """From a task's `open_` function to its `read_` function, which logs the reading and gives its rows."""

    @wraps(open_file)
    def read(*args: P.args, **options: P.kwargs) -> list[T]:
        return open_file(*args, **options).announced()

    return read


def first(rows: list[T], limit: int | None) -> list[T]:
    if limit is not None and limit < 1:
        raise UserError(f"The limit must be at least 1, not {limit}.")
    return rows[:limit]


def in_cell(table: Table, column: int) -> Written:
    """A row that ends early is a fault, and not a blank. A key that a JSON record lacks is blank."""
    return lambda row: [row.cell(column)] if not row.lacks(column) and table.text(row, column) else None


def drop_skipped(table: Table, written: Written, columns: Columns) -> None:
    """Take out of the table the rows that --skip-label and --blank-labels leave out, and count them."""
    skip_blank = columns.blank_labels == "skip" or "" in columns.skip_labels
    if not skip_blank and not columns.skip_labels:
        return
    kept, left_out = [], Counter(table.left_out)
    for row in table.rows:
        labels = written(row)
        if labels is None and skip_blank:
            left_out["with a blank label"] += 1
        elif any(_is_skipped(table, row, label, columns) for label in labels or () if label):
            left_out["by --skip-label"] += 1
        else:
            kept.append(row)
    if not kept:
        flag = "--skip-label" if columns.skip_labels else "--blank-labels skip"
        raise FileError(table.path, f"{flag} leaves none of its rows")
    table.rows[:] = kept
    table.left_out.update(left_out)


def refuse_blank(table: Table, rows: list[Row], written: Written, what: str, none: str = "") -> None:
    """A row that nobody labelled is not one whose label is nothing. `none` is what that would mean."""
    if blank := [row for row in rows if written(row) is None]:
        advice = "To leave such rows out, give --blank-labels skip."
        advice += f" To read them as {none}, give --blank-labels none." if none else ""
        raise table.error(blank[0], f"has no {what} (rows like this: {len(blank):,}). {advice}")


def _is_skipped(table: Table, row: Row, label: str, columns: Columns) -> bool:
    if exact(label) in map(exact, columns.skip_labels):
        return True
    alike = [skipped for skipped in columns.skip_labels if loose(skipped) == loose(label)]
    if not alike or columns.keeps(label):
        return False
    if columns.merge_labels or is_missing(label):
        return True
    advice = f"{how_to_skip(label)} To keep them, give {as_flag('--keep-label', label)}."
    raise table.error(row, f"{label!r} is spelled almost as {alike[0]!r}, which is left out. {advice}")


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
