import re

import pytest

from tests.data.forms import as_csv, as_json_lines, resaved
from xlnet_ernie.data.columns import Columns, NoLabelsError
from xlnet_ernie.data.examples import read_examples
from xlnet_ernie.data.readers import reader_of
from xlnet_ernie.data.scores import read_scored
from xlnet_ernie.errors import FileError

ROWS = [("so good and so new", ["joy", "surprise"]), ("not a word", []), ("这家酒店很差", ["anger"])]
EXPECTED = [tuple(labels) for _, labels in ROWS]
FORMS = resaved(["text", "labels"], ROWS)


def labels(path, *columns, **options):
    return [example.label for example in read_examples(path, *columns, **options)]


@pytest.mark.parametrize("form", FORMS)
def test_lists_make_a_file_multi_label(save, form):
    assert labels(save(FORMS[form])) == EXPECTED


def table_of(*cells):
    return as_csv([("text", "label"), *((f"text number {n}", cell) for n, cell in enumerate(cells))])


@pytest.mark.parametrize("mark", [*"#|;,/+&、，；: -_\n", "||", " and "])
def test_joined_labels_stop_until_the_separator_is_given(save, mark):
    path = save(table_of(f"delay{mark}damage", "delay", "damage"), "a.csv")
    flag = re.escape(f"--label-separator {mark!r}")
    for options in ({}, {"limit": 1}, {"known_labels": ["delay", "damage"], "multi_label": True}):
        with pytest.raises(FileError, match=f"line 2: .*{flag}"):
            labels(path, **options)
    assert labels(path, Columns(label_separator=mark)) == [("delay", "damage"), ("delay",), ("damage",)]
    assert labels(path, Columns(single_label=True)) == [f"delay{mark}damage", "delay", "damage"]


@pytest.mark.parametrize(
    "cells",
    [
        ["late parcel; broken lid", "late parcel"],
        ["a|b", "b|c", "a|c"],
        ["a/b", "b/a"],
        ["a;b;", "a;", "b;"],
        ["('a', 'b')", "('a',)"],
        ["[a, b]", "[a]"],
    ],
)
def test_joined_labels_are_found_though_some_never_stand_alone(save, cells):
    with pytest.raises(FileError, match=r"line 2: .* may be several labels"):
        labels(save(table_of(*cells), "a.csv"))


def test_a_second_separator_is_not_part_of_a_name(save):
    with pytest.raises(FileError, match=r"line 3: 'a，b' may be several"):
        labels(save(table_of("a,b", "a，b")), Columns(label_separator=","))


@pytest.mark.parametrize(
    "cells",
    [
        ["Sci/Tech", "World", "Business", "Society & Culture"],
        ["card_arrival", "card_linking", "lost_card", "reverted_card_payment?"],
        ["spam", "not spam", "non-spam"],
        ["C", "C#", "C++"],
        ["sport", "sport/tennis", "sport/golf"],
        ["FOOD#QUALITY", "FOOD#PRICES", "DRINKS#QUALITY"],
        ["+", "-", "0"],
        ["-1", "0", "1"],
        ["1", "5", "1.5"],
        ["missing", "None of these", "#mondays"],
    ],
)
def test_honest_names_need_no_flag(save, cells):
    assert labels(save(table_of(*cells * 2), "a.csv")) == cells * 2


@pytest.mark.parametrize(
    "mark",
    ["None", "null", "NaN", "N/A", "<NA>", "?", "-1", "#VALUE!", "#N/A", "#DIV/0!", "#WERT!", "Err:502"],
)
def test_a_mark_for_no_label_is_a_class_only_if_asked(save, mark):
    path = save(table_of("pos", mark, "neg"), "a.csv")
    with pytest.raises(FileError, match=re.escape(f"--skip-label={mark!r}") + ".*--keep-label"):
        labels(path)
    with pytest.raises(FileError, match=r"line 3: .*--keep-label"):
        labels(path, Columns(label_separator=";"))
    assert labels(path, Columns(skip_labels=(mark,))) == ["pos", "neg"]
    assert labels(path, Columns(keep_labels=(mark,))) == ["pos", mark, "neg"]
    assert labels(path, known_labels=["pos", mark, "neg"]) == ["pos", mark, "neg"]


def test_a_lone_label_stops_if_it_looks_like_a_slip_or_a_total(save, caplog):
    common = ["positive", "negative"] * 10
    for lone in ("postive", "20"):
        with pytest.raises(FileError, match=f"line 22: no other row has the label '{lone}'.*--keep-label"):
            labels(save(table_of(*common, lone)))
    with pytest.raises(FileError, match="line 6: looks like a row of totals"):
        labels(save(table_of(0, 1, 1, 0) + "合计,2\n"))
    assert labels(save(table_of(*common, "mixed")))[-1] == "mixed"
    assert "line 22: no other row has the label 'mixed'" in caplog.text


