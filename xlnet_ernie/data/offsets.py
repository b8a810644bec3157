"""How a file's offsets count: as `--offsets` says, or as the file proves."""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, islice, product
from typing import NamedTuple

from xlnet_ernie.data.tables.table import Row, Table, shorten
from xlnet_ernie.errors import UserError, suggest

Place = tuple[int, int]  # characters of the text, with an exclusive end

_WORDS = {  # of `--offsets`; the first of each kind is the default
    "unit": ("characters", "utf-16", "utf-8"),
    "ends": ("exclusive", "inclusive"),
    "origin": ("from-0", "from-1"),
    "breaks": ("as-written", "lf", "crlf"),  # a line break counts what it has, or one, or two
}
_STRAY_SHARE = 0.02  # of spans that may be parts of words, as 0.15% of SQuAD's answers are
_STOPS = ",;，。；：、！？"  # like a space, these seldom open or close an entity

# Scripts that put spaces between words, and full-width letters and digits.
_SPACED = re.compile("[\0-\u0dff\u10a0-\u10ff\u1d00-\u1fff\uff10-\uff5a]{2}")
_ONE_NUMBER = re.compile(r"(?<=[0-9])[.,][0-9]|(?<=[0-9][.,])[0-9]")


class Convention(NamedTuple):
    unit: str = "characters"
    ends: str = "exclusive"
    origin: str = "from-0"
    breaks: str = "as-written"

    def __str__(self) -> str:
        """As `--offsets` takes it."""
        return ",".join(word for word in self if word not in Convention()) or "characters"


def parse_offsets(flag: str | None) -> Convention | None:
    if flag is None:
        return None
    kinds = {word: kind for kind, words in _WORDS.items() for word in words}
    chosen: dict[str, str] = {}
    for word in map(str.strip, flag.lower().split(",")):
        if word not in kinds:
            raise UserError(f"--offsets does not take {word!r}. {suggest(word, kinds)}")
        if chosen.setdefault(kinds[word], word) != word:
            raise UserError(f"--offsets takes {chosen[kinds[word]]} or {word}, not both")
    return Convention(**chosen)


class Ruler:
    """A text that offsets refer to. With the places of its `tokens`, they count those."""

    def __init__(self, text: str, tokens: Sequence[Place] = ()) -> None:
        self.text, self.tokens = text, tokens
        self._counts: dict[tuple[str, str], list[int]] = {}

    def character(self, offset: int, how: Convention) -> int | None:
        """None for an offset, from 0, that is outside the text or inside a character."""
        if (how.unit, how.breaks) == ("characters", "as-written"):
            return offset if 0 <= offset <= len(self.text) else None
        if (key := (how.unit, how.breaks)) not in self._counts:
            self._counts[key] = [0, *accumulate(_widths(self.text, how))]
        at = bisect_left(counts := self._counts[key], offset)
        return at if counts[at : at + 1] == [offset] else None

    def oddness(self, place: Place | None) -> int:
        """How many of a span's two edges lie where an entity's seldom do."""
        if place is None:
            return 2
        edges = zip(place, (self.text[place[0]], self.text[place[1] - 1]), strict=True)
        return sum(
            edge.isspace() or edge in _STOPS or at in self._inside_words or splits_word(self.text, at)
            for at, edge in edges
        )

    @cached_property
    def _inside_words(self) -> set[int]:
        return inside_chinese_words(self.text)


def _widths(text: str, how: Convention) -> list[int]:
    steps = {"characters": (), "utf-16": (0x10000,), "utf-8": (0x80, 0x800, 0x10000)}[how.unit]
    widths = [1 + bisect_left(steps, code + 1) for code in map(ord, text)]
    if how.breaks != "as-written":
        for at in (at for at, character in enumerate(text) if character == "\n"):
            widths[at] = 1 + (how.breaks == "crlf")
            if text[at - 1 : at] == "\r":
                widths[at - 1] = 0
    return widths


class Mark(NamedTuple):
    """A span as the file gives it."""

    ruler: Ruler
    start: int
    end: int | None  # an answer has none: its words say how long it is
    words: str | None  # what the file says stands there
    row: Row
    label: str = ""  # an entity's type

    def place(self, how: Convention) -> Place | None:
        """None if the text has no such span."""
        ruler, shift = self.ruler, how.origin == "from-1"
        start = self.start - shift
        if self.end is None:
            first = ruler.character(start, how)
            return None if first is None else (first, first + len(self.words or ""))
        end = self.end - shift + (how.ends == "inclusive")
        if tokens := ruler.tokens:
            return (tokens[start][0], tokens[end - 1][1]) if 0 <= start < end <= len(tokens) else None
        first, last = ruler.character(start, how), ruler.character(end, how)
        return None if first is None or last is None or first >= last else (first, last)

    def read(self, how: Convention) -> str:
        return self.ruler.text[slice(*place)] if (place := self.place(how)) else ""

    def holds_its_words(self, how: Convention) -> bool:
        found, words = self.read(how), self.words or ""
        return "".join(found.split()) == "".join(words.split()) if self.ruler.tokens else found == words

    def cuts_a_word(self, how: Convention) -> bool:
        return any(splits_word(self.ruler.text, at) for at in self.place(how) or ())


