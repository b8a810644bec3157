"""Memory, as the xlnet backbone carries it from segment to segment."""

import numpy as np
import pytest
import tensorflow as tf

from tests.models import toy
from tests.models.toy import B, M, Q, V, assert_close, moved
from xlnet_ernie.layers import Memory, permutation_mask


@pytest.mark.parametrize("cuts", [(M,), (2, 3, M)])
def test_causal_segments_with_memory_equal_one_pass(cuts, rng):
    model, given = toy.backbone("xlnet", causal=True, activation="silu"), toy.inputs(rng)
    tokens, tasks = given["token_ids"], given["task_ids"]
    memory, parts = None, []
    for segment in np.split(tokens, cuts, axis=1):
        hidden, memory = model({"token_ids": segment, "task_ids": tasks}, memory=memory)
        parts.append(hidden)
    assert_close(np.concatenate(parts, axis=1), model({"token_ids": tokens, "task_ids": tasks}).hidden)


def test_with_same_length_the_place_of_a_cut_changes_nothing(rng):
    model = toy.backbone("xlnet", causal=True, same_length=True)
    tokens, memory = rng.integers(V, size=(B, 19)), toy.memory(rng)
    first = model({"token_ids": tokens[:, :Q]}, memory=memory)
    second = model({"token_ids": tokens[:, Q:]}, memory=first.memory)
    whole = model({"token_ids": tokens}, memory=memory)
    assert_close(np.concatenate([first.hidden, second.hidden], axis=1), whole.hidden)


def test_no_gradient_flows_into_memory_or_through_the_one_handed_back(rng):
    model, memory = toy.backbone("xlnet"), toy.memory(rng)
    states = tf.constant(memory.states)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(states)
        encoded = model(toy.inputs(rng, length=2), memory=Memory(states, memory.mask))
    assert tape.gradient(encoded.hidden, model.word_embeddings) is not None
    assert tape.gradient(encoded.hidden, states) is None
    sources = [states, *model.trainable_variables]
    assert tape.gradient(encoded.memory.states, sources) == [None] * len(sources)


def test_memory_knows_the_reused_part_and_nothing_of_the_remainder(rng):
    model, given, reuse_len = toy.backbone("xlnet"), toy.inputs(rng), 4
    ranks, given["targets"] = toy.order(rng, given["padding_mask"])
    given["visible"] = permutation_mask(ranks, reuse_len)

    def memory_with(change):
        return model({**given, "token_ids": (given["token_ids"] + change) % V}, reuse_len=reuse_len).memory

    reused, memory = np.arange(Q) < reuse_len, memory_with(0)
    assert not moved(memory.states, memory_with(~reused).states).any()
    assert moved(memory.states, memory_with(reused).states)[:, :, -reuse_len:].all()


@pytest.mark.parametrize("real", [slice(0, 3), slice(6, 9), slice(0, 7)], ids=["right", "left", "overfull"])
def test_a_padded_rows_next_segment_equals_the_unpadded_ones(real, rng):
    model, following = toy.backbone("xlnet"), toy.inputs(rng)
    tokens, mask = rng.integers(V, size=(B, Q)), np.zeros((B, Q), bool)
    mask[:, real] = True
    padded = model({"token_ids": tokens, "padding_mask": mask}).memory
    plain = model({"token_ids": tokens[:, real]}).memory
    np.testing.assert_array_equal(padded.mask, plain.mask)
    assert_close(padded.states, plain.states)
    assert_close(model(following, memory=padded).hidden, model(following, memory=plain).hidden)


def test_empty_memory_is_no_memory(rng):
    model, given = toy.backbone("xlnet"), toy.inputs(rng)
    assert_close(model(given, memory=model.recurrence.empty(B, toy.L, toy.D)).hidden, model(given).hidden)
