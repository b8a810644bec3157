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
