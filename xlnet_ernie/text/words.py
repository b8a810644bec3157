"""The words and sentences of a text in English, Chinese or a mixture of the two.

A word is a run of letters and digits, one punctuation mark, or what the segmenter finds in a run of
Chinese characters. Work is done on whole arrays, which is fast and leaves other threads free to run.
"""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

import numpy as np
import sentencex

SPACE, PUNCTUATION, HAN, DIGIT, LETTER, CAPITAL = range(6)
_HAN_RANGES = ((0x3005, 0x3008), (0x3400, 0x4DC0), (0x4E00, 0xA000), (0xF900, 0xFB00), (0x20000, 0x323B0))
_KINDS = {"Lu": CAPITAL, "Lt": CAPITAL, "Nd": DIGIT, "Cc": SPACE}
_KINDS |= dict.fromkeys(("Ll", "Lm", "Lo", "Mn", "Mc", "Me"), LETTER)
_KINDS |= dict.fromkeys(("Zs", "Zl", "Zp"), SPACE)
_PLACE_WEIGHTS = np.cumprod(np.full(64, 0x9E3779B97F4A7C15, np.uint64))

LONGEST_SENTENCE = 1_000  # characters; lists and text without punctuation are cut at this length
_AFTER_A_STOP = re.compile(r"[.!?] +[a-z]")
_LAST_PAUSE = re.compile(r".*[\s,;，；、]", re.DOTALL)


@dataclass(frozen=True)
class Words:
    """A text of C characters and its W words."""

    codes: np.ndarray  # [C] code points
    kinds: np.ndarray  # [C] SPACE, PUNCTUATION, HAN, DIGIT, LETTER or CAPITAL
    starts: np.ndarray  # [W] first character
    ends: np.ndarray  # [W] past the last character
    keys: np.ndarray  # [W] a 64-bit hash that ignores case
    tags: np.ndarray  # [W] the segmenter's part of speech for Chinese words, and otherwise b""

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def initials(self) -> np.ndarray:
        """[W] the kind of each word's first character."""
        return self.kinds[self.starts]

    @property
    def spaced(self) -> np.ndarray:
        """[W] whether white space comes before the word."""
        return self.starts > np.append(-1, self.ends[:-1])


def find_words(text: str, breaks: Iterable[int] = (), *, segment: bool = True) -> Words:
    """Cut `text` into words. No Chinese word runs across one of the character offsets in `breaks`.

    Without `segment`, a run of Chinese characters stays one word.
    """
    codes = code_points(text)
    kinds = character_kinds(codes)
    groups = np.minimum(kinds, DIGIT)
    edges = np.ones(len(codes) + 1, bool)
    edges[1:-1] = (groups[1:] != groups[:-1]) | (groups[1:] == PUNCTUATION)

    chinese = kinds == HAN
    forced = np.fromiter(breaks, np.int64)
    edges[forced[chinese.take(forced, mode="clip")]] = True
    chinese_starts, chinese_tags = _segment(codes, chinese & segment, edges)
    edges[chinese_starts] = True

    cuts = np.flatnonzero(edges)
    visible = kinds[cuts[:-1]] != SPACE
    starts, ends = cuts[:-1][visible], cuts[1:][visible]
    tags = np.zeros(len(starts), "S4")
    tags[np.searchsorted(starts, chinese_starts)] = chinese_tags
    return Words(codes, kinds, starts, ends, _hash(codes, cuts)[visible], tags)


def code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le"), "<u4")


def character_kinds(codes: np.ndarray) -> np.ndarray:
    return _tables()[0].take(codes, mode="clip")


def fold_case(text: str) -> str:
    """Small letters and plain spaces. Unlike `str.lower`, it leaves every character at its offset."""
    return _fold(code_points(text)).tobytes().decode("utf-32-le")


def _fold(codes: np.ndarray) -> np.ndarray:
    return codes + _tables()[1].take(codes, mode="clip")


def _hash(codes: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """A hash of the characters between each cut and the next."""
    places = np.arange(len(codes)) - np.repeat(cuts[:-1], np.diff(cuts))
    return np.add.reduceat(_PLACE_WEIGHTS.take(places, mode="clip") * _fold(codes), cuts[:-1])


def _segment(codes: np.ndarray, chinese: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first character and the tag of every Chinese word."""
    places = np.flatnonzero(chinese)
    if not len(places):
        return places, np.empty(0, "S4")
    import rjieba  # importing it loads the dictionary, which English text never needs

    runs = np.flatnonzero(edges[places])
    lines = np.insert(codes[places], runs, ord("\n")).tobytes().decode("utf-32-le")
    tagged = [pair for pair in rjieba.tag(lines) if pair[0] != "\n"]
    lengths = np.array([len(word) for word, _ in tagged])
    return places[np.cumsum(lengths) - lengths], np.array([tag for _, tag in tagged], "S4")


@cache
def _tables() -> tuple[np.ndarray, np.ndarray]:
    """By code point: its kind, and what to add to it (modulo 2**32) to fold it."""
    size = _HAN_RANGES[-1][1] + 1
    kinds, shifts = np.full(size, PUNCTUATION, np.uint8), np.zeros(size, np.int64)
    kinds[:0x20000] = [_KINDS.get(unicodedata.category(chr(code)), PUNCTUATION) for code in range(0x20000)]
    for first, stop in _HAN_RANGES:
        kinds[first:stop] = HAN
    kinds[[0xAD, 0x200C, 0x200D, 0x2060]] = LETTER  # the soft hyphen and the joiners sit inside words
    kinds[[0x200B, 0x200E, 0x200F, 0xFEFF]] = SPACE
    for code in np.flatnonzero(kinds == CAPITAL).tolist():
        shifts[code] = ord(chr(code).lower()[0]) - code
    for code in np.flatnonzero(kinds == SPACE).tolist():
        shifts[code] = 0 if chr(code) == "\n" else ord(" ") - code
    shifts[ord("’")] = ord("'") - ord("’")
    shifts[ord("ς")] = ord("σ") - ord("ς")
    return kinds, shifts.astype("<u4")


def sentence_starts(paragraph: str) -> list[int]:
    """The character at which each sentence begins. The first is 0, so no text falls between two."""
    if paragraph.islower():
        # The splitter reads a small letter after a full stop as the sign of an abbreviation.
        paragraph = _AFTER_A_STOP.sub(lambda match: match[0].upper(), paragraph)
    found = sentencex.get_sentence_boundaries("en", paragraph)  # its English rules cover 。！？ too
    starts = [0]
    for end in [*(sentence["start_index"] for sentence in found[1:]), len(paragraph)]:
        while end - starts[-1] > LONGEST_SENTENCE:
            limit = starts[-1] + LONGEST_SENTENCE
            pause = _LAST_PAUSE.match(paragraph, limit - LONGEST_SENTENCE // 2, limit)
            starts.append(pause.end() if pause else limit)
        if starts[-1] < end < len(paragraph):
            starts.append(end)
    return starts
