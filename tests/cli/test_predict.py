import csv
import io
import json
from functools import cache

import pytest

import xlnet_ernie as xe
from tests.data.forms import as_csv, as_json_lines
from tests.finetuning.small import untrained
from xlnet_ernie.finetuning import model as task_models


@pytest.fixture(autouse=True)
def traced_once(monkeypatch):
    monkeypatch.setattr(task_models, "load_model", cache(task_models.load_model))


def test_each_answer_has_its_row(cli, tmp_path):
    model, table = tmp_path / "model", tmp_path / "survey.csv"
    xe.TextEncoder.from_pretrained(untrained("ernie")).save_pretrained(model)
    table.write_text('Q3. What did you think?\n"the\nriver"\n\nthe stone\n')
    assert "--header 1" in cli("predict", model, table, status=2)
    answers = list(map(json.loads, cli("predict", model, table, "--header", 1).splitlines()))
    assert [answer["row"] for answer in answers] == [2, 3, 4]
    typed = cli("predict", model, stdin="the river\n\n" * 130).splitlines()  # more than one batch
    assert [json.loads(line)["row"] for line in typed] == list(range(1, 261))


def test_kept_cells_stay_with_their_answers(cli, tmp_path):
    model, table = tmp_path / "model", tmp_path / "new.csv"
    xe.TextClassifier.from_pretrained(untrained("ernie"), ["好", "=bad"]).save_pretrained(model)
    rows = [(f"{n:04}", f"the {'river' if n % 3 else 'stone'}", f"old {n}") for n in range(300)]
    table.write_text(as_csv([("id", "review", "label"), *rows]))
    printed = cli("predict", model, table, "--keep", "id", "--keep", 3, "--csv")
    found = list(csv.DictReader(io.StringIO(printed.removeprefix("\ufeff"))))
    assert [(row["id"], row["text"], row["input_label"]) for row in found] == rows
    lines = as_json_lines({"text": text, "id": number} for number, text, _ in rows)
    answers = map(json.loads, cli("predict", model, "--keep", "id", stdin=lines).splitlines())
    for row, answer in zip(found, answers, strict=True):
        assert (row["id"], row["label"].lstrip("'")) == (answer["id"], answer["label"])
        assert float(row["probability_=bad"]) == pytest.approx(answer["probabilities"][1], abs=1e-5)
