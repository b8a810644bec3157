import numpy as np
import pytest
import tensorflow as tf

from xlnet_ernie.training.batches import RowBatches, source_of


def batches_of(lengths, *settings):
    return RowBatches(lambda rows: rows, lengths, *settings).dataset()


def test_a_batch_is_a_function_of_the_seed_and_the_step():
    lengths = np.random.default_rng(0).integers(1, 100, 23)
    dataset, source = batches_of(lengths, 5, True, 3), source_of(batches_of(lengths, 5, True, 3))
    read = [batch.numpy().tolist() for _ in range(3) for batch in dataset]
    assert [source[step].numpy().tolist() for step in reversed(range(15))] == read[::-1]
    assert [batch.numpy().tolist() for batch in batches_of(lengths, 5, True, 4)] != read[:5]

    own = source_of(batches_of(lengths, 5, True, 3).map(tf.identity))  # which can only be read through
    assert [own[step].numpy().tolist() for step in (0, 7, 8, 14)] == [read[step] for step in (0, 7, 8, 14)]


def test_each_epoch_has_every_row_once_in_a_new_order():
    lengths = np.random.default_rng(0).integers(1, 100, 203)
    batches = batches_of(tf.constant(lengths), 4, True, 1)
    first, second = ([batch.tolist() for batch in batches.as_numpy_iterator()] for _ in range(2))
    assert len(first) == len(batches) == 51
    assert sorted(np.concatenate(first)) == sorted(np.concatenate(second)) == list(range(203))
    assert first != second
    assert sum(lengths[batch].max() * len(batch) for batch in first) < 1.2 * lengths.sum()


@pytest.mark.parametrize("spread", [1, 30], ids=["two lengths", "many lengths"])
def test_labels_that_go_with_length_are_mixed_in_every_batch(spread):
    rng = np.random.default_rng(0)
    labels = (np.arange(960) % 3 == 0).astype("int32")
    lengths = 10 + 20 * labels + rng.integers(0, spread, 960)
    mixed, plain = (batches_of(tf.constant(lengths), 32, True, 0, targets) for targets in (labels, None))
    assert all(0.1 < labels[rows].mean() < 0.6 for rows in mixed)
    assert {0, 1} <= {labels[rows].mean() for rows in plain}


@pytest.mark.parametrize("shape", [(), (1,), (3,)])
@pytest.mark.parametrize("values", [2, 10**6])
def test_mixing_adds_little_padding_where_labels_ignore_length(shape, values):
    rng = np.random.default_rng(0)
    lengths, targets = rng.integers(1, 100, 1000), rng.integers(0, values, (1000, *shape))
    batches = list(batches_of(tf.constant(lengths), 16, True, 0, targets).as_numpy_iterator())
    assert sorted(np.concatenate(batches)) == list(range(1000))
    assert sum(lengths[rows].max() * len(rows) for rows in batches) < 1.2 * lengths.sum()
