import re

import pytest

from tests.data.layouts import cases
from xlnet_ernie.data.columns import Columns
from xlnet_ernie.data.readers import reader_of
from xlnet_ernie.errors import FileError

CASES = {count: cases(count) for count in (6, 120)}  # few rows show less of what a column holds


def plain(task, row):
    if task == "tag":
        return row.text, [(row.text[each.start : each.end], each.label) for each in row.entities]
    if task == "qa":
        return row.question, row.context, [(answer.text, answer.start) for answer in row.answers]
    if task == "choice":
        return row.text, row.choices, row.label
    return tuple(part for part in (row.text, row.text_pair, row.label) if part is not None)


@pytest.mark.parametrize("count", CASES)
@pytest.mark.parametrize("name", CASES[6])
def test_a_layout_is_read_rightly_or_names_the_flag_that_settles_it(save, tmp_path, caplog, name, count):
    task, _, content, rows, asks, flags = CASES[count][name]
    for file, text in (content if isinstance(content, dict) else {"": content}).items():
        save(text, f"{name}/{file}")
    if flags:
        try:
            reader_of(task)(tmp_path / name, Columns())
            said = caplog.text
        except FileError as error:
            said = str(error)
        assert re.search(asks, said)
    assert [plain(task, row) for row in reader_of(task)(tmp_path / name, flags or Columns()).rows] == rows


@pytest.mark.parametrize("name", [name for name, case in CASES[6].items() if isinstance(case.content, str)])
def test_a_trained_model_finds_the_same_rows_to_score_and_to_predict(save, name):
    task, _, content, rows, _, flags = CASES[6][name]
    path, columns, model = save(content, name), flags or Columns(), {}
    if task == "classify":
        several = isinstance(rows[0][-1], tuple)
        labels = sorted({label for *_, some in rows for label in (some if several else [some])})
        model = {"known_labels": labels, "pair": len(rows[0]) == 3, "multi_label": several}
    scored = reader_of(task)(path, columns, **model).rows
    assert [plain(task, row) for row in scored] == rows
    if not columns.skip_labels:
        asked = reader_of(task)(path, columns, labelled=False, **model).rows
        for part in ("text", "text_pair", "question", "context", "choices"):
            assert [getattr(row, part, None) for row in asked] == [getattr(row, part, None) for row in scored]


@pytest.mark.parametrize(
    ("name", "columns", "flag"),
    [
        ("drcd.json", Columns(skip_labels=("",)), "--skip-label"),
        ("swag.csv", Columns(skip_labels=("1",)), "--skip-label"),
        ("mit.bio", Columns(text_pair="1"), "--text-pair"),
        ("dbqa.tsv", Columns(label_separator=","), "--label-separator"),
    ],
)
def test_a_flag_is_never_ignored(save, name, columns, flag):
    case = CASES[6][name]
    with pytest.raises(FileError, match=f"{flag} does not apply"):
        reader_of(case.task)(save(case.content), columns)
