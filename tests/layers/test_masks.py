from itertools import product

import numpy as np
import pytest

from tests.models.reference import order_allows
from tests.models.toy import B, M, Q
from xlnet_ernie.layers import permutation_mask
from xlnet_ernie.layers.masks import causal_mask


def test_the_permutation_mask_is_xlnets_query_mask():
    # Kinds (ordinary, target, target, functional, ordinary, target) in the order (4, 3, 0, 2, 5, 1).
    mask = permutation_mask(np.array([[-1, 3, 0, 2, -1, 1]]))[0]
    seen = [np.flatnonzero(row).tolist() for row in mask]
    assert seen == [[0, 4], [0, 2, 3, 4, 5], [0, 4], [0, 2, 4, 5], [0, 4], [0, 2, 4]]


@pytest.mark.parametrize("reuse_len", [0, 1, 4, Q])
def test_the_permutation_mask_equals_a_double_loop(reuse_len, rng):
    ranks = np.array([np.maximum(rng.permutation(Q) - 2 * row, -1) for row in range(B)])
    mask = np.asarray(permutation_mask(ranks, reuse_len))
    for row, i, j in product(range(B), range(Q), range(Q)):
        assert mask[row, i, j] == order_allows(ranks[row], i, j, reuse_len), (row, i, j)


@pytest.mark.parametrize("memory", [0, M])
def test_a_causal_row_ends_at_itself_and_with_same_length_starts_a_memory_before(memory):
    plain, same_length = (np.asarray(causal_mask(Q, memory + Q, flag)) for flag in (False, True))
    for i in range(Q):
        assert np.flatnonzero(plain[i]).tolist() == list(range(memory + i + 1))
        assert np.flatnonzero(same_length[i]).tolist() == list(range(i, memory + i + 1))
