import numpy as np
import pytest
from scipy.special import softmax

from xlnet_ernie.finetuning.tasks.classify.confidence import Familiarity, fit_temperature, lower_bound
from xlnet_ernie.finetuning.tasks.classify.scoring import calibration_error, coverage


def test_the_temperature_undoes_a_known_one():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(3000, 7)) * 3
    members = rng.multinomial(1, softmax(logits, axis=1))
    assert fit_temperature(logits * 2.5, members, np.ones(3000), False) == pytest.approx(2.5, rel=0.08)


def test_ten_right_answers_do_not_make_it_certain():
    logits = np.tile([9.0, 0], (10, 1))
    temperature = fit_temperature(logits, np.tile([1, 0], (10, 1)), np.ones(10), False)
    assert 0.85 < softmax(logits[0] / temperature)[0] < 0.99


@pytest.mark.parametrize("rows", [10, 39, 154])
def test_the_threshold_keeps_95_percent_of_further_texts(rows):
    draws = np.random.default_rng(0).lognormal(-1, 0.4, size=(400, rows + 200))
    kept = [np.mean(values[rows:] >= lower_bound(values[:rows])) for values in draws]
    assert np.mean(kept) == pytest.approx(0.95, abs=0.01)


def test_familiarity_is_its_formula():
    rng = np.random.default_rng(0)
    states, classes = rng.normal(size=(23, 5)) + 9, np.arange(23) % 3
    others, confidence = (rng.normal(size=(7, 5)) * 2 + 9).astype("float32"), rng.random(7)
    means = [states[classes == each].mean(axis=0) for each in range(3)]
    distances = np.array([min(np.sum((other - mean) ** 2) for mean in means) for other in others])
    expected = np.exp(-distances / states.var(axis=0).sum()) * confidence**0.25
    stored = Familiarity.stored_in(Familiarity.of(states, np.eye(3)[classes]).stored())
    np.testing.assert_allclose(stored(others, confidence), expected, rtol=1e-4)


def test_calibration_error_and_coverage_by_hand():
    confidence, right = np.array([0.9, 0.9, 0.5, 0.5]), np.array([True, True, False, True])
    assert calibration_error(confidence, right) == pytest.approx(0.05)
    assert coverage(confidence, right) == [(0.5, 1.0, 0.9), (1.0, 0.75, 0.5)]
