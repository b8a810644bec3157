"""Annotation tools' exports: only rows that a person finished and accepted are gold."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from xlnet_ernie.data.tables.names import ANSWERS, DECISIONS, LABELS, SCORES, TAGS, last_word, normal
from xlnet_ernie.data.tables.table import Row, Table, parse_literal
from xlnet_ernie.errors import FileError

_DONE = ("accept", "accepted", "approved", "submitted", "validated", "completed", "done", "annotated")
_STATES = (
    dict.fromkeys(_DONE, "")
    | dict.fromkeys(("reject", "rejected"), "rejected")
    | dict.fromkeys(("ignore", "ignored", "skip", "skipped", "cancelled", "canceled"), "skipped")
    | dict.fromkeys(("draft", "edited"), "drafts")
    | dict.fromkeys(("", "pending", "default", "missing", "unlabeled", "unlabelled"), "not annotated")
    | {"discarded": "discarded", "labeled": "", "labelled": "", "todo": "not annotated"}
    | dict.fromkeys(("已标注", "已完成", "通过", "已通过"), "")
    | dict.fromkeys(("驳回", "已驳回", "拒绝", "已拒绝", "不通过"), "rejected")
    | dict.fromkeys(("跳过", "已跳过"), "skipped")
    | dict.fromkeys(("未标注", "待标注"), "not annotated")
)
_TOOL_STATUS = re.compile("(annotation|label|labell?ing)status|标注状态")
_TOOL_STATES = {"discarded", "validated", "skipped", "unlabeled", "unlabelled", "未标注", "待标注"}
_ORDER_STATES = {*_DONE, "", "pending", "cancelled", "canceled", "default", "missing"}
_TOOL_FLAGS = {"wascancelled": "skipped", "isconfirmed": "not confirmed"}
_FLAGS = _TOOL_FLAGS | {f"{verb}{why}": why for why in ("skipped", "rejected") for verb in ("", "is")}
_TRUTH = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
_PRODIGY = {"_input_hash", "_task_hash", "_view_id", "_session_id", "_annotator_id"}
_ARGILLA = re.compile(r"_server_id|(annotation|prediction)_agent|responses\..+|.+\.responses")
_SUGGESTED = re.compile(r"prediction(_agent)?|suggestions(\..+)?|.+[-.]suggestion([-.].+)?")
_GOLD = {*LABELS[0], *LABELS[1], *SCORES[0], *SCORES[1], *ANSWERS, *TAGS}
_GOLD |= {"entities", "spans", "accept", "annotation", "annotations"}

Faults = Iterator[tuple[Row, str]]  # rows, each with why it is not gold, or "" if it may be

# Label Studio's JSON nests each task's texts and every annotator's work.
_TASK_KEYS = ("annotations", "completions", "predictions")
_ANSWER_KEYS = ("choices", "rating", "number", "taxonomy", "text")


@dataclass(frozen=True)
class LeftOut:
    """Stands for a JSON record that is not gold, so that the records after it keep their numbers."""

    reason: str


def only_gold(table: Table, chosen: Collection[str], unfinished: str | None) -> Table:
    """Without the rows that a tool marks as not gold, and with its labels as plain columns.

    `chosen` are the columns that the user named, which hold data whatever they are called.
    `unfinished` is the user's word on a column that may be a tool's mark or ordinary data.
    """
    names = table.names or ()
    asked = {normal(name) for name in chosen}
    faults: dict[Row, str] = {}
    found = [_of_responses(table), _of_label_studio(table, asked)]
    if unfinished != "keep":
        skip = unfinished == "skip"
        found[:0] = _of_prodigy(table, asked), _of_status(table, asked, skip), _of_flags(table, asked, skip)
    for rows in found:
        faults |= {row: why for row, why in rows if why and row not in faults}
    left_out = Counter(table.left_out) + Counter(faults.values())
    table = replace(table, rows=[row for row in table.rows if row not in faults], left_out=dict(left_out))
    if _is_prodigy(table):
        return _from_prodigy(table)
    return _from_label_studio(table) if "annotation_id" in names else _from_argilla(table)


def _columns(table: Table, *names: str) -> list[int]:
    return [column for column, name in enumerate(table.names or ()) if normal(name) in names]


def _states(table: Table, column: int) -> set[str]:
    return {row.cell(column).lower() for row in table.rows}


def _beside_labels(table: Table, column: int, asked: set[str]) -> bool:
    """Whether the labels are in some other column. If not, a class may be called "rejected"."""
    others = [name for index, name in enumerate(table.names or ()) if index != column]
    return any(normal(name) in _GOLD or last_word(name) in _GOLD or normal(name) in asked for name in others)


def _is_prodigy(table: Table) -> bool:
    return any(
        _states(table, column) <= {*DECISIONS, ""}
        and not table.is_blank(column)
        and (_PRODIGY & set(table.names or ()) or _beside_labels(table, column, set()))
        for column in _columns(table, "answer")
    )


def _of_prodigy(table: Table, asked: set[str]) -> Faults:
    """With --label answer, accept and reject are the classes of a binary task."""
    if _is_prodigy(table):
        column = _columns(table, "answer")[0]
        for row in table.rows:
            if (answer := row.cell(column).lower()) != "reject" or "answer" not in asked:
                yield row, _STATES[answer]


def _of_status(table: Table, asked: set[str], skip: bool) -> Faults:
    """Orders and posts have a status too, so it takes a tool's own columns or words, or the user's word."""
    names = table.names or ()
    for column, name in enumerate(map(normal, names)):
        if name in asked or not name.endswith(("status", "state", "状态")) or ".responses." in names[column]:
            continue
        states = _states(table, column)
        of_argilla = name == "status" and any(map(_ARGILLA.fullmatch, names))
        if not states <= set(_STATES) or not (of_argilla or _beside_labels(table, column, asked)):
            continue
        if skip or of_argilla or _TOOL_STATUS.fullmatch(name) or states & _TOOL_STATES:
            blank_is_done = all(_STATES[state] for state in states)  # only the exceptions are marked
            for row in table.rows:
                if row.cell(column) or not blank_is_done:
                    yield row, _STATES[row.cell(column).lower()]
        elif doubtful := {state for state in states - _ORDER_STATES if _STATES[state]}:
            raise _doubt(table, next(r for r in table.rows if r.cell(column).lower() in doubtful), column)


def _doubt(table: Table, row: Row, column: int) -> FileError:
    problem = f"{row.cell(column)!r} in {table.describe(column)} may mean that the label is not gold."
    advice = "To leave out the rows that are not done, give --unfinished skip."
    return table.error(row, f"{problem} {advice} If the column is ordinary data, give --unfinished keep.")


def _of_flags(table: Table, asked: set[str], skip: bool) -> Faults:
    """A song may be skipped too, and a claim rejected."""
    names = table.names or ()
    for column in _columns(table, *(set(_FLAGS) - asked)):
        name = normal(names[column])
        fault = name != "isconfirmed"
        if _states(table, column) <= {*_TRUTH, ""} and _beside_labels(table, column, asked):
            marked = [row for row in table.rows if _TRUTH.get(row.cell(column).lower()) is fault]
            if marked and not (skip or name in _TOOL_FLAGS or "annotation_id" in names):
                raise _doubt(table, marked[0], column)
            yield from ((row, _FLAGS[name]) for row in marked)


def _of_label_studio(table: Table, asked: set[str]) -> Faults:
    """Its CSV and JSON-MIN have a row for each annotation of a task, and one for a task with none."""
    names = table.names or ()
    if not {"annotation_id", "annotator", "id"} <= set(names):
        return
    annotation, task = names.index("annotation_id"), names.index("id")
    skipped = {row for row, _ in _of_flags(table, asked, skip=True)}
    done = [row for row in table.rows if row.cell(annotation) and row not in skipped]
    last = {row.cell(task): row for row in done}
    yield from ((row, "not annotated") for row in table.rows if not row.cell(annotation))
    yield from (
        (row, "annotated again") for row in done if row.cell(task) and last[row.cell(task)] is not row
    )


def _of_responses(table: Table) -> Faults:
    questions = _questions(table)
    for row in table.rows if questions else ():
        states = [state for column in questions for _, state in _responses(table, row, column)]
        if "submitted" not in states:
            yield row, _STATES.get(states[-1] if states else "") or "not annotated"


def _questions(table: Table) -> list[int]:
    """The columns of Argilla's responses."""
    return [
        column
        for column, name in enumerate(table.names or ())
        if name.endswith(".responses")
        or _is_response(next((row.cell(column) for row in table.rows if row.cell(column)[2:]), ""))
    ]


