import numpy as np
import pytest
import tensorflow as tf

from xlnet_ernie.finetuning.self_training import mixture, propagated, soft_targets, with_tokens_dropped
from xlnet_ernie.text.tokenizer import SpecialIds


@pytest.mark.parametrize("seed", range(3))
def test_neighbours_correct_wrong_labels(seed):
    rng = np.random.default_rng(seed)
    true = rng.integers(3, size=200)
    states = rng.normal(size=(3, 11))[true] + 0.3 * rng.normal(size=(200, 11))
    guessed = np.where(rng.random(200) < 0.3, rng.integers(3, size=200), true)
    spread = propagated(states, np.eye(3)[guessed] * 0.7 + 0.1, np.ones(200))
    np.testing.assert_allclose(spread.sum(axis=1), 1)
    assert (guessed == true).mean() < 0.9 and (spread.argmax(axis=1) == true).mean() > 0.98


def test_targets_weigh_sure_rows_more_and_help_a_class_that_is_under_its_prior():
    probabilities = np.array([[0.99, 0.01], [0.9, 0.1], [0.55, 0.45]])
    targets = soft_targets(probabilities, np.array([0.5, 0.5]))
    assert list(targets.argmax(axis=1)) == [0, 0, 1]
    assert targets[0].sum() > targets[1].sum() > targets[2].sum()
    assert soft_targets(probabilities, probabilities.mean(axis=0))[2].argmax() == 0


def test_labelled_rows_are_a_fifth_of_the_mixture():
    numbers = mixture(50, 1000)
    assert np.mean(numbers < 50) == 0.2 and set(numbers) == set(range(1050))


def test_dropping_spares_special_tokens_and_repeats():
    special = SpecialIds(*range(len(SpecialIds._fields)))
    ids = np.random.default_rng(0).integers(40, size=(30, 70), dtype="int32")
    inputs = {"token_ids": tf.constant(ids), "padding_mask": tf.sequence_mask([60] * 30, 70)}
    first, again, other = (
        with_tokens_dropped(inputs, 0.3, special, x)["padding_mask"].numpy() for x in (1, 1, 2)
    )
    is_special = np.isin(ids[:, :60], [special.cls, special.sep])
    assert first[:, :60][is_special].all() and not first[:, 60:].any()
    assert first[:, :60][~is_special].mean() == pytest.approx(0.7, abs=0.04)
    assert (first == again).all() and (first != other).any()
