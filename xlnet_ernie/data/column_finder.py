"""Finding the columns of the text, the second text and the label, where the user has not named them."""

import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence

from xlnet_ernie.data.columns import Columns, NoLabelsError, TableColumns
from xlnet_ernie.data.labels import is_missing
from xlnet_ernie.data.tables import Row, Table
from xlnet_ernie.data.tables.column import Column
from xlnet_ernie.data.tables.headers import NUMBER
from xlnet_ernie.data.tables.names import (
    DECISIONS,
    LABELS,
    PAIRS,
    SCORES,
    SUBJECTS,
    TEXTS,
    is_identifier,
    last_word,
    normal,
)
from xlnet_ernie.errors import FileError

FEWEST_MARKS = 3  # columns of 0 and 1 that are taken for classes unasked
CHANCE_CONFLICTS = 0.02  # the share of rows whose text may recur with another label through mere noise
_KEYED = LABELS[0] | {"cats", "categories", "classes"}


class ColumnFinder(TableColumns):
    """Hands out each column once: to the user's choice, or else by its name, or else by what it holds."""

    def __init__(self, table: Table, columns: Columns, several_labels: bool = False) -> None:
        super().__init__(table, columns, several_labels)
        self._separator = columns.label_separator
        taken = (self._text, self._pair, self._label, *self._marks)
        self._unchosen = [column for column in self._all if column not in taken]
        self._free = [column for column in self._unchosen if column.values]

    def class_marks(self, known: Collection[str]) -> list[int]:
        """The columns that each say whether a row is in one class, if the labels are given so."""
        if self._marks or self._label:
            return [column.index for column in self._marks]
        binary = self._binary()
        certain = [column for column in self._unchosen if normal(column.name) in LABELS[0]]
        keyed = [] if certain else self._keyed_marks()
        found = keyed or [column for column in binary if column.name in known]
        if not keyed and (not known or len(found) < len(known)):
            others = [c for c in self._free if c not in binary and (c.brief or c.repeats)]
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
        found = self._with_named_labels(found, by_model=bool(holds_known))
        if all(map(self._is_empty, found)):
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
        return self._take(found[0])

    def score_label(self) -> int:
        """The column of scores. Ask for it before the texts."""
        if self._label:
            return self._label.index
        numbers = [c for c in self._free if c.mostly_numbers and not is_identifier(c.name)]
        certain = [column for column in self._unchosen if normal(column.name) in SCORES[0]]
        # Blanks and errors do not hide a column of scores. Only one of classes gives way to other numbers.
        faulty = [c for c in certain if all(map(is_missing, c.values)) or any(map(NUMBER.match, c.values))]
        found = [column for column in certain if column in numbers] or faulty or _named(numbers, SCORES)
        found = found or certain or [column for column in numbers if not column.counts_up]
        if all(map(self._is_empty, found)) or len(self._all) == 1:
            raise self._no_labels("scores")
        found = [column for column in found if not column.codes] or found
        if len(found) > 1:
            raise self.error("the score could be in", "Choose with --label.", found)
        return self._take(found[0])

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

    def refuse_second_text(self, text: int, rows: list[Row], labels: Sequence[Hashable]) -> None:
        """A label may be about the text and another column, such as an aspect. Then both must be read."""
        others = [c for c in self._free if c.index != text and not (c.nested or is_identifier(c.name))]
        others = [column for column in others if not (column.numeric or column.stamps)]
        if self._text or not others:
            return
        found = [column for column in others if normal(column.name) in SUBJECTS]
        if not found and (conflicts := _conflicts(rows, labels, text)) > CHANCE_CONFLICTS * len(rows):
            found = [c for c in others if _conflicts(rows, labels, text, c.index) <= conflicts / 2]
        if found:
            second, only = (_as_choice(column) for column in (found[0], self._all[text]))
            advice = (
                f"To read a pair, give --text {only} --text-pair {second}. For one text, give --text {only}."
            )
            raise self.error("the label may depend on a second text, in", advice, found)

    def _with_named_labels(self, found: list[Column], by_model: bool) -> list[Column]:
        """A column that is named as labels are is never passed over: it is the label, or a rival."""
        named = [c for c in self._unchosen if not is_identifier(c.name)]
        certain = [column for column in named if normal(column.name) in LABELS[0]]
        plain = [column for column in certain if normal(column.name) not in ("target", "y")]
        if by_model:
            return found if any(column in certain for column in found) else plain + found
        if plain:
            return [column for column in certain if column in plain or column in found]
        if not certain and _named(found, LABELS):
            return found
        if certain and all(column in found and (column.numeric or column.binary) for column in certain):
            return found
        # A target may be what a stance is taken on, and a topic may be prose.
        rivals = _named([column for column in named if column not in certain], LABELS)
        return [column for column in self._unchosen if column in (*certain, *rivals, *found)]

    def _keyed_marks(self) -> list[Column]:
        """The keys of an object with a mark for each class, as in spaCy's `cats`."""
        keyed = [c for c in self._unchosen if "." in c.name and normal(c.name.rpartition(".")[0]) in _KEYED]
        marks = [column for column in keyed if column.binary or column.name.startswith("cats.")]
        return keyed if marks == keyed and len(keyed) > 1 else []

    def _is_empty(self, column: Column) -> bool:
        return not any(row.cell(column.index) for row in self.table.rows)

    def _take(self, taken: Column) -> int:
        self._free = [column for column in self._free if column is not taken]
        return taken.index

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
        others = [c for c in self._free if c not in texts and not is_identifier(c.name)]
        others = [c for c in others if c.mostly_filled or (c.name and c.repeats and c.distinct > 1)]
        if len(self.table.rows) < 20 and not texts and not self._text and others:
            others.remove(max(others, key=lambda column: (column.wordy, column.length)))
        brief = [column for column in others if column.brief]
        # Once the text is known by its name, a column that repeats may hold classes however long they are.
        repeating = [column for column in (others if texts else brief) if column.repeats]
        if repeating:
            return [column for column in repeating if column.distinct > 1] or repeating
        if len(self.table.rows) >= 20:
            return [column for column in others if column.repeats]
        return [column for column in brief if not column.wordy] or brief  # too few rows to see repeats

    def _named_pair(self) -> list[Column]:
        texts = [c for c in self._free if not (c.numeric or c.nested or c.binary)]
        by_name = {normal(c.name): c for c in texts if not DECISIONS.issuperset(c.values)}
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
        in_order = pair and not (found[-1] in named and found[0] not in named)
        if len(found) == 1 or (len(found) == 2 and (in_order or twins)):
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


def _conflicts(rows: list[Row], labels: Sequence[Hashable], *columns: int) -> int:
    """How many rows agree with another in these columns, and differ in the label."""
    groups = defaultdict(list)
    for row, label in zip(rows, labels, strict=True):
        groups[tuple(map(row.cell, columns))].append(label)
    return sum(len(group) for group in groups.values() if len(set(group)) > 1)


def _as_choice(column: Column) -> str:
    return column.name if column.name.isidentifier() else str(column.index + 1)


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
