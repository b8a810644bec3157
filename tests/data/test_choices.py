import pytest

from tests.data.forms import as_csv, as_json_lines
from xlnet_ernie.data.choices import Choice, open_choices
from xlnet_ernie.data.columns import Columns, NoLabelsError
from xlnet_ernie.data.reading import announcing
from xlnet_ernie.errors import FileError

read_choices = announcing(open_choices)

PASSAGE = "Ann has a red car.\nShe drives it daily."
ROWS = [("What colour is it?", ["red", "blue", "pale green"], 0), ("How many cars?", ["2", "3", "just 1"], 2)]
ROWS += [("Does she drive?", ["no", "yes"], 1)]
EXPECTED = [Choice(question, tuple(options), label) for question, options, label in ROWS]


def records(record):
    return as_json_lines(record(*row) for row in ROWS)


def wide(header, answer, before=()):
    rows = [(*before, q, *options, *[""] * (3 - len(options)), answer(options, n)) for q, options, n in ROWS]
    return as_csv([header, *rows] if header else rows)


def keyed(options, keys="ABC"):
    return [{"label": key, "text": text} for key, text in zip(keys, options, strict=False)]


FORMS = {
    "index": records(lambda q, o, n: {"question": q, "choices": o, "label": n}),
    "ReClor": records(lambda q, o, n: {"question": q, "answers": o, "label": n}),
    "CommonsenseQA": records(
        lambda q, o, n: {"answerKey": "ABC"[n], "question": {"stem": q, "choices": keyed(o)}}
    ),
    "ARC": records(
        lambda q, o, n: {
            "question": q,
            "choices": {"text": o, "label": list("123" if n else "ABC")[: len(o)]},
            "answerKey": ("123" if n else "ABC")[n],
        }
    ),
    "an object": records(
        lambda q, o, n: {"question": q, "options": dict(zip("ABC", o, strict=False)), "answer": o[n]}
    ),
    "SWAG": wide(
        ("sent1", "sent2", "startphrase", "ending0", "ending1", "ending2", "label"), lambda o, n: n, "xy"
    ),
    "from one": wide(("question", "Option 1", "Option 2", "Option 3", "correct_num"), lambda o, n: n + 1),
    "letters": wide(("题目", "选项A", "选项B", "选项C", "答案"), lambda o, n: f"({'abc'[n]})"),
    "no header, letters": wide(None, lambda o, n: "ABC"[n]),
    "no header, texts": wide(None, lambda o, n: o[n]),
}
RACE = {
    "article": PASSAGE,
    "questions": [question for question, _, _ in ROWS],
    "options": [options for _, options, _ in ROWS],
    "answers": ["ABC"[label] for _, _, label in ROWS],
}
WITH_PASSAGE = {
    "C3": [[PASSAGE.split("\n"), [{"question": q, "choice": o, "answer": o[n]} for q, o, n in ROWS], "1-1"]],
    "RACE": RACE,
    "no header": wide(None, lambda o, n: "ABC"[n], [PASSAGE]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_layout_gives_the_same_questions(save, form):
    assert read_choices(save(FORMS[form])) == EXPECTED
    assert read_choices(save(FORMS[form]), labelled=False) == [
        Choice(c.text, c.choices, None) for c in EXPECTED
    ]


@pytest.mark.parametrize("form", WITH_PASSAGE)
def test_the_passage_comes_before_the_question(save, form):
    expected = [Choice(f"{PASSAGE}\n{row.text}", row.choices, row.label) for row in EXPECTED]
    assert read_choices(save(WITH_PASSAGE[form])) == expected


def test_a_folder_of_passages(save, tmp_path):
    for name in ("train/high/1.txt", "train/middle/2.txt", "dev/high/3.txt"):
        save(RACE, name)
    assert [row.label for row in read_choices(tmp_path / "train")] == [0, 2, 1] * 2
    with pytest.raises(FileError, match="several splits"):
        read_choices(tmp_path)


@pytest.mark.parametrize("options", ["A,B,C", "option1,option2,option3", "ending0,ending1,ending2"])
def test_numbers_that_could_count_from_either_end_stop(save, options):
    table = f"question,{options},answer\nWhich one?,x,y,z,1\n"
    assert read_choices(save(table + "And now?,x,y,z,3\n"), limit=1)[0].label == 0
    with pytest.raises(FileError, match="--answers-from 0 or --answers-from 1"):
        read_choices(save(table))
    assert [read_choices(save(table), Columns(answers_from=base))[0].label for base in "01"] == [1, 0]
    with pytest.raises(FileError, match="line 3: the answer '0' is none"):
        read_choices(save(table + "And now?,x,y,z,0\n"), Columns(answers_from="1"))


def test_an_answer_that_could_be_a_text_or_a_number_stops(save):
    path = save("question,choices,label\nOne less one?,2|1|0,0\n")
    with pytest.raises(FileError, match="--answers-from text or --answers-from 0"):
        read_choices(path, Columns(label_separator="|"))
    assert read_choices(path, Columns(label_separator="|", answers_from="text"))[0].label == 2


def test_an_answer_is_not_matched_to_one_of_two_options_by_ignoring_case(save):
    with pytest.raises(FileError, match="'mw' is none"):
        read_choices(save("question,A,B,answer\nWhich unit?,mW,MW,mw\n"))


def test_questions_without_an_answer_can_be_skipped(save):
    path = save("question,A,B,answer\nWho?,x,y,\nWhy?,x,y,B\n")
    assert read_choices(path, Columns(blank_labels="skip")) == [Choice("Why?", ("x", "y"), 1)]


def test_a_long_column_that_could_be_the_passage_stops(save):
    table = f"question,A,B,answer,notes\nWho?,x,y,B,{'Ann drove off. ' * 20}\n"
    with pytest.raises(FileError, match=r"'notes'.*--text-pair"):
        read_choices(save(table))
    assert read_choices(save(table), Columns(text="question"))[0].text == "Who?"
    assert read_choices(save(table.replace("notes", "explanation")))[0].text == "Who?"


def test_an_empty_option_does_not_shift_the_answer(save):
    assert read_choices(save("question,A,B,C,answer\nWhich one?,x,,z,C\n")) == [
        Choice("Which one?", ("x", "z"), 1)
    ]


def test_a_column_of_right_answers_is_mixed_in_with_the_wrong_ones(save):
    rows = [(f"Which is {n}?", f"right {n}", f"wrong {n}", f"worse {n}") for n in range(30)]
    found = read_choices(save(as_csv([("question", "correct_answer", "distractor1", "distractor2"), *rows])))
    assert [row.choices[row.label] for row in found] == [row[1] for row in rows]
    assert {row.label for row in found} == {0, 1, 2}


@pytest.mark.parametrize(
    ("content", "error", "message"),
    [
        (
            "question,A,B,answer\nWho?,x,y,A\nWhy?,x,y,C\n",
            FileError,
            "line 3: the answer 'C' is none of its 2",
        ),
        ("question,A,B,answer\nWho?,x,y,A\nWhy?,x,y,\n", FileError, "line 3: has no answer"),
        ("question,A,B,answer\nWho?,x,y,A\nWhy?,x,,A\n", FileError, "line 3: has fewer than two"),
        ("question,A,B,answer\n,x,y,A\n", FileError, "has no questions"),
        ("question,answer\nWho?,A\n", FileError, "has no options"),
        ('{"question": "Who?", "choices": ["x", "y"], "label": -1}', NoLabelsError, "has no answers"),
    ],
)
def test_faults_are_named(save, content, error, message):
    with pytest.raises(error, match=message):
        read_choices(save(content))
