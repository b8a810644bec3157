"""Markdown's prose, without its markup, code, tables and front matter."""

import html
import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import pairwise

from markdown_it import MarkdownIt
from markdown_it.token import Token

from xlnet_ernie.data.corpora import Paragraph, Part, Title
from xlnet_ernie.data.corpora.plain import join_lines
from xlnet_ernie.data.decoding import TextFile

PIECE_CHARS = 100_000  # parsed at a time
MAX_CODE_CHARS = 1_000_000  # a fence that is still open after this is taken for one that is never closed

_PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
_FRONT_MATTER = re.compile(r"(---|\+\+\+) *\n[\w-]+ *[:=].*?\n\1 *\n", re.DOTALL)
_FRONT_TITLE = re.compile(r"""^title *[:=] *["']?(.*?)["']? *$""", re.MULTILINE)
_FENCE = re.compile(r" {0,3}(`{3,}(?=[^`]*$)|~{3,})(.*)")
_HTML_MARKUP = re.compile(r"<!--.*?-->|<(script|style|pre)\b.*?</\1>|<!--|<[^<>]*>", re.DOTALL)
_SIGNS = [
    re.compile(sign, re.MULTILINE)
    for sign in (r"^#{1,6} \S", r"^```", r"\]\([^\s()]{1,300}\)", r"\*\*\w[^*\n]{0,200}\*\*", r"\A---\n\w+:")
]


def is_markdown(head: str) -> bool:
    """By opening with a heading, or by two kinds of markup near its start."""
    start = head[:20_000].lstrip()
    return bool(re.match(r"# \S.*\n\n", start)) or sum(bool(sign.search(start)) for sign in _SIGNS) >= 2


def read_markdown(file: TextFile) -> Iterator[Part]:
    lines = file.lines(cut_long=True)
    if front := _FRONT_MATTER.match(file.head):
        for _ in range(front[0].count("\n")):
            next(lines)
        if title := _FRONT_TITLE.search(front[0]):
            yield Title(title[1])
    links: dict[str, object] = {}
    for piece in _pieces(_without_code(lines)):
        tokens = _PARSER.parse(piece, links)
        for before, token in pairwise([Token("start", "", 0), *tokens]):
            if token.type == "html_block":
                text = " ".join(html.unescape(_HTML_MARKUP.sub(" ", token.content)).split())
            elif token.type == "inline" and before.tag not in ("th", "td"):
                text = _prose(token)
            else:
                continue
            if text:
                yield (Title(text) if before.tag == "h1" and before.nesting == 1 else Paragraph(text))


def _without_code(lines: Iterator[str]) -> Iterator[str]:
    """The lines outside fenced code. A fence that is never closed, or that is a divider, hides nothing."""
    again: deque[str] = deque()

    def take() -> str | None:
        return again.popleft() if again else next(lines, None)

    for line in iter(take, None):
        if not (opening := _FENCE.match(line)):
            yield line
            continue
        fence, words = opening[1], opening[2].strip()
        if "~" in words:  # as in "~~~ Monday ~~~"
            yield from ("", words.strip("~ "))
        yield ""
        if fence[0] == "~" and ("~" in words or (not words and len(fence) > 4)):
            continue
        inside, size = [], 0
        for following in iter(take, None):
            inside.append(following)
            size += len(following) + 1
            if following.strip().startswith(fence):
                if not following.strip().strip(fence[0]):  # otherwise, the next block opens here
                    inside = []
                break
            is_divider = fence[0] == "~" and not words and not inside[0].strip()
            if is_divider or size > MAX_CODE_CHARS:
                break
        again.extendleft(reversed(inside))


def _pieces(lines: Iterable[str]) -> Iterator[str]:
    """Bounded pieces that end at a blank line where there is one."""
    held: list[str] = []
    size = 0
    for line in lines:
        held.append(line)
        size += len(line) + 1
        if size > (2 * PIECE_CHARS if line.strip() else PIECE_CHARS):
            yield "\n".join(held)
            held, size = [], 0
    yield "\n".join(held)


def _prose(inline: Token) -> str:
    parts = []
    for child in inline.children or ():
        if child.type in ("text", "code_inline"):
            parts.append(child.content)
        elif child.type in ("softbreak", "hardbreak") or child.content.startswith("<br"):
            parts.append("\n")
    return re.sub(" {2,}", " ", join_lines("".join(parts))).strip()
