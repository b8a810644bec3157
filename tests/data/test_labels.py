import pytest

from tests.data.forms import as_csv, resaved
from xlnet_ernie.data.examples import Columns, read_examples
from xlnet_ernie.errors import FileError

ROWS = [("so good and so new", ["joy", "surprise"]), ("not a word", []), ("这家酒店很差", ["anger"])]
EXPECTED = [tuple(labels) for _, labels in ROWS]
FORMS = resaved(["text", "labels"], ROWS)
JOINED = as_csv([("text", "label"), *((text, "; ".join(labels)) for text, labels in ROWS)])


def labels(path, *columns, **options):
    return [example.label for example in read_examples(path, *columns, **options)]


@pytest.mark.parametrize("form", FORMS)
def test_lists_make_a_file_multi_label(save, form):
    assert labels(save(FORMS[form])) == EXPECTED


def test_a_separator_splits_cells(save, caplog):
    assert labels(save(JOINED), Columns(label_separator=";")) == EXPECTED
    assert "line 3: an empty cell is read as having no labels" in caplog.text


def test_a_forgotten_separator_is_pointed_out(save, caplog):
    path = save("text,label\nso good,a|b\nso bad,a\nso dull,b\n")
    assert labels(path) == ["a|b", "a", "b"]
    assert "--label-separator '|'" in caplog.text
    with pytest.raises(FileError, match=r"line 2: .*--label-separator"):
        labels(path, known_labels=["a", "b"], multi_label=True)


def test_the_model_settles_whether_there_are_several(save):
    assert labels(save("text,label\nso good,joy\n"), multi_label=True) == [("joy",)]
    with pytest.raises(FileError, match="holds lists"):
        labels(save(FORMS["JSON Lines"]), multi_label=False)
    with pytest.raises(FileError, match="line 3: the label 'anger' was not seen"):
        labels(save(FORMS["JSON Lines"]), known_labels=["joy", "surprise"])


def test_marks_for_each_class_are_not_the_classes_0_and_1(save):
    rows = [{"text": "a b", "labels": [0, 1, 1]}, {"text": "c d", "labels": [1, 0, 0]}]
    assert labels(save(rows)) == [("1", "2"), ("0",)]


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
    with pytest.raises(FileError, match="line 3: marks several classes"):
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
    with pytest.raises(FileError, match=r"line 2: has no label.*--skip-label=\'\'"):
        labels(path)
    assert labels(path, Columns(skip_labels=("", "n/a")), limit=2) == ["pos", "neg"]
    assert "line 2: a row is left out, as --skip-label asks (rows like this: 2)" in caplog.text
    with pytest.raises(FileError, match="leaves none"):
        labels(path, Columns(skip_labels=("", "n/a", "pos", "neg")))
    with pytest.raises(FileError, match="line 3: ends before"):
        labels(save("text\tlabel\nso good\tpos\nhalf a line\nso bad\tneg\n"), Columns(skip_labels=("",)))


def test_a_first_word_is_the_label_only_if_something_says_so(save):
    path = save("pos a joy, truly\nneg dull and long\n" * 2)
    assert labels(path, Columns(label="1")) == labels(path, known_labels=["neg", "pos"]) == ["pos", "neg"] * 2
    assert labels(save("5 stars,a joy to watch\n1 star,dull and long\n" * 9))[:2] == ["5 stars", "1 star"]
    assert read_examples(save("5 stars from me\n" * 9), labelled=False)[0].text == "5 stars from me"
