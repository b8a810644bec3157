"""Questions whose answers are spans of a context: SQuAD, CMRC, and tables of the same."""

import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cache
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from xlnet_ernie.data.column_finder import Fields
from xlnet_ernie.data.columns import AUTO, Columns, NoLabelsError
from xlnet_ernie.data.offsets import Convention, Mark, Ruler, find_convention, parse_offsets, whole_matches
from xlnet_ernie.data.reading import Reading, Roles, first, is_null, settle_blanks
from xlnet_ernie.data.tables.formats import read_table
from xlnet_ernie.data.tables.names import ANSWERS, PASSAGES, QUESTIONS, normal, pick
from xlnet_ernie.data.tables.records import unnest
from xlnet_ernie.data.tables.table import Row, Table, cell_text, truth

_ANSWER_TEXTS = ("answerstext", "answertext", "answertexts", *ANSWERS)
_STARTS = ("answersanswerstart", "answeranswerstart", "answerstart", "answersstart", "start", "startposition")
_IMPOSSIBLE = ("isimpossible", "impossible", "unanswerable")


@dataclass(frozen=True, slots=True)
class Answer:
    text: str
    start: int | None  # the context has `text` here; None if it has it nowhere


@dataclass(frozen=True, slots=True)
class Question:
    question: str
    context: str
    answers: tuple[Answer, ...]  # none if it is unanswerable, or was read without labels
    line: int | None = field(default=None, compare=False)  # or its place in the order, inside nested JSON
    row: int = field(default=0, compare=False)  # its number in the file, or in the order if it shares a line


class _Asked(NamedTuple):
    row: Row
    number: int
    context: Ruler
    given: list[tuple[str, int | None]] | None  # each answer's text and offset; None if they are left blank


def open_questions(
    path: str | Path, columns: Columns = AUTO, *, labelled: bool = True, limit: int | None = None
) -> Reading[Question]:
    """Every question, or the first `limit`. `columns` names the question, the context and the answer."""
    columns.check(path, "qa")
    table = read_table(path, columns, labelled=labelled, reshape=_flat_questions)
    question, context, answer, start, impossible = _find_columns(table, columns)
    if not labelled:
        answer = start = None
    elif answer is None or (impossible is None and table.is_blank(answer)):
        raise NoLabelsError(table.path, "has no answers. If it does, name their column with --label.")
    apart = len({row.number for row in table.rows}) == len(table.rows)
    rulers = cache(Ruler)  # questions share contexts
    asked = []
    for place, row in enumerate(table.rows, 1):
        ruler = rulers(table.verbatim(row, context))
        given = [] if answer is None else _gold(table, row, ruler.text, answer, start, impossible)
        asked.append(_Asked(row, row.number if apart else place, ruler, given))
    asked = settle_blanks(
        table, asked, lambda each: each.row if each.given is None else None, columns.blank_labels, "no answer"
    )
    marks = [
        Mark(ruler, offset, None, text, row)
        for row, _, ruler, given in asked
        for text, offset in given or ()
        if offset is not None
    ]
    how = find_convention(table, marks, parse_offsets(columns.offsets))
    questions = []
    repaired: list[Row] = []
    lost: list[Row] = []
    asked = first(asked, limit)
    for row, number, ruler, given in asked:
        answers = []
        for text, offset in given or ():
            stated = None if offset is None else Mark(ruler, offset, None, text, row).place(how)
            answers.append(found := locate(text, ruler.text, stated[0] if stated else offset))
            if found.start is None:
                lost.append(row)
            elif offset is not None and (not stated or found.start != stated[0]):
                repaired.append(row)
        questions.append(Question(table.text(row, question), ruler.text, tuple(answers), row.line, number))
    table.warn([r for r, *_ in asked if not (r.cell(question) and r.cell(context))], "a text is empty")
    table.warn(repaired, "an answer's offset is wrong, and was moved to the nearest match", "answers")
    table.warn(lost, "an answer is nowhere in its context, so it can be scored but not learned", "answers")
    roles: Roles = {"question": [question], "context": [context], "answer": [answer, start]}
    if answer is None:
        return Reading(questions, table, roles)
    notes: dict[str, str | int] = {"offsets_repaired": len(repaired), "answers_lost": len(lost)}
    return Reading(questions, table, roles, notes if how == Convention() else notes | {"offsets": str(how)})


