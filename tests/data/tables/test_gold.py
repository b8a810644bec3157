"""Annotation tools' exports, in which only some rows are gold."""

import json

import pytest

from tests.data.forms import as_csv, as_json_lines, resaved
from xlnet_ernie.data.columns import Columns
from xlnet_ernie.data.readers import reader_of
from xlnet_ernie.errors import FileError

TEXTS = [
    "it came early",
    "the box was crushed",
    "nobody ever replied",
    "great value here",
    "it broke at once",
]


def read(path, task="classify", labelled=True, **columns):
    return reader_of(task)(path, Columns(**columns), labelled=labelled)


def pairs(reading):
    return [(TEXTS.index(row.text), row.label) for row in reading.rows]


LABELS = ["pos", "neg", "pos", "pos", "neg"]
RESPONSES = ["submitted", "submitted", "discarded", "draft", "submitted"]
EXPORTS = {  # in each, the third and fourth rows are not gold
    "Prodigy": (
        {
            "label": LABELS,
            "_input_hash": range(5),
            "answer": ["accept", "accept", "reject", "ignore", "accept"],
        },
        {"rejected": 1, "skipped": 1},
    ),
    "Prodigy, without its own keys": (
        {"label": LABELS, "answer": ["accept", "accept", "reject", None, "accept"]},
        {"rejected": 1, "not annotated": 1},
    ),
    "Prodigy's choices": (
        {"accept": [[y] for y in LABELS], "answer": ["accept", "accept", "ignore", "ignore", "accept"]},
        {"skipped": 2},
    ),
    "Argilla 1": (
        {
            "prediction": [[{"label": "pos", "score": 0.9}]] * 5,
            "annotation": LABELS,
            "annotation_agent": ["ann"] * 5,
            "status": ["Validated", "Validated", "Discarded", "Default", "Validated"],
        },
        {"discarded": 1, "not annotated": 1},
    ),
    "Argilla's feedback": (
        {
            "tone": [
                [{"user_id": "u", "value": y, "status": s}] for y, s in zip(LABELS, RESPONSES, strict=True)
            ],
            "tone-suggestion": ["neg", "pos", "pos", "pos", "neg"],
        },
        {"discarded": 1, "drafts": 1},
    ),
    "Argilla 2": (
        {
            "status": ["completed", "completed", "completed", "pending", "completed"],
            "label.responses": [["pos", "neg"], ["neg"], ["pos"], None, ["neg"]],
            "label.responses.status": [
                ["submitted", "draft"],
                ["submitted"],
                ["discarded"],
                None,
                ["submitted"],
            ],
            "label.suggestion": ["neg"] * 5,
        },
        {"discarded": 1, "not annotated": 1},
    ),
    "a status": ({"label": LABELS, "status": RESPONSES}, {"discarded": 1, "drafts": 1}),
    "a mark on the exceptions": (
        {"label": LABELS, "status": ["", "", "skipped", "skipped", ""]},
        {"skipped": 2},
    ),
    "a status in Chinese": (
        {"label": LABELS, "标注状态": ["已标注", "已标注", "未标注", "已跳过", "已标注"]},
        {"not annotated": 1, "skipped": 1},
    ),
    "a review's status": (
        {"label": LABELS, "review_status": ["accepted", "accepted", "rejected", "skipped", "accepted"]},
        {"rejected": 1, "skipped": 1},
    ),
    "doccano": ({"label": LABELS, "is_confirmed": [True, True, False, False, True]}, {"not confirmed": 2}),
    "Label Studio, flat": (
        {
            "id": [1, 2, 3, 5, 5],
            "annotation_id": [1, 2, None, 3, 4],
            "annotator": [1, 1, None, 1, 2],
            "sentiment": ["pos", "neg", None, "pos", "neg"],
        },
        {"not annotated": 1, "annotated again": 1},
    ),
}


