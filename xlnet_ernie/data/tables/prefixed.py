"""Lines that carry their label as a word: fastText's `__label__x`, TREC's `LOC:city`, or a first word."""

import csv
import re
from collections.abc import Iterable, Iterator

from xlnet_ernie.data.decoding import TextFile
from xlnet_ernie.data.tables.delimited import SAMPLE_LINES
from xlnet_ernie.data.tables.table import Hints, Table, cell_text, row_of

_FASTTEXT = re.compile(r"(?<!\S)__label__([^\s,]+)(?: ?,)?(?:\s+|$)")
_TREC = re.compile(r"[A-Z]+:[a-z]+")
_FEW_CLASSES = 20


def read_prefixed(file: TextFile, hints: Hints) -> Table | None:
    sample = [line.strip() for line in file.head.split("\n")[:SAMPLE_LINES] if line.strip()]
    if not sample:
        return None
    if _is_fasttext(sample):
        return _fasttext(file)
    if _has_columns(file, sample) or not all(" " in line for line in sample[:-1] or sample):
        return None
    words = [line.split()[0] for line in sample]
    if all(map(_TREC.fullmatch, words)):
        rows = [row_of(n, [word.split(":")[0], word, text]) for n, word, text in _first_words(file.lines())]
        return Table(file.path, "TREC's lines", rows, ("coarse", "fine", "text"))
    numbers = all(re.fullmatch(r"[-+]?\d{1,2}", word) for word in words)
    repeat = len(set(words)) <= min(_FEW_CLASSES, 0.7 * len(words))
    are_labels = (hints.labelled and numbers) or all(word in hints.values for word in words)
    if str(hints.columns.label) == "1" or (repeat and are_labels):
        rows = [row_of(n, [word, text]) for n, word, text in _first_words(file.lines())]
        return Table(file.path, "a label and a text per line", rows, ("label", "text"))
    return None


def _is_fasttext(sample: list[str]) -> bool:
    """Not if there is a header or a second text: it is then a table whose labels have a prefix."""
    marked = [bool(_FASTTEXT.search(line)) for line in sample]
    with_tabs = sum("\t" in _FASTTEXT.sub("", line).strip() for line in sample)
    return marked[0] and sum(marked) > len(sample) / 2 > with_tabs


def _fasttext(file: TextFile) -> Table:
    lines = [(n, line, _FASTTEXT.findall(line)) for n, line in enumerate(file.lines(), 1) if line.strip()]
    several = any(len(labels) > 1 for _, _, labels in lines)
    rows = [
        row_of(n, [cell_text(labels) if several else "".join(labels), _FASTTEXT.sub("", line).strip()])
        for n, line, labels in lines
    ]
    return Table(file.path, "fastText's lines", rows, ("label", "text"))


def _has_columns(file: TextFile, sample: list[str]) -> bool:
    """In `5 stars,a fine film` the first space is not what ends the label."""
    if {".csv", ".tsv"} & {suffix.lower() for suffix in file.path.suffixes}:
        return True
    try:
        splits = ([len(row) for row in csv.reader(sample, delimiter=mark)] for mark in "\t,;|")
        return any(widths[0] > 1 and widths.count(widths[0]) > 0.9 * len(widths) for widths in splits)
    except csv.Error:
        return False


def _first_words(lines: Iterable[str]) -> Iterator[tuple[int, str, str]]:
    for number, line in enumerate(lines, 1):
        if parts := line.split(maxsplit=1):
            yield number, parts[0], "".join(parts[1:]).strip()
