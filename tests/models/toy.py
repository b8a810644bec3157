"""Toy backbones and random inputs, with all axis sizes different and weights large enough to matter."""

from functools import cache

import numpy as np

from xlnet_ernie.config import EncoderConfig
from xlnet_ernie.layers import Memory
from xlnet_ernie.models.weights import BACKBONES

L, B, P, M, N, H, Q, V, F = 2, 3, 4, 5, 6, 8, 9, 17, 20
D = N * H
TASKS, SEGMENTS = 7, 11
KINDS = ("xlnet", "ernie")  # one with each kind of attention


def config(kind, **changes):
    shared = {"backbone": kind, "vocab_size": V, "layers": L, "width": D, "heads": N, "feed_forward": F}
    own = {"mem_len": M} if kind == "xlnet" else {"segment_types": SEGMENTS, "mask_token_id": 13}
    return EncoderConfig.parse({**shared, "task_types": TASKS, "norm_epsilon": 1e-3, **own, **changes})


def randomize(layer, seed=0):
    rng = np.random.default_rng(seed)
    for variable in layer.weights:
        spread = variable.shape[0] ** -0.5 if variable.name == "kernel" else 0.5
        variable.assign(rng.normal(variable.name == "gamma", spread, variable.shape).astype("float32"))
    return layer


@cache
def backbone(kind, dtype=None, **changes):
    """Shared between tests, so don't train it."""
    return randomize(BACKBONES[kind](config(kind, **changes), dtype=dtype))


def floats(rng, *shape):
    return rng.normal(size=shape).astype("float32")


def inputs(rng, batch=B, length=Q, padded=False):
    """If `padded`, the second row is padded on the right and the third on the left."""
    real = np.ones((batch, length), bool)
    if padded:
        real[1, -2:] = real[2, :3] = False
    return {
        "token_ids": rng.integers(V, size=(batch, length), dtype="int32"),
        "segment_ids": rng.integers(3, size=(batch, length), dtype="int32"),
        "task_ids": rng.permutation(TASKS)[:batch].astype("int32"),
        "padding_mask": real,
    }


def order(rng, real, count=P):
    """Ranks [B, Q], and targets [B, count] from first to last. One more token is ranked, as a SEP is."""
    ranks, targets = np.full(real.shape, -1, "int32"), []
    for row, allowed in zip(ranks, real, strict=True):
        ranked = rng.permutation(np.flatnonzero(allowed))[: count + 1]
        row[ranked] = np.arange(count + 1)
        targets.append(np.delete(ranked, rng.integers(1, count + 1)))
    return ranks, np.array(targets, "int32")


def memory(rng, batch=B, slots=M):
    """Each row has two more empty slots than the one before. They hold noise, which nothing may read."""
    return Memory(floats(rng, batch, L, slots, D), np.arange(slots) >= 2 * np.arange(batch)[:, None])


def assert_close(actual, expected):
    np.testing.assert_allclose(np.asarray(actual), np.asarray(expected), atol=5e-5, rtol=0)
    assert np.shape(actual) == np.shape(expected) and np.isfinite(actual).all()


def moved(before, after):
    """Which vectors differ. Each must be either untouched or clearly changed."""
    change = np.abs(np.asarray(after) - np.asarray(before)).max(axis=-1)
    assert ((change < 1e-5) | (change > 1e-3)).all(), change
    return change > 1e-3