@pytest.mark.parametrize("tool", EXPORTS)
def test_only_gold_is_read_in_any_form_and_every_row_is_predicted(save, tool):
    columns, left_out = EXPORTS[tool]
    for form, content in resaved(
        ["text", *columns], list(zip(TEXTS, *columns.values(), strict=True))
    ).items():
        reading = read(save(content))
        assert pairs(reading) == [(0, "pos"), (1, "neg"), (4, "neg")], form
        assert reading.table.left_out == left_out, form
        assert [row.text for row in read(save(content, "a.csv"), labelled=False).rows] == TEXTS, form


@pytest.mark.parametrize(
    ("header", "cells", "labels"),
    [
        ("answer", ["accept", "reject"], ["accept", "reject"]),
        ("status", ["draft", "discarded"], ["draft", "discarded"]),
        ("skipped", ["true", "false"], ["true", "false"]),
        ("label", ["rejected", "skipped"], ["rejected", "skipped"]),
        ("label,status", ["a,pending", "b,cancelled"], ["a", "b"]),
        ("label,status", ["a,draft", "b,published"], ["a", "b"]),
    ],
)
def test_an_ordinary_column_is_not_a_tools_mark(save, header, cells, labels):
    lines = [f"text,{header}", *(f"{text},{cell}" for text, cell in zip(TEXTS, cells * 2, strict=False))]
    assert [row.label for row in read(save("\n".join(lines))).rows] == labels * 2


@pytest.mark.parametrize(
    ("name", "states"),
    [
        ("AssignmentStatus", ("Approved", "Rejected")),
        ("state", ("approved", "draft")),
        ("审核状态", ("通过", "驳回")),
        ("skipped", ("no", "yes")),
        ("is_rejected", ("false", "true")),
    ],
)
def test_a_mark_that_may_be_data_is_the_users_to_settle(save, name, states):
    path = save(as_csv([["text", "label", name], *zip(TEXTS, LABELS, states * 2, strict=False)]))
    with pytest.raises(FileError, match=f"line 3: '{states[1]}'.*--unfinished skip.*--unfinished keep"):
        read(path)
    assert pairs(read(path, unfinished="skip")) == [(0, "pos"), (2, "pos")]
    assert pairs(read(path, unfinished="keep")) == list(enumerate(LABELS[:4]))


@pytest.mark.parametrize(("name", "cells"), [("is_confirmed", ("1", "0")), ("answer", ("accept", "reject"))])
def test_rows_can_be_kept_whatever_a_column_says(save, name, cells):
    path = save(as_csv([["text", "label", name], *zip(TEXTS, LABELS, cells * 2, strict=False)]))
    assert pairs(read(path)) == [(0, "pos"), (2, "pos")]
    assert pairs(read(path, unfinished="keep")) == list(enumerate(LABELS[:4]))


def test_prodigys_answer_is_not_a_questions_second_text(save):
    records = (
        {"query": "what came", "passage": TEXTS[n], "label": n, "answer": answer}
        for n, answer in enumerate(["accept", "accept", "ignore"])
    )
    path = save(as_json_lines(records))
    assert [row.text_pair for row in read(path, "rank").rows] == TEXTS[:2]
    assert [row.text_pair for row in read(path, "rank", labelled=False).rows] == TEXTS[:3]


def test_a_binary_task_has_its_answers_as_classes_if_asked(save):
    answers = ["accept", "reject", "ignore"]
    records = (
        {"text": TEXTS[n], "label": "BAD", "_task_hash": n, "answer": x} for n, x in enumerate(answers)
    )
    path = save(as_json_lines(records))
    assert pairs(read(path)) == [(0, "BAD")]
    assert pairs(read(path, label="answer")) == [(0, "accept"), (1, "reject")]


