"""A corpus file as a stream of documents, in bounded memory, whatever its format."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from xlnet_ernie.data.decoding import TextFile, open_text
from xlnet_ernie.data.encodings import OnEncoding, announce
from xlnet_ernie.data.json_records import looks_like_json
from xlnet_ernie.data.layouts import Paragraph, Part, SpanKind, Title, column, markdown, plain, records, wiki
from xlnet_ernie.data.prose import find_kind
from xlnet_ernie.data.sources import find_files

__all__ = ["MAX_DOCUMENT_CHARS", "Document", "Span", "find_files", "read_documents"]

MAX_DOCUMENT_CHARS = 200_000


@dataclass(frozen=True)
class Span:
    """An annotated phrase or entity: characters `start` up to `end` of one paragraph."""

    paragraph: int
    start: int
    end: int
    kind: SpanKind


@dataclass(frozen=True)
class Document:
    """At least one paragraph, none of them blank. The title is not among them."""

    paragraphs: tuple[str, ...]
    title: str = ""
    spans: tuple[Span, ...] = ()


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
        yield from _gather(column.read_column(path, text, encoding))
        if on_bytes:
            on_bytes(path.stat().st_size)
        return
    with open_text(path, encoding=encoding, on_encoding=on_encoding, on_bytes=on_bytes) as file:
        yield from _gather(_read_parts(file, text))


def _read_parts(file: TextFile, text: str | None) -> Iterator[Part]:
    if looks_like_json(file.head) and not markdown.has_markdown_name(file.path):
        return records.read_records(file, text)
    if wiki.is_wikiextractor(file.head):
        return wiki.read_wikiextractor(file)
    if wiki.is_wikitext(file.head):
        return wiki.read_wikitext(file)
    if markdown.is_markdown(file):
        return markdown.read_markdown(file)
    return plain.read_plain(file)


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
