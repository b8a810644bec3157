"""The user's own names and terms, and where a text mentions them."""

import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import numpy as np
from ahocorasick_rs import AhoCorasick

from xlnet_ernie.data.decoding import open_text
from xlnet_ernie.data.layouts import SpanKind
from xlnet_ernie.errors import FileError, suggest
from xlnet_ernie.text.spans import Mention
from xlnet_ernie.text.words import DIGIT, character_kinds, code_points, fold_case

LONGEST_LINE = 200  # characters
_KINDS: dict[str, SpanKind] = {"entity": "entity", "phrase": "phrase"}
_KIND_AT_THE_END = re.compile(r"(.*?)(?:[,;|，]|  ) *\"?(entity|phrase)\"?[,; ]*", re.IGNORECASE)
_HEADER = re.compile(r"(?i)\W*(entry|terms?|names?|words?|text)\W*[\t,;|]\W*(kind|type|label)\b.*")
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


class Lexicon:
    """Entries with their kinds. They match whole words, in any case."""

    def __init__(self, entries: Mapping[str, SpanKind]) -> None:
        self.entries = list(entries)
        folded = {
            " ".join(fold_case(unicodedata.normalize(form, entry)).split()): kind
            for entry, kind in entries.items()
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
        matches = self._matcher.find_matches_as_indexes(fold_case(text), overlapping=True)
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