def find_convention(table: Table, marks: Sequence[Mark], given: Convention | None) -> Convention:
    """The `given` one, or else the one that fits. It is an error if many spans then cut a word."""
    if given is not None:
        return given
    how = _fitting(table, marks)
    cut = [mark for mark in marks if mark.cuts_a_word(how) and (not mark.words or mark.holds_its_words(how))]
    if len(cut) > _STRAY_SHARE * len(marks):
        raise table.error(
            cut[0].row,
            f"{shorten(cut[0].read(how))!r} starts or ends inside a word (spans like this: {len(cut):,} of "
            f"{len(marks):,}). If it is meant to, give --offsets {how}. If not, mend the offsets.",
        )
    return how


def _fitting(table: Table, marks: Sequence[Mark]) -> Convention:
    """The one that quoted words prove, or else the usual one. It is an error if another fits as well."""
    quoted, bare = [mark for mark in marks if mark.words], [mark for mark in marks if not mark.words]
    plain = sum(not mark.holds_its_words(Convention()) for mark in quoted)
    if not bare and not plain:
        return Convention()
    missed = {  # counted only until a convention has lost to the plain one
        how: sum(islice((1 for mark in quoted if not mark.holds_its_words(how)), plain + 1))
        for how in _conventions(marks)
    }
    usual, *others = [how for how in missed if missed[how] == min(missed.values())]
    odd = [mark.ruler.oddness(mark.place(usual)) for mark in bare]
    rivals = {how: oddness for how in others if (oddness := _rival(bare, odd, usual, how)) is not None}
    if not rivals:
        return usual
    readings: dict[tuple[str, ...], Convention] = {}
    for how in rivals:
        if rivals[how] == min(rivals.values()):
            readings.setdefault(tuple(mark.read(how) for mark in bare), how)
    best = list(readings.values())
    disproved = any(mark.place(usual) is None or mark.cuts_a_word(usual) for mark in bare)
    if disproved and len(best) == 1 and not rivals[best[0]]:
        return best[0]
    mark = next(mark for mark in bare if mark.read(best[0]).strip() != mark.read(usual).strip())
    choices = ", or ".join(
        f"--offsets {how} for {shorten(mark.read(how))!r} ({_explained(how)})"
        for how in (*best, usual)
        if mark.place(how) and _departures(how) <= _departures(best[0])
    )
    raise table.error(mark.row, f"the file doesn't show how its offsets count. Give {choices}.")


def _conventions(marks: Sequence[Mark]) -> list[Convention]:
    """Those that can differ on these texts, the plainest first."""
    text = "".join({mark.ruler.text for mark in marks if not mark.ruler.tokens})
    idle = {
        "utf-16": max(text, default="") <= "\uffff",
        "utf-8": text.isascii(),
        "lf": "\r\n" not in text,
        "crlf": text.count("\n") == text.count("\r\n"),
    }
    words = ([word for word in kind if not idle.get(word)] for kind in _WORDS.values())
    return sorted((Convention(*each) for each in product(*words)), key=_departures)


def _departures(how: Convention) -> int:
    return len({*how} - {*Convention()})


def _rival(marks: Sequence[Mark], odd: Sequence[int], usual: Convention, how: Convention) -> int | None:
    """The oddness of all spans under `how`, if that casts doubt on the `usual` reading, whose is `odd`.

    Other ends or another origin move every span, and must fit better. A unit or a line break may move only a
    few, so the usual reading must fit those much better.
    """
    moved = [(n, place) for n, mark in enumerate(marks) if (place := mark.place(how)) != mark.place(usual)]
    before, after = sum(odd[n] for n, _ in moved), sum(marks[n].ruler.oddness(place) for n, place in moved)
    only_counts = (how.ends, how.origin) == (usual.ends, usual.origin) and all(place for _, place in moved)
    fits = after < before or (only_counts and after <= 2 * before)
    differs = (marks[n].read(how).strip() != marks[n].read(usual).strip() for n, _ in moved)
    return sum(odd) - before + after if fits and any(differs) else None


def _explained(how: Convention) -> str:
    meanings = {
        "utf-16": "UTF-16 units",
        "utf-8": "UTF-8 bytes",
        "inclusive": "ends included",
        "from-1": "counted from 1",
        "lf": "CRLF line ends count as one",
        "crlf": "line ends count as two",
    }
    return ", ".join(meanings[word] for word in how if word in meanings) or "as Python slices"


def splits_word(text: str, at: int) -> bool:
    """Whether `at` lies between two letters or digits of a script that uses spaces."""
    around = text[max(at - 1, 0) : at + 1]
    return bool(_SPACED.fullmatch(around)) and all(unicodedata.category(c)[0] in "LMN" for c in around)


def whole_matches(pattern: str, text: str) -> list[re.Match[str]]:
    """The matches that cut no word or number: "one" is not in "stone", nor "5" in "2.5"."""
    found, compiled, at = [], re.compile(pattern), 0
    while at < len(text) and (match := compiled.search(text, at)):
        if not any(splits_word(text, edge) or _ONE_NUMBER.match(text, edge) for edge in match.span()):
            found.append(match)
        at = match.start() + 1
    return found


def inside_chinese_words(text: str) -> set[int]:
    """The places between two characters of one Chinese word, by a segmenter that is sometimes wrong."""
    if not re.search("[\u4e00-\u9fff]{2}", text):
        return set()
    import rjieba  # importing it loads the dictionary, which English text never needs

    words = rjieba.tokenize(text.encode(errors="replace").decode())
    return {at for word, start, end in words if not word.isascii() for at in range(start + 1, end)}