@pytest.mark.parametrize(("usual", "other"), [("mW", "MW"), ("a", "A"), ("m2", "m²"), ("No", "No.")])
def test_spellings_that_may_differ_in_meaning_are_not_merged_unasked(save, usual, other):
    path = save(table_of(usual, other, usual), "a.csv")
    with pytest.raises(FileError, match=f"line 3: .*--merge-labels.*--keep-label='{other}'"):
        labels(path)
    assert labels(path, Columns(keep_labels=(other,))) == [usual, other, usual]
    assert labels(path, Columns(merge_labels=True)) == [usual] * 3
    assert labels(path, known_labels=[other, usual]) == [usual, other, usual]
    with pytest.raises(FileError, match=r"line 3: .*not seen in training.*--merge-labels"):
        labels(path, known_labels=[usual, "kW"])
    assert labels(path, Columns(merge_labels=True), known_labels=[usual, "kW"]) == [usual] * 3
    with pytest.raises(FileError, match=r"line 2: .*is spelled almost as"):
        labels(path, Columns(skip_labels=(other,)))
    assert labels(path, Columns(skip_labels=(other,), keep_labels=(usual,))) == [usual] * 2


def test_a_spelling_between_two_known_labels_is_neither(save):
    with pytest.raises(FileError, match="'mw' was not seen"):
        labels(save(table_of("mw")), Columns(merge_labels=True), known_labels=["mW", "MW"])


def records_of(*parts):
    return as_json_lines({"text": f"text number {n}", **part} for n, part in enumerate(parts))


BLANKS = {  # the second row is not labelled
    "a cell": (table_of("a;b", "", "c"), {"label_separator": ";"}),
    "a separator alone": (table_of("a;b", " ; ", "c"), {"label_separator": ";"}),
    "among lists": (table_of("['a', 'b']", "", "['c']"), {}),
    "null": (records_of({"label": ["a", "b"]}, {"label": None}, {"label": ["c"]}), {}),
    "a list of null": (records_of({"label": ["a", "b"]}, {"label": [None]}, {"label": ["c"]}), {}),
    "no key": (records_of({"label": ["a", "b"]}, {}, {"label": ["c"]}), {}),
    "marks": ("text,a,b,c\nso good,1,1,0\nwho knows,,,\nso bad,0,0,1\n", {}),
    "some marks": ("text,a,b,c\nso good,1,1,0\nwho knows,0,,\nso bad,0,0,1\n", {}),
    "crosses": ("text,a,b,c\nso good,x,x,\nwho knows,,,\nso bad,,,x\n", {"label": "2-4"}),
    "cats": (records_of({"cats": {"a": 1, "b": 1}}, {"cats": {}}, {"cats": {"c": 1}}), {}),
}


@pytest.mark.parametrize("form", BLANKS)
def test_a_blank_label_is_gold_only_if_asked(save, form):
    path, flags = save(BLANKS[form][0]), BLANKS[form][1]
    for model in ({}, {"known_labels": ["a", "b", "c"], "multi_label": True}):
        with pytest.raises(FileError, match=r"line [23]: has no .*--blank-labels skip.*--blank-labels none"):
            labels(path, Columns(**flags), **model)
        assert labels(path, Columns(**flags, blank_labels="skip"), **model) == [("a", "b"), ("c",)]
        assert labels(path, Columns(**flags, blank_labels="none"), **model) == [("a", "b"), (), ("c",)]


def test_an_empty_list_is_not_skipped_as_blank(save):
    assert labels(save(FORMS["JSON Lines"]), Columns(blank_labels="skip")) == EXPECTED


def test_columns_of_marks_are_found_in_a_file_that_is_mostly_unlabelled(save):
    with pytest.raises(FileError, match=r"line 5: has no mark"):
        labels(save(MARKS + "not yet done,,,\n" * 9))


def test_lists_of_one_are_multi_label_unless_told(save, caplog):
    path = save(records_of({"label": ["pos"]}, {"label": ["neg"]}))
    assert labels(path, Columns(single_label=True)) == labels(path, multi_label=False) == ["pos", "neg"]
    assert not caplog.text
    assert labels(path) == [("pos",), ("neg",)]
    assert re.search("multi-label.*--single-label", caplog.text)


@pytest.mark.parametrize(
    "several", ['{"choices": ["a", "b"]}', '["a", "b"]', '{"a": 1.0, "b": true, "c": 0}']
)
def test_lists_and_objects_may_stand_among_plain_cells(save, several):
    assert labels(save(table_of(*["c"] * 150, several)))[-2:] == [("c",), ("a", "b")]


