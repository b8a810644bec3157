import json

import pytest

from tests.data.forms import as_csv, as_json_lines
from xlnet_ernie.data import decoding
from xlnet_ernie.data.columns import Columns, NoLabelsError
from xlnet_ernie.data.questions import Answer, Question, locate, open_questions, read_questions
from xlnet_ernie.errors import FileError

CONTEXT = "The stone was one of two, and one was lost in 1998 [1]."
ROWS = [("How many were lost?", "one", 30), ("When was it?", "1998", 46), ("Which source?", "[1]", 51)]
EXPECTED = [Question(question, CONTEXT, (Answer(text, start),)) for question, text, start in ROWS]


def squad(qas, context=CONTEXT):
    return {"version": "2", "data": [{"title": "stone", "paragraphs": [{"context": context, "qas": qas}]}]}


def arrays(text, start):
    return f"{{'text': array([{text!r}], dtype=object), 'answer_start': array([{start}], dtype=int32)}}"


QAS = [{"question": q, "answers": [{"text": text, "answer_start": start}]} for q, text, start in ROWS]
FORMS = {
    "SQuAD": squad(QAS),
    "MRQA": as_json_lines([{"header": {"split": "dev"}}, {"context": CONTEXT, "qas": QAS}]),
    "flat": as_json_lines(
        {"context": CONTEXT, "question": q, "answers": {"text": [text], "answer_start": [start]}}
        for q, text, start in ROWS
    ),
    "pandas": as_csv([("context", "question", "answers"), *((CONTEXT, q, arrays(*a)) for q, *a in ROWS)]),
    "Chinese names": as_csv([("问题", "答案", "位置", "文章"), *((*row, CONTEXT) for row in ROWS)]),
    "no header": as_csv((CONTEXT, *row) for row in ROWS),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_layout_gives_the_same_questions(save, form):
    assert read_questions(save(FORMS[form])) == EXPECTED
    assert read_questions(save(FORMS[form]), labelled=False, limit=1) == [Question(ROWS[0][0], CONTEXT, ())]


def test_the_first_layout_of_cmrc_has_no_offsets(save):
    qas = [{"query_text": "哪年建成？", "query_id": "Q0", "answers": ["1998年", 1998.0]}]
    (row,) = read_questions(save([{"context_id": "0", "context_text": "它建于1998年。", "qas": qas}]))
    assert row == Question("哪年建成？", "它建于1998年。", (Answer("1998年", 3), Answer("1998", 3)))


@pytest.mark.parametrize(
    ("text", "given", "expected"),
    [
        ("one", 6, Answer("one", 6)),
        ("one", None, Answer("one", 14)),
        ("one", -1, Answer("one", 14)),
        ("one", 27, Answer("one", 30)),
        ("ston", 0, Answer("ston", 4)),
        ("the  Stone.", 0, Answer("The stone", 0)),
        ("three", 3, Answer("three", None)),
    ],
)
def test_answers_are_found_nearest_to_their_offset(text, given, expected):
    assert locate(text, CONTEXT, given) == expected


def test_repairs_and_losses_are_counted_and_no_question_is_dropped(save, caplog):
    qas = [
        {"question": "a?", "answers": [{"text": " two", "answer_start": 21}]},
        {"question": "b?", "answers": [{"text": "two", "answer_start": 3}]},
        {"question": "c?", "answers": [{"text": "six", "answer_start": 3}]},
        {"question": "d?", "is_impossible": True, "plausible_answers": [{"text": "two"}]},
    ]
    found = open_questions(save(squad(qas, " " + CONTEXT)), Columns())
    assert [[answer.start for answer in row.answers] for row in found.rows] == [[22], [22], [None], []]
    assert found.notes == {"offsets_repaired": 1, "answers_lost": 1}
    assert "row 2: an answer's offset is wrong" in caplog.text
    assert "row 3: an answer is nowhere" in caplog.text


def test_a_data_set_on_one_line_is_not_held_to_the_limit_of_a_line(save, monkeypatch):
    monkeypatch.setattr(decoding, "MAX_LINE_CHARS", 100)
    assert read_questions(save(json.dumps(squad(QAS)))) == EXPECTED


def test_faults_are_named(save):
    with pytest.raises(NoLabelsError):
        read_questions(save(squad([{"question": "Who is it?", "answers": []}])))
    with pytest.raises(FileError, match="row 4: has no 'answers'"):
        read_questions(save(squad([*QAS, {"question": "Who is it?"}])))
    with pytest.raises(FileError, match=r"no column for the context .*--text-pair"):
        read_questions(save("question,answer\nWho is it?,Ann\n"))
