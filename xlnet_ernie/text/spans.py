"""Knowledge spans that need no download: names and phrases in English and Chinese, and the user's lexicon.

English names come from capitals, and English phrases from how often words occur together in the corpus.
Chinese names, idioms and compound terms come from the segmenter's tags. Each finder writes one letter
per word, and matches a regular expression against that string.
"""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from ahocorasick_rs import AhoCorasick

from xlnet_ernie.data.corpora import SpanKind
from xlnet_ernie.data.decoding import open_text
from xlnet_ernie.errors import FileError, suggest
from xlnet_ernie.text.variants import fold_variants, in_other_scripts
from xlnet_ernie.text.words import (
    CAPITAL,
    DIGIT,
    HAN,
    LETTER,
    PUNCTUATION,
    Words,
    character_kinds,
    code_points,
    find_words,
)

LONGEST_SPAN = 8  # words; a longer run of capitals is a headline, not a name
FEWEST_OCCURRENCES = 4
LEAST_ASSOCIATION = 0.4  # normalised pointwise mutual information: 0 is chance, 1 is never apart

_FUNCTION_WORDS = np.sort(
    find_words(
        """a about above after again against all along also although am among an and another any are around as
    at be because been before being below between both but by can could d did do does during each either
    even every few for from had has have having he her here hers him his how however i if in into is it its
    just ll m many me might more most much must my neither no nor not of off often on once only onto or
    other our out over own per rather re s same several she should since so some still such t than that the
    their them then there therefore these they this those though through thus to too under until up upon
    ve very via was we were what when where whether which while who whom whose why with within without
    would yet you your"""
    ).keys
)
_NAME_LINKS = find_words("of de del della der di du da la le van von bin ibn al &").keys
_THE = find_words("the").keys
_OPENERS = code_points('"“‘([:*•')

# n: a name that opens a sentence. o: "of" and the like. t: "the". -: a hyphen, or an initial's full stop.
_ENGLISH_NAME = re.compile(rb"[Nn](?:(?:o[ot]?|-)?N)*")
# p: a word that collocates with the next one.
_COLLOCATION = re.compile(rb"pp{0,2}.")
# N: a name. -: the dot inside a foreign name. i: an idiom or set phrase. n: a noun. x: another Chinese word.
_CHINESE_NAME = re.compile(rb"[Nnx](?:-[Nnx])+|N{1,3}")
_CHINESE_PHRASE = re.compile(rb"i|n{2,3}")

# A lexicon's file
LONGEST_LINE = 200  # characters
_KINDS: dict[str, SpanKind] = {"entity": "entity", "phrase": "phrase"}
_KIND_AT_THE_END = re.compile(r"(.*?)(?:[,;|，]|  ) *\"?(entity|phrase)\"?[,; ]*", re.IGNORECASE)
_HEADER = re.compile(r"(?i)\W*(entry|terms?|names?|words?|text)\W*[\t,;|]\W*(kind|type|label)\b.*")
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


class Mention(NamedTuple):
    """Characters `start` up to `end` of a text are one unit of knowledge."""

    start: int
    end: int
    kind: SpanKind


@dataclass(frozen=True)
class WordStatistics:
    """What a sample of the corpus says about its words, as sorted arrays of word and pair keys."""

    names: np.ndarray  # words that mostly have a capital, even inside a sentence
    name_pairs: np.ndarray  # neighbours that both had one there, such as "New York"
    collocations: np.ndarray

    @classmethod
    def of(cls, texts: Iterable[str]) -> Self:
        """Count in `texts`, which hold a paragraph a line. Memory grows with them, so pass a sample."""
        seen: list[list[np.ndarray]] = [[np.empty(0, np.uint64)] for _ in range(5)]
        for text in texts:
            words = find_words(text, segment=False)
            before = words.codes[np.append(0, words.ends)[:-1] - 1]
            new_line = words.codes[words.starts - 1] == ord("\n")
            inside = ~(_opens_a_clause(words, new_line) | np.isin(before, code_points(".!?”")))
            content = _is_content(words)
            capital = content & inside & (words.initials == CAPITAL)
            pairs, adjacent = _pair_keys(words), _next(words.spaced & ~new_line)
            found = (
                words.keys[content] >> 32,
                words.keys[capital],
                words.keys[content & (words.initials == LETTER)],
                pairs[adjacent & capital & _next(capital)],
                pairs[adjacent & content & _next(content)],
            )
            for arrays, keys in zip(seen, found, strict=True):
                arrays.append(keys)
        every, capitals, small, name_pairs, neighbours = (_Counts(seen.pop(0)) for _ in range(5))
        names = capitals.keys[capitals.counts > small.of(capitals.keys)]
        return cls(names, name_pairs.keys, _collocations(every, neighbours))


