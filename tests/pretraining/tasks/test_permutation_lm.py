import numpy as np
import pytest

from tests.pretraining.tasks.texts import SHAPES, english, labelled
from xlnet_ernie.config import EncoderConfig
from xlnet_ernie.errors import UserError
from xlnet_ernie.layers.masks import ORDINARY
from xlnet_ernie.pretraining.tasks.permutation_lm import local_permutation
from xlnet_ernie.pretraining.tasks.rows import Shape
from xlnet_ernie.tasks import PermutationLM

MEMORY = SHAPES[0]


@pytest.fixture
def text():
    return english()[0]


def offsets_of(ids, text):
    """Everywhere that `ids` stand in the stream, read as a ring."""
    stream = text.ring(0, text.split.token_count + len(ids) - 1).ids
    windows = np.lib.stride_tricks.sliding_window_view(stream, len(ids))
    return np.flatnonzero((windows == ids).all(axis=1))


@pytest.mark.parametrize("shape", SHAPES)
def test_labels_are_the_tokens_at_their_positions_and_fill_the_rate(text, shape):
    batch = PermutationLM(rate=0.2).batch(text, shape, 60, 0, 0)
    special, counts = text.tokenizer.special, []
    for row, ids in enumerate(batch.inputs["token_ids"]):
        targets = labelled(batch, "permutation_lm", row)
        assert all(ids[position] == label not in special for position, label in targets.items())
        assert special.mask not in ids
        counts.append(len(targets))
    assert max(counts) == round(0.2 * shape.length)
    assert np.mean(counts) > 0.95 * max(counts)


@pytest.mark.parametrize("backward", [False, True])
def test_targets_are_whole_words_in_either_direction(text, backward):
    batch = PermutationLM(bi_data=True).batch(text, MEMORY, 120, 0, 0)
    joins = 0
    for row in range(backward, 120, 2):
        ids, targets = batch.inputs["token_ids"][row], labelled(batch, "permutation_lm", row)
        for position in range(1, MEMORY.length - 1):
            before = position + 1 if backward else position - 1
            same_part = (position < MEMORY.reuse_len) == (before < MEMORY.reuse_len)
            continues = text.tokenizer.pieces[ids[position]].startswith("##")
            if continues and same_part and ids[before] != text.tokenizer.special.sep:
                assert (position in targets) == (before in targets)
                joins += position in targets
    assert joins > 30


def test_two_segments_are_laid_out_as_in_xlnet(text):
    batch = PermutationLM().batch(text, MEMORY, 200, 0, 0)
    special, follows, at_sentence = text.tokenizer.special, [], []
    assert batch.inputs["padding_mask"].all()
    for ids, segments in zip(batch.inputs["token_ids"], batch.inputs["segment_ids"], strict=True):
        cut, last = np.flatnonzero(ids == special.sep)
        assert MEMORY.reuse_len < cut < last - 1
        assert ids[last:].tolist() == [special.sep, special.cls]
        assert segments.tolist() == [0] * (cut + 1) + [1] * (last - cut) + [2]
        follows.append(len(offsets_of(np.delete(ids[:last], cut), text)) > 0)
        at_sentence.append(text.tokenizer.pieces[ids[cut - 1]] == ".")
    assert 0.4 < np.mean(follows) < 0.65
    assert np.mean(at_sentence) > 0.95


@pytest.mark.parametrize("two_segments", [True, False])
def test_the_next_step_starts_where_the_reused_part_ends(text, two_segments):
    """So memory holds just the text before a row, and none that the row predicts."""
    task, reused = PermutationLM(bi_data=True, two_segments=two_segments), MEMORY.reuse_len
    steps = [task.batch(text, MEMORY, 5, 3, step).inputs for step in range(6)]
    assert steps[0]["backward"].tolist() == [False, True, False, True, False]
    starts = set()
    for row in range(5):
        read = np.concatenate([step["token_ids"][row, :reused] for step in steps])
        [start] = offsets_of(read[::-1] if row % 2 else read, text)
        starts.add(start)
        for step in range(5):  # A goes on from the reused part, as the next step does
            assert steps[step]["token_ids"][row, reused] == read[(step + 1) * reused]
    assert len(starts) == 5


def test_rows_go_round_the_corpus(text):
    task, total = PermutationLM(two_segments=False), text.split.token_count
    first, again = (task.batch(text, MEMORY, 3, 0, step).inputs["token_ids"] for step in (0, total))
    np.testing.assert_array_equal(first, again)


@pytest.mark.parametrize("shape", SHAPES)
def test_targets_have_ranks_and_on_xlnet_so_do_functional_tokens(text, shape):
    batch = PermutationLM().batch(text, shape, 20, 0, 0)
    special, shuffled = text.tokenizer.special, 0
    for row, (ids, ranks) in enumerate(zip(batch.inputs["token_ids"], batch.inputs["ranks"], strict=True)):
        expected = set(labelled(batch, "permutation_lm", row))
        if shape.backbone == "xlnet":
            expected |= set(np.flatnonzero(np.isin(ids, [special.sep, special.cls])))
        assert set(np.flatnonzero(ranks != ORDINARY)) == expected
        for part in np.split(ranks, [shape.reuse_len]):
            order = part[part != ORDINARY].tolist()
            assert len(set(order)) == len(order)
            shuffled += order != sorted(order)
    assert shuffled >= 18


def test_the_reused_part_and_the_rest_share_the_targets_as_in_xlnet(text):
    batch = PermutationLM().batch(text, Shape("xlnet", 512, 256), 1, 0, 0)
    reused = [position < 256 for position in labelled(batch, "permutation_lm", 0)]
    assert (reused.count(True), reused.count(False)) == (43, 42)


def test_local_permutation_keeps_blocks_in_order_and_repeats_one_order():
    ranks = local_permutation(21, 7, np.random.default_rng(0)).reshape(3, 7)
    assert sorted(ranks[0]) == list(range(7)) != ranks[0].tolist()
    np.testing.assert_array_equal(ranks, ranks[0] + np.array([[0], [7], [14]]))


def test_perm_size_need_not_divide_the_parts(text):
    for ranks in PermutationLM(perm_size=6).batch(text, MEMORY, 10, 0, 0).inputs["ranks"]:
        for part in np.split(ranks, [MEMORY.reuse_len]):
            ranked = np.flatnonzero(part != ORDINARY)
            np.testing.assert_array_equal(part[ranked] // 6, ranked // 6)


def test_bi_data_is_refused_on_ernie():
    with pytest.raises(UserError, match="relative positions"):
        PermutationLM(bi_data=True).make_head(EncoderConfig.of_size("ernie", "tiny", 50))
