"""Two models on one file: their scores, their classes, and the rows that they answer differently."""

import gc
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, cast

import numpy as np

from xlnet_ernie.checkpoints.checkpoint import HeadRecord
from xlnet_ernie.data.beir import is_beir
from xlnet_ernie.data.columns import Columns
from xlnet_ernie.data.pairs import read_search_set
from xlnet_ernie.data.search_set import SearchSet
from xlnet_ernie.errors import UserError
from xlnet_ernie.evaluating.chosen import Chosen
from xlnet_ernie.evaluating.differences import Difference, of_answers, of_queries
from xlnet_ernie.evaluating.exported import judge
from xlnet_ernie.finetuning.catalog import BUILT_IN
from xlnet_ernie.finetuning.head import Head, Outputs
from xlnet_ernie.finetuning.model import TaskModel
from xlnet_ernie.finetuning.review import mistakes_by_answer, only
from xlnet_ernie.finetuning.search.scoring import query_scores, summary
from xlnet_ernie.finetuning.tasks.classify.scoring import by_class
from xlnet_ernie.finetuning.tasks.tag.entities import NO_ENTITY
from xlnet_ernie.runtime.signature import Row

Kind = Literal["broken", "fixed", "changed"]  # the last is wrong both times, in different ways
KINDS: tuple[Kind, ...] = ("broken", "fixed", "changed")
LEAST_MOVE = 0.1  # of the labels' deviation, by which a regressor's error must change to be listed


class Change(NamedTuple):
    row: int | str  # its number in the file, or in a search the query's id
    change: Kind
    expected: str
    first: str
    second: str
    text: str


class Comparison(NamedTuple):
    task: str
    metric: str
    overall: Difference
    metrics: list[dict[str, float]]  # of each model
    changes: list[Change]  # by kind, and then the largest first
    classes: Mapping[str, Mapping[str, Any]] = {}
    added_labels: Sequence[str] = ()  # that only the second model has
    lost_labels: Sequence[str] = ()
    shared: Difference | None = None  # on the labels that both models have, if the file has others

    def worst_drop(self) -> float:
        """A gain on new classes must not hide a loss on the old."""
        return -float(np.min([each.difference for each in (self.overall, self.shared) if each]))


def compare(models: Sequence[Chosen], file: Path, columns: Columns, limit: int | None) -> Comparison:
    """The two `models` are loaded one after the other, once both are known to suit the file."""
    if is_beir(file):
        return _of_searches(models, read_search_set(file, columns, limit))
    (first, first_embeds), (second, second_embeds) = (model.describe() for model in models)
    if first is None and second is None:
        if first_embeds or second_embeds:
            return _of_searches(models, read_search_set(file, columns, limit))
        raise UserError("neither model has a task to score. Fine-tune them first, or give a BEIR folder.")
    if first is None or second is None or _kind(first) != _kind(second):
        raise _unlike(models, f"is for {_kind(first)}", f"for {_kind(second)}")
    if {first.pair, second.pair} == {True, False}:
        raise _unlike(models, *("reads pairs" if x.pair else "reads single texts" for x in (first, second)))
    if first.labels and set(first.labels).isdisjoint(second.labels):
        raise _unlike(models, f"has labels such as {first.labels[0]!r}", "has none of them")

    # Built-in heads are judged on the labels of both, so that a class which one lacks counts as its error.
    labels = tuple(dict.fromkeys([*first.labels, *second.labels]))
    alike: dict[str, Any] = {"pair": second.pair if first.pair is None else first.pair}
    alike |= {"labels": labels} if first.task in BUILT_IN else {}
    heads = [judge(record.replace(**alike), models[0].tasks) for record in (first, second)]
    rows = list(heads[0].read(file, columns, limit))
    outputs = [_outputs(model, rows, head) for model, head in zip(models, heads, strict=True)]

    common = set(first.labels) & set(second.labels)
    metrics = [
        head.metrics_of(rows, own) | {"truncated": int(np.sum(own.get("truncated", 0)))}
        for head, own in zip(heads, outputs, strict=True)
    ]
    before, after = (_classes(head, rows, own) for head, own in zip(heads, outputs, strict=True))
    classes = {x: _class_change(before[x], after[x]) for x in before if x in after}
    return Comparison(
        first.task,
        heads[0].main_metric,
        of_answers(heads, rows, outputs),
        metrics,
        _in_order(_changes(heads, rows, outputs)),
        classes,
        added_labels=[label for label in second.labels if label not in common],
        lost_labels=[label for label in first.labels if label not in common],
        shared=_without(set(labels) - common, heads, rows, outputs),
    )


def _without(
    labels: set[str], heads: Sequence[Head], rows: Sequence[Row], outputs: Sequence[Outputs]
) -> Difference | None:
    """Leaving out the rows of these `labels`. A tagger's rows stay, and lose only those entities."""
    places = [at for at, row in enumerate(rows) if labels.isdisjoint(heads[0].labels_of(row))]
    if len(places) == len(rows):
        return None
    if heads[0].task == "tag":
        every = [{**x, "entities": [y for y in x["entities"] if y["label"] not in labels]} for x in rows]
        return of_answers(heads, every, [_without_entities(labels, own) for own in outputs])
    rest = [rows[at] for at in places]
    return of_answers(heads, rest, [only(rows, own, places)[1] for own in outputs]) if rest else None


