"""Wikipedia as WikiExtractor writes it, and as the WikiText data sets lay it out."""

import html
import re
from collections.abc import Iterator
from itertools import chain, pairwise

from xlnet_ernie.data.corpora import Paragraph, Part, Title
from xlnet_ernie.data.decoding import TextFile

_DOC = re.compile(r"\s*<doc(\s[^\n]*)?>\s*$", re.MULTILINE)
_DOC_TITLE = re.compile(r'\stitle="(.*?)"(?=\s+\w+="|\s*>\s*$)')
_LEFTOVER_TAG = re.compile(r"</?(br|nowiki|ref|poem|onlyinclude|noinclude|templatestyles)\b[^<>]{0,200}>")
_HEADING = re.compile(r" ?((?:= ?){1,6})([^=\s].*?)(?: ?=){1,6} ?")
_JOINER = re.compile(r" @([-,.])@ ")


def is_wikiextractor(head: str) -> bool:
    return bool(_DOC.match(head.lstrip()))


def read_wikiextractor(file: TextFile) -> Iterator[Part]:
    title = ""  # until the line that repeats it has passed
    for line in file.lines(cut_long=True):
        if line.startswith("<doc") and _DOC.match(line):
            match = _DOC_TITLE.search(line)
            title = clean_wiki_text(match[1]) if match else ""
            yield Title(title)
        elif line.strip() == "</doc>":
            yield Title()
        elif text := clean_wiki_text(line):
            if text != title:
                yield Paragraph(text)
            title = ""


def clean_wiki_text(text: str) -> str:
    """Undo WikiExtractor's escapes, and drop the tags that it leaves behind."""
    if "&" in text:  # html.unescape alone would also turn "&copy=1" into a sign
        text = re.sub(r"&#?\w{1,8};", lambda match: html.unescape(match[0]), text)
    return (_LEFTOVER_TAG.sub(" ", text) if "<" in text else text).strip()


def is_wikitext(head: str) -> bool:
    return bool(re.match(r"\s*= [^=\n][^\n]* = ?\n", head))


def read_wikitext(file: TextFile) -> Iterator[Part]:
    previous = ""
    for line, following in pairwise(chain(file.lines(cut_long=True), [""])):
        line = _JOINER.sub(r"\1", line).strip()
        heading = _HEADING.fullmatch(line) if line.endswith("=") else None
        # A line of a formula or a legend can look like a title, but has text on both sides.
        if heading and heading[1].count("=") == 1 and not (previous and following.strip()):
            yield Title(heading[2].strip())
        elif line:
            yield Paragraph(heading[2].strip() if heading else line)
        previous = line