def test_prodigy_in_the_other_tasks(save):
    def rows(task, *records):
        lines = [record | {"_input_hash": 1, "answer": "accept"} for record in records]
        return read(save(as_json_lines([lines[0] | {"answer": "reject"}, *lines])), task).rows

    spans = [
        {"start": 0, "end": 3, "label": "PER"},
        {"start": 7, "end": 11, "label": "PER", "answer": "reject"},
    ]
    tagged = rows("tag", {"text": "Mia in Lyon", "spans": spans}, {"text": "No one is here"})
    assert [[(e.start, e.end) for e in row.entities] for row in tagged] == [[(0, 3)], []]
    options = [{"id": 7, "text": "a dog"}, {"id": 1, "text": "a bird"}, {"id": 0, "text": "a cat"}]
    (choice,) = rows("choice", {"text": "Which one flies?", "options": options, "accept": [1]})
    assert choice.choices[choice.label] == "a bird"
    assert [row.label for row in rows("regress", {"text": "so so", "score": 2.5})] == [2.5]
    several = rows("classify", {"text": "a b", "accept": ["x", "y"]}, {"text": "c d", "accept": []})
    assert [row.label for row in several] == [("x", "y"), ()]


def annotation(name, *values, **more):
    return {
        "result": [{"from_name": name, "value": value} for value in values],
        "was_cancelled": False,
    } | more


def project(data, name, wrong, right):
    """Of four tasks, only the third is gold."""
    skipped, first = annotation(name, was_cancelled=True), annotation(name, wrong)
    rejected = annotation(name, wrong, reviews=[{"accepted": False}])
    given = [[], [skipped], [first, annotation(name, right), skipped], [rejected]]
    return [{"id": n, "data": data, "annotations": x, "predictions": [first]} for n, x in enumerate(given)]


LYON = {"start": 7, "end": 11, "text": "Lyon", "labels": ["LOC"]}
MIA = {"start": 0, "end": 3, "text": "Mia", "labels": ["PER"]}


@pytest.mark.parametrize(
    ("task", "data", "name", "wrong", "right", "expected"),
    [
        ("classify", {}, "sentiment", {"choices": ["neg"]}, {"choices": ["pos"]}, "label='pos'"),
        (
            "classify",
            {"label": "old"},
            "label",
            {"choices": ["a"]},
            {"choices": ["b", "c"]},
            "label=('b', 'c')",
        ),
        ("regress", {}, "rating", {"rating": 1}, {"rating": 4}, "label=4.0"),
        ("regress", {}, "amount", {"number": 1}, {"number": 2.5}, "label=2.5"),
        ("tag", {}, "label", MIA, LYON, "entities=(Entity(start=7, end=11, label='LOC'),)"),
        ("qa", {"question": "Where?"}, "answer", MIA, LYON, "answers=(Answer(text='Lyon', start=7),)"),
        ("choice", {"options": ["x", "y"]}, "answer", {"choices": ["x"]}, {"choices": ["y"]}, "label=1"),
    ],
)
def test_label_studios_last_finished_annotation_counts(save, task, data, name, wrong, right, expected):
    tasks = project({"text": "Mia in Lyon"} | data, name, wrong, right)
    for content in (json.dumps(tasks, indent=1), as_json_lines(tasks)):
        reading = read(save(content), task)
        (row,) = reading.rows
        assert expected in repr(row) and row.row == 3
        assert reading.table.left_out == {"not annotated": 1, "skipped": 1, "rejected": 1}
        assert [row.row for row in read(save(content), task, labelled=False).rows] == [1, 2, 3, 4]
    assert expected in repr(read(save(tasks[2]), task).rows)
    with pytest.raises(FileError, match=r"no finished annotations \(1 not annotated, 1 skipped\)"):
        read(save(tasks[:2]), task)


@pytest.mark.parametrize(
    ("task", "given", "labels"),
    [
        ("classify", [{"choices": ["a", "b"]}, "b"], [("a", "b"), ("b",)]),
        ("regress", [[{"rating": 4}], [{"rating": 1}]], [4, 1]),
    ],
)
def test_label_studios_flat_exports_are_unwrapped(save, task, given, labels):
    header, rows = ["id", "annotation_id", "annotator", "text", "rating"], []
    for n, value in enumerate(given):
        rows.append([n, n + 1, 1, TEXTS[n], value])
    printed = [[*row[:-1], row[-1] if isinstance(row[-1], str) else json.dumps(row[-1])] for row in rows]
    for content in ([dict(zip(header, row, strict=True)) for row in rows], as_csv([header, *printed])):
        assert [row.label for row in read(save(content), task).rows] == labels
