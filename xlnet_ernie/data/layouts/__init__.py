"""A corpus layout turns a file into a stream of titles and paragraphs. Each title opens a document."""

from typing import Literal, NamedTuple

SpanKind = Literal["phrase", "entity"]


class Title(NamedTuple):
    text: str = ""


class Paragraph(NamedTuple):
    text: str
    spans: tuple[tuple[int, int, SpanKind], ...] = ()


Part = Title | Paragraph
