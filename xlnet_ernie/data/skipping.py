"""Rows that are not gold: those not yet labelled, and those that the user leaves out."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from xlnet_ernie.data.columns import Columns
from xlnet_ernie.data.labels import as_flag, exact, how_to_skip, is_missing, loose
from xlnet_ernie.data.tables import Row, Table
from xlnet_ernie.errors import FileError

Written = Callable[[Row], Sequence[str] | None]  # a row's labels as they are written; None if blank


def in_cell(table: Table, column: int) -> Written:
    """A row that ends early is a fault, and not a blank. A key that a JSON record lacks is blank."""
    return lambda row: [row.cell(column)] if column not in row.absent and table.text(row, column) else None


def without_skipped(table: Table, written: Written, columns: Columns) -> Table:
    """The table less the rows that --skip-label and --blank-labels leave out, which it counts."""
    skip_blank = columns.blank_labels == "skip" or "" in columns.skip_labels
    if not skip_blank and not columns.skip_labels:
        return table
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
    return replace(table, rows=kept, left_out=dict(left_out))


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
