"""Transformer-XL's recurrent memory, as a value that is passed in and handed back. For each layer:

next memory = stop_gradient(the last `mem_len` real tokens of [memory, this layer's input])
"""

from typing import Any, NamedTuple

import keras
from keras import ops

from xlnet_ernie.errors import UserError
from xlnet_ernie.layers.basic import Tensor, check_shapes, gather_rows, serializable


class Memory(NamedTuple):
    """What each layer took in at the latest M positions. Empty slots come first and hold zeros."""

    states: Tensor  # [B, L, M, D]
    mask: Tensor  # [B, M] bool: the slot holds a token


@serializable
class RecurrentMemory(keras.Layer):
    """Appends `states` [B, L, Q, D] to a `Memory`, and keeps the last `mem_len` real tokens of each row.

    Padding (false in `padding_mask` [B, Q]) never enters, and no gradient passes. The result has
    `states` [B, L, mem_len, D] and `mask` [B, mem_len], whatever the length of the memory that came in.
    """

    def __init__(self, mem_len: int, **kwargs: Any) -> None:
        if mem_len < 1:
            raise UserError(f"mem_len must be at least 1, not {mem_len}")
        super().__init__(**kwargs)
        self.mem_len = mem_len
        self.built = True

    def empty(self, batch: Tensor, layers: int, width: int) -> Memory:
        """A memory [batch, layers, mem_len, width] with no slot in use."""
        states = ops.zeros((batch, layers, self.mem_len, width), self.compute_dtype)
        return Memory(states, ops.zeros((batch, self.mem_len), "bool"))

    def call(self, states: Tensor, padding_mask: Tensor, memory: Memory | None = None) -> Memory:
        # A functional model loaded from a file passes a plain list.
        memory = None if memory is None else Memory(*memory)
        check_shapes(
            {},
            ("states", states, "B L Q D"),
            ("padding_mask", padding_mask, "B Q"),
            ("memory.states", memory and memory.states, "B L M D"),
            ("memory.mask", memory and memory.mask, "B M"),
        )
        batch, layers, _, width = ops.shape(states)
        parts = [Memory(states, padding_mask)] if memory is None else [memory, Memory(states, padding_mask)]
        if memory is None or memory.mask.shape[1] != self.mem_len:  # there may be too few slots to keep
            parts.insert(0, self.empty(batch, layers, width))
        states_BLKD = ops.concatenate([part.states for part in parts], axis=2)
        mask_BK = ops.concatenate([part.mask for part in parts], axis=1)

        # Sorting puts the real tokens last, in their own order.
        slots = ops.shape(mask_BK)[1]
        order_BK = ops.arange(slots, dtype="int32")[None, :] + ops.cast(mask_BK, "int32") * slots
        kept_BM = ops.argsort(order_BK, axis=1)[:, -self.mem_len :]
        mask_BM = gather_rows(mask_BK, kept_BM)
        by_layer = [gather_rows(layer, kept_BM) for layer in ops.unstack(states_BLKD, layers, axis=1)]
        states_BLMD = ops.where(mask_BM[:, None, :, None], ops.stack(by_layer, axis=1), 0.0)
        return Memory(ops.stop_gradient(states_BLMD), mask_BM)
