import numpy as np
import pytest

from xlnet_ernie.layers.randomness import Dropout

SHAPE = (5, 7, 61, 509)


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_each_element_is_dropped_at_the_rate_and_apart_from_the_others(rate):
    layer, ones = Dropout(rate, seed=0), np.ones(SHAPE, "float32")
    first, second = (np.asarray(layer(ones, training=True)).reshape(-1, SHAPE[-1]) for _ in range(2))
    np.testing.assert_allclose(np.unique(first), [0, 1 / (1 - rate)], rtol=1e-6)

    # Each statistic below is standard normal for independent draws.
    x, later = (((mask == 0) - rate) / np.sqrt(rate * (1 - rate)) for mask in (first, second))
    rectangles = x[1:, 1:] * x[:-1, 1:] * x[1:, :-1] * x[:-1, :-1]
    for values in (x, x * later, x[1:] * x[:-1], x[:, 1:] * x[:, :-1], rectangles):
        assert abs(values.sum() / np.sqrt(values.size)) < 4
    columns = (x.T @ x / np.sqrt(len(x)))[np.triu_indices(SHAPE[-1], 1)]
    for values in (x.sum(0) / np.sqrt(len(x)), x.sum(1) / np.sqrt(SHAPE[-1]), columns):
        assert values.std() == pytest.approx(1, abs=0.12) and np.abs(values).max() < 6.5


def test_a_seed_gives_the_same_masks_and_inference_drops_nothing():
    values = np.random.default_rng(0).normal(size=(3, 4, 5)).astype("float32")
    np.testing.assert_array_equal(*(Dropout(0.3, seed=1)(values, training=True) for _ in range(2)))
    np.testing.assert_array_equal(Dropout(0.3)(values), values)
