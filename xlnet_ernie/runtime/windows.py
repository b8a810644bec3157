"""One vector for each row, however many windows it has."""

from collections.abc import Mapping
from typing import Any, Literal

import tensorflow as tf

from xlnet_ernie.layers.memory import Memory
from xlnet_ernie.models.backbone import Backbone

Pooling = Literal["mean", "cls"]  # a window's summary: the mean over its tokens, or its CLS token


def summarize(
    backbone: Backbone, inputs: Mapping[str, tf.Tensor], pooling: Pooling, mem_len: int, training: bool
) -> tf.Tensor:
    """[B, D] float32: the mean of the summaries of each row's windows, which `window_ids` tells apart.

    On xlnet a window also sees the `mem_len` tokens before it. A row that has ended costs nothing more.
    """
    if "window_ids" not in inputs:
        return _read(backbone, inputs, pooling, training)[0]
    window_ids = tf.where(inputs["padding_mask"], inputs["window_ids"], -1)
    counts = tf.reduce_max(window_ids, axis=1) + 1

    def read_next(window: tf.Tensor, rows: tf.Tensor, total: tf.Tensor, *carried: tf.Tensor) -> list[Any]:
        here = tf.cast(tf.equal(tf.gather(window_ids, rows), window), tf.int32)
        mask = tf.sequence_mask(tf.reduce_sum(here, axis=1))
        first = tf.reduce_sum(tf.cast(tf.equal(tf.cumsum(here, axis=1), 0), tf.int32), axis=1)
        at = tf.where(mask, (rows * tf.shape(here)[1] + first)[:, None] + tf.range(tf.shape(mask)[1]), 0)
        part = {name: tf.gather(tf.reshape(inputs[name], [-1]), at) for name in ("token_ids", "segment_ids")}
        recurrence = {"memory": Memory(*carried), "mem_len": mem_len} if carried else {}
        summary, memory = _read(backbone, part | {"padding_mask": mask}, pooling, training, **recurrence)
        going_on = tf.where(tf.gather(counts, rows) > window + 1)[:, 0]
        total = tf.tensor_scatter_nd_add(total, rows[:, None], summary)
        return [window + 1, tf.gather(rows, going_on), total, *_in_use(memory, going_on)]

    size, config = tf.size(counts), backbone.config
    state = [tf.constant(0), tf.range(size), tf.zeros([size, config.width])]
    shapes = [[], [None], [None, config.width]]
    if backbone.kind == "xlnet":
        state += [tf.zeros([size, config.layers, 0, config.width], backbone.compute_dtype)]
        state += [tf.zeros([size, 0], tf.bool)]
        shapes += [[None, config.layers, None, config.width], [None, None]]
    _, _, total, *_ = tf.while_loop(
        lambda _, rows, *rest: tf.size(rows) > 0,
        read_next,
        state,
        shape_invariants=[tf.TensorShape(shape) for shape in shapes],
        parallel_iterations=1,
    )
    return total / tf.cast(counts, tf.float32)[:, None]


def _read(
    backbone: Backbone, inputs: Mapping[str, tf.Tensor], pooling: Pooling, training: bool, **recurrence: Any
) -> tuple[tf.Tensor, Memory | None]:
    mask = inputs["padding_mask"]
    if pooling == "cls":
        inputs = {**inputs, "positions": backbone.summary_positions(mask)}
    hidden, memory = backbone(inputs, training=training, **recurrence)
    hidden = tf.cast(hidden, tf.float32)
    if pooling == "cls":
        return hidden[:, 0], memory
    real = tf.cast(mask, tf.float32)[:, :, None]
    return tf.reduce_sum(hidden * real, axis=1) / tf.reduce_sum(real, axis=1), memory


def _in_use(memory: Memory | None, rows: tf.Tensor) -> list[tf.Tensor]:
    """The memory of some rows, without the slots that are empty in all."""
    if memory is None:
        return []
    empty = tf.reduce_min(tf.reduce_sum(tf.cast(~memory.mask, tf.int32), axis=1))
    return [tf.gather(memory.states, rows)[:, :, empty:], tf.gather(memory.mask, rows)[:, empty:]]