@pytest.mark.parametrize("key", ["cats", "labels"])
def test_the_keys_of_an_object_of_marks_are_the_classes(save, key):
    marks = [{"pos": 1.0, "neg": 0.0}, {"pos": 0.0, "neg": 1.0}]
    path = save(records_of(*({key: each, "source": "web"} for each in marks)))
    assert labels(path) == labels(path, Columns(label=key)) == ["pos", "neg"]
    assert labels(path, known_labels=["neg", "pos"]) == ["pos", "neg"]
    assert labels(path, known_labels=[f"{key}.neg", f"{key}.pos"]) == [f"{key}.pos", f"{key}.neg"]
    assert labels(save(as_csv([("text", key), *(("so it goes", str(x)) for x in marks)]))) == ["pos", "neg"]


@pytest.mark.parametrize("name", ["label", "Class", "标签"])
@pytest.mark.parametrize(("rows", "classes"), [(4, 3), (300, 250)])
def test_a_column_named_label_is_never_passed_over(save, name, rows, classes):
    names = [f"Card delivery is late or missing, kind {n % classes}" for n in range(rows)]
    body = [(f"where is card {n}", label, ["web", "mail"][n % 2]) for n, label in enumerate(names)]
    assert labels(save(as_csv([("text", name, "channel"), *body]))) == names
    with pytest.raises(NoLabelsError):
        labels(save(as_csv([("text", name, "channel"), *((x, "", y) for x, _, y in body)])))


@pytest.mark.parametrize(
    ("header", "known"),
    [
        ("intent,channel", None),
        ("target,stance", None),
        ("label,class", None),
        ("label,predicted", ["web", "mail"]),
    ],
)
def test_a_doubt_between_a_named_column_and_another_stops(save, header, known):
    body = [
        f"where is card {n},Card delivery is late or missing {n},{x}"
        for n, x in enumerate(["web", "mail"] * 2)
    ]
    with pytest.raises(FileError, match="'{}' or '{}'. Choose with --label".format(*header.split(","))):
        labels(save("\n".join([f"text,{header}", *body])), known_labels=known)


@pytest.mark.parametrize(
    "cells", [["Card delivery is late or missing", "Duplicate charge on it"], ["a", "b", *[""] * 4]]
)
def test_long_or_sparse_classes_under_an_unfamiliar_name_are_not_passed_over(save, cells):
    body = [(f"where is card {n}", cells[n % len(cells)], ["web", "mail"][n % 2]) for n in range(30)]
    with pytest.raises(FileError, match=r"'reason' or 'channel'. Choose with --label"):
        labels(save(as_csv([("text", "reason", "channel"), *body])))


@pytest.mark.parametrize(
    ("name", "second"), [("aspect", "the kettle is poor"), ("thing", "good pot, poor lamp")]
)
def test_a_label_that_depends_on_another_column_stops(save, name, second):
    path = save(as_csv([("text", name, "label"), ("good pot, poor lamp", "pot", 1), (second, "lamp", 0)]))
    for read in (read_examples, read_scored):
        with pytest.raises(FileError, match=f"'{name}'.*--text text --text-pair {name}"):
            read(path)
        assert [row.text_pair for row in read(path, Columns(text_pair=name))] == ["pot", "lamp"]
        assert [row.text_pair for row in read(path, Columns(text="text"))] == [None, None]


@pytest.mark.parametrize("stamp", ["2024-01-01 10:0{}", "T-10{}"])
def test_a_date_or_a_code_is_no_second_text(save, stamp):
    rows = [("ok thanks", stamp.format(n), n % 2) for n in range(4)]
    read = read_examples(save(as_csv([("text", "created", "label"), *rows])))
    assert [(row.text_pair, row.label) for row in read] == [(None, "0"), (None, "1")] * 2


def test_an_invisible_label_is_blank(save):
    with pytest.raises(FileError, match=r"line 3: has no label.*--blank-labels skip"):
        read_examples(save("text,label\nit is good,pos\nnot read yet,\u200b\nit is bad,neg\n"))


def test_a_model_of_pairs_does_not_guess_that_the_text_comes_second(save):
    with pytest.raises(FileError, match="--text-pair"):
        labels(save("aspect,text,label\nthe pot,a good pot,pos\nthe lamp,a poor lamp,neg\n"), pair=True)


@pytest.mark.parametrize(
    ("task", "flags"),
    [
        ("classify", {"answers_from": "0"}),
        ("regress", {"not_relevant": 0.0}),
        ("regress", {"blank_labels": "none"}),
        ("rank", {"single_label": True}),
        ("choice", {"merge_labels": True}),
        ("qa", {"keep_labels": ("None",)}),
    ],
)
def test_a_flag_for_another_task_is_refused(save, task, flags):
    with pytest.raises(FileError, match=f"does not apply to {task}"):
        reader_of(task)(save(table_of("1")), Columns(**flags))


