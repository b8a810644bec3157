"""Class names: their spellings, and what looks like one but is a blank, a slip or several."""

import logging
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches

from xlnet_ernie.data.columns import Columns
from xlnet_ernie.data.tables.table import NUMBER, Row, Table, shorten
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

_BRACKETED = re.compile(r"\[.*[,'\"].*\]|\{.*[,'\"].*\}|\(.*['\"].*\)")
_TOTAL = re.compile(r"(?i)((grand )?totals?|sum|average|mean|[合总總][计計]|平均值?)[:：]?|")

_OF_LISTS = "#|;,+、，；｜＋\t\n"  # seldom inside a name, so one part that is a class is enough to doubt it
_MARK = re.compile(r" (?:and|or) |(?:[^\w.]|_)+")


def settle_spellings(
    table: Table,
    written: Iterable[tuple[Row, str]],
    known: Sequence[str] | None,
    columns: Columns,
    can_skip: bool = False,
) -> dict[str, str]:
    """The class of each label as it is written. One outside `known` is an error that names its row."""
    counts, rows = Counter[str](), dict[str, Row]()
    for row, label in written:
        counts[label] += 1
        rows.setdefault(label, row)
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


def joining_mark(label: str, classes: Collection[str]) -> str | None:
    """What stands between a label's parts, if these are `classes`: `delay#damage`, but not `Sci/Tech`."""
    for mark in _marks(label):
        parts = _parts(label, mark)
        enough = any if mark[0] in _OF_LISTS else all
        if len(parts) > 1 and enough(part in classes for part in parts):
            return mark
    return None


def joined_among(labels: Collection[str]) -> Iterable[tuple[str, str]]:
    """Each label that seems to be several, and its mark."""
    classes = set(labels)
    for mark in {mark for label in labels for mark in _marks(label) if mark[0] in _OF_LISTS + "/&"}:
        lists = [parts for label in labels if mark in label and (parts := _parts(label, mark))]
        # A class may never stand alone. Unlike a level of `sport/tennis`, it then comes first and later too.
        classes |= {parts[0] for parts in lists} & {part for parts in lists for part in parts[1:]}
    return ((label, found) for label in labels if (found := joining_mark(label, classes)))


def _marks(label: str) -> list[str]:
    runs = [run if run.strip().isalpha() else run.strip(" ") or " " for run in _MARK.findall(label)]
    return [*dict.fromkeys([*runs, *(mark for mark in _OF_LISTS if mark in label)])]


def _parts(label: str, mark: str) -> list[str]:
    return [part.strip() for part in label.split(mark) if part.strip()]
