"""Each layer's `in_litert` against its `call`."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.models import toy
from xlnet_ernie.layers import Memory, permutation_mask
from xlnet_ernie.models.weights import BACKBONES, build_backbone
from xlnet_ernie.runtime.litert.blocks import litert_model
from xlnet_ernie.runtime.litert.interpreter import LiteRTRunner, whole_model
from xlnet_ernie.runtime.litert.stand_in import StandIn


class Lite:
    """Stands in for the blocks with a LiteRT model of them, with no export between."""

    def __init__(self, backbone, int8=False, stand_in=None):
        stand_in = stand_in or StandIn(backbone, window=toy.Q)
        self.stand_in, litert = stand_in, litert_model(backbone.config, stand_in, int8)
        values = {x.name.removesuffix(":0"): x.numpy() for block in stand_in.blocks for x in block.values()}
        self.run = LiteRTRunner(whole_model(litert, (values[name] for name, _ in litert.borrowed)), threads=1)

    def __call__(self, content, view, real, positions, memory=None):
        rows = self.run(
            *map(np.asarray, self.stand_in.inputs(content, view, real, positions, memory).values())
        )
        return rows[:, : -toy.L] if self.stand_in.mem_len and memory is None else rows


def of_real_tokens(hidden, inputs):
    """LiteRT computes nothing for padding."""
    real = np.asarray(inputs["padding_mask"])
    assert np.isfinite(hidden).all()
    return np.asarray(hidden)[
        np.take_along_axis(real, inputs["positions"], 1) if "positions" in inputs else real
    ]


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        *((kind, {}) for kind in BACKBONES),
        ("xlnet", {"causal": True, "activation": "relu"}),
        ("xlnet", {"clamp_len": 3, "activation": "gelu_tanh"}),
        ("ernie", {"activation": "silu"}),
    ],
)
def test_litert_computes_what_the_layers_do_at_every_shape(kind, changes):
    backbone, rng = toy.randomize(build_backbone(toy.config(kind, **changes))), np.random.default_rng(0)
    exact, rough = Lite(backbone), Lite(backbone, int8=True)
    for rows, length, picked in ((toy.B, toy.Q, 0), (1, 2, 0), (5, 7, toy.P), (toy.B, toy.Q, 1)):
        inputs = {
            "token_ids": rng.integers(toy.V, size=(rows, length)),
            "segment_ids": rng.integers(3, size=(rows, length)),
            "padding_mask": np.arange(length) < rng.integers(1, length + 1, (rows, 1)),
        } | ({"positions": rng.integers(length, size=(rows, picked))} if picked else {})
        found = [of_real_tokens(backbone(inputs).hidden, inputs)]
        for stand_in in (exact, rough):
            with backbone.blocks_replaced(stand_in):
                found.append(of_real_tokens(backbone(inputs).hidden, inputs))
        np.testing.assert_allclose(found[1], found[0], atol=1e-5)
        assert 1e-4 < np.linalg.norm(found[2] - found[0]) / np.linalg.norm(found[0]) < 0.05


@pytest.mark.parametrize(("slots", "picked"), [(0, 0), (toy.M, 0), (3, toy.P)])
def test_litert_reads_a_memory_and_hands_back_the_next(slots, picked):
    backbone, rng = toy.randomize(build_backbone(toy.config("xlnet"))), np.random.default_rng(0)
    inputs = toy.inputs(rng) | {"padding_mask": np.arange(toy.Q) < np.array([[toy.Q], [2], [7]])}
    inputs |= {"positions": rng.integers(toy.Q, size=(toy.B, picked))} if picked else {}
    memory = Memory(
        toy.floats(rng, toy.B, toy.L, slots, toy.D), np.arange(slots) >= np.arange(toy.B)[:, None]
    )
    hidden, following = backbone(inputs, memory=memory, mem_len=toy.M)
    with backbone.blocks_replaced(Lite(backbone, stand_in=StandIn(backbone, toy.Q, toy.M))):
        found = backbone(inputs, memory=memory, mem_len=toy.M)
    np.testing.assert_allclose(*(of_real_tokens(x, inputs) for x in (found.hidden, hidden)), atol=1e-5)
    for ours, expected in zip(found.memory, following, strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-5)


@pytest.mark.parametrize(("kind", "mem_len"), [("xlnet", 0), ("xlnet", toy.M), ("mpnet", 0)])
def test_one_litert_model_runs_both_streams_or_the_content_alone(kind, mem_len):
    backbone, rng = toy.randomize(build_backbone(toy.config(kind))), np.random.default_rng(0)
    plain = toy.inputs(rng, length=7, padded=True)
    positions = np.indices((toy.B, 7), "int32")[1]
    both = plain | {"targets": positions, "visible": permutation_mask(rng.permuted(positions, axis=1))}
    calls = both, plain | {"positions": positions[:, 3:5]}  # The first in each order sees nothing.
    expected = [of_real_tokens(backbone(inputs).hidden, inputs) for inputs in calls]
    with (stand_in := StandIn(backbone, toy.Q, mem_len)).installed():
        found = [of_real_tokens(backbone(inputs).hidden, inputs) for inputs in calls]
    with backbone.blocks_replaced(Lite(backbone, stand_in=stand_in)):
        found += [of_real_tokens(backbone(inputs).hidden, inputs) for inputs in calls]
    for ours, hidden in zip(found, expected * 2, strict=True):
        np.testing.assert_allclose(ours, hidden, atol=1e-5)


def test_another_thread_runs_the_blocks_themselves():
    backbone, inputs = build_backbone(toy.config("ernie")), toy.inputs(np.random.default_rng(0))
    with backbone.blocks_replaced(lambda states, *_: states * 0), ThreadPoolExecutor() as other:
        assert not np.any(backbone(inputs).hidden)
        assert np.any(other.submit(backbone, inputs).result().hidden)
