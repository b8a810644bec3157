"""A corpus as texts such as a classifier reads: records, cells, lines, paragraphs or short files."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median

from xlnet_ernie.data.corpora import Paragraph, Part
from xlnet_ernie.data.corpora.cells import read_cells
from xlnet_ernie.data.corpora.formats import find_kind, format_by_name
from xlnet_ernie.data.corpora.plain import read_lines
from xlnet_ernie.data.corpora.records import columnar_records, read_record_texts
from xlnet_ernie.data.corpora.sources import find_files
from xlnet_ernie.data.corpora.wiki import is_wikiextractor, is_wikitext, read_wikiextractor, read_wikitext
from xlnet_ernie.data.decoding import TextFile, announced_together, open_text
from xlnet_ernie.data.json_records import looks_like_json, read_json_records
from xlnet_ernie.data.tables.columnar import is_columnar

log = logging.getLogger(__name__)

USUAL_DOCUMENT_CHARS = 10_000  # of the median file, where each file is a text
LONGEST_DOCUMENT_CHARS = 50_000  # a longer file among those is still read by its lines
FILES_LOOKED_AT = 50


def read_texts(sources: Sequence[str], text: str | None = None, encoding: str | None = None) -> Iterator[str]:
    """Each text that is not blank, without space around it. `text` names a table's column or a JSON key."""
    files = find_files(sources, text, encoding)
    by_file = _are_documents(files, encoding)
    with announced_together() as on_encoding:
        for path in files:
            if find_kind(path, text, encoding) == "table":
                yield from filter(None, map(str.strip, read_cells(path, text, encoding)))
                continue
            if is_columnar(path):
                yield from filter(
                    None, map(str.strip, read_record_texts(path, columnar_records(path, text), text))
                )
                continue
            with open_text(path, encoding=encoding, on_encoding=on_encoding) as file:
                yield from filter(None, map(str.strip, _texts(file, text, by_file)))


def _texts(file: TextFile, key: str | None, by_file: bool) -> Iterator[str]:
    if looks_like_json(file.head) and not format_by_name(file.path):
        yield from read_record_texts(file.path, read_json_records(file), key)
    elif by_file and len(file.head) <= LONGEST_DOCUMENT_CHARS:
        yield "\n".join(part.text for part in _parts(file) if part.text)
    else:
        yield from (part.text for part in _parts(file) if isinstance(part, Paragraph))


def _parts(file: TextFile) -> Iterator[Part]:
    """Markdown must be named so, since messages on lines of their own may hold its markup."""
    if named := format_by_name(file.path):
        return named.read(file)
    if is_wikiextractor(file.head):
        return read_wikiextractor(file)
    return read_wikitext(file) if is_wikitext(file.head) else read_lines(file)


def _are_documents(files: Sequence[Path], encoding: str | None) -> bool:
    """Whether each file is one text: they are short, and there are more of them than one has lines."""
    heads = []
    for path in files[:: len(files) // FILES_LOOKED_AT + 1]:
        if find_kind(path, None, encoding) == "prose" and not is_columnar(path):
            with open_text(path, encoding=encoding, on_encoding=None) as file:
                heads += [] if looks_like_json(file.head) else [file.head]
    if not heads or median(map(len, heads)) > USUAL_DOCUMENT_CHARS:
        return False
    lines = median(sum(bool(line.strip()) for line in head.split("\n")) for head in heads)
    if found := len(files) > max(lines, 1):
        log.info("Reading each short file as one text. For a text a line, join them in one file.")
    return found
