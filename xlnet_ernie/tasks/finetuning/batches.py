"""Which rows make up each batch."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from xlnet_ernie.errors import UserError

BATCHES_PER_POOL = 16  # sorted together


def batches_of(
    lengths: tf.Tensor, batch_size: int, shuffle: bool, seed: int, targets: np.ndarray | None = None
) -> tf.data.Dataset:
    """Batches of row numbers: in order, or shuffled anew at each epoch, with rows of like length together.

    With `targets`, a row for each length, every shuffled batch also has about the whole set's mix of them.
    """
    if not (count := len(lengths)) or batch_size < 1:
        raise UserError(f"a dataset needs texts and a positive batch size, not {count} and {batch_size}")
    rows = tf.data.Dataset.range(count)
    if not shuffle:
        return rows.batch(batch_size)
    keys = lengths if targets is None else _quantiles(np.asarray(lengths), targets, batch_size, seed)

    def sorted_batches(pool: tf.Tensor) -> tf.data.Dataset:
        by_size = tf.gather(pool, tf.argsort(tf.gather(keys, pool), stable=True))
        return tf.data.Dataset.from_tensor_slices(by_size).batch(batch_size)

    batches = -(-count // batch_size)
    pools = rows.shuffle(count, seed).batch(BATCHES_PER_POOL * batch_size)
    shuffled = pools.flat_map(sorted_batches).shuffle(batches, seed)
    return shuffled.apply(tf.data.experimental.assert_cardinality(batches))


def with_order(dataset: tf.data.Dataset, in_order: Callable[[], tf.data.Dataset]) -> tf.data.Dataset:
    """A shuffled dataset, which now knows how to give its rows unshuffled: `predict` asks for that."""
    dataset.in_order = in_order
    return dataset


def _quantiles(lengths: np.ndarray, targets: np.ndarray, least: int, seed: int) -> np.ndarray:
    """Where each row's length stands among those of its target. Targets of under `least` rows count as one.

    Labels often go with length. Sorting by length alone would then give each batch mostly one label.
    """
    _, groups, sizes = np.unique(targets, axis=0, return_inverse=True, return_counts=True)
    groups = np.where(sizes[groups.ravel()] < least, 0, groups.ravel() + 1)
    order = np.lexsort((np.random.default_rng(abs(seed)).random(len(lengths)), lengths, groups))
    sizes, ranks = np.bincount(groups), np.argsort(order)
    return (ranks - (sizes.cumsum() - sizes)[groups] + 0.5) / sizes[groups]
