from itertools import permutations

import numpy as np
import pytest
from sklearn.metrics import ndcg_score

import xlnet_ernie as xe
from tests.finetuning.small import untrained
from xlnet_ernie.finetuning.tasks.rank import query_metrics


def test_tied_scores_give_the_mean_over_every_order():
    rng = np.random.default_rng(0)
    for _ in range(30):
        labels, scores = rng.permutation([2, *rng.integers(3, size=2), 0, 0]), rng.integers(3, size=5)
        plain = []
        for order in permutations(range(5)):
            ranks = np.flatnonzero(labels[sorted(order, key=lambda index: -scores[index])]) + 1
            plain.append((1 / ranks[0], np.mean(np.arange(1, len(ranks) + 1) / ranks)))
        expected = [*np.mean(plain, axis=0), ndcg_score([labels], [scores])]
        assert list(query_metrics(labels, scores).values()) == pytest.approx(expected)


def test_a_query_without_a_positive_is_counted_and_not_scored():
    table = [("a", 0, 0.9), ("b", 0, 0.5), ("c", 1, 0.1), ("a", 1, 0.2), ("b", -1, 0.7)]
    rows = [{"text": query, "text_pair": str(score), "label": label} for query, label, score in table]
    model, outputs = xe.Ranker.from_pretrained(untrained("ernie")), {"score": np.array([x[2] for x in table])}
    metrics = model.head.metrics_of(rows, outputs)
    assert [metrics[key] for key in ("mrr", "map", "queries", "queries_without_positive")] == [
        0.75,
        0.75,
        3,
        1,
    ]
    assert [mistake[:3] for mistake in model.head.mistakes_of(rows, outputs)] == [("a", "0.2", "0.9")]


def test_grades_are_learnt_as_fractions_of_the_highest():
    model = xe.Ranker.from_pretrained(untrained("ernie"))
    batches = model.dataset(["q"] * 4, [1, -1, 4, 0], text_pairs=list("abcd"), shuffle=False)
    assert next(iter(batches))[1].numpy().tolist() == [[0.25], [0], [1], [0]]