def test_the_model_settles_whether_there_are_several(save):
    assert labels(save("text,label\nso good,joy\n"), multi_label=True) == [("joy",)]
    with pytest.raises(FileError, match="line 1: has 2 labels"):
        labels(save(FORMS["JSON Lines"]), multi_label=False)
    with pytest.raises(FileError, match="line 3: the label 'anger' was not seen"):
        labels(save(FORMS["JSON Lines"]), known_labels=["joy", "surprise"])


def test_marks_for_each_class_are_not_the_classes_0_and_1(save):
    rows = [{"text": "a b", "labels": [0, 1, 1]}, {"text": "c d", "labels": [1, 0, 0]}]
    assert labels(save(rows)) == [("1", "2"), ("0",)]
    assert labels(save(table_of("[0, 1]", "[1, 0]"))) == [("1",), ("0",)]
    assert labels(save(table_of("[0, 1]", "[1]"))) == [("0", "1"), ("1",)]
    with pytest.raises(FileError, match="line 3: must list 3 marks"):
        labels(save(table_of("[0, 1, 1]", "[1, null, 0]")))


def test_a_named_label_is_not_taken_for_the_text_when_labels_are_not_read(save):
    path = save("avis,verdict\nthe soup was cold,not worth the trip\nwhat a view,go there at once\n", "a.csv")
    examples = read_examples(path, Columns(label="verdict"), labelled=False, pair=False)
    assert [(e.text, e.label) for e in examples] == [("the soup was cold", None), ("what a view", None)]


MARKS = "text,joy,anger,fear\nso good,1,0,0\nso bad,0,TRUE,1E+00\nso dull,0,0,0\n"


@pytest.mark.parametrize("flag", [None, "2-4", "joy, anger,4", "4-3,2"])
def test_a_column_for_each_class(save, flag):
    found = labels(save(MARKS), Columns(label=flag))
    assert list(map(set, found)) == [{"joy"}, {"anger", "fear"}, set()]


def test_the_model_or_a_flag_picks_among_columns_of_marks(save):
    path = save(MARKS)
    assert labels(path, Columns(label="joy")) == ["1", "0", "0"]
    assert labels(path, known_labels=["fear", "joy"], multi_label=True) == [("joy",), ("fear",), ()]
    assert len(labels(path, known_labels=["fear", "joy"], labelled=False)) == 3
    with pytest.raises(FileError, match="line 3: has 2 labels"):
        labels(path, known_labels=["anger", "fear", "joy"], multi_label=False)
    with pytest.raises(FileError, match=r"'joy' or 'quality' or 'fear'.*--label 2-4"):
        labels(save(MARKS.replace("anger", "quality")))
    assert labels(save(MARKS.replace("anger", "label"))) == ["0", "TRUE", "0"]


def test_a_faulty_mark_is_named_and_does_not_hide_its_class(save):
    with pytest.raises(FileError, match="line 14: 'anger' holds something other"):
        labels(save(MARKS + "so good,1,0,0\n" * 9 + "so odd,0,#N/A,0\n"))


def test_one_mark_in_every_row_is_one_label(save):
    path = save("text,joy,anger\nso good,x,\nso bad,,X\nwho knows,-1,-1\n")
    with pytest.raises(FileError, match=r"line 4: 'joy' holds something other.*--skip-label='-1'"):
        labels(path, Columns(label="2-3"))
    assert labels(path, Columns(label="2-3", skip_labels=("-1",))) == ["joy", "anger"]


def test_rows_are_skipped_only_when_asked_and_are_counted(save, caplog):
    path = save("text,label\nwho knows,\nso good,pos\nno idea,N/A\nso bad,neg\nso dull,neg\n")
    with pytest.raises(FileError, match=r"line 2: has no label.*--blank-labels skip"):
        labels(path)
    caplog.set_level("INFO")
    assert labels(path, Columns(skip_labels=("", "n/a")), limit=2) == ["pos", "neg"]
    assert "left out: 1 with a blank label, 1 by --skip-label" in caplog.text
    with pytest.raises(FileError, match="leaves none"):
        labels(path, Columns(skip_labels=("", "n/a", "pos", "neg")))
    with pytest.raises(FileError, match="line 3: ends before"):
        labels(save("text\tlabel\nso good\tpos\nhalf a line\nso bad\tneg\n"), Columns(skip_labels=("",)))


def test_a_first_word_is_the_label_only_if_something_says_so(save):
    path = save("pos a joy, truly\nneg dull and long\n" * 2)
    assert labels(path, Columns(label="1")) == labels(path, known_labels=["neg", "pos"]) == ["pos", "neg"] * 2
    assert labels(save("5 stars,a joy to watch\n1 star,dull and long\n" * 9))[:2] == ["5 stars", "1 star"]
    assert read_examples(save("5 stars from me\n" * 9), labelled=False)[0].text == "5 stars from me"
