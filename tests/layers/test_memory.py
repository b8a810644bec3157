import numpy as np
import pytest

from tests.models.toy import B, D, L, M, floats
from xlnet_ernie.errors import UserError
from xlnet_ernie.layers import RecurrentMemory


def test_memory_holds_each_rows_latest_real_tokens_after_empty_slots(rng):
    layer, memory, history = RecurrentMemory(M), None, [[] for _ in range(B)]
    for length in (2, 1, 4, 9, 1, 13):
        states, real = floats(rng, B, L, length, D), rng.random((B, length)) < [[1], [0.6], [0.2]]
        states[~real[:, None].repeat(L, axis=1)] = np.nan
        memory = layer(states, real, memory)
        for row, tokens in enumerate(history):
            tokens += [states[row, :, i] for i in np.flatnonzero(real[row])]
            expected = np.stack(([np.zeros((L, D))] * M + tokens)[-M:], axis=1)
            np.testing.assert_array_equal(memory.states[row], expected)
            np.testing.assert_array_equal(memory.mask[row], np.arange(M) >= M - len(tokens))


def test_a_memory_without_slots_is_refused():
    with pytest.raises(UserError, match="mem_len must be at least 1, not 0"):
        RecurrentMemory(0)
