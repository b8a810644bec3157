"""Which columns of a table hold the text, the second text and the label."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from xlnet_ernie.data.tables import Table
from xlnet_ernie.data.tables.headers import NUMBER
from xlnet_ernie.data.tables.names import LABELS, PAIRS, SCORES, TEXTS, is_identifier, last_word, normal
from xlnet_ernie.errors import FileError, suggest

SAMPLE_ROWS = 2000
_WORDS = re.compile(r"[^\W\d_]{2}\S{0,30}\s+\S|\s[^\W\d_]{2}|[\u2e80-\u9fff]{2}")
_AMOUNT = re.compile(r"'?[-+−]?[.,]?\d[\d.,'’\s]*([eE][-+]?\d+)?%?")


class NoLabelsError(FileError):
    """The table is sound, but none of its columns holds labels."""


@dataclass(frozen=True)
class Columns:
    """The user's choice of columns, each a name or a number from 1. None leaves it to be found."""

    text: str | None = None
    text_pair: str | None = None
    label: str | None = None
    label_separator: str | None = None  # between the labels in one cell

    @property
    def names(self) -> list[str]:
        """The choices that are not numbers, and so must stand in a header."""
        chosen = (self.text, self.text_pair, self.label)
        return [str(name) for name in chosen if name is not None and not str(name).isdecimal()]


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
    def counts_up(self) -> bool:
        """Whole numbers that only rise, as the numbers of rows do."""
        numbers = [int(value) for value in self.values if value.isdecimal() and len(value) < 20]
        return len(numbers) == len(self.values) > 2 and numbers == sorted(set(numbers))

    @cached_property
    def wordy(self) -> bool:
        """Mostly several words, and so not ids, dates or one-word classes."""
        wordy = sum(bool(_WORDS.search(value[:200])) for value in self.values)
        return not self.nested and self.mostly_filled and wordy >= len(self.values) / 2

    @property
    def brief(self) -> bool:
        """Short enough to be the names of classes."""
        return not self.wordy or (self.length <= 25 and self.distinct <= 100)

    @property
    def repeats(self) -> bool:
        return self.distinct <= 0.7 * len(self.values)


class TableColumns:
    """A table's columns, and those that the user chose."""

    def __init__(self, table: Table, columns: Columns) -> None:
        self.table = table
        width = len(table.names) if table.names else max(len(row.cells) for row in table.rows)
        self._all = [Column(table, index) for index in range(width)]
        self._text = self._chosen(columns.text, "--text")
        self._pair = self._chosen(columns.text_pair, "--text-pair")
        self._label = self._chosen(columns.label, "--label")
        taken = [column for column in (self._text, self._pair, self._label) if column]
        if len(set(taken)) < len(taken):
            raise FileError(table.path, "--text, --text-pair and --label must name different columns")

    def error(self, problem: str, advice: str, choices: Sequence[Column] = ()) -> FileError:
        names = [self.table.describe(column.index) for column in (choices or self._all)[:12]]
        listed = f" {' or '.join(names)}" if choices else f" (its columns are {', '.join(names)})"
        return FileError(self.table.path, f"{problem}{listed}. {advice}")

    def _chosen(self, choice: str | None, flag: str) -> Column | None:
        if choice is None:
            return None
        choice = str(choice).strip()
        if choice.isdecimal() and 1 <= int(choice) <= len(self._all):
            return self._all[int(choice) - 1]
        found = [column for column in self._all if choice and column.name == choice]
        found = found or [column for column in self._all if normal(choice) == normal(column.name) != ""]
        if len(found) == 1:
            return found[0]
        if found:
            advice = f"Give its number: {' or '.join(str(column.index + 1) for column in found)}."
        elif self.table.names and not choice.isdecimal():
            advice = suggest(choice, filter(None, self.table.names))
        else:
            advice = f"Give a number from 1 to {len(self._all)}."
        problem = "several columns" if found else "no column"
        raise FileError(self.table.path, f"has {problem} {choice!r} for {flag}. {advice}")


