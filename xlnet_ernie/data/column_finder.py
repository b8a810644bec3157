"""Finding the columns of the text, the second text and the label, where the user has not named them."""

import re
from collections.abc import Collection

from xlnet_ernie.data.columns import Columns, NoLabelsError, TableColumns
from xlnet_ernie.data.tables import Table
from xlnet_ernie.data.tables.column import Column
from xlnet_ernie.data.tables.names import LABELS, PAIRS, SCORES, TEXTS, is_identifier, last_word, normal
from xlnet_ernie.errors import FileError

FEWEST_MARKS = 3  # columns of 0 and 1 that are taken for classes unasked


class ColumnFinder(TableColumns):
    """Hands out each column once: to the user's choice, or else by its name, or else by what it holds."""

    def __init__(self, table: Table, columns: Columns, several_labels: bool = False) -> None:
        super().__init__(table, columns, several_labels)
        self._separator = columns.label_separator
        taken = (self._text, self._pair, self._label, *self._marks)
        self._free = [column for column in self._all if column.values and column not in taken]

    def class_marks(self, known: Collection[str]) -> list[int]:
        """The columns that each say whether a row is in one class, if the labels are given so."""
        if self._marks or self._label:
            return [column.index for column in self._marks]
        binary = self._binary()
        found = [column for column in binary if column.name in known]
        if not known or len(found) < len(known):
            others = [c for c in self._free if c not in binary and (c.brief or c.repeats)]
            certain = any(normal(column.name) in LABELS[0] for column in self._free)
            if len(binary) < FEWEST_MARKS or certain or _named(others, LABELS):
                return []
            rivals = [column for column in self._like_classes() if column not in binary]
            if rivals or _named(binary, LABELS):
                raise self._which_label(rivals + binary)
            found = binary
            problem = f"reading {len(found)} columns of 0 and 1 as a class each. For one alone, give --label."
            self.table.warn(self.table.rows[:1], problem)
        self._free = [column for column in self._free if column not in found]
        return [column.index for column in found]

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
            found = [c for c in found if not (c.fractional and last_word(c.name) == "score")] or found
        if len(found) > 1 and self._separator:
            found = [c for c in found if any(self._separator in value for value in c.values)] or found
        if len(found) > 1:
            raise self._which_label(found)
        if found[0].distinct > 20 and not self._separator and (kind := _other_than_classes(found[0])):
            advice = "To use each value as a class all the same, name the column with --label."
            if all(re.fullmatch(r"\d+(,\d+)*", value) for value in found[0].values):
                advice += " If commas stand between several labels, give --label-separator ','."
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
        found = [column for column in found if not column.codes] or found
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

    def _binary(self) -> list[Column]:
        return [c for c in self._free if c.name and c.binary and not is_identifier(c.name)]

    def _which_label(self, found: list[Column]) -> FileError:
        advice, numbers = "Choose with --label.", [column.index + 1 for column in self._binary()]
        if len(numbers) > 1:
            adjacent = numbers[-1] - numbers[0] < len(numbers)
            flag = f"{numbers[0]}-{numbers[-1]}" if adjacent else ",".join(map(str, numbers))
            advice += f" If each column of 0 and 1 is a class, give --label {flag}."
        return self.error("the label could be in", advice, found)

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
        by_name = {normal(c.name): c for c in self._free if not (c.numeric or c.nested or c.binary)}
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
            advice += " If it is each line's first word, give --label 1."
        error = self.error(f"has no column of {kind}", advice)
        return NoLabelsError(error.path, error.problem)


def _other_than_classes(column: Column) -> str | None:
    if column.fractional:
        return "scores"
    return "tags for each token" if any("\x02" in value for value in column.values) else None


def _named(columns: list[Column], names: tuple[set[str], set[str]]) -> list[Column]:
    certain, likely = names
    return [column for column in columns if normal(column.name) in certain] or [
        column
        for column in columns
        if normal(column.name) in likely or last_word(column.name) in (certain | likely) - {"y"}
    ]
