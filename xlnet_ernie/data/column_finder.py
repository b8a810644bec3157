"""Finding the column for each part of an example, where the user has not named it."""

import re
from collections.abc import Collection, Hashable, Sequence
from typing import cast

from xlnet_ernie.data.columns import Columns, NoLabelsError
from xlnet_ernie.data.labels import is_missing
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
from xlnet_ernie.data.tables.table import NUMBER, Column, Row, Table
from xlnet_ernie.errors import FileError, suggest

FEWEST_MARKS = 3  # columns of 0 and 1 that are taken for classes unasked
CHANCE_CONFLICTS = 0.02  # the share of rows whose text may recur with another label through mere noise
_KEYED = LABELS[0] | {"cats", "categories", "classes"}


class TableColumns:
    """A table's columns, and those that the user chose."""

    def __init__(self, table: Table, columns: Columns, several_labels: bool = False) -> None:
        self.table = table
        width = len(table.names) if table.names else max(len(row.cells) for row in table.rows)
        self._all = [Column(table, index) for index in range(width)]
        self._text = self._chosen(columns.text, "--text")
        self._pair = self._chosen(columns.text_pair, "--text-pair")
        self._marks = self._several(str(columns.label or "")) if several_labels else []
        self._label = None if self._marks else self._chosen(columns.label, "--label")
        taken = [column for column in (self._text, self._pair, self._label, *self._marks) if column]
        if len(set(taken)) < len(taken):
            raise FileError(table.path, "--text, --text-pair and --label must name different columns")

    def error(self, problem: str, advice: str, choices: Sequence[Column] = ()) -> FileError:
        names = [self.table.describe(column.index) for column in (choices or self._all)[:12]]
        listed = f" {' or '.join(names)}" if choices else f" (its columns are {', '.join(names)})"
        return FileError(self.table.path, f"{problem}{listed}. {advice}")

    def index_of(self, choice: str, flag: str) -> int:
        """The column that the user gave to `flag`, by name or by number."""
        return cast(Column, self._chosen(choice, flag)).index

    def _several(self, choice: str) -> list[Column]:
        """The columns of `toxic,threat`, `3-8` or an object's keys, unless that is one column's name."""
        keys = [column for column in self._all if column.name.startswith(f"{choice}.")]
        if choice and len(keys) > 1 and all(column.binary for column in keys):
            return keys
        if choice.strip() in (self.table.names or ()) or not re.search(r",|^\s*\d+-\d+\s*$", choice):
            return []
        parts: list[str] = []
        for part in choice.split(","):
            if ends := re.fullmatch(r"\s*(\d{1,4})-(\d{1,4})\s*", part):
                first, last = sorted(map(int, ends.groups()))
                parts += map(str, range(first, last + 1))
            else:
                parts.append(part)
        return [column for part in parts if (column := self._chosen(part, "--label"))]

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


class Fields(TableColumns):
    """Hands out each column once by name, for tasks whose rows have more parts than texts and a label.

    `text`, `pair` and `label` are the user's choices.
    """

    def __init__(self, table: Table, columns: Columns) -> None:
        super().__init__(table, columns)
        self.text, self.pair, self.label = (
            column.index if column else None for column in (self._text, self._pair, self._label)
        )
        self.unused = [c for c in self._all if c.index not in (self.text, self.pair, self.label)]

    @property
    def free(self) -> list[Column]:
        """The unused columns that hold something, other than ids."""
        return [column for column in self.unused if column.values and not is_identifier(column.name)]

    @property
    def prose(self) -> list[Column]:
        return [column for column in self.free if column.wordy]

    def take(self, column: Column) -> int:
        self.unused.remove(column)
        return column.index

    def named(self, names: Sequence[str], chosen: int | None = None) -> int | None:
        """The user's choice, or else the column with the earliest of `names`."""
        if chosen is not None:
            return chosen
        found = (column for name in names for column in self.unused if normal(column.name) == name)
        column = next(found, None)
        return self.take(column) if column else None

    def only(self, candidates: Sequence[Column], role: str, flag: str) -> int:
        if not candidates:
            raise self.error(f"has no column for the {role}", f"If it does, name it with {flag}.")
        if len(candidates) > 1:
            raise self.error(f"the {role} could be in", f"Choose with {flag}.", candidates)
        return self.take(candidates[0])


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
        if self._are_empty(found):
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
        if self._are_empty(found) or len(self._all) == 1:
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

    def refuse_second_text(self, text: int, labels: Sequence[Hashable]) -> None:
        """A label may be about the text and another column, such as an aspect. Then both must be read."""
        others = [c for c in self._free if c.index != text and not (c.nested or is_identifier(c.name))]
        others = [column for column in others if not (column.numeric or column.stamps)]
        if self._text or not others:
            return
        rows = self.table.rows[: len(labels)]
        found = [column for column in others if normal(column.name) in SUBJECTS]
        if not found and (conflicts := _conflicts(rows, labels, text)) > CHANCE_CONFLICTS * len(rows):
            found = [c for c in others if _conflicts(rows, labels, text, c.index) <= conflicts / 2]
        if found:
            second, only = (_as_choice(column) for column in (found[0], self._all[text]))
            advice = f"To read a pair, give --text {only} --text-pair {second}."
            advice += f" For one text, give --text {only}."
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

    def _are_empty(self, columns: list[Column]) -> bool:
        return not any(row.cell(column.index) for column in columns for row in self.table.rows)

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
        plain = [c for c in self._free if not c.nested and (not c.numeric or len(self._all) == 1)]
        named = _named(plain, TEXTS)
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

    def key(row: Row) -> Hashable:
        return row.cell(columns[0]) if len(columns) == 1 else tuple(map(row.cell, columns))

    seen: dict[Hashable, Hashable] = {}
    pairs = zip(map(key, rows), labels, strict=True)
    disputed = {cells for cells, label in pairs if seen.setdefault(cells, label) != label}
    return sum(key(row) in disputed for row in rows) if disputed else 0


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
