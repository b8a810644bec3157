"""The user's choice of a table's columns, by name or by number."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from xlnet_ernie.data.tables import Table
from xlnet_ernie.data.tables.column import Column
from xlnet_ernie.data.tables.names import normal
from xlnet_ernie.errors import FileError, UserError, suggest

_ONLY_FOR = {
    "keep_labels": ("classify", "tag"),
    "merge_labels": ("classify", "tag"),
    "single_label": ("classify",),
    "answers_from": ("choice",),
    "not_relevant": ("rank",),
}


class NoLabelsError(FileError):
    """The table is sound, but none of its columns holds labels."""


@dataclass(frozen=True)
class Columns:
    """The user's choice of columns, each a name or a number from 1. None leaves it to be found."""

    text: str | None = None
    text_pair: str | None = None
    label: str | None = None
    label_separator: str | None = None  # between the labels in one cell
    skip_labels: tuple[str, ...] = ()  # rows with one of these are left out
    blank_labels: str | None = None  # "skip" or "none": what a blank or null label means
    keep_labels: tuple[str, ...] = ()  # each is a class as it is written, whatever it looks like
    merge_labels: bool = False  # labels that differ only in case or a final full stop are one class
    single_label: bool = False  # a row has one label, though it is in a list or looks like several
    answers_from: str | None = None  # "0", "1", "letter" or "text": how a choice's answer names its option
    not_relevant: float | None = None  # the highest grade that means so, if that is not 0
    offsets: str | None = None  # how the file's offsets count: words, with commas between them
    sheet: str | None = None
    encoding: str | None = None
    header: str | None = None  # the number of the row that names the columns, or "none"
    unfinished: str | None = None  # "skip" or "keep": rows that a column marks as rejected or not done

    def __post_init__(self) -> None:
        if self.blank_labels not in (None, "skip", "none"):
            raise UserError(f"--blank-labels takes skip or none, not {self.blank_labels!r}")
        if self.unfinished not in (None, "skip", "keep"):
            raise UserError(f"--unfinished takes skip or keep, not {self.unfinished!r}")
        if str(self.answers_from) not in ("None", "0", "1", "letter", "text"):
            raise UserError(f"--answers-from takes 0, 1, letter or text, not {self.answers_from!r}")
        if self.single_label and self.label_separator:
            raise UserError("--single-label and --label-separator contradict each other")

    def keeps(self, label: str) -> bool:
        return label in self.keep_labels

    @property
    def names(self) -> list[str]:
        """The choices that are not numbers, and so must stand in a header."""
        chosen = (self.text, self.text_pair, self.label, *str(self.label or "").split(","))
        return [str(name) for name in chosen if name and not re.fullmatch(r"[\d, -]+", str(name))]

    def refuse(self, path: str | Path, task: str, *fields: str) -> None:
        """A flag that a reader would ignore is an error."""
        for field in (*fields, *(field for field, tasks in _ONLY_FOR.items() if task not in tasks)):
            if (given := getattr(self, field)) is not False and given not in (None, "", ()):
                flag = {"skip_labels": "skip_label", "keep_labels": "keep_label"}.get(field, field)
                raise FileError(path, f"--{flag.replace('_', '-')} does not apply to {task}")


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
