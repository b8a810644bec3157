"""Tagged text that is no table: CoNLL columns, and lines like `Rome/B-LOC fell/O`."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from xlnet_ernie.data.decoding import TextFile
from xlnet_ernie.data.tables.headers import MAX_TITLE_ROWS
from xlnet_ernie.data.tables.names import TAGS, TOKENS, normal
from xlnet_ernie.data.tables.table import MAX_COLUMNS, Hints, Row, Table, cell_text, shorten
from xlnet_ernie.data.tagged.entities import is_tag, look_like_tags, split_tag
from xlnet_ernie.errors import FileError

log = logging.getLogger(__name__)

CONLL = "CoNLL columns"
SAMPLE_LINES = 3000
SAMPLE_SENTENCES = 300
_NOT_A_WORD = re.compile(r"\d+[-.]\d+")  # in CoNLL-U, the index of a contraction or of an empty node
_NAMED_TAG = re.compile(r"(?:^|\|)(?:NER?|ner|name)=([^|]+)")  # in CoNLL-U's last column
_TAG_CELL = re.compile(r'[,;|]"?(O\b|[BIESU]-\w)')
_QUOTED = re.compile(r'"((?:[^"]|"")+)"')

_TAGGED = re.compile(r"(.+)/([!-.0-~]+)")  # the tag is ASCII, and follows the last slash


def read_conll(file: TextFile, hints: Hints) -> Table | None:
    """A token on each line. Sentences are told apart by gaps in the rows' line numbers."""
    sample = file.head.split("\n", SAMPLE_LINES)[:SAMPLE_LINES]
    body = [line for line in sample if line.strip() and not line.startswith(("#", "-DOCSTART-"))]
    tabs = sum("\t" in line.strip() for line in body) > len(body) / 2
    cells = [_split(line, tabs) for line in body]
    width = _width(cells)
    cells = [_with_whole_type(row, width) for row in cells]
    is_csv = not tabs and sum(bool(_TAG_CELL.search(line)) for line in body) >= len(body) / 2
    if is_csv or not 0 < width <= MAX_COLUMNS:
        return None
    columns = list(zip(*(row for row in cells if len(row) == width), strict=True))
    tag = next((n for n in reversed(range(width)) if width > 1 and look_like_tags(columns[n])), None)
    untagged = sum(len(row) == tag for row in cells) if tag == width - 1 else 0
    if not _is_conll(sample, len(body) - untagged, columns, tag):
        return None
    quoted = all(map(_QUOTED.fullmatch, columns[0]))
    tags = set() if tag is None else set(columns[tag])
    rows, joined = [], []
    for number, line in enumerate(file.lines(), 1):
        found = [_unquote(cell, quoted) for cell in _split(line, tabs)]
        if not line.startswith("# ") and (whole := _with_whole_type(found, width)) != found:
            joined.append(Row(number, tuple(found := whole)))
        fits = len(found) == width and (
            tabs == ("\t" in line) if tag is None else found[tag] in tags or is_tag(found[tag])
        )
        is_comment = line.startswith("#") and not fits and (line[1:2] in " #" or len(line.split()) > 1)
        if any(found) and not is_comment and "-DOCSTART-" not in found[:2]:
            rows.append(Row(number, tuple(found)))
    types = {split_tag(row.cells[-1])[1] for row in rows} if joined else set()
    for row in (row for row in joined if split_tag(row.cells[-1])[1].split()[0] in types):
        problem = f"{shorten(row.cells[-1])!r} is a tag and an extra column, or one tag."
        raise FileError(file.path, f"{problem} Put tabs between columns.", row.line)
    return _table(file, rows, width, tag)


def _width(lines: list[list[str]]) -> int:
    """That of the lines that end in O, unless they are few: others may lack a tag, or have spaces in it."""
    widths = Counter(map(len, lines))
    usual = widths.most_common(1)[0][0] if lines else 0
    for width, _ in Counter(len(cells) for cells in lines if cells[-1] == "O").most_common(1):
        others = (_with_whole_type(cells, width) for cells in lines if len(cells) == usual)
        if usual == width - 1 and all(is_tag(cells[-1]) for cells in lines if len(cells) == width):
            return width
        if all(len(cells) == width for cells in others):
            return width
    return usual


def _with_whole_type(cells: list[str], width: int) -> list[str]:
    """Between columns set apart by spaces, `B-Person Name` is one tag."""
    if len(cells) > width > 1 and is_tag(tag := " ".join(cells[width - 1 :])):
        return [*cells[: width - 1], tag]
    return cells