def _is_response(cell: str) -> bool:
    match parse_literal(cell):
        case [dict() as first, *_]:
            return bool({"value", "values"} & set(first) and {"user_id", "status"} & set(first))
    return False


def _responses(table: Table, row: Row, column: int) -> list[tuple[Any, str]]:
    """Each annotator's value and its status."""
    names = table.names or ()
    name = f"{names[column]}.status"
    states = _list(row, names.index(name)) if name in names else []
    found = []
    for place, item in enumerate(_list(row, column)):
        value, state = item, states[place] if place < len(states) else None
        if isinstance(item, dict) and not names[column].endswith(".responses"):
            value, state = item.get("value", item.get("values")), item.get("status")
        match list(value.values()) if isinstance(value, dict) else None:
            case [dict() as inner]:
                value = inner.get("value")
        found.append((value, str(state or ("missing" if value is None else "submitted"))))
    return found


def _list(row: Row, column: int) -> list[Any]:
    value = parse_literal(row.cell(column))
    return value if isinstance(value, list) else [value] if value else []


def _from_argilla(table: Table) -> Table:
    """A question's column holds its last submitted response. A model's suggestions are not read."""
    names, questions = table.names or (), _questions(table)
    for column in questions:
        responses = (_responses(table, row, column) for row in table.rows)
        values = [next((v for v, state in some[::-1] if state == "submitted"), None) for some in responses]
        name = names[column].removesuffix(".responses").removeprefix("responses.")
        table = _with_column(table, column, "label" if name == "responses" else name, values)
    if questions or "annotation_agent" in names:
        for column, name in enumerate(names):
            if _SUGGESTED.fullmatch(name) or ".responses." in name:
                table = _with_column(table, column, name, [None] * len(table.rows))
    return table


