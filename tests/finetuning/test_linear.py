import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

from xlnet_ernie.finetuning.linear import logistic, ridge

RNG = np.random.default_rng(0)
STATES = RNG.normal(size=(41, 7)) * 3 + 2
CLASSES = RNG.integers(5, size=41)


def reference(classes, columns, weights=None):
    standard = (STATES - STATES.mean(axis=0)) / np.sqrt(STATES.var(axis=0).sum())
    model = LogisticRegression(C=30 / (41 / columns) ** 0.5, tol=1e-9, max_iter=1000)
    return model.fit(standard, classes, weights).predict_proba(standard)


def test_logistic_regression_is_scikit_learns():
    weights = RNG.uniform(0.5, 2, 41)
    found = softmax(logistic(STATES, np.eye(5)[CLASSES], True, weights)(STATES), axis=1)
    np.testing.assert_allclose(found, reference(CLASSES, 5, weights / weights.mean()), atol=1e-3)
    alone = expit(logistic(STATES, (CLASSES < 2)[:, None], False)(STATES))
    np.testing.assert_allclose(alone[:, 0], reference(CLASSES < 2, 2)[:, 1], atol=1e-3)


def test_a_class_with_no_rows_is_never_predicted():
    logits = logistic(STATES, np.eye(6)[CLASSES], True)(STATES)
    assert np.isfinite(logits).all() and softmax(logits, axis=1)[:, 5].max() < 0.01


def test_states_that_hardly_differ_do_not_get_huge_weights():
    assert np.abs(logistic(STATES * 1e-6 + 1, np.eye(5)[CLASSES], True).kernel).max() < 1e-2


def test_ridge_recovers_a_line():
    targets = STATES @ RNG.normal(size=(7, 1)) + 4
    assert ridge(STATES, targets)(STATES) == pytest.approx(targets, abs=0.25 * targets.std())
