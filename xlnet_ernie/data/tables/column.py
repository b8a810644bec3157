"""What a column holds, judged from its cells alone."""

import re
from functools import cached_property
from statistics import fmean

from xlnet_ernie.data.tables.headers import NUMBER
from xlnet_ernie.data.tables.table import Table

SAMPLE_ROWS = 2000
_WORDS = re.compile(r"[^\W\d_]{2}\S{0,30}\s+\S|\s[^\W\d_]{2}|[\u2e80-\u9fff]{2}")
_AMOUNT = re.compile(r"'?[-+−]?[.,]?\d[\d.,'’\s]*([eE][-+]?\d+)?%?")
_DATE_PART = re.compile(
    r"\b(?:(?i:mon|tue|wed|thu|fri|sat|sun|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
    r"|[A-Z]{2,4}|[ap]m|at)\b|(?<=\d)(?:st|nd|rd|th)\b|[年月日时分秒]|[上下]午"
)
_TRUTH = {"true": True, "yes": True, "是": True, "false": False, "no": False, "否": False}


class Column:
    """What one column looks like, from rows spread over the whole table."""

    def __init__(self, table: Table, index: int) -> None:
        rows = table.rows[:: len(table.rows) // SAMPLE_ROWS + 1]
        self.index, self.nested = index, index in table.nested
        self.name = table.names[index] if table.names else ""
        self.values = [cell for row in rows if (cell := row.cell(index))]
        self.distinct = len(set(self.values))
        self.mostly_filled = len(self.values) > len(rows) / 2
        self.length = fmean(map(len, self.values or [""]))

    @cached_property
    def numeric(self) -> bool:
        return all(map(NUMBER.fullmatch, self.values))

    @property
    def mostly_numbers(self) -> bool:
        return sum(bool(_AMOUNT.fullmatch(value)) for value in self.values) > len(self.values) / 2

    @property
    def fractional(self) -> bool:
        return self.numeric and any(float(value.replace(",", ".")) % 1 for value in self.values)

    @cached_property
    def binary(self) -> bool:
        """Nearly all 0 and 1, so that a faulty cell is named and does not hide its column."""
        return bool(self.values) and fmean(truth(value) is not None for value in self.values) >= 0.9

    @property
    def codes(self) -> bool:
        """Years, or whole numbers padded with zeros: they name things, and measure nothing."""
        padded = any(re.fullmatch(r"0\d+", value) for value in self.values)
        years = all(re.fullmatch(r"(19|20)\d\d[a-z]*", value) for value in self.values)
        return years or (padded and not self.fractional)

    @property
    def stamps(self) -> bool:
        """Dates, times or serial codes: they tell rows apart, and say nothing about them."""
        return not self.wordy and all(re.search(r"\d", value) for value in self.values)

    @property
    def counts_up(self) -> bool:
        """Whole numbers that only rise, as the numbers of rows do."""
        numbers = [int(value) for value in self.values if value.isdecimal() and len(value) < 20]
        return len(numbers) == len(self.values) > 2 and numbers == sorted(set(numbers))

    @cached_property
    def wordy(self) -> bool:
        """Mostly several words, and so not ids, dates or one-word classes."""
        wordy = sum(bool(_WORDS.search(_without_date(value[:200]))) for value in self.values)
        return not self.nested and self.mostly_filled and wordy >= len(self.values) / 2

    @property
    def brief(self) -> bool:
        """Short enough to be the names of classes."""
        return not self.wordy or (self.length <= 25 and self.distinct <= 100)

    @property
    def repeats(self) -> bool:
        return self.distinct <= 0.7 * len(self.values)


def truth(cell: str) -> bool | None:
    """What a cell says if it is 0 or 1 in any spelling, or a word such as `no`."""
    if NUMBER.fullmatch(cell):
        return {0.0: False, 1.0: True}.get(float(cell.replace(",", ".")))
    return _TRUTH.get(cell.casefold())


def _without_date(value: str) -> str:
    """Nothing, for a value like `Mon Apr 06 22:19:45 PDT 2009`."""
    is_date = len(value) <= 40 and re.search(r"\d{4}|\d:\d\d", value)
    return "" if is_date and not any(map(str.isalpha, _DATE_PART.sub("", value))) else value
