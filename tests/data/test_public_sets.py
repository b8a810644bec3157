"""The public sets for every task but classify, whose are in test_examples.py, and copies of them resaved."""

from functools import cache

import pytest

from tests.data.forms import resaved
from xlnet_ernie.data.columns import Columns
from xlnet_ernie.data.readers import reader_of

ROWS = {
    ("regress", "en/STS-B/train.tsv"): 5749,
    ("regress", "en/STS-B/dev.tsv"): 1500,
    ("rank", "en/WikiQA/WikiQA-train.txt"): 20_360,
    ("rank", "en/WikiQA/WikiQA-dev.txt"): 2733,
    ("rank", "en/WikiQA/WikiQA-dev.tsv"): 2733,
    ("rank", "en/WikiQA/WikiQA-test.tsv"): 6165,
    ("rank", "zh/qbqtc/dev.json"): 20_000,
    ("rank", "zh/qbqtc/test_public.json"): 5000,
    ("tag", "en/wnut17/wnut17train.conll"): 3394,
    ("tag", "en/wnut17/emerging.dev.conll"): 1009,
    ("tag", "en/wnut17/emerging.test.annotated"): 1287,
    ("tag", "zh/msra_ner/dev.tsv"): 2318,
    ("tag", "zh/msra_ner/test.tsv"): 4636,
    ("qa", "en/squad2-half-dev/dev-v2.0.json"): 6078,
    ("qa", "en/xquad/xquad.en.json"): 1190,
    ("qa", "zh/xquad/xquad.zh.json"): 1190,
    ("qa", "zh/cmrc2018/cmrc2018_dev.json"): 3219,
    ("qa", "zh/cmrc2018/cmrc2018_trial.json"): 1002,
    ("choice", "zh/c3/c3-m-train.json"): 6013,
    ("choice", "zh/c3/c3-m-dev.json"): 1991,
}
AS_TABLE = {  # a header, and a row's cells
    "regress": (["sentence1", "sentence2", "score"], lambda r: [r.text, r.text_pair, r.label]),
    "rank": (["query", "passage", "relevance"], lambda r: [r.text, r.text_pair, r.label]),
    "tag": (["text", "entities"], lambda r: [r.text, [[e.start, e.end, e.label] for e in r.entities]]),
    "qa": (
        ["question", "context", "answers", "answer_start"],
        lambda r: [r.question, r.context, [a.text for a in r.answers], [a.start for a in r.answers]],
    ),
    "choice": (["question", "options", "answer"], lambda r: [r.text, list(r.choices), "ABCD"[r.label]]),
}


@pytest.fixture(scope="module")
def rows_of(shared_data):
    return cache(lambda task, name: reader_of(task)(shared_data / name, Columns()).rows)


@pytest.mark.parametrize(("task", "name"), ROWS)
def test_the_published_count_is_read_with_no_flags(rows_of, task, name):
    assert len(rows_of(task, name)) == ROWS[task, name]


@pytest.mark.parametrize(("task", "name"), [key for key in ROWS if "dev" in key[1]])
def test_resaved_copies_give_the_same_records(rows_of, save, task, name):
    header, cells = AS_TABLE[task]
    rows = rows_of(task, name)[:100]
    for form, content in resaved(header, list(map(cells, rows))).items():
        # English has too few other characters to show that it is in GB18030.
        encoding = "gb18030" if "GB18030" in form and name.startswith("en/") else None
        assert reader_of(task)(save(content), Columns(encoding=encoding)).rows == rows, form


def test_an_entity_is_read_for_each_b_tag(rows_of, shared_data):
    for name, mark in [("en/wnut17/wnut17train.conll", "\tB-"), ("zh/msra_ner/dev.tsv", "B-")]:
        count = sum(len(row.entities) for row in rows_of("tag", name))
        assert count == (shared_data / name).read_text(encoding="utf-8").count(mark)


def test_every_answer_stands_at_its_offset(rows_of):
    assert sum(not row.answers for row in rows_of("qa", "en/squad2-half-dev/dev-v2.0.json")) == 3168
    answers = [
        (row.context, a) for row in rows_of("qa", "zh/cmrc2018/cmrc2018_dev.json") for a in row.answers
    ]
    assert len(answers) == 9657
    for context, answer in answers:
        assert (
            answer.text not in context
            if answer.start is None
            else context.startswith(answer.text, answer.start)
        )
