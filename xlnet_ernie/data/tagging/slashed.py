"""A sentence on each line, as `Rome/B-LOC fell/O`: the Brown, People's Daily and first MSRA layout."""

import re

from xlnet_ernie.data.decoding import TextFile
from xlnet_ernie.data.tables import Row, Table
from xlnet_ernie.data.tables.delimited import SAMPLE_LINES
from xlnet_ernie.data.tables.table import cell_text, shorten
from xlnet_ernie.errors import FileError

_TAGGED = re.compile(r"(.+)/([!-.0-~]+)")  # the tag is ASCII, and follows the last slash


def read_slashed(file: TextFile) -> Table | None:
    """None if the file is something else."""
    sample = [words for line in file.head.split("\n")[:SAMPLE_LINES] if (words := line.split())]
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
            rows.append(Row(number, [cell_text(list(side)) for side in zip(*pairs, strict=True)]))
    return Table(file.path, "word/tag lines", rows, ("tokens", "tags"))
