"""Wrong shapes are refused by name. Most of these would otherwise broadcast, or fail deep in a product."""

import re

import numpy as np
import pytest
import tensorflow as tf

from tests.models import toy
from tests.models.toy import B, D, L, M, N, Q
from xlnet_ernie.errors import UserError
from xlnet_ernie.layers import (
    Attention,
    Memory,
    RecurrentMemory,
    RelativeAttention,
    TwoStreamAttention,
    View,
    distance_table,
    permutation_mask,
)
from xlnet_ernie.layers.basic import check_shapes


def ones(*shape, dtype="float32"):
    return np.ones(shape, dtype)


STATES, MASK, IDS = ones(B, Q, D), ones(B, 1, Q, dtype=bool), ones(B, Q, dtype="int32")
MISTAKES = {
    "states has shape [3, 9, 5], and must be [B, T, D=48]": lambda: Attention(D, N)(
        ones(B, Q, 5), STATES, View(MASK)
    ),
    "view.mask has shape [3, 9], and must be [B=3 or 1, T=9 or 1, K=9]": lambda: Attention(D, N)(
        STATES, STATES, View(MASK[:, 0])
    ),
    "view.distances has shape [23, 48], and must be [R=18, D]": lambda: RelativeAttention(D, N)(
        STATES, STATES, View(MASK, distance_table(Q, M + Q, D))
    ),
    "memory has shape [3, 2, 5, 48]": lambda: TwoStreamAttention(Attention(D, N))(
        STATES, View(MASK), memory=ones(B, L, M, D)
    ),
    "states has shape [3, 9, 48], and must be [B, L, Q, D]": lambda: RecurrentMemory(M)(STATES, MASK[:, 0]),
    "ranks has shape [9]": lambda: permutation_mask(IDS[0]),
    "token_ids has shape [9]": lambda: toy.backbone("ernie")({"token_ids": IDS[0]}),
    "task_ids has shape [3, 9]": lambda: toy.backbone("ernie")({"token_ids": IDS, "task_ids": IDS}),
    "memory.states has shape [3, 3, 5, 48], and must be [B=3, L=2, M, D=48]": lambda: toy.backbone("xlnet")(
        {"token_ids": IDS}, memory=Memory(ones(B, L + 1, M, D), ones(B, M, dtype=bool))
    ),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_wrong_shape_is_named(message):
    with pytest.raises(UserError, match=re.escape(message)):
        MISTAKES[message]()


def test_unknown_sizes_pass_and_nothing_enters_the_graph():
    with tf.Graph().as_default() as graph:
        tensors = [tf.compat.v1.placeholder("float32", shape) for shape in ([None, Q], [B, None], None)]
        check_shapes({"Q": Q}, *(("x", tensor, "B Q") for tensor in tensors))
    assert len(graph.get_operations()) == len(tensors)