def find_mentions(
    words: Words, sentence_starts: np.ndarray, statistics: WordStatistics
) -> list[tuple[SpanKind, np.ndarray]]:
    """Names first and then phrases, each inside one sentence. A phrase may overlap a name.

    Each finder gives its kind, and the [M, 2] starts and ends of its mentions, in order.
    """
    sentences = np.searchsorted(sentence_starts, words.starts, side="right")
    first = np.diff(sentences, prepend=-1) > 0
    chinese = _chinese_letters(words)
    searches: list[tuple[re.Pattern[bytes], np.ndarray, SpanKind]] = [
        (_ENGLISH_NAME, _name_letters(words, first, statistics), "entity"),
        (_CHINESE_NAME, chinese, "entity"),
        (_COLLOCATION, _collocation_letters(words, first, statistics), "phrase"),
        (_CHINESE_PHRASE, chinese, "phrase"),
    ]
    return [(kind, _matches(pattern, letters, words, sentences)) for pattern, letters, kind in searches]


def _matches(
    pattern: re.Pattern[bytes], letters: np.ndarray, words: Words, sentences: np.ndarray
) -> np.ndarray:
    found = chain.from_iterable(map(re.Match.span, pattern.finditer(letters.tobytes())))
    first, stop = np.fromiter(found, np.int64).reshape(-1, 2).T
    starts, ends = words.starts[first], words.ends[stop - 1]
    keep = (sentences[first] == sentences[stop - 1]) & (stop - first <= LONGEST_SPAN) & (ends - starts > 1)
    return np.stack([starts[keep], ends[keep]], axis=1)


def _name_letters(words: Words, first: np.ndarray, statistics: WordStatistics) -> np.ndarray:
    codes, spaced, capital = words.codes[words.starts], words.spaced, words.initials == CAPITAL
    initial = capital & (words.ends - words.starts == 1) & _next(codes == ord("."))
    name = (capital & _is_content(words)) | initial
    # A capital that opens a sentence proves nothing by itself.
    doubtful = np.flatnonzero(name & ~initial & _opens_a_clause(words, first))
    name[doubtful] = _contains(statistics.names, words.keys[doubtful]) | _contains(
        statistics.name_pairs, _pair_keys(words)[doubtful]
    )
    letters = np.full(len(words), b" ", "S1")
    letters[np.isin(words.keys, _NAME_LINKS)] = b"o"
    letters[words.keys == _THE] = b"t"
    letters[np.isin(codes, code_points("-'’")) & ~spaced & ~_next(spaced)] = b"-"
    letters[_previous(initial)] = b"-"
    letters[name] = b"N"
    letters[first] = np.where(name[first], b"n", b" ")
    return letters


def _collocation_letters(words: Words, first: np.ndarray, statistics: WordStatistics) -> np.ndarray:
    linked = _next(words.spaced & ~first) & _contains(statistics.collocations, _pair_keys(words))
    return np.where(linked, b"p", b" ")


def _chinese_letters(words: Words) -> np.ndarray:
    lengths = words.ends - words.starts
    letters = np.where(words.initials == HAN, b"x", b" ")
    if not (words.initials == HAN).any():
        return letters
    letters[np.isin(words.tags, [b"n", b"vn"]) & (lengths > 1)] = b"n"
    letters[np.isin(words.tags, [b"i", b"l"]) & (lengths > 2)] = b"i"
    letters[np.isin(words.tags, [b"nr", b"nrt", b"nrfg", b"ns", b"nt", b"nz"])] = b"N"
    letters[np.isin(words.codes[words.starts], code_points("·•‧・")) & ~words.spaced] = b"-"
    return letters


class _Counts:
    """How often each key occurs in some arrays."""

    def __init__(self, arrays: list[np.ndarray]) -> None:
        self.keys, self.counts = np.unique(np.concatenate(arrays), return_counts=True)

    def of(self, keys: np.ndarray) -> np.ndarray:
        counts = np.append(self.counts, 0)[np.searchsorted(self.keys, keys)]
        return counts * _contains(self.keys, keys)


