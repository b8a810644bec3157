"""The models here are tables of answers, so that every figure can be worked out by hand."""

import csv
import io
import json
import weakref

import numpy as np
import pytest
from scipy import stats

from tests.data.forms import as_json_lines
from xlnet_ernie.checkpoints.checkpoint import HeadRecord
from xlnet_ernie.evaluating import chosen, comparing
from xlnet_ernie.evaluating.differences import of_answers, of_queries
from xlnet_ernie.evaluating.exported import judge


class Table:
    def __init__(self, record, outputs):
        self.task, self.labels, self.outputs_for = record.task, record.labels, lambda _: outputs
        self.itself = self  # as a Keras model, which only the collector frees


def record(task, **settings):
    return HeadRecord(task=task, max_length=16, **settings)


def classifier(labels, answers):
    probabilities = np.array([[0.1 + 0.6 * (label == x) for label in labels] for x in answers])
    outputs = {"label": np.array(list(answers), object), "confidence": probabilities.max(1)}
    return record("classify", labels=tuple(labels)), outputs | {"probabilities": probabilities}


@pytest.fixture
def compare(cli, tmp_path, monkeypatch):
    def run(first, second, rows, *flags, status=0):
        models, alive = {"first": first, "second": second}, weakref.WeakSet()

        class Chosen:
            def __init__(self, name, head, tasks):
                self.name, self.tasks = name, ()

            def describe(self):
                return models[self.name][0], False

            def load(self):
                assert not alive
                alive.add(model := Table(*models[self.name]))
                return model

        monkeypatch.setattr(chosen, "Chosen", Chosen)
        (tmp_path / "rows.jsonl").write_text(as_json_lines(rows))
        printed = cli("compare", "first", "second", tmp_path / "rows.jsonl", *flags, status=status)
        return json.loads(printed) if "--json" in flags else printed

    return run


def labelled(labels):
    return [{"text": f"=text\x1b {number}", "label": label} for number, label in enumerate(labels)]


def kinds(found):
    return [(x["row"], x["change"], x["first"], x["second"]) for x in found["changes"]]


@pytest.mark.usefixtures("untraced")
def test_labels_are_matched_by_name_and_new_classes_hide_no_loss(compare):
    given = classifier("ab", "aabaaaab"), classifier("cba", "abbbccca"), labelled("aabbcccc")
    found = compare(*given, "--json")
    assert [found[key] for key in ("first", "second", "difference")] == [3 / 8, 6 / 8, 3 / 8]
    assert (found["added_labels"], found["lost_labels"], found["regressed"]) == (["c"], [], None)
    assert [found["shared"][key] for key in ("first", "second", "rows")] == [3 / 4, 3 / 4, 4]
    assert found["classes"]["c"]["difference"] == pytest.approx(6 / 7)
    assert sorted(kinds(found)) == [
        (2, "broken", "a", "b"),
        (4, "fixed", "a", "b"),
        *((row, "fixed", "a", "c") for row in (5, 6, 7)),
        (8, "changed", "b", "a"),
    ]
    assert (found["broken"], found["fixed"], found["changed"]) == (1, 4, 1)

    worse = given[0], classifier("cba", "abbacccc"), given[2]
    assert "fell by 0.2500 on the labels that both have" in compare(*worse, "--max-drop", 0.2, status=3)
    printed = compare(*worse, "--max-drop", 0.25)
    assert (
        "broken, row 2: a -> b" in printed and "Only the second has: c" in printed and "\x1b" not in printed
    )
    table = list(csv.DictReader(io.StringIO(compare(*worse, "--csv").removeprefix("\ufeff"))))
    assert len(table) == 5 and (table[0]["row"], table[0]["text"]) == ("2", "'=text\x1b 1")


