"""Class names: their different spellings, and those that look like mistakes."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from xlnet_ernie.data.tables import Row, Table
from xlnet_ernie.data.tables.table import shorten
from xlnet_ernie.errors import FileError, suggest

log = logging.getLogger(__name__)

_WHOLE_NUMBER = re.compile(r"\+?(-?\d+)([.,]0{1,2}|\.0+|(\.0+)?e\+?0+)?")  # NumPy writes 1.000e+00
MISSING = {"-", "?", "na", "n/a", "#n/a", "nan", "null", "<na>", "\\n"}  # \N is how databases write it


def without_skipped(table: Table, columns: Sequence[int], skipped: Sequence[str]) -> Table:
    """The table less the rows whose label is one of `skipped`, which a warning counts."""
    if not skipped:
        return table
    unwanted = set(map(_plain, skipped))
    kept: list[Row] = []
    left_out: list[Row] = []
    for row in table.rows:
        whole = max(columns) < len(row.cells)  # one that ends early is a fault, and not an empty label
        (left_out if whole and any(_plain(row.cells[c]) in unwanted for c in columns) else kept).append(row)
    if not kept:
        raise FileError(table.path, "--skip-label leaves none of its rows")
    table.warn(left_out, "a row is left out, as --skip-label asks")
    return replace(table, rows=kept)


def settle_spellings(
    table: Table, written: Sequence[tuple[Row, str]], known: Sequence[str] | None
) -> dict[str, str]:
    """The class of each label as it is written. One outside `known` is an error that names its row."""
    spellings = _spellings(Counter(label for _, label in written), known)
    for row, label in written:
        if label not in spellings:
            advice = f"{suggest(label, known or ())} {how_to_skip(label)}"
            if mark := _joining_mark(label, known or ()):
                advice = f"If it is several labels, give --label-separator {mark!r}."
            raise table.error(row, f"the label {shorten(label)!r} was not seen in training. {advice}")
    for label, meant in spellings.items():
        if label != meant:
            log.warning("%s: reading the label %r as %r", table.path, label, meant)
    return spellings


def warn_of_stray_labels(table: Table, rows: list[Row], labels: list[str]) -> None:
    """A mark for "no label", a slip of the finger, a row of totals or a list would each become a class."""
    counts = Counter(labels)
    for label in counts:
        if mark := _joining_mark(label, counts):
            problem = f"{shorten(label)!r} is read as one class. If it is several, give --label-separator"
            table.warn([rows[labels.index(label)]], f"{problem} {mark!r}.")
            return
    all_common = len(labels) >= 5 * len(counts) and list(counts.values()).count(1) <= 2
    for label, count in counts.items():
        # The `datasets` library writes -1 for no label. In a scale from -1 to 1 it is common.
        unset = label == "-1" and "-2" not in counts and ("2" in counts or count < 0.05 * len(labels))
        if (unset or label.casefold() in MISSING) and len(counts) > 2:
            problem = f"{label!r} may mean that the label is missing (rows like this: {count:,})"
        elif count == 1 and all_common:
            problem = f"no other row has the label {shorten(label)!r}"
        else:
            continue
        table.warn([rows[labels.index(label)]], f"{problem}. It is read as a class. {how_to_skip(label)}")


def how_to_skip(label: str) -> str:
    return f"To leave such rows out, give --skip-label={shorten(label)!r}."


def _joining_mark(label: str, classes: Sequence[str] | Counter[str]) -> str | None:
    """The separator, if the label is other classes with one between them."""
    marks = (mark for mark in ",;|/+，；、 " if mark in label)
    return next((mark for mark in marks if all(part.strip() in classes for part in label.split(mark))), None)


def _spellings(counts: Counter[str], known: Sequence[str] | None) -> dict[str, str]:
    """Each cell's class. "Spam" is "spam" and "1.0" is "1", spelled as in training or as most rows do."""
    if known is not None:
        classes = {_plain(label): label for label in known}
        found = {cell: cell if cell in known else classes.get(_plain(cell)) for cell in counts}
        return {cell: label for cell, label in found.items() if label is not None}
    if all(re.fullmatch(r"-?\d+", _plain(cell)) for cell in counts):
        return {cell: _plain(cell) for cell in counts}
    classes = {_plain(cell): cell for cell, _ in reversed(counts.most_common())}
    return {cell: classes[_plain(cell)] for cell in counts}


def _plain(label: str) -> str:
    folded = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    if number := _WHOLE_NUMBER.fullmatch(folded):
        return number[1]
    return folded.removesuffix(".") if len(label) > 1 else label  # "a" and "A" may well differ
