"""The list of corpus formats, and `read_documents`, which streams a file of any in bounded memory.

To add a format, write a function that yields a file's titles and paragraphs, and put it in `FORMATS`.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, Literal, NamedTuple

from xlnet_ernie.data.corpora import Document, Paragraph, Part, Span, Title
from xlnet_ernie.data.corpora.markdown import is_markdown, read_markdown
from xlnet_ernie.data.corpora.plain import read_plain
from xlnet_ernie.data.corpora.records import columnar_records, read_column, read_records, text_keys
from xlnet_ernie.data.corpora.wiki import is_wikiextractor, is_wikitext, read_wikiextractor, read_wikitext
from xlnet_ernie.data.decoding import OnEncoding, TextFile, announce, is_binary, open_text
from xlnet_ernie.data.json_records import check_not_python, looks_like_json, read_json_records
from xlnet_ernie.data.tables.columnar import SUFFIXES, is_columnar, text_columns
from xlnet_ernie.data.tables.formats import TABLE_EXTENSIONS
from xlnet_ernie.data.tables.names import is_known


class Format(NamedTuple):
    read: Callable[[TextFile], Iterator[Part]]
    recognises: Callable[[str], bool]  # by the file's beginning
    extensions: tuple[str, ...] = ()  # a file with one of these is taken on its name alone


# Tables and JSON records, which need a column chosen, are tried before these. What is left is plain text.
FORMATS = [
    Format(read_wikiextractor, is_wikiextractor),
    Format(read_wikitext, is_wikitext),
    Format(read_markdown, is_markdown, ("md", "markdown", "mdx")),
]

MAX_DOCUMENT_CHARS = 200_000

Kind = Literal["prose", "table", "other"]

_PROSE = {"", "txt", "text", "rst", "raw", "tokens", "utf8", "en", "zh"}
_PROSE |= {"train", "dev", "valid", "test", "tok", "seg", "sents", "shuffled", "corpus"}
_JSON = {"json", "jsonl", "ndjson"}
_COMPRESSION = re.compile(r"\.(gz|bz2|xz|zst)$")
_EXTENSION = re.compile(r"(?<=\.)[a-z][a-z0-9]{0,11}$")  # `part.001` has none
_WIKI_SHARD = re.compile(r"wiki_\d+\.bz2")
_MARKUP = re.compile(r"\s*(<!doctype\s|<(html|head|body|div)\b|<\?xml\s|\{\\rtf|%YAML\s|#!/)", re.IGNORECASE)


def read_documents(
    path: str | Path,
    on_bytes: Callable[[int], None] | None = None,
    *,
    text: str | None = None,
    encoding: str | None = None,
    on_encoding: OnEncoding | None = announce,
) -> Iterator[Document]:
    """The documents of one file. One longer than `MAX_DOCUMENT_CHARS` comes as several, with the same title.

    `on_bytes` is given each further amount read from disk; the amounts add up to the file's size.
    `text` names the column of a table, or the key of JSON records.
    """
    path = Path(path)
    if find_kind(path, text, encoding) == "table":
        yield from _gather(read_column(path, text, encoding))
        if on_bytes:
            on_bytes(path.stat().st_size)
        return
    if is_columnar(path):
        yield from _gather(read_records(path, columnar_records(path, text, on_bytes), text))
        return
    with open_text(path, encoding=encoding, on_encoding=on_encoding, on_bytes=on_bytes) as file:
        yield from _gather(_read_parts(file, text))


def _read_parts(file: TextFile, text: str | None) -> Iterator[Part]:
    if named := format_by_name(file.path):
        return named.read(file)
    if looks_like_json(file.head):
        return read_records(file.path, read_json_records(file), text)
    return next((each.read for each in FORMATS if each.recognises(file.head)), read_plain)(file)


def format_by_name(path: Path) -> Format | None:
    extensions = {suffix[1:].lower() for suffix in path.suffixes[-2:]}
    return next((each for each in FORMATS if extensions.intersection(each.extensions)), None)


def _gather(parts: Iterable[Part]) -> Iterator[Document]:
    held: list[Paragraph] = []
    title, size = "", 0
    for part in chain(parts, [Title()]):
        if isinstance(part, Title):
            if held:
                yield _document(held, title)
            held, title, size = [], part.text, 0
            continue
        for paragraph in _cut(part):
            if size + len(paragraph.text) > MAX_DOCUMENT_CHARS:
                yield _document(held, title)
                held, size = [], 0
            held.append(paragraph)
            size += len(paragraph.text)


def _cut(paragraph: Paragraph) -> Iterator[Paragraph]:
    """Pieces that each fit in a document, ending at a sentence or a space where there is one."""
    text, spans = paragraph
    if len(text) <= MAX_DOCUMENT_CHARS:
        yield paragraph
        return
    start = 0
    while start < len(text):
        end = start + MAX_DOCUMENT_CHARS
        if end < len(text):
            places = (text.rfind(mark, end - MAX_DOCUMENT_CHARS // 10, end) + 1 for mark in (". ", "。", " "))
            end = next(filter(None, places), end)
        piece = text[start:end].lstrip()
        start = min(end, len(text)) - len(piece)
        if piece := piece.rstrip():
            inside = ((a - start, b - start, kind) for a, b, kind in spans if start <= a and b <= end)
            yield Paragraph(piece, tuple(inside))
        start = end


def _document(paragraphs: list[Paragraph], title: str) -> Document:
    spans = (Span(index, *span) for index, paragraph in enumerate(paragraphs) for span in paragraph.spans)
    return Document(tuple(paragraph.text for paragraph in paragraphs), title, tuple(spans))


def find_kind(path: Path, text: str | None, encoding: str | None) -> Kind:
    """By its name, and then by its beginning. Records are prose if they have the text's key."""
    if path.suffix in SUFFIXES and path.name.startswith("cache-"):  # `datasets`' copies of the rows beside it
        return "other"
    if is_columnar(path):
        return "prose" if _has_text(dict.fromkeys(text_columns(path)), text) else "table"
    match = _EXTENSION.search(_COMPRESSION.sub("", path.name.lower()))
    extension = match[0] if match else ""
    if extension in TABLE_EXTENSIONS:
        return "table"
    if extension not in _PROSE.union(_JSON, *(each.extensions for each in FORMATS)):
        return "other"
    if _WIKI_SHARD.fullmatch(path.name):  # a look inside would cost as much as reading it all
        return "prose"
    if is_binary(path, encoding):
        return "other"
    with open_text(path, encoding=encoding, on_encoding=None) as file:
        if format_by_name(path):
            return "prose"
        if looks_like_json(file.head):
            first = next((record for _, record in read_json_records(file)), "")
            return "prose" if _has_text(first, text) else "table"
        check_not_python(file)
        if extension in _JSON or _MARKUP.match(file.head):
            return "other"
        return "table" if _has_columns(file.head) else "prose"


def _has_text(record: Any, text: str | None) -> bool:
    if not isinstance(record, dict):
        return isinstance(record, str)
    keys = text_keys(text)
    return any(key.strip().lower() in keys and not isinstance(value, dict) for key, value in record.items())


def _has_columns(head: str) -> bool:
    """A table under another name has a header, or as many tabs in each line."""
    lines = [line.strip() for line in head.split("\n", 100)[:-1] if line.strip()]
    if len(lines) < 3:
        return False
    tabs = {line.count("\t") for line in lines}
    names = [name.strip('"') for name in re.split("[\t,;|]", lines[0])]
    is_header = len(names) > 1 and all(
        re.fullmatch(r"([\w.-]{1,30}( [\w.-]{1,30})?)?", name) for name in names
    )
    return (len(tabs) == 1 and tabs != {0}) or (is_header and any(map(is_known, names)))
