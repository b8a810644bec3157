from itertools import product

import numpy as np
import pytest

from tests.models import reference, toy
from tests.models.toy import B, D, M, N, P, Q, assert_close, floats
from xlnet_ernie.errors import UserError
from xlnet_ernie.layers import Attention, RelativeAttention, View, distance_table
from xlnet_ernie.layers.relative_attention import relative_gather, relative_shift

K = M + Q


def by_double_loop(scores, positions, memory):
    """The columns of `scores` are the distances from K downwards."""
    length = (scores.shape[-1] - memory) // 2
    distances = list(range(memory + length, -length, -1))
    result = np.zeros((*scores.shape[:3], memory + length), "float32")
    for row, slot, j in product(range(B), range(scores.shape[2]), range(memory + length)):
        result[row, :, slot, j] = scores[row, :, slot, distances.index(memory + positions[row][slot] - j)]
    return result


@pytest.mark.parametrize(("length", "memory"), [(Q, M), (Q, 0), (2, 13), (1, M), (1, 0)])
def test_the_relative_shift_and_gather_equal_a_double_loop(length, memory, rng):
    keys = memory + length
    scores = floats(rng, B, N, length, keys + length)
    expected = by_double_loop(scores, [range(length)] * B, memory)
    np.testing.assert_array_equal(relative_shift(scores, keys), expected)

    scores, positions = floats(rng, B, N, P, keys + length), rng.integers(length, size=(B, P), dtype="int32")
    expected = by_double_loop(scores, positions, memory)
    np.testing.assert_array_equal(relative_gather(scores, positions, keys), expected)


@pytest.mark.parametrize("clamp_len", [None, 3])
def test_the_distance_table_runs_downwards_with_sines_then_cosines(clamp_len):
    limit = clamp_len or K
    expected = [reference.sinusoid(np.clip(distance, -limit, limit), D) for distance in range(K, -Q, -1)]
    assert_close(distance_table(Q, K, D, clamp_len), expected)


@pytest.mark.parametrize("kind", [Attention, RelativeAttention])
def test_attention_equals_a_loop_under_any_mask(kind, rng):
    layer = toy.randomize(kind(D, N))
    states, context = floats(rng, B, Q + P, D), floats(rng, B, K, D)
    mask, other_segment = rng.random((2, B, Q + P, K)) < 0.5
    mask[0, 2] = mask[1, -1] = False
    positions, backward = rng.integers(Q, size=(B, P), dtype="int32"), np.array([False, True, False])
    read = layer(states, context, View(mask, distance_table(Q, K, D), other_segment, positions, backward))

    weights, expected = reference.weights_of(layer), np.zeros((B, Q + P, D))
    for row, sign in enumerate(np.where(backward, -1, 1)):
        for slot, i in enumerate([*range(Q), *positions[row]]):
            seen = [
                (context[row, j], sign * (M + i - j), other_segment[row, slot, j])
                for j in np.flatnonzero(mask[row, slot])
            ]
            expected[row, slot] = reference.attend(weights, "", N, states[row, slot], seen)
    assert_close(read, expected)


@pytest.mark.parametrize("kind", [Attention, RelativeAttention])
def test_a_width_that_the_heads_cannot_share_is_refused(kind):
    with pytest.raises(UserError, match="a width of 10 cannot be split among 4 heads"):
        kind(10, 4)


def test_relative_attention_says_what_it_lacks(rng):
    with pytest.raises(UserError, match="even width"):
        RelativeAttention(9, 3)
    states = floats(rng, B, Q, D)
    with pytest.raises(UserError, match="distance_table"):
        RelativeAttention(D, N)(states, states, View(np.ones((B, 1, Q), bool)))
