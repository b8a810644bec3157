import csv
import io
import json

import pytest

from xlnet_ernie.data.kept import KEPT
from xlnet_ernie.data.readers import READERS
from xlnet_ernie.data.tables.formulas import restored
from xlnet_ernie.report.answers import CsvAnswers, JsonAnswers
from xlnet_ernie.report.spreadsheet import csv_lines

FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\tx", "\rx", " =1", "＝1", "'=1", "-", "-inf", "-1\n"]
HARMLESS = ["-0.5", "+3", "-1e-07", "007", "'tis", "a=b", "好评", ""]
TEXTS = ['-5 degrees, in "Paris"\nand snow', "=房间很小; Paris"]
LABELS = ["-x", "差评, 很"]
TRUST = {"confidence": 0.75, "familiarity": -0.5, "known": True, "probabilities": [0.75, 0.25]}
TRUST |= {"top_labels": LABELS, "top_probabilities": [0.75, 0.25], "truncated": False}


def cells(text):
    return list(csv.reader(io.StringIO(text.removeprefix("\ufeff"), newline="")))


def numbered(rows):
    return [{"row": number, **row} for number, row in enumerate(rows, 2)]


@pytest.fixture
def read_back(tmp_path):
    def read(task, rows, answers, labels=(), **known):
        rows = [row | {KEPT: {"id": "007", "label": "old"}} for row in numbered(rows)]
        inputs = [name for name in rows[0] if name not in ("row", KEPT)]
        path = tmp_path / "answers.csv"
        path.write_bytes(CsvAnswers(inputs, labels).text(rows, answers).encode())
        return READERS[task](path, **known).rows

    return read


def test_formulas_are_defused_and_numbers_are_not():
    (written,) = cells(csv_lines([[*FORMULAS, *HARMLESS, -0.5, None]]))
    assert written == [*(f"'{cell}" for cell in FORMULAS), *HARMLESS, "-0.5", ""]
    assert list(map(restored, written[:-2])) == FORMULAS + HARMLESS


def test_a_classifiers_table_has_one_header_with_its_classes():
    writer = CsvAnswers(["text"], LABELS)
    rows = numbered([{"text": "a", KEPT: {"=id": "007", "Label": "x", "text": " a"}}])
    text = "".join(writer.text(rows, [{"label": "-x", **TRUST}]) for _ in range(2))
    header, first, second = cells(text)
    assert text.rfind("\ufeff") == 0 and first == second
    assert list(zip(header, first, strict=True)) == [
        *[("row", "2"), ("'=id", "007"), ("input_Label", "x"), ("text", " a"), ("label", "'-x")],
        *[("confidence", "0.75"), ("known", "true"), ("familiarity", "-0.5")],
        *[("top_labels", "'-x; 差评, 很"), ("truncated", "false")],
        *[("probability_-x", "0.75"), ("probability_差评, 很", "0.25")],
    ]


def test_a_kept_name_that_is_taken_loses_nothing():
    rows = numbered([{"text": "a", KEPT: {"label": 1, "input_label": 2, "row": 3, "text": 4}}])
    kept = {"row": 2, "input_input_label": 1, "input_label": 2, "input_row": 3}
    assert json.loads(JsonAnswers().text(rows, [{"label": "b"}])) == kept | {"text": 4, "label": "b"}
    assert cells(CsvAnswers(["text"], ()).text(rows, [{"label": "b"}])) == [
        [*kept, "input_text", "text", "label"],
        ["2", "1", "2", "3", "4", "a", "b"],
    ]


@pytest.mark.parametrize("known", [None, LABELS])
def test_classes_read_back(read_back, known):
    rows = [{"text": text} for text in TEXTS]
    found = read_back("classify", rows, [{"label": x, **TRUST} for x in LABELS], LABELS, known_labels=known)
    assert [(row.text, row.label) for row in found] == list(zip(TEXTS, LABELS, strict=True))
    answers = [{"label": "-x", "labels": x, "count": len(x), "selected": [], **TRUST} for x in (LABELS, [])]
    found = read_back("classify", rows, answers, LABELS, known_labels=known)
    assert [row.label for row in found] == [tuple(LABELS), ()]


def test_scores_and_choices_read_back(read_back):
    pairs = [{"text": "a query", "text_pair": text} for text in TEXTS]
    for task in ("regress", "rank"):
        found = read_back(task, pairs, [{"score": -1e-7}, {"score": 2.0}])
        assert [(row.text_pair, row.label) for row in found] == [(TEXTS[0], -1e-7), (TEXTS[1], 2)]
    rows = [{"text": text, "choices": ("=a", "b, c", "的")} for text in TEXTS]
    found = read_back("choice", rows, [{"choice": x, "probabilities": [0.5, 0.25, 0.25]} for x in (0, 2)])
    assert [(row.choices, row.label) for row in found] == [(rows[0]["choices"], x) for x in (0, 2)]


def test_offsets_read_back_unmoved(read_back, caplog):
    spans = [(text.index("Paris"), text.index("Paris") + 5) for text in TEXTS]
    entity = {"count": 1, "labels": ["LOC"], "texts": ["Paris"], "scores": [0.5]}
    answers = [entity | {"starts": [start], "ends": [end]} for start, end in spans]
    found = read_back("tag", [{"text": text} for text in TEXTS], answers, ["LOC"])
    assert [(x.start, x.end, x.label) for row in found for x in row.entities] == [(*x, "LOC") for x in spans]
    answers = [{"answer": "Paris", "start": start, "end": end, "score": 0.5} for start, end in spans]
    found = read_back("qa", [{"question": "Where?", "context": text} for text in TEXTS], answers)
    assert [row.answers[0].start for row in found] == [start for start, _ in spans]
    assert not caplog.records


def test_other_tables_keep_their_apostrophes(tmp_path):
    (path := tmp_path / "tweets.csv").write_text("id,text,label\n1,'@ada said' so,a\n2,no way,b\n")
    assert READERS["classify"](path).rows[0].text == "'@ada said' so"
