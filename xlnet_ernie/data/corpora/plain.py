"""Plain text, where only the shape of the lines says what a paragraph and a document are."""

import re
from collections.abc import Iterable, Iterator

from xlnet_ernie.data.corpora import Paragraph, Part, Title
from xlnet_ernie.data.decoding import TextFile

MAX_TITLE_WIDTH = 100
MAX_ARTICLE_BYTES = 200_000
MAX_WRAPPED_LINES = 1000  # joined into one paragraph
MAX_PARAGRAPH_LINES = 40  # more than this between blank lines looks like a list
WRAP_WIDTHS = range(40, 133)

_WIDE = "\u2e80-\u9fff\uf900-\ufaff\uff00-\uff60"
_WIDE_CHARACTER = re.compile(f"[{_WIDE}]")
_BREAK_IN_CHINESE = re.compile(f"(?<=[{_WIDE}])\n(?=[{_WIDE}])")
_SENTENCE_END = re.compile(r"""([.!?…。！？][\s"'”’)）」』]{0,4}|<eop>)$""")
_SENTENCE_MARK = re.compile("[.!?…。！？]")
_DOCUMENT_ENDS = ("<|endoftext|>", "<eod>")


def read_plain(file: TextFile) -> Iterator[Part]:
    blocks = _blocks(file.head)
    width = _wrap_width(blocks)
    titled = _has_title(blocks, wrapped=bool(width))
    # In one titled article, blank lines set off sections. A long file in blocks is many documents.
    one_article = titled and len(file.head.encode(errors="replace")) < MAX_ARTICLE_BYTES
    in_blocks = sum(len(block) > 1 for block in blocks) > max(1, len(blocks) / 2)
    blank_ends_document = in_blocks and not width and not one_article
    lines = (line.strip() for line in file.lines(cut_long=True))
    if titled:
        yield Title(next(filter(None, lines)))
    for line in _unwrap(lines, width) if width else lines:
        if text := _without_end_mark(line):
            yield Paragraph(text)
        if line.endswith(_DOCUMENT_ENDS) or (not line and blank_ends_document):
            yield Title()


def read_lines(file: TextFile) -> Iterator[Part]:
    """For a file that is more likely a list of texts than an article. No line is a title.

    Hard-wrapped lines are joined only where blank lines set off paragraphs that end as sentences do.
    """
    blocks = _blocks(file.head)
    several = [block for block in blocks if len(block) > 1]
    ended = sum(_ends_sentence(block[-1]) and len(block) <= MAX_PARAGRAPH_LINES for block in several)
    width = _wrap_width(blocks) if ended > max(1, 0.7 * len(several)) else 0
    lines = (line.strip() for line in file.lines(cut_long=True))
    return map(Paragraph, filter(None, map(_without_end_mark, _unwrap(lines, width) if width else lines)))


def join_lines(text: str) -> str:
    """Join wrapped lines with a space, or with nothing in Chinese."""
    return _BREAK_IN_CHINESE.sub("", text).replace("\n", " ")


def _blocks(head: str) -> list[list[str]]:
    return [[line.strip() for line in block.split("\n")] for block in re.split(r"\n\s*\n", head.strip())]


def _without_end_mark(line: str) -> str:
    return line.removesuffix(_DOCUMENT_ENDS[0]).removesuffix("<eod>").removesuffix("<eop>").rstrip()


def _has_title(blocks: list[list[str]], wrapped: bool) -> bool:
    """Whether the first line is short, is no sentence, and stands apart from the text after it."""
    first, *others = blocks[0]
    if not first or _width(first) > MAX_TITLE_WIDTH or _ends_sentence(first):
        return False
    if not others:
        return len(blocks) > 1
    longest = max(_width(line) for block in blocks[:20] for line in block)
    return not wrapped and _width(first) <= MAX_TITLE_WIDTH / 2 and longest > 3 * _width(first)


def _wrap_width(blocks: list[list[str]]) -> int:
    """The margin of hard-wrapped prose, where most lines run up to it in mid-sentence; otherwise 0."""
    inner = [line for block in blocks for line in block[:-1]][:500]
    # Prose has sentences. Lines with none, such as queries or titles, are each a text of their own.
    if not inner or len(_SENTENCE_MARK.findall("".join(map("".join, blocks[:500])))) < len(inner) / 20:
        return 0
    widths = [_width(line) for line in inner]
    margin = sorted(widths)[int(0.9 * len(widths))]
    wrapped = sum(
        w >= 0.75 * margin and not _ends_sentence(line) for line, w in zip(inner, widths, strict=True)
    )
    return margin if margin in WRAP_WIDTHS and wrapped > 0.55 * len(inner) else 0


def _unwrap(lines: Iterable[str], margin: int) -> Iterator[str]:
    """A paragraph ends at a blank line, or with a sentence that stops well short of the margin."""
    held: list[str] = []
    for line in lines:
        if line:
            held.append(line)
        stops_short = _ends_sentence(line) and _width(line) < 0.6 * margin
        too_long = len(held) >= MAX_WRAPPED_LINES or len(line) > 2 * margin
        if held and (not line or stops_short or too_long or line.endswith(_DOCUMENT_ENDS)):
            yield join_lines("\n".join(held))
            held = []
    if held:
        yield join_lines("\n".join(held))


def _ends_sentence(line: str) -> bool:
    return bool(_SENTENCE_END.search(line[-6:]))


def _width(line: str) -> int:
    return len(line) if line.isascii() else len(line) + len(_WIDE_CHARACTER.findall(line))
