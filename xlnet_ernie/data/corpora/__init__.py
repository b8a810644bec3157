"""Unlabelled text as documents. `formats` lists the kinds of file, and is where to add one."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

SpanKind = Literal["phrase", "entity"]


class Title(NamedTuple):
    """Opens a document, which may have no title."""

    text: str = ""


class Paragraph(NamedTuple):
    text: str
    spans: tuple[tuple[int, int, SpanKind], ...] = ()


Part = Title | Paragraph  # what a format turns a file into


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
