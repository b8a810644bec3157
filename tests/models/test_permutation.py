"""What makes the query stream a language model: a target depends on exactly what comes before it."""

from itertools import product

import numpy as np
import pytest
from keras import ops

from tests.models import toy
from tests.models.toy import Q, V, moved
from xlnet_ernie.layers import permutation_mask
from xlnet_ernie.models.heads import VocabularyHead

pytestmark = pytest.mark.parametrize("kind", toy.KINDS)


def with_each_token_changed(rng, ranks, **more):
    """Row 0 is a random text. Row j + 1 differs from it at position j."""
    length = len(ranks)
    row = {**toy.inputs(rng, 1, length), "visible": permutation_mask(np.array([ranks])), **more}
    given = {key: np.repeat(values, length + 1, axis=0) for key, values in row.items()}
    given["token_ids"] = (given["token_ids"] + np.eye(length + 1, length, -1, dtype="int32")) % V
    return given


def dependencies(outputs):
    """For each output position, the tokens that move it."""
    return [set(np.flatnonzero(column).tolist()) for column in moved(outputs[:1], outputs[1:]).T]


def logits(model, given):
    head = toy.randomize(VocabularyHead(model.config, transform=model.kind == "ernie"))
    return head(model(given).hidden, backbone=model)


@pytest.mark.parametrize("ordinary", [3, 0])
def test_a_targets_logits_move_with_earlier_tokens_and_no_others(kind, ordinary, rng):
    ranks = np.maximum(rng.permutation(Q) - ordinary, -1)
    targets = np.flatnonzero(ranks >= 0)
    given = with_each_token_changed(rng, ranks, targets=targets[None])
    expected = [{j for j in range(Q) if ranks[j] < ranks[target]} for target in targets]
    assert (set() in expected) == (not ordinary)
    assert dependencies(logits(toy.backbone(kind, layers=3), given)) == expected


def test_one_layer_sees_what_xlnets_own_masks_allow(kind, rng):
    # Kinds (ordinary, target, target, functional, ordinary, target) in the order (4, 3, 0, 2, 5, 1).
    ranks = [-1, 3, 0, 2, -1, 1]
    content = [{0, 4}, {0, 1, 2, 3, 4, 5}, {0, 2, 4}, {0, 2, 3, 4, 5}, {0, 4}, {0, 2, 4, 5}]
    query = [{0, 4}, {0, 2, 4}, {0, 2, 3, 4, 5}]
    model = toy.backbone(kind, layers=1)
    with_targets = with_each_token_changed(rng, ranks, targets=[[2, 5, 1]])
    assert dependencies(model(with_targets).hidden) == query
    assert dependencies(model(with_each_token_changed(rng, ranks)).hidden) == content
    if kind == "xlnet":  # memory shows the content stream as it runs beside the query stream
        assert dependencies(toy.backbone(kind)(with_targets).memory.states[:, 1]) == content[-toy.M :]


@pytest.mark.parametrize("ranks", [(-1, 3, 0, 2, -1, 1), (4, 3, 0, 2, 5, 1)], ids=["context", "none"])
def test_the_probabilities_of_all_assignments_sum_to_one(kind, ranks, rng):
    vocabulary, targets = 4, [2, 5, 1]
    assignments = np.array(list(product(range(vocabulary), repeat=len(targets))))
    row = {**toy.inputs(rng, 1, 6), "visible": permutation_mask(np.array([ranks])), "targets": [targets]}
    given = {key: np.repeat(values, len(assignments), axis=0) for key, values in row.items()}
    given["token_ids"] %= vocabulary
    given["token_ids"][:, targets] = assignments
    model = toy.backbone(kind, vocab_size=vocabulary, mask_token_id=1)
    probabilities = np.take_along_axis(ops.softmax(logits(model, given)).numpy(), assignments[..., None], -1)
    assert probabilities.prod(axis=1).sum() == pytest.approx(1, abs=1e-5)
