"""Every task through finetune, evaluate, report and predict."""

import json
from functools import cache
from typing import NamedTuple

import pytest

import xlnet_ernie as xe
from tests.data.forms import as_csv, as_json_lines
from tests.finetuning.small import untrained
from tests.samples import labelled
from xlnet_ernie.finetuning import model as task_models

pytestmark = pytest.mark.slow

TEXTS, TOPICS = labelled(110)
ROWS = list(enumerate(zip(TEXTS, TOPICS, strict=True)))
KEYS = {"water": "river", "岩石": "stone", "season": "winter"}


class Case(NamedTuple):
    task: str
    content: str
    first: dict  # the first row, as the signature's inputs
    metrics: str
    outputs: str
    reading: tuple = ()  # flags that evaluate needs too
    training: tuple = ()


def qa_row(number, text, topic):
    answers = [{"text": KEYS[topic], "answer_start": text.index(KEYS[topic])}] * bool(number % 5)
    return {"question": "which", "context": f"{text} {number}", "answers": answers}


CASES = {
    "multi-label": Case(
        "classify",
        as_csv([("text", "label"), *((x, y + "|old" * (n % 2)) for n, (x, y) in ROWS)]),
        {"text": TEXTS[0]},
        "accuracy f1 mcc",
        "selected probabilities truncated",
        reading=("--label-separator", "|"),
        training=("--max-length", 6, "--max-windows", 2),
    ),
    "regress": Case(
        "regress",
        as_csv([("text", "score"), *((x, "?" if n == 5 else len(y)) for n, (x, y) in ROWS)]),
        {"text": TEXTS[0]},
        "pearson spearman",
        "score",
        reading=("--skip-label", "?"),
        training=("--layer-decay", 0.8),
    ),
    "rank": Case(
        "rank",
        as_csv([("query", "passage", "label"), *((f"a {n // 2}", x, n % 2) for n, (x, _) in ROWS)]),
        {"text": "a 0", "text_pair": TEXTS[0]},
        "mrr map",
        "score",
    ),
    "tag": Case(
        "tag",
        "\n".join(
            "".join(f"{w} {f'B-{y}' if w == KEYS[y] else 'O'}\n" for w in x.split()) for _, (x, y) in ROWS
        ),
        {"text": TEXTS[0]},
        "f1",
        "labels starts ends scores count",
    ),
    "qa": Case(
        "qa",
        as_json_lines(qa_row(n, x, y) for n, (x, y) in ROWS),
        {"question": "which", "context": f"{TEXTS[0]} 0"},
        "exact_match f1",
        "answer start end score",
        training=("--max-length", 16),
    ),
    "choice": Case(
        "choice",
        as_json_lines(
            {"question": x, "choices": [KEYS[y], "the", "a"][: 2 + n % 2], "answer": "A"}
            for n, (x, y) in ROWS
        ),
        {"text": TEXTS[0], "choices": [KEYS[TOPICS[0]], "the"]},
        "accuracy",
        "choice probabilities",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_task_goes_from_a_file_to_its_predictions(cli, tmp_path, monkeypatch, name):
    monkeypatch.setattr(task_models, "load_model", cache(task_models.load_model))  # tracing it again is slow
    case, data, model = CASES[name], tmp_path / "data", tmp_path / "model"
    data.write_text(case.content, encoding="utf-8")
    xe.TextEncoder.from_pretrained(untrained("ernie")).save_pretrained(tmp_path / "start")
    start = ("--task", case.task, "--from", tmp_path / "start", "--out", model, "--epochs", 1)
    scores = json.loads(cli("finetune", data, *start, *case.reading, *case.training, "--json"))
    assert all(-1 <= scores[metric] <= 1 for metric in case.metrics.split())
    assert scores["rows"] == pytest.approx(len(ROWS) / 5, abs=4)  # those set aside
    again = json.loads(cli("evaluate", model, data, *case.reading, "--limit", 20, "--json"))
    assert (again.keys() - {"ece"}, again["rows"]) == (scores.keys(), 20)
    cli("report", model)
    assert f"Fine-tuned for {case.task}" in (model / "report.html").read_text(encoding="utf-8")

    lines = cli("predict", model, data).splitlines()
    typed, blank = cli("predict", model, stdin=f"{json.dumps(case.first)}\n\n").splitlines()
    first = json.loads(lines[0])
    assert len(lines) == len(ROWS) and first.keys() >= set(case.outputs.split())
    assert first.keys() == json.loads(blank).keys()
    first["row"] = 1  # on standard input, the line
    assert json.loads(typed) == {key: pytest.approx(value, abs=1e-5) for key, value in first.items()}

    data.write_text("text\nno label here\n")
    assert str(data) in cli("evaluate", model, data, status=2)