@pytest.mark.usefixtures("untraced")
def test_entities_are_compared_by_type(compare):
    def tagger(*labels):
        outputs = {"labels": np.array([labels, labels], object), "count": np.array([len(labels), 0])}
        spans = {"starts": np.array([[0, 2]] * 2), "ends": np.array([[1, 3]] * 2)}
        return record("tag", labels=labels), outputs | {key: x[:, : len(labels)] for key, x in spans.items()}

    entities = [{"start": 0, "end": 1, "label": "X"}, {"start": 2, "end": 3, "label": "Y"}]
    rows = [{"text": "a b", "entities": entities}, {"text": "c", "entities": entities[:1]}]
    found = compare(tagger("X"), tagger("X", "Y"), rows, "--json")
    assert (found["first"], found["second"]) == pytest.approx((2 / 4, 4 / 5))
    assert {label: x["difference"] for label, x in found["classes"].items()} == {"X": 0, "Y": 1}
    assert kinds(found) == [(1, "fixed", "a (X, at 0)", "a (X, at 0), b (Y, at 2)")]
    assert (found["shared"]["first"], found["shared"]["second"]) == pytest.approx((2 / 3, 2 / 3))

    # The old entity is lost in a row that also has a new one.
    rows = [{"text": "a b", "entities": [entities[0] | {"label": "Y"}, entities[1] | {"label": "X"}]}] * 2
    forgetful = record("tag", labels=("X", "Y")), tagger("Y")[1]
    before = (
        record("tag", labels=("X",)),
        tagger("X")[1] | {"starts": np.full((2, 1), 2), "ends": np.full((2, 1), 3)},
    )
    found = compare(before, forgetful, rows, "--json")
    assert (found["difference"], found["shared"]["difference"]) == pytest.approx((0, -2 / 3))


@pytest.mark.usefixtures("untraced")
def test_a_regressor_lists_large_moves_and_fails_on_nan(compare):
    def regressor(*scores):
        return record("regress"), {"score": np.array(scores)}

    first, rows = regressor(0.0, 1.0, 3.0, 3.0), labelled([0.0, 1.0, 2.0, 3.0])
    found = compare(first, regressor(0.01, 1.5, 2.0, 3.0), rows, "--json")
    assert kinds(found) == [(2, "broken", "1", "1.5"), (3, "fixed", "3", "2")]
    assert compare(first, regressor(*[np.nan] * 4), rows, "--json")["difference"] is None
    compare(first, regressor(*[np.nan] * 4), rows, "--max-drop", 1, status=3)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (record("regress"), "first is for classify, and second for regress"),
        (None, "second for embedding alone"),
        (record("classify", labels=("a", "b"), pair=True), "second reads pairs"),
        (record("classify", labels=("a", "b"), options={"multi_label": True}), "several labels"),
        (record("classify", labels=("x", "y")), "has none of them"),
    ],
)
def test_unlike_models_are_refused(second, message, compare):
    assert message in compare(classifier("ab", "ab"), (second, {}), labelled("ab"), status=2)


def test_the_interval_is_paired_and_a_few_rows_prove_little():
    head, labels = judge(record("classify", labels=("a", "b")), ()), "a" * 83
    answers = np.random.default_rng(0).choice(["a", "b"], (2, 83), p=[0.7, 0.3])
    outputs, right = [classifier("ab", own)[1] for own in answers], (answers == "a").astype(float)
    found = of_answers([head, head], labelled(labels), outputs)
    reach = stats.t.ppf(0.975, 82) * np.hypot(stats.sem(right[1] - right[0]), 1 / 83)
    assert found.interval == pytest.approx(np.mean(right[1] - right[0]) + np.array([-reach, reach]))
    assert of_queries(*right).interval == pytest.approx(found.interval)
    assert of_queries(np.zeros(3), np.ones(3)).interval[0] < 0
    assert of_queries(np.zeros(1), np.ones(1)).interval is None


def test_a_ranker_is_resampled_by_query():
    head, rng = judge(record("rank", pair=True), ()), np.random.default_rng(0)
    rows = [{"text": f"q{n % 11}", "text_pair": f"d{n}", "label": float(n < 11)} for n in range(55)]
    scores = rng.random((2, 5, 11))
    ndcg = 1 / np.log2(2 + (scores > scores[:, :1]).sum(axis=1))
    outputs = [{"score": own.ravel()} for own in scores]
    assert of_answers([head, head], rows, outputs).interval == pytest.approx(of_queries(*ndcg).interval)
    broken = [x.row - 1 for x, _ in comparing._changes([head, head], rows, outputs) if x.change == "broken"]
    assert broken and broken == np.flatnonzero((ndcg[0] == 1) & (ndcg[1] < 1)).tolist()


def test_two_versions_of_an_export_are_compared(versions, cli, tmp_path):
    (data := tmp_path / "rows.jsonl").write_text(as_json_lines(labelled("bbc")))
    found = json.loads(cli("compare", versions / "9", versions, data, "--json", "--max-drop", 1))
    assert found["models"] == [str(versions / "9"), str(versions / "10")] and found["regressed"] is False
    assert found["metrics"]["first"]["ece"] != found["metrics"]["second"]["ece"]
    heads = ("--head", "classify", "--head", "mood")
    assert f"{versions / '10'} has no head" in cli(
        "compare", versions / "9", versions, data, *heads, status=2
    )
