"""Our XLNet against transformers', over three consecutive segments, on weights that transformers saved."""

from itertools import product
from typing import NamedTuple

import numpy as np
import pytest
import tensorflow as tf

from tests.checkpoints.samples import tokenizer
from tests.peers.model_peer import (
    XLNET_SIZES,
    assert_agrees,
    assert_gradients_agree,
    build_head,
    our_inputs,
    run_jobs,
)
from xlnet_ernie.checkpoints.loading import load_checkpoint
from xlnet_ernie.layers import permutation_mask
from xlnet_ernie.models.weights import build_backbone

pytestmark = pytest.mark.peers

BATCH, LENGTH, SLOTS, STEPS = 4, 11, 5, 3
REAL_TOKENS = np.array([11, 8, 6, 9])


class Case(NamedTuple):
    settings: dict
    segments: bool = True
    two_streams: bool = True
    pad_left: bool = False


CASES = {
    "plain": Case({}, segments=False, two_streams=False),
    "left-padded": Case({}, pad_left=True),
    "short-memory": Case({"mem_len": 7}),
    "long-memory": Case({"mem_len": 17}, segments=False),
    "reuse_len": Case({"mem_len": 7, "reuse_len": 5}),
    "clamp_len": Case({"mem_len": 7, "clamp_len": 4}),
    "bi_data": Case({"mem_len": 7, "bi_data": True}),
    "all-of-pretraining": Case({"mem_len": 8, "reuse_len": 5, "clamp_len": 9, "bi_data": True}),
    "uni": Case({"attn_type": "uni"}, two_streams=False, pad_left=True),
    "uni-memory": Case({"attn_type": "uni", "mem_len": 17, "clamp_len": 13}),
    "same_length": Case({"attn_type": "uni", "mem_len": 7, "same_length": True}, two_streams=False),
    "same_length-is-idle-when-bi": Case({"mem_len": 7, "same_length": True}, two_streams=False),
    "relu": Case({"ff_activation": "relu", "layer_norm_eps": 1e-2}),
    "gelu_new": Case({"ff_activation": "gelu_new"}),
    "swish": Case({"ff_activation": "swish"}),
}


def blocked(ranks, reuse_len):
    """transformers' `perm_mask`, by loops."""
    mask = np.ones((BATCH, LENGTH, LENGTH), "float32")
    for row, own, other in product(range(BATCH), range(LENGTH), range(LENGTH)):
        if (own < reuse_len) != (other < reuse_len):
            mask[row, own, other] = other >= reuse_len
        elif ranks[row, other] == -1 or ranks[row, other] < ranks[row, own]:
            mask[row, own, other] = 0
    return mask


def segment(case, step):
    """One segment's inputs for transformers, with the ranks and targets that they were made from.

    Two faults of transformers are kept out of it: padding would enter its memory, so only the last segment
    has any, and a target that sees nothing would see everything, so the first token is never one.
    """
    rng = np.random.default_rng(step)
    padded = step == STEPS - 1 or "mem_len" not in case.settings
    real = np.arange(LENGTH) < (REAL_TOKENS if padded else np.full(BATCH, LENGTH))[:, None]
    real = real[:, ::-1] if case.pad_left else real
    targets = np.array([rng.choice(np.flatnonzero(row)[1:], SLOTS, replace=False) for row in real])
    ranks = np.full((BATCH, LENGTH), -1)
    np.put_along_axis(ranks, targets, rng.permuted(np.tile(np.arange(SLOTS), (BATCH, 1)), axis=1), axis=1)
    inputs = {
        "input_ids": rng.integers(37, size=real.shape),
        "attention_mask": real.astype("float32"),
        "target_mapping": np.eye(LENGTH, dtype="float32")[targets],
        "hidden_probe": (rng.normal(0, 0.1, (BATCH, LENGTH, 12)) * real[..., None]).astype("float32"),
        "logits_probe": rng.normal(0, 0.1, (BATCH, SLOTS, 37)).astype("float32"),
    }
    if case.segments:
        inputs["token_type_ids"] = rng.integers(3, size=real.shape)
    if case.two_streams:
        inputs["perm_mask"] = blocked(ranks, case.settings.get("reuse_len", 0))
    return inputs, ranks, targets


@pytest.fixture(scope="module")
def peer(tmp_path_factory):
    root, jobs = tmp_path_factory.mktemp("xlnet"), {}
    for name, case in CASES.items():
        tokenizer().save(root / name)
        for step in range(STEPS):
            np.savez(root / name / f"inputs{step}.npz", **segment(case, step)[0])
        row_by_row = case.settings.get("attn_type") == "uni"  # transformers raises on a padded batch
        settings = XLNET_SIZES | case.settings
        jobs[name] = {"job": "xlnet", "settings": settings, "steps": STEPS, "row_by_row": row_by_row}
    return root, run_jobs(root, jobs)


@pytest.mark.parametrize("name", CASES)
def test_states_memory_logits_and_gradients_agree(peer, name):
    case, results = CASES[name], peer[1][name]
    checkpoint = load_checkpoint(peer[0] / name)
    backbone = build_backbone(checkpoint.config, checkpoint.backbone)
    head = build_head(checkpoint, "permutation_lm")
    reuse_len, memory, loss = case.settings.get("reuse_len"), None, 0.0

    with tf.GradientTape() as tape:
        for step in range(STEPS):
            theirs, ranks, targets = segment(case, step)
            inputs = our_inputs(theirs)
            real = inputs["padding_mask"]
            if case.settings.get("bi_data"):
                inputs["backward"] = np.arange(BATCH) >= BATCH // 2
            if case.two_streams:
                inputs["visible"] = permutation_mask(tf.constant(ranks), reuse_len or 0)
                query = backbone({**inputs, "targets": targets}, memory=memory, reuse_len=reuse_len)
                logits = head(query.hidden, backbone=backbone)
                assert_agrees("two-stream logits", logits, results[f"logits{step}"])
                loss += tf.reduce_sum(logits * theirs["logits_probe"])
            hidden, memory = backbone(inputs, memory=memory, reuse_len=reuse_len)
            assert_agrees("hidden states", hidden.numpy()[real], results[f"hidden{step}"][real])
            loss += tf.reduce_sum(hidden * theirs["hidden_probe"])

            assert (memory is not None) == ("mem_len" in case.settings)
            if memory is not None and real[:, :reuse_len].all():
                filled = memory.mask.numpy().all(axis=0)
                for kept in [memory, query.memory] if case.two_streams else [memory]:
                    assert_agrees("memory", kept.states.numpy()[:, :, filled], results[f"memory{step}"])
    assert_gradients_agree(tape, loss, backbone, head, results)
