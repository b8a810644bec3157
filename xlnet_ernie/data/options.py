"""Where a multiple-choice table keeps its options: in a list, or in a column each."""

import re
from collections import defaultdict
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any, NamedTuple
from zlib import crc32

from xlnet_ernie.data.fields import Fields, pick
from xlnet_ernie.data.tables import Row, Table
from xlnet_ernie.data.tables.column import Column
from xlnet_ernie.data.tables.names import OPTIONS, normal
from xlnet_ernie.data.tables.table import cell_text

_LISTS = ("questionchoices", "choicestext", "questionchoicestext", "optionstext", *OPTIONS, "answers")
_WRONG = re.compile("distractor|incorrect|wrong")
_STEMS = re.compile(r"|.*(options?|choices?|endings?|answers?)|ans|opt?|sol|hyp|选项|選項")


class Option(NamedTuple):
    text: str
    key: str  # as the file calls it, or else its letter
    place: int  # from 0, counting empty options too


@dataclass(frozen=True)
class OptionColumns:
    table: Table
    columns: list[int]
    keys: int | None = None  # a column that lists the options' own keys
    separator: str | None = None
    shuffle: bool = False  # the first column is always the right one

    def of(self, row: Row) -> list[Option]:
        """Without the empty ones."""
        items = self._listed(row)
        if self.shuffle:  # by content, so that the place says nothing and every run sees the same order
            items.sort(key=lambda item: crc32(item[0].encode()))
        options = [
            Option(text, key or ascii_uppercase[place : place + 1], place)
            for place, (text, key) in enumerate(items)
            if text
        ]
        if len(options) < 2:
            advice = " If one cell holds them all, give --label-separator." * (len(self.columns) == 1)
            raise self.table.error(row, f"has fewer than two options.{advice}")
        return options

    def has_keys(self, row: Row) -> bool:
        return any(key for _, key in self._listed(row))

    def _listed(self, row: Row) -> list[tuple[str, str]]:
        if len(self.columns) > 1:
            return [(row.cell(column), "") for column in self.columns]
        items = self.table.value(row, self.columns[0])
        keys = None if self.keys is None else self.table.value(row, self.keys)
        if isinstance(items, dict):
            parallel = isinstance(items.get("text"), list)
            items, keys = (items["text"], items.get("label")) if parallel else ([*items.values()], [*items])
        if not isinstance(items, list):
            items = cell_text(items).split(self.separator or "\n")
        if not isinstance(keys, list) or len(keys) != len(items):
            keys = [""] * len(items)
        return [self._item(row, item, key) for item, key in zip(items, keys, strict=True)]

    def _item(self, row: Row, item: Any, key: Any) -> tuple[str, str]:
        if isinstance(item, dict):
            item, key = pick(item, ("text", "content", "value", *OPTIONS)), pick(item, ("label", "key"))
        if isinstance(item, list | dict):
            raise self.table.error(row, 'an option must be a text, or like {"label": "A", "text": ...}')
        return cell_text(item), cell_text(key)


def find_options(
    fields: Fields, question: int | None, answer: int | None, separator: str | None
) -> OptionColumns:
    table = fields.table
    if (listed := fields.named(_LISTS)) is not None:
        keys = fields.named(("choiceslabel", "questionchoiceslabel", "optionslabel"))
        return OptionColumns(table, [listed], keys, separator)
    wrong = [column for column in fields.free if _WRONG.match(normal(column.name)) and not column.nested]
    if wrong and answer is not None:
        return OptionColumns(table, [answer, *map(fields.take, wrong)], shuffle=True)
    if family := _numbered(fields):
        return OptionColumns(table, list(map(fields.take, family)))
    if lists := [column for column in fields.free if table.holds_lists(column.index)]:
        if len(lists) == 1:
            return OptionColumns(table, [fields.take(lists[0])])
    elif not table.names and (rest := [c for c in fields.free if c.index > (question or 0)]):
        return OptionColumns(table, list(map(fields.take, rest)), separator=separator)
    advice = "Call their columns A, B, C or option1, option2, option3, or list them under 'choices'."
    raise fields.error("has no options to choose from", advice)


def _numbered(fields: Fields) -> list[Column]:
    """The columns that differ only in a last letter or number, such as ending0 to ending3."""
    families: dict[str, dict[int, Column]] = defaultdict(dict)
    for column in fields.unused:
        if parts := re.fullmatch(r"(.*?)(\d{1,2}|[a-z])", normal(column.name)):
            families[parts[1]][int(parts[2]) if parts[2].isdigit() else ord(parts[2]) - ord("a")] = column
    runs = {
        stem: [members[place] for place in sorted(members)]
        for stem, members in families.items()
        if len(members) > 1 and min(members) <= 1 and max(members) - min(members) < len(members)
    }
    familiar = [members for stem, members in runs.items() if _STEMS.fullmatch(stem)]
    return max(familiar or runs.values(), key=len, default=[])
