import json

import pytest

from tests.data.forms import as_csv, as_json_lines
from xlnet_ernie.data import decoding
from xlnet_ernie.data.columns import Columns, NoLabelsError
from xlnet_ernie.data.questions import Answer, Question, locate, open_questions
from xlnet_ernie.data.reading import announcing
from xlnet_ernie.errors import FileError

read_questions = announcing(open_questions)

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
        ("ston", 0, Answer("ston", None)),
        ("98", None, Answer("98", None)),
        ("the  Stone.", 0, Answer("The stone", 0)),
        ("three", 3, Answer("three", None)),
    ],
)
def test_answers_are_found_nearest_to_their_offset(text, given, expected):
    assert locate(text, CONTEXT, given) == expected


@pytest.mark.parametrize(
    ("text", "context", "start"),
    [
        ("no", "In the north? No.", 14),
        ("caf", "Le café", None),
        ("5", "2.5 or 5,000", None),
        ("4", "建于2014年，有4个门", 9),
        ("北京", "他在北京大学", 2),
        ("iPhone", "新iPhone很贵", 1),
    ],
)
def test_an_answer_is_found_only_as_whole_words(text, context, start):
    assert locate(text, context, None).start == start


def test_offsets_that_point_inside_words_need_a_flag(save):
    path = save("question,context,answer,answer_start\nIs it open?,It is in the north.,no,13\n")
    with pytest.raises(FileError, match=r"line 2: 'no' starts or ends inside a word .*--offsets characters"):
        read_questions(path)
    assert read_questions(path, Columns(offsets="characters"))[0].answers == (Answer("no", 13),)


def test_questions_that_share_a_line_have_their_own_numbers(save):
    path = save(as_json_lines([{"context": CONTEXT, "qas": QAS}] * 2))
    assert [row.row for row in read_questions(path)] == [1, 2, 3, 4, 5, 6]
    assert [row.row for row in read_questions(save(FORMS["pandas"]))] == [2, 3, 4]


@pytest.mark.parametrize(
    "blank",
    [
        {},
        {"answers": None},
        {"answers": ""},
        {"answers": "N/A"},
        {"answers": [""]},
        {"answers": [{"text": None, "answer_start": None}]},
        {"answers": [], "is_impossible": False},
    ],
)
def test_a_blank_answer_is_gold_only_when_asked(save, blank):
    qas = [QAS[0], {"answers": []}, {"is_impossible": True}, blank]
    path = save(as_json_lines({"context": CONTEXT, "question": "Who is it?"} | qa for qa in qas))
    with pytest.raises(FileError, match=r"line 4: .*--blank-labels skip .*--blank-labels none"):
        read_questions(path)
    for choice, counts in [("skip", [1, 0, 0]), ("none", [1, 0, 0, 0])]:
        assert [len(row.answers) for row in read_questions(path, Columns(blank_labels=choice))] == counts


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
    with pytest.raises(FileError, match="row 4: the label is blank"):
        read_questions(save(squad([*QAS, {"question": "Who is it?"}])))
    with pytest.raises(FileError, match=r"no column for the context .*--text-pair"):
        read_questions(save("question,answer\nWho is it?,Ann\n"))
