from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import binomtest

from xlnet_ernie.finetuning.comparison import blocks_of, estimate

HEAD = SimpleNamespace(
    main_metric="accuracy", score_of=lambda _, outputs: outputs["right"].mean(), split_key=lambda row: row
)


def estimated(right, rows=None):
    rows = range(len(right)) if rows is None else rows
    return estimate(HEAD, rows, {"right": np.array(right, float)}, blocks_of(HEAD, rows))


def test_a_few_rows_that_are_all_right_prove_little():
    wilson = binomtest(10, 10).proportion_ci(method="wilson")
    assert estimated([1] * 10)[:3] == pytest.approx((1, wilson.low, 1), abs=1e-4)


def test_the_interval_covers_the_truth_and_repeats_do_not_narrow_it():
    draws = np.random.default_rng(0).random((300, 30)) < 0.8
    once = [estimated(right) for right in draws]
    assert np.mean([each.low <= 0.8 <= each.high for each in once]) > 0.92
    thrice = estimated(np.tile(draws[0], 3), [*range(30)] * 3)
    assert thrice[:3] == pytest.approx(once[0][:3])


def test_a_difference_has_the_paired_error():
    first, second = np.random.default_rng(0).random((2, 37)) < 0.7
    differences = first.astype(float) - second
    expected = differences.mean(), differences.std(ddof=1) / 37**0.5
    assert estimated(first).lead_over(estimated(second)) == pytest.approx(expected)