def _is_conll(sample: list[str], count: int, columns: list[tuple[str, ...]], tag: int | None) -> bool:
    fitting = len(columns[0])
    tags = set() if tag is None else set(columns[tag])
    if any(sum(map(is_tag, re.split("[ \x02]", cell))) > 1 for cell in tags):
        return False  # a sentence on each line, though most have one token
    if len(columns) > 1 and all(cell.endswith((",", ";")) for cell in columns[0]):
        return False  # CSV, with a space after each comma
    if any(sum(" " in cell or "\x02" in cell for cell in column) > fitting / 2 for column in columns):
        return tag is not None
    if tag is not None:
        return fitting > count / 2
    blocks = re.split(r"\n\s*\n", "\n".join(sample).strip())
    longest = 20 if "".join(columns[0]).isascii() or len(columns) > 1 else 8  # a Chinese sentence is longer
    short = median(map(len, columns[0])) <= longest
    is_prose = sum("," in cell or ";" in cell for cell in columns[0]) >= fitting / 2
    broken_up = len(blocks) > 1 or sample[0].startswith("#")
    return short and not is_prose and fitting > 0.9 * count and broken_up and count >= 2 * len(blocks)


def _split(line: str, tabs: bool) -> list[str]:
    """Only ASCII space separates: an ideographic one may be a token."""
    if tabs and "\t" in line.rstrip():
        return [cell.strip() for cell in line.rstrip().split("\t")]
    return [cell.strip() for cell in re.split("[ \t]+", line.rstrip().lstrip(" \t"))]


def _unquote(cell: str, quotes_all: bool) -> str:
    """A spreadsheet saves the token " as four of them."""
    match = _QUOTED.fullmatch(cell) if quotes_all or '""' in cell else None
    return match[1].replace('""', '"') if match else cell


def _table(file: TextFile, rows: list[Row], width: int, tag: int | None) -> Table:
    names = ("",) * width
    if start := _count_titles(rows, width):
        title = shorten(" ".join(rows[0].cells))
        log.warning("%s: skipping what stands above line %d (%r)", file.path, rows[start].line, title)
    rows = rows[start:]
    if rows and _is_header(rows[0].cells, width, tag):
        names = rows[0].cells
        rows = [row for row in rows if row.cells != rows[0].cells]  # joined files repeat it
    if width >= 10:
        rows = [row for row in rows if not _NOT_A_WORD.fullmatch(row.cells[0])]
        if any(_NAMED_TAG.search(row.cells[-1]) for row in rows):
            rows = [replace(row, cells=(*row.cells[:-1], _named_tag(row.cells[-1]))) for row in rows]
    return Table(file.path, CONLL, [_fit(file, row, width, tag) for row in rows], names)


def _count_titles(rows: list[Row], width: int) -> int:
    """Lines of another width and without a tag, set apart from the first token or above a header."""
    for index, row in enumerate(rows[: MAX_TITLE_ROWS + 1]):
        if len(row.cells) == width or is_tag(row.cells[-1]):
            apart = row.line > rows[index - 1].line + 1 or _is_header(row.cells, width, None)
            untagged = index > 1 and all(len(above.cells) == width - 1 for above in rows[:index])
            return index if apart and not untagged else 0
    return 0


def _is_header(cells: Sequence[str], width: int, tag: int | None) -> bool:
    known = [normal(cell) in (*TOKENS, *TAGS, "text") for cell in cells]
    return len(cells) == width and (sum(known) > 1 if tag is None else known[tag] or sum(known) > 1)


def _named_tag(cell: str) -> str:
    match = _NAMED_TAG.search(cell)
    return match[1] if match else "O"


def _fit(file: TextFile, row: Row, width: int, tag: int | None) -> Row:
    """With two columns, a token may hold spaces, or be one. A tag in the last column may be left blank."""
    if len(row.cells) == width:
        return row
    if width == 2 and is_tag(row.cells[-1]) and not any(is_tag(cell) for cell in row.cells[1:-1]):
        return replace(row, cells=(" ".join(row.cells[:-1]), row.cells[-1]))
    if len(row.cells) == tag == width - 1 and not is_tag(row.cells[-1]):
        return replace(row, cells=(*row.cells, ""))
    problem = f"has {len(row.cells)} columns ({shorten(' '.join(row.cells))!r}), and other lines have {width}"
    raise FileError(file.path, problem, row.line)


def read_slashed(file: TextFile, hints: Hints) -> Table | None:
    """A sentence on each line: the Brown, People's Daily and first MSRA layout."""
    sample = [words for line in file.head.split("\n")[:SAMPLE_SENTENCES] if (words := line.split())]
    marked = [bool(_TAGGED.fullmatch(word)) for words in sample for word in words]
    if len(marked) <= len(sample) or sum(marked) < 0.9 * len(marked):
        return None
    rows = []
    for number, line in enumerate(file.lines(), 1):
        pairs = []
        for word in line.split():
            if not (match := _TAGGED.fullmatch(word)):
                raise FileError(file.path, f"{shorten(word)!r} has no tag after a slash", number)
            pairs.append(match.groups())
        if pairs:
            rows.append(Row(number, tuple(cell_text(list(side)) for side in zip(*pairs, strict=True))))
    return Table(file.path, "word/tag lines", rows, ("tokens", "tags"))
