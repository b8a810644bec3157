"""Telling `delay#damage`, which is two classes, from `Sci/Tech`, which is one, by the other labels."""

import re
from collections.abc import Collection, Iterable

_OF_LISTS = "#|;,+、，；｜＋\t\n"  # seldom inside a name, so one part that is a class is enough to doubt it
_MARK = re.compile(r" (?:and|or) |(?:[^\w.]|_)+")


def joining_mark(label: str, classes: Collection[str]) -> str | None:
    """What stands between the parts of a label, if these are among `classes`."""
    for mark in _marks(label):
        parts = _parts(label, mark)
        enough = any if mark[0] in _OF_LISTS else all
        if len(parts) > 1 and enough(part in classes for part in parts):
            return mark
    return None


def joined_among(labels: Collection[str]) -> Iterable[tuple[str, str]]:
    """Each label that seems to be several, and its mark."""
    classes = set(labels)
    for mark in {mark for label in labels for mark in _marks(label) if mark[0] in _OF_LISTS + "/&"}:
        lists = [parts for label in labels if mark in label and (parts := _parts(label, mark))]
        # A class may never stand alone. Unlike a level of `sport/tennis`, it then comes first and later too.
        classes |= {parts[0] for parts in lists} & {part for parts in lists for part in parts[1:]}
    return ((label, found) for label in labels if (found := joining_mark(label, classes)))


def _marks(label: str) -> list[str]:
    runs = [run if run.strip().isalpha() else run.strip(" ") or " " for run in _MARK.findall(label)]
    return [*dict.fromkeys([*runs, *(mark for mark in _OF_LISTS if mark in label)])]


def _parts(label: str, mark: str) -> list[str]:
    return [part.strip() for part in label.split(mark) if part.strip()]