def _from_label_studio(table: Table) -> Table:
    """Several choices are an object, which JSON-MIN puts under a key of its own, and one is a text."""
    names = table.names or ()
    for column, name in enumerate(names):
        given = [parse_literal(row.cell(column)) for row in table.rows]
        values = list(map(plain_answer, given))
        if name.endswith(".choices"):
            name = name.removesuffix(".choices")
            if name in names:
                table = _with_column(table, column, "", [None] * len(values))
                column = names.index(name)
                values = [many or row.cell(column) for many, row in zip(values, table.rows, strict=True)]
        elif values == given:
            continue
        if any(isinstance(value, list) for value in values):
            values = [value if isinstance(value, list) or not value else [value] for value in values]
        table = _with_column(table, column, name, values)
    return table


def _from_prodigy(table: Table) -> Table:
    """The chosen options are the label, and an accepted text without `spans` has none."""
    names = table.names or ()
    if "accept" in names:
        chosen = [_list(row, names.index("accept")) for row in table.rows]
        single = all(len(options) < 2 for options in chosen)
        labels = [next(iter(options), None) for options in chosen] if single else chosen
        if "label" in names:  # here it is the heading that the annotator saw
            table = _with_column(table, names.index("label"), "", [None] * len(labels))
        table = _with_column(table, names.index("accept"), "label", labels)
        table = _edited(table, "options", lambda option: [option | {"key": option.get("id")}])
    return _edited(table, "spans", lambda span: [span] if span.get("answer", "accept") == "accept" else [])