class ColumnFinder(TableColumns):
    """Hands out each column once: to the user's choice, or else by its name, or else by what it holds."""

    def __init__(self, table: Table, columns: Columns) -> None:
        super().__init__(table, columns)
        self._separator = columns.label_separator
        taken = (self._text, self._pair, self._label)
        self._free = [column for column in self._all if column.values and column not in taken]

    def class_label(self, known: Collection[str]) -> int:
        """The column of class names. Ask for it before the texts."""
        if self._label:
            return self._label.index
        if len(self._all) == 1:
            raise self._no_labels()
        holds_known = [c for c in self._free if sum(v in known for v in c.values) > len(c.values) / 2]
        holds_known = [c for c in holds_known if not is_identifier(c.name) or last_word(c.name) == "id"]
        plausible = [c for c in holds_known or self._free if c.brief or c.repeats or self._has_several(c)]
        found = _named(plausible, LABELS) or holds_known or self._like_classes()
        if not found:
            raise self._no_labels()
        if len(found) > 1:
            raise self.error("the label could be in", "Choose with --label.", found)
        if found[0].distinct > 20 and not self._separator and (kind := _other_than_classes(found[0])):
            advice = "To use each value as a class all the same, name the column with --label."
            raise self.error(f"has {kind}, not classes, in", advice, found)
        self._free.remove(found[0])
        return found[0].index

    def score_label(self) -> int:
        """The column of scores. Ask for it before the texts."""
        if self._label:
            return self._label.index
        numbers = [c for c in self._free if c.mostly_numbers and not is_identifier(c.name)]
        certain = [column for column in self._free if normal(column.name) in SCORES[0]]
        found = _named(numbers, SCORES) or certain or [column for column in numbers if not column.counts_up]
        if not found or len(self._all) == 1:
            raise self._no_labels("scores")
        if len(found) > 1:
            raise self.error("the score could be in", "Choose with --label.", found)
        self._free.remove(found[0])
        return found[0].index

    def texts(self, pair: bool | None) -> tuple[int, int | None]:
        """The text's column, and the second text's. `pair` says whether there must be one, if known."""
        if pair is False and self._pair:
            raise FileError(self.table.path, "the model reads one text, so --text-pair does not apply")
        if self._text and (self._pair or not pair):
            return self._text.index, self._pair.index if self._pair else None
        if self._text or self._pair:
            other = self._partner()
            return (self._text or other).index, (self._pair or other).index
        found = self._named_pair() or self._unnamed_texts(pair)
        if pair is False and len(found) > 1:
            raise self.error("the model reads one text, which could be", "Choose with --text.", found)
        return found[0].index, found[1].index if len(found) > 1 else None

    def _has_several(self, column: Column) -> bool:
        return bool(self._separator) or self.table.holds_lists(column.index)

    def _like_classes(self) -> list[Column]:
        if lists := [c for c in self._free if self.table.holds_lists(c.index) and not self.table.names]:
            return lists
        texts = _named(self._free, TEXTS) + self._named_pair()
        others = [c for c in self._free if c not in texts and c.mostly_filled and not is_identifier(c.name)]
        if len(self.table.rows) < 20 and not texts and not self._text and others:
            others.remove(max(others, key=lambda column: (column.wordy, column.length)))
        brief = [column for column in others if column.brief]
        repeating = [column for column in brief if column.repeats]
        if repeating:
            return [column for column in repeating if column.distinct > 1] or repeating
        if len(self.table.rows) >= 20:
            return [column for column in others if column.repeats]
        return [column for column in brief if not column.wordy] or brief  # too few rows to see repeats

    def _named_pair(self) -> list[Column]:
        by_name = {normal(c.name): c for c in self._free if not c.numeric and not c.nested}
        return next(([by_name[a], by_name[b]] for a, b in PAIRS if a in by_name and b in by_name), [])

    def _like_text(self, wanted: int) -> list[Column]:
        """The strictest reading of "holds text" that leaves enough columns."""
        usable = [c for c in self._free if not (c.numeric or c.nested or is_identifier(c.name))]
        usable = [column for column in usable if normal(column.name) not in LABELS[0]]
        wordy = [column for column in usable if column.wordy]
        varied = [column for column in wordy if not (column.brief and column.repeats)]
        readings = (varied, wordy, [column for column in usable if not column.repeats])
        return next((found for found in readings if len(found) >= wanted), usable if wanted == 1 else wordy)

    def _unnamed_texts(self, pair: bool | None) -> list[Column]:
        named = _named(
            [c for c in self._free if not c.nested and (not c.numeric or len(self._all) == 1)], TEXTS
        )
        found = named if named and not pair else self._like_text(2 if pair else 1)
        if not found and len(self._all) == 1:
            found = [column for column in self._all if column is not self._label]
        if not found:
            raise self.error("has no column of text", "If it does, name it with --text.")
        if pair and len(found) == 1:
            raise self.error("has one text, and the model reads pairs", "Name the second with --text-pair.")
        # Two texts are a pair if nothing tells them apart: no header, or names like q1 and q2.
        twins = len({normal(column.name)[:-1] for column in found}) == 1
        if len(found) == 1 or (len(found) == 2 and (pair or twins)):
            return found
        raise self.error("the text could be in", "Choose with --text, and --text-pair for a pair.", found)

    def _partner(self) -> Column:
        flag = "--text-pair" if self._text else "--text"
        found = self._like_text(1)
        if not found:
            raise self.error("has one text, and a pair is needed", f"Name the other with {flag}.")
        if len(found) > 1:
            raise self.error("the pair's other text could be in", f"Choose with {flag}.", found)
        return found[0]

    def _no_labels(self, kind: str = "labels") -> NoLabelsError:
        advice = "If it does, name it with --label."
        if len(self._all) == 1:
            advice = "Put a tab, comma, semicolon or bar between each text and its label."
        error = self.error(f"has no column of {kind}", advice)
        return NoLabelsError(error.path, error.problem)


def _other_than_classes(column: Column) -> str | None:
    if column.numeric and any("." in value or "," in value for value in column.values):
        return "scores" if any(float(value.replace(",", ".")) % 1 for value in column.values) else None
    return "tags for each token" if any("\x02" in value for value in column.values) else None


def _named(columns: list[Column], names: tuple[set[str], set[str]]) -> list[Column]:
    certain, likely = names
    return [column for column in columns if normal(column.name) in certain] or [
        column
        for column in columns
        if normal(column.name) in likely or last_word(column.name) in (certain | likely) - {"y"}
    ]
