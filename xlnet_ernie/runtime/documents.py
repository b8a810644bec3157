"""Reading a document of any length segment by segment, with recurrent memory."""

import numpy as np
import tensorflow as tf

from xlnet_ernie.errors import UserError
from xlnet_ernie.layers.memory import Memory, RecurrentMemory
from xlnet_ernie.models.backbone import Backbone
from xlnet_ernie.models.layout import layout
from xlnet_ernie.text.tokenizer import SpecialIds


class DocumentReader:
    """Every segment costs the same, so time is linear in the length, and only the output grows with it."""

    def __init__(self, backbone: Backbone, special: SpecialIds) -> None:
        self._backbone, self._special = backbone, special
        self._step = tf.function(self._read_segment, autograph=False, reduce_retracing=True)

    def read(self, token_ids: np.ndarray, segment_length: int, mem_len: int) -> np.ndarray:
        config = self._backbone.config
        if config.backbone != "xlnet":
            raise UserError("reading a whole document needs recurrent memory, which only xlnet has")
        ending = layout("xlnet", self._special, parts=1)[1:]
        ids = np.append(token_ids, [piece.token_id for piece in ending]).astype(np.int32)
        segments = np.zeros_like(ids)
        segments[-len(ending) :] = [piece.segment for piece in ending]

        hidden = np.empty((len(ids), config.width), np.float32)
        memory = RecurrentMemory(mem_len, dtype=self._backbone.dtype_policy).empty(
            1, config.layers, config.width
        )
        for start in range(0, len(ids), segment_length):
            here = slice(start, start + segment_length)
            hidden[here], memory = self._step(
                tf.constant(ids[None, here]), tf.constant(segments[None, here]), memory
            )
        return hidden

    def _read_segment(self, ids: tf.Tensor, segments: tf.Tensor, memory: Memory) -> tuple[tf.Tensor, Memory]:
        inputs = {"token_ids": ids, "segment_ids": segments}
        hidden, following = self._backbone(inputs, memory=memory, mem_len=memory.mask.shape[1])
        return tf.cast(hidden[0], tf.float32), following
