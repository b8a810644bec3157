"""Multiple-choice questions: C3, RACE, SWAG, ARC and their like, and tables with a column per option."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from string import ascii_uppercase
from typing import Any, NamedTuple
from zlib import crc32

from xlnet_ernie.data.column_finder import Fields
from xlnet_ernie.data.columns import AUTO, Columns, NoLabelsError
from xlnet_ernie.data.reading import Reading, Roles, drop_skipped, first, in_cell, refuse_blank
from xlnet_ernie.data.tables.formats import read_table
from xlnet_ernie.data.tables.names import ANSWERS, OPTIONS, PASSAGES, QUESTIONS, normal, pick
from xlnet_ernie.data.tables.records import unnest
from xlnet_ernie.data.tables.table import Column, Row, Table, cell_text, shorten
from xlnet_ernie.errors import FileError

_KEYS = ("answerkey", "label", "answeridx", "answerindex", "correctoption", "correct", "gold", "cop")
_WAYS = {
    "text": "the option's text",
    "letter": "the option's letter",
    "0": "numbers from 0",
    "1": "numbers from 1",
}
_EXPLAINS = re.compile("^exp$|expla|rationale|solution|reason|解析|解释")
_RACE = ("questions", "options", "answers")
_STEMS = ("questionstem", *QUESTIONS, "startphrase", "stem", "text", "sentence", "goal", "prompt", "input")

_LISTS = ("questionchoices", "choicestext", "questionchoicestext", "optionstext", *OPTIONS, "answers")
_WRONG = re.compile("distractor|incorrect|wrong")
_OPTION_STEMS = re.compile(r"|.*(options?|choices?|endings?|answers?)|ans|opt?|sol|hyp|选项|選項")


@dataclass(frozen=True, slots=True)
class Choice:
    text: str  # the passage, if there is one, and on a new line the question
    choices: tuple[str, ...]  # two or more, none of them empty
    label: int | None  # the right one, from 0
    line: int | None = field(default=None, compare=False)  # or its place in the order, inside nested JSON
    row: int = field(default=0, compare=False)  # its number, as a spreadsheet or an editor shows it


class Option(NamedTuple):
    text: str
    key: str  # as the file calls it, or else its letter
    place: int  # from 0, counting empty options too

    def name(self, way: str) -> str:
        """What an answer calls it, in one of the `_WAYS`."""
        if way == "text":
            return self.text
        return _key(self.key) if way == "letter" else str(self.place + int(way))


@dataclass(frozen=True)
class OptionColumns:
    """Where a table keeps its options: in a list, or in a column each."""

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


def open_choices(
    path: str | Path, columns: Columns = AUTO, *, labelled: bool = True, limit: int | None = None
) -> Reading[Choice]:
    """Every question, or the first `limit`. `columns` names the question, the passage and the answer."""
    columns.check(path, "choice")
    table = read_table(path, columns, labelled=labelled, reshape=_flat_questions)
    passage, question, found, answer = _find_columns(Fields(table, columns), columns.label_separator)
    if not labelled:
        answer = None
    elif answer is None or all(row.cell(answer) in ("", "-1") for row in table.rows):
        raise NoLabelsError(table.path, "has no answers. If it does, name their column with --label.")
    else:
        drop_skipped(table, in_cell(table, answer), columns)
        refuse_blank(table, table.rows, in_cell(table, answer), f"answer in {table.describe(answer)}")
    options = [found.of(row) for row in table.rows]  # a limit must not change what an answer means
    labels: Sequence[int | None] = [None] * len(options)
    notes: dict[str, str | int] = {}
    if answer is not None:
        notes["answers"], labels = _right_options(table, answer, options, found, columns.answers_from)
    choices = []
    for row, listed, label in zip(first(table.rows, limit), options, labels, strict=False):
        texts = tuple(option.text for option in listed)
        choices.append(Choice(_text(table, row, passage, question), texts, label, row.line, row.number))
    if labelled and not any(choice.text for choice in choices):
        raise FileError(table.path, "has no questions. If it does, name their column with --text.")
    table.warn([row for row, c in zip(table.rows, choices, strict=False) if not c.text], "the text is empty")
    roles: Roles = {"text": [passage, question], "choices": [*found.columns], "label": [answer]}
    return Reading(choices, table, roles, notes)


def _flat_questions(record: Any) -> list[Any]:
    match record:
        case [list() as passage, [dict(), *_] as questions, *_]:  # C3 and DREAM
            return unnest({"passage": passage, "questions": questions})
        case {"questions": [str(), *_] as questions, "options": list()}:  # RACE: a list for each key
            lists = {key: value for key, value in record.items() if key in _RACE and isinstance(value, list)}
            return [
                record | {key: value[n] if n < len(value) else None for key, value in lists.items()}
                for n in range(max(len(questions), len(record["options"])))
            ]
    return unnest(record)


def _text(table: Table, row: Row, passage: int | None, question: int | None) -> str:
    parts = [] if passage is None or row.lacks(passage) else [table.verbatim(row, passage).strip()]
    parts += [] if question is None else [table.text(row, question)]
    return "\n".join(filter(None, parts))


def _find_columns(
    fields: Fields, separator: str | None
) -> tuple[int | None, int | None, OptionColumns, int | None]:
    """Of the passage, the question, the options and the answer."""
    table = fields.table
    question, passage = fields.named(_STEMS, fields.text), fields.named((*PASSAGES, "text"), fields.pair)
    lists = {normal(column.name) for column in fields.free if table.holds_lists(column.index)}
    answer = fields.named([name for name in (*_KEYS, *ANSWERS) if name not in lists], fields.label)
    if answer is None:
        answer = _answer_by_content(fields)
    if question is None and not table.names:
        prose = fields.prose
        question = fields.only(prose[:1], "question", "--text")
        if passage is None and len(prose) > 1 and _asks(prose[1]) and not _asks(prose[0]):
            passage, question = question, fields.take(prose[1])
    options = _find_options(fields, question, answer, separator)
    if question is None and passage is None:
        question = fields.only(fields.prose, "question", "--text")
    elif passage is None and fields.text is None and (long := list(filter(_may_be_passage, fields.prose))):
        advice = "If so, name it with --text-pair. If there is none, name the question with --text."
        raise fields.error("the passage may be in", advice, long)
    return passage, question, options, answer


def _may_be_passage(column: Column) -> bool:
    return column.length > 150 and not _EXPLAINS.search(normal(column.name))


def _asks(column: Column) -> bool:
    return sum(bool(re.search("[?？_]", value)) for value in column.values) > len(column.values) / 2


def _answer_by_content(fields: Fields) -> int | None:
    """The last column of letters or digits, or else without a header one that repeats an option."""
    table = fields.table
    free = [c for c in fields.free if not table.names or re.search("(?i)answer|correct|label|key", c.name)]
    found = [c for c in free if all(re.fullmatch(r"[A-Ja-j\d]", value) for value in c.values)]
    if not found and not table.names:
        found = [c for c in free if all(row.cells.count(row.cell(c.index)) > 1 for row in table.rows[:200])]
    return fields.take(found[-1]) if found else None


def _right_options(
    table: Table, column: int, options: list[list[Option]], source: OptionColumns, chosen: str | None
) -> tuple[str, list[int]]:
    """How the answers are written, and each one's index. One way must fit the whole file."""
    cells = [row.cell(column) for row in table.rows]
    keys = [_key(cell) for cell in cells]
    ways = {}
    for way in _WAYS:
        answers = zip(cells if way == "text" else keys, options, strict=True)
        ways[way] = [_index(answer, [option.name(way) for option in listed]) for answer, listed in answers]
    if chosen is not None or source.shuffle:
        way = "text" if source.shuffle else str(chosen)
        ways = {way: ways[way]}
    elif source.has_keys(table.rows[0]) and -1 not in ways["letter"]:
        del ways["0"], ways["1"]  # the options' own keys say how they are numbered
    fitting = [way for way, labels in ways.items() if -1 not in labels]
    if not fitting:
        way = min(ways, key=lambda way: ways[way].count(-1))
        at, count = ways[way].index(-1), ways[way].count(-1)
        how = f", where other rows give {_WAYS[way]}" if count < len(cells) else ""
        problem = f"the answer {shorten(cells[at])!r} is none of its {len(options[at])} options{how}"
        raise table.error(table.rows[at], f"{problem} (rows like this: {count:,})")
    if any(ways[way] != ways[fitting[0]] for way in fitting):
        meanings = " or ".join(_WAYS[way] for way in fitting)
        problem = f"the answers in {table.describe(column)} could be {meanings}"
        advice = " or ".join(f"--answers-from {way}" for way in fitting)
        raise table.error(table.rows[0], f"{problem}. Give {advice}.")
    return _WAYS[fitting[0]], ways[fitting[0]]


def _key(cell: str) -> str:
    """ "(b)", "B." and "Option B" are all B, and "2.0" is 2."""
    plain = unicodedata.normalize("NFKC", cell).upper()
    key = re.fullmatch(
        r"(?:OPTION|CHOICE|ANSWER|选项)?[\s_(\[]*([A-Z]|\d+)(?:[.,]0+|(?:\.0+)?E\+0+|[.):\]、])?", plain
    )
    return key[1] if key else plain


def _index(wanted: str, among: list[str]) -> int:
    if wanted in among:
        return among.index(wanted)
    folded = [" ".join(text.casefold().split()) for text in (*among, wanted)]
    return folded.index(folded[-1]) if folded[:-1].count(folded[-1]) == 1 else -1


def _find_options(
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
    lists = [column for column in fields.free if table.holds_lists(column.index)]
    if len(lists) == 1:
        return OptionColumns(table, [fields.take(lists[0])])
    if not lists and not table.names and (rest := [c for c in fields.free if c.index > (question or 0)]):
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
    familiar = [members for stem, members in runs.items() if _OPTION_STEMS.fullmatch(stem)]
    return max(familiar or runs.values(), key=len, default=[])