def _without_entities(labels: set[str], outputs: Outputs) -> Outputs:
    real = np.arange(outputs["labels"].shape[1]) < outputs["count"][:, None]
    kept = real & ~np.isin(outputs["labels"], sorted(labels))
    order = np.argsort(~kept, axis=1, kind="stable")
    moved = {name: np.take_along_axis(outputs[name], order, 1) for name in ("starts", "ends", "labels")}
    return moved | {"count": kept.sum(axis=1)}


def _kind(head: HeadRecord | None) -> str:
    if head is None:
        return "embedding alone"
    return head.task + (" with several labels a row" if head.options.get("multi_label") else "")


def _unlike(models: Sequence[Chosen], first: str, second: str) -> UserError:
    problem = f"{models[0].name} {first}, and {models[1].name} {second}"
    return UserError(f"the models cannot be compared: {problem}. Of several heads, choose with --head.")


def _outputs(chosen: Chosen, rows: Sequence[Row], head: Head) -> Outputs:
    """With a classifier's columns in the order of `head`, and zeros for the classes that it lacks."""
    gc.collect()  # the model before this one
    model = cast(TaskModel, chosen.load())
    outputs = dict(model.outputs_for(rows))
    if model.task == "classify":
        places = [model.labels.index(label) if label in model.labels else -1 for label in head.labels]
        for name in outputs.keys() & {"probabilities", "selected"}:
            outputs[name] = np.pad(outputs[name], [(0, 0), (0, 1)])[:, places]
    return outputs


def _classes(head: Head, rows: Sequence[Row], outputs: Outputs) -> dict[str, dict[str, float]]:
    """A tagger's come from its confusions."""
    if (classes := head.classes_of(rows, outputs)) or not head.labels:
        return classes
    numbers = {label: number for number, label in enumerate(head.labels)}
    pairs = np.array([[numbers.get(x, -1) for x in pair] for pair in head.confusion_of(rows, outputs)])
    return by_class(pairs[:, 0], pairs[:, 1], head.labels) if len(pairs) else {}


def _class_change(before: Mapping[str, float], after: Mapping[str, float]) -> dict[str, Any]:
    first, second = ({name: x for name, x in each.items() if name != "rows"} for each in (before, after))
    return {"first": first, "second": second, "difference": after["f1"] - before["f1"], "rows": after["rows"]}


def _changes(
    heads: Sequence[Head], rows: Sequence[Row], outputs: Sequence[Outputs]
) -> Iterator[tuple[Change, float]]:
    """Each with its size."""
    task = heads[0].task
    least = LEAST_MOVE * np.std([row["label"] for row in rows]) if task == "regress" else 0
    found = (mistakes_by_answer(head, rows, own) for head, own in zip(heads, outputs, strict=True))
    for places, before, after in zip(heads[0].scored_together(rows), *found, strict=True):
        if not (before or after):
            continue
        mistake = (before or after)[0]
        worsening = sum(x.badness for x in after) - sum(x.badness for x in before)
        answers = [
            ", ".join(x.predicted for x in own) if own else mistake.expected for own in (before, after)
        ]
        shown = [mistake.expected, *answers]
        if task == "tag":  # whose mistakes leave out the entities that are right
            shown = _entities(rows[places[0]], outputs, places[0])
        kind: Kind = "broken" if not before else "fixed" if not after else "changed"
        if task == "regress":  # where no answer is exact
            kind = "broken" if worsening > 0 else "fixed"
        if abs(worsening) > least if task == "regress" else kind != "changed" or shown[1] != shown[2]:
            yield Change(mistake.rows[0], kind, shown[0], shown[1], shown[2], mistake.text), abs(worsening)


def _entities(row: Row, outputs: Sequence[Outputs], place: int) -> list[str]:
    """The row's own, and those that each model found."""
    lists = [[(each["start"], each["end"], each["label"]) for each in row["entities"]]]
    for own in outputs:
        parts = (own[name][place][: own["count"][place]] for name in ("starts", "ends", "labels"))
        lists.append(list(zip(*parts, strict=True)))
    return [
        ", ".join(f"{row['text'][start:end]} ({label}, at {start})" for start, end, label in spans)
        or NO_ENTITY
        for spans in lists
    ]


def _in_order(changes: Iterator[tuple[Change, float]]) -> list[Change]:
    return [change for change, _ in sorted(changes, key=lambda x: (KINDS.index(x[0].change), -x[1]))]


def _of_searches(models: Sequence[Chosen], searched: SearchSet) -> Comparison:
    """A query is fixed if its nDCG rises, and broken if that falls."""
    scores = []
    for model in models:
        gc.collect()
        scores.append(query_scores(model.load(scored=False), searched))
    first, second = (each["ndcg"] for each in scores)
    changes = (
        (Change(name, "fixed" if b > a else "broken", "", f"{a:.4f}", f"{b:.4f}", text), abs(b - a))
        for (name, text), a, b in zip(searched.queries.items(), first, second, strict=True)
        if a != b
    )
    metrics = [summary(each, searched) for each in scores]
    return Comparison("embed", "ndcg", of_queries(first, second), metrics, _in_order(changes))
