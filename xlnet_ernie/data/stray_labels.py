"""What would become a class and is hardly one: a mark for "no label", several labels, a slip, a total."""

import re
from collections import Counter
from difflib import get_close_matches

from xlnet_ernie.data.columns import Columns
from xlnet_ernie.data.joined_labels import joined_among
from xlnet_ernie.data.labels import as_flag, exact, how_to_skip, is_missing
from xlnet_ernie.data.tables import Row, Table
from xlnet_ernie.data.tables.headers import NUMBER
from xlnet_ernie.data.tables.table import shorten

_BRACKETED = re.compile(r"\[.*[,'\"].*\]|\{.*[,'\"].*\}|\(.*['\"].*\)")
_TOTAL = re.compile(r"(?i)((grand )?totals?|sum|average|mean|[合总總][计計]|平均值?)[:：]?|")


def refuse_total(table: Table, text: int, label: int) -> None:
    """A spreadsheet's last row may sum up the others."""
    *others, last = table.rows
    value = last.cell(label)
    is_total = len(others) > 1 and _TOTAL.fullmatch(last.cell(text)) and re.search(r"\d", value)
    if is_total and all(row.cell(label) != value for row in others):
        raise table.error(
            last, f"looks like a row of totals. {how_to_skip(value)} If it is data, move it up."
        )


def refuse_stray_labels(
    table: Table, rows: dict[str, Row], counts: Counter[str], columns: Columns, listed: bool
) -> None:
    """`rows` has the first row of each label that is read. Those that were `listed` are not joined."""
    doubtful = [label for label in counts if label in rows and not columns.keeps(label)]
    if marks := [label for label in doubtful if _stands_for_none(label, counts)][:5]:
        skip, keep = (" ".join(as_flag(flag, x) for x in marks) for flag in ("--skip-label", "--keep-label"))
        problem = f"{' and '.join(map(repr, marks))} may mean that the label is missing"
        advice = f"To leave such rows out, give {skip}. To keep a class of that name, give {keep}."
        count = sum(counts[label] for label in marks)
        raise table.error(rows[marks[0]], f"{problem} (rows like this: {count:,}). {advice}")
    joined = {} if listed or columns.single_label else dict(joined_among(counts))
    all_common = counts.total() >= 5 * len(counts) and list(counts.values()).count(1) <= 2
    for label in doubtful:
        shown, keep = repr(shorten(label)), f"If it is a class, give {as_flag('--keep-label', label)}."
        if _BRACKETED.fullmatch(label) and not columns.single_label:
            problem = f'{shown} may be several labels. If so, write them as JSON, like ["a", "b"].'
            raise table.error(rows[label], f"{problem} {keep}")
        if label in joined and columns.label_separator:
            problem = f"{shown} may be several labels, and --label-separator is not {joined[label]!r}."
            raise table.error(rows[label], f"{problem} Use one mark throughout. {keep}")
        if label in joined:
            problem = f"{shown} may be several labels. If so, give --label-separator {joined[label]!r}."
            raise table.error(rows[label], f"{problem} If each cell is one class, give --single-label.")
        if counts[label] == 1 and all_common:
            problem = f"no other row has the label {shown}"
            if doubt := _slip(label, [other for other in counts if counts[other] > 1]):
                raise table.error(rows[label], f"{problem}, {doubt}. {how_to_skip(label)} {keep}")
            table.warn([rows[label]], f"{problem}. It is read as a class. {how_to_skip(label)}")


def _stands_for_none(label: str, counts: Counter[str]) -> bool:
    if exact(label) != "-1":
        return is_missing(label) and not (set(label) == {"-"} and "+" in counts)
    # The `datasets` library writes -1 for no label. In a scale from -1 to 1 it is common.
    others = {exact(other) for other in counts} - {"-1"}
    in_scale = "-2" in others or (others <= {"0", "1"} and counts[label] >= 0.05 * counts.total())
    return len(others) > 1 and not in_scale


def _slip(label: str, common: list[str]) -> str | None:
    if NUMBER.fullmatch(label):
        return None if any(map(NUMBER.fullmatch, common)) else "a number among words"
    if all(map(NUMBER.fullmatch, common)):
        return "a word among numbers"
    near = [] if re.search(r"\d", label) else get_close_matches(label, common, n=1, cutoff=0.85)
    return f"which is close to {shorten(near[0])!r}" if near else None