def _edited(table: Table, name: str, edit: Callable[[dict[str, Any]], list[Any]]) -> Table:
    """With each object in that column's lists replaced by what `edit` makes of it."""
    if not table.names or name not in table.names:
        return table
    column = table.names.index(name)
    lists = [
        [new for item in _list(row, column) for new in (edit(item) if isinstance(item, dict) else [item])]
        for row in table.rows
    ]
    return _with_column(table, column, name, lists)


def _with_column(table: Table, column: int, name: str, values: Sequence[Any]) -> Table:
    """Columns keep their places, which the user may have given as numbers."""
    rows = [row.with_value(column, value) for row, value in zip(table.rows, values, strict=True)]
    lists = {column} if any(isinstance(value, list) for value in values) else set()
    names = tuple(name if index == column else old for index, old in enumerate(table.names or ()))
    return replace(table, rows=rows, names=names, nested=table.nested - {column} | lists)


def rows_of_task(record: Any, labelled: bool, reshape: Callable[[Any], list[Any]]) -> list[Any]:
    """`reshape` sees a Label Studio task with only the annotation that counts, and others unchanged."""
    match record:
        case {"task": {"data": dict() as data}, "result": list()}:  # as saved to cloud storage
            given = [record]
        case {"data": dict() as data} if any(isinstance(record.get(key), list) for key in _TASK_KEYS):
            given = record.get("annotations") or record.get("completions") or []
        case _:
            return reshape(record)
    if not isinstance(given, list) or not all(map(_is_annotation, given)):
        return reshape(record)
    counting = [annotation for annotation in given if not _fault(annotation)][-1:]
    if labelled and not counting:
        return [LeftOut(_fault(given[-1]) if given else "not annotated")]
    task = {"data": data, "annotations": counting}
    if (rows := reshape(task)) != [task]:
        return rows
    answers = _answers(counting[0].get("result") or []) if counting else {}
    # A label that came with the text is not the annotator's.
    texts = {f"data.{k}" if k in answers or normal(k) in LABELS[0] else k: v for k, v in data.items()}
    return [texts | answers]


def plain_answer(value: Any) -> Any:
    """What was chosen or typed, out of its wrapping: one value, or a list of several."""
    match value:
        case [dict() as only] if len(only) == 1 and (inner := plain_answer(only)) is not only:
            return inner
        case dict() if "start" not in value and (key := next((k for k in _ANSWER_KEYS if k in value), None)):
            items = value[key] if isinstance(value[key], list) else [value[key]]
            items = ["/".join(map(str, item)) if isinstance(item, list) else item for item in items]
            return items[0] if len(items) == 1 else items
    return value


def _is_annotation(item: Any) -> bool:
    return isinstance(item, dict) and ("result" in item or "was_cancelled" in item)


def _fault(annotation: dict[str, Any]) -> str:
    if annotation.get("was_cancelled") or annotation.get("skipped"):
        return "skipped"
    match annotation:
        case {"last_action": "rejected"} | {"reviews": [*_, {"accepted": False}]}:
            return "rejected"
    return ""


def _answers(results: list[Any]) -> dict[str, Any]:
    """By the name of each control: its value, or its spans."""
    answers: dict[str, Any] = {}
    spans: dict[str, list[Any]] = {}
    for result in results:
        if isinstance(result, dict) and isinstance(value := result.get("value"), dict):
            name = str(result.get("from_name", "label"))
            if "start" in value:
                spans.setdefault(name, []).append(value)
            else:
                answers[name] = plain_answer(value)
    return answers | spans