def _collocations(halves: _Counts, pairs: _Counts) -> np.ndarray:
    frequent = pairs.counts >= FEWEST_OCCURRENCES
    keys, total = pairs.keys[frequent], halves.counts.sum() + 1
    together = pairs.counts[frequent] / total
    apart = halves.of(keys >> 32) / total * halves.of(keys & 0xFFFFFFFF) / total
    return keys[np.log(together / apart) >= -LEAST_ASSOCIATION * np.log(together)]


def _pair_keys(words: Words) -> np.ndarray:
    """[W] a key for each word and the next: the high half of both their keys, side by side."""
    halves = words.keys >> 32
    return halves << 32 | _next(halves)


def _is_content(words: Words) -> np.ndarray:
    return (words.initials >= LETTER) & ~_contains(_FUNCTION_WORDS, words.keys)


def _opens_a_clause(words: Words, first: np.ndarray) -> np.ndarray:
    opener = (words.initials == PUNCTUATION) & np.isin(words.codes[words.starts], _OPENERS)
    return first | _previous(opener) | (np.arange(len(words)) == 0)


def _contains(sorted_keys: np.ndarray, keys: np.ndarray) -> np.ndarray:
    if not len(sorted_keys):
        return np.zeros(len(keys), bool)
    return sorted_keys.take(np.searchsorted(sorted_keys, keys), mode="clip") == keys


def _next(values: np.ndarray) -> np.ndarray:
    return np.concatenate([values[1:], np.zeros_like(values[:1])])


def _previous(values: np.ndarray) -> np.ndarray:
    return np.concatenate([np.zeros_like(values[:1]), values[:-1]])


class Lexicon:
    """Entries with their kinds. They match whole words, in any case, letter width and Chinese script."""

    def __init__(self, entries: Mapping[str, SpanKind]) -> None:
        self.entries = dict(entries)
        converted = {other: kind for entry, kind in entries.items() for other in in_other_scripts(entry)}
        folded = {
            " ".join(fold_variants(unicodedata.normalize(form, entry)).split()): kind
            for entry, kind in [*converted.items(), *entries.items()]
            for form in ("NFC", "NFD")  # an accent may be part of its letter, or follow it
        }
        folded.pop("", None)
        self._kinds = list(folded.values())
        self._matcher = AhoCorasick(list(folded), store_patterns=False)

    @classmethod
    def read(cls, path: Path, encoding: str | None = None) -> Self:
        """One entry a line, then optionally a tab or a comma and `entity` (the default) or `phrase`."""
        entries: dict[str, SpanKind] = {}
        with open_text(path, encoding=encoding) as file:
            for number, line in enumerate(file.lines(), 1):
                if len(line.strip()) > LONGEST_LINE:
                    problem = f"is longer than {LONGEST_LINE} characters. A lexicon has one entry a line."
                    raise FileError(path, problem, number)
                if not entries and _HEADER.fullmatch(line):
                    continue
                entry, kind = _cells(line)
                if not entry and kind not in _KINDS:
                    raise FileError(path, "starts with a tab. The entry comes first.", number)
                if kind not in _KINDS:
                    raise FileError(path, f"unknown kind {kind[:40]!r}. {suggest(kind, _KINDS)}", number)
                if entry:
                    entries[entry] = _KINDS[kind]
        if not entries:
            raise FileError(path, "holds no entries")
        return cls(entries)

    def find(self, text: str) -> list[Mention]:
        """Every match that cuts no run of letters or digits. Matches may overlap."""
        matches = self._matcher.find_matches_as_indexes(fold_variants(text), overlapping=True)
        entries, starts, ends = np.array(matches, np.int64).reshape(-1, 3).T
        alphanumeric = character_kinds(code_points(f" {text} ")) >= DIGIT
        inside_a_word = alphanumeric[:-1] & alphanumeric[1:]
        whole = np.stack([entries, starts, ends], 1)[~inside_a_word[starts] & ~inside_a_word[ends]]
        return [Mention(start, end, self._kinds[entry]) for entry, start, end in whole.tolist()]


def _cells(line: str) -> tuple[str, str]:
    """A line's entry and kind. A comma belongs to the entry unless a kind, or nothing, follows it."""
    entry, kind, *_notes = *map(str.strip, line.split("\t")), ""
    if not kind and (match := _KIND_AT_THE_END.fullmatch(entry)):
        entry, kind = match.groups()
    entry = entry.rstrip(",; ")
    if quoted := _QUOTED.fullmatch(entry):
        entry = quoted[1].replace('""', '"')
    return entry.strip(), kind.strip('" ').lower() or "entity"
