"""Class names: their different spellings, and the marks that stand for a missing one."""

import logging
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from xlnet_ernie.data.columns import Columns
from xlnet_ernie.data.joined_labels import joining_mark
from xlnet_ernie.data.tables import Row, Table
from xlnet_ernie.data.tables.table import shorten
from xlnet_ernie.errors import suggest

log = logging.getLogger(__name__)

_WHOLE_NUMBER = re.compile(r"\+?(-?\d+)([.,]0{1,2}|\.0+|(\.0+)?e\+?0+)?", re.I)  # NumPy writes 1.000e+00
_WIDE = re.compile("[\uff01-\uffee]+")
_MISSING = re.compile(
    r"(?i:[(<\[]?(none|null|nil|nan|n[./]?a\.?|undefined|unlabell?ed|todo|tbd)[)>\]]?)"
    r"|(?i:[(<\[](blank|empty|missing)[)>\]])|NaT|[-–—?.]+|[未待][标標][注註]"
    r"|\\N"  # as databases write it
    r"|#[¡¿]?[^\W\da-z][^a-z\s]*[!?]"  # a formula's error, in any language
    r"|(?i:#n/?[adv]|#(value|ref|name|num|null|div/0)[!?])|#GETTING_DATA|#{3,}|Err:\d+"
)


def settle_spellings(
    table: Table,
    written: Sequence[tuple[Row, str]],
    known: Sequence[str] | None,
    columns: Columns,
    can_skip: bool = False,
) -> dict[str, str]:
    """The class of each label as it is written. One outside `known` is an error that names its row."""
    counts = Counter(label for _, label in written)
    rows = {label: row for row, label in reversed(written)}
    if known is None:
        spellings = _among_themselves(table, counts, rows, columns)
    else:
        spellings = {x: _among_known(table, rows[x], x, known, columns, can_skip) for x in counts}
    for label, meant in spellings.items():
        if label != meant:
            log.info("%s: reading the label %r as %r", table.path, label, meant)
    return spellings


def exact(label: str) -> str:
    """Without what cannot tell two classes apart: spacing, width, and how a number or truth is saved."""
    narrow = _WIDE.sub(lambda wide: unicodedata.normalize("NFKC", wide[0]), label)
    plain = " ".join(unicodedata.normalize("NFC", narrow).replace("\u200b", "").replace("−", "-").split())
    if number := _WHOLE_NUMBER.fullmatch(plain):
        return number[1]
    return plain.lower() if plain.lower() in ("true", "false") else plain


def loose(label: str) -> str:
    """Also without what seldom does: case, as in mW and MW, raised digits, and a final full stop."""
    folded = unicodedata.normalize("NFKC", exact(label)).casefold()
    return folded.rstrip(".。") or folded


def is_missing(label: str) -> bool:
    """Whether a program or a person may have written this for want of a label."""
    return bool(_MISSING.fullmatch(exact(label)))


def as_flag(flag: str, label: str) -> str:
    return f"{flag}={shorten(label, 100)!r}"


def how_to_skip(label: str) -> str:
    return f"To leave such rows out, give {as_flag('--skip-label', label)}."


def _among_themselves(
    table: Table, counts: Counter[str], rows: dict[str, Row], columns: Columns
) -> dict[str, str]:
    """Each class is spelled as most of its rows are, and whole numbers plainly."""
    numbers = all(re.fullmatch(r"-?\d+", exact(label)) for label in counts)
    groups: dict[tuple[bool, str], list[str]] = defaultdict(list)
    for label, _ in counts.most_common():
        kept = columns.keeps(label)
        groups[kept, label if kept else loose(label)].append(label)
    spellings: dict[str, str] = {}
    for (kept, _), (usual, *others) in groups.items():
        for other in others:
            if exact(other) != exact(usual) and not columns.merge_labels:
                advice = f"To keep them apart, give {as_flag('--keep-label', other)}."
                problem = f"the labels {shorten(other)!r} and {shorten(usual)!r} may be one class or two."
                raise table.error(rows[other], f"{problem} To make them one, give --merge-labels. {advice}")
        spellings |= dict.fromkeys([usual, *others], exact(usual) if numbers and not kept else usual)
    return spellings


def _among_known(
    table: Table, row: Row, label: str, known: Collection[str], columns: Columns, can_skip: bool
) -> str:
    if label in known:
        return label
    alike = [] if columns.keeps(label) else [name for name in known if loose(name) == loose(label)]
    alike = [name for name in alike if exact(name) == exact(label)] or alike
    if len(alike) == 1 and (columns.merge_labels or exact(alike[0]) == exact(label)):
        return alike[0]
    if len(alike) == 1:
        advice = f"If it is {alike[0]!r}, give --merge-labels."
    elif can_skip and (mark := joining_mark(label, known)):
        advice = f"If it is several labels, give --label-separator {mark!r}."
    else:
        advice = suggest(label, known)
    advice += f" {how_to_skip(label)}" if can_skip else ""
    raise table.error(row, f"the label {shorten(label)!r} was not seen in training. {advice}")