def locate(text: str, context: str, given: int | None) -> Answer:
    """The answer where it is said to be, or else as whole words nearest to there.

    Failing an exact match, its case, its spacing and a closing punctuation mark may differ.
    """
    if given is not None and given >= 0 and context.startswith(text, given):
        return Answer(text, given)
    words = text.rstrip(".,;。，；、").split() or [text]
    loose = r"\s*".join(map(re.escape, words))
    for pattern in (re.escape(text), f"(?i:{loose})"):
        if matches := whole_matches(pattern, context):
            nearest = min(matches, key=lambda match: abs(match.start() - (given or 0)))
            return Answer(nearest[0], nearest.start())
    return Answer(text, None)


def _flat_questions(record: Any) -> list[Any]:
    if isinstance(record, dict) and list(record) == ["header"]:  # the first line of MRQA's files
        return []
    return unnest(record)


def _find_columns(table: Table, columns: Columns) -> tuple[int, int, int | None, int | None, int | None]:
    """Of the question, the context, the answer, its start, and the mark of having no answer."""
    fields = Fields(table, columns)
    question = fields.named(QUESTIONS, fields.text)
    answer = fields.named(_ANSWER_TEXTS, fields.label)
    context = fields.named((*PASSAGES, "text"), fields.pair)
    start, impossible = fields.named(_STARTS), fields.named(_IMPOSSIBLE)
    if context is None:
        prose = sorted(fields.prose, key=lambda column: column.length)
        enough = len(prose) > (question is None)
        context = fields.only(prose[-1:] if enough else [], "context", "--text-pair")
    sample = table.rows[:200]
    if answer is None:
        inside = [
            column
            for column in fields.free
            if sum(row.cell(column.index) in row.cell(context) for row in sample) > 0.8 * len(sample)
        ]
        inside = [column for column in inside if not column.numeric and not column.repeats] or inside
        if inside and question is None:  # under familiar names, a title would pass for the answer
            answer = fields.only(inside, "answer", "--label")
    if question is None:
        question = fields.only(fields.prose, "question", "--text")
    if start is None and answer is not None:
        hits = Counter(
            column.index
            for column in fields.free
            for row in sample
            if row.cell(answer)
            and _offset(row.cell(column.index)) == row.cell(context).find(row.cell(answer))
        )
        start = next((index for index, count in hits.most_common(1) if count > len(sample) / 3), None)
    return question, context, answer, start, impossible


def _gold(
    table: Table, row: Row, context: str, answer: int, start: int | None, impossible: int | None
) -> list[tuple[str, int | None]] | None:
    """Each answer's text and offset, from a list of objects, an object of lists, or two columns.

    Only a mark of having no answer or an empty list says that there is none. Anything else empty gives None.
    """
    unanswerable = None if impossible is None else truth(row.cell(impossible))
    if unanswerable:
        return []
    if not (cell := row.cell(answer)) or (is_null(cell) and not whole_matches(re.escape(cell), context)):
        return None
    is_text = answer not in table.nested and cell != "[]" and cell in context  # though it may look like [1]
    texts = cell if is_text else table.value(row, answer)
    starts = None if start is None or not row.cell(start) else table.value(row, start)
    if isinstance(texts, dict):
        texts, starts = _text_and_start(table, row, texts)
    texts, starts = (value if isinstance(value, list) else [value] for value in (texts, starts))
    found = []
    for text, offset in zip_longest(texts, starts):
        if isinstance(text, dict):
            text, offset = _text_and_start(table, row, text)
        if isinstance(text, list | dict):
            raise table.error(row, 'an answer must be a text, or like {"text": ..., "answer_start": ...}')
        if plain := cell_text(text):
            at = _offset(cell_text(offset))
            indent = text.index(plain) if isinstance(text, str) else 0
            found.append((plain, None if at is None else at + indent))
    return found if found or (texts == [] and unanswerable is None) else None


def _text_and_start(table: Table, row: Row, answer: dict[str, Any]) -> tuple[Any, Any]:
    names = ("text", *_ANSWER_TEXTS)
    if not any(normal(key) in names for key in answer):
        raise table.error(row, 'has an answer without a "text"')
    return pick(answer, names), pick(answer, _STARTS)


def _offset(cell: str) -> int | None:
    whole = re.fullmatch(r"(-?\d{1,10})([.,]0+)?", cell)
    return int(whole[1]) if whole else None
