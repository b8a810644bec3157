"""Label Studio's tasks, which nest their texts and every annotator's work, as plain records."""

from collections.abc import Callable
from typing import Any

from xlnet_ernie.data.tables.names import LABELS, normal
from xlnet_ernie.data.tables.table import LeftOut

_WORK = ("annotations", "completions", "predictions")
_VALUES = ("choices", "rating", "number", "taxonomy", "text")


def rows_of_task(record: Any, labelled: bool, reshape: Callable[[Any], list[Any]]) -> list[Any]:
    """`reshape` sees a task with just the annotation that counts, and any other record as it is."""
    match record:
        case {"task": {"data": dict() as data}, "result": list()}:  # as saved to cloud storage
            given = [record]
        case {"data": dict() as data} if any(isinstance(record.get(key), list) for key in _WORK):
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
        case dict() if "start" not in value and (key := next((k for k in _VALUES if k in value), None)):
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
