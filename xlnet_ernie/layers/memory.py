"""Transformer-XL's recurrent memory, as a value that is passed in and handed back."""

from typing import Any, NamedTuple

import keras
from keras import ops

from xlnet_ernie.errors import UserError
from xlnet_ernie.layers.basic import Tensor, gather_rows, serializable


class Memory(NamedTuple):
    """What each layer took in at the latest M positions. Empty slots come first and hold zeros."""

    states: Tensor  # [B, L, M, D]
    mask: Tensor  # [B, M] bool: the slot holds a token


@serializable
class RecurrentMemory(keras.Layer):
    """Appends `states` [B, L, Q, D] to a `Memory`, and keeps the last `mem_len` real tokens of each row.

    Padding (false in `padding_mask` [B, Q]) never enters, and no gradient passes.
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
        batch, layers, _, width = ops.shape(states)
        parts = [Memory(states, padding_mask)]
        if memory is not None:
            parts.insert(0, Memory(*memory))  # a functional model loaded from a file passes a plain list
        if memory is None or parts[0].mask.shape[1] != self.mem_len:
            parts.insert(0, self.empty(batch, layers, width))
        states = ops.concatenate([part.states for part in parts], axis=2)
        mask = ops.concatenate([part.mask for part in parts], axis=1)

        slots = ops.shape(mask)[1]
        order = ops.arange(slots, dtype="int32")[None, :] + ops.cast(mask, "int32") * slots
        kept = ops.argsort(order, axis=1)[:, -self.mem_len :]
        mask = gather_rows(mask, kept)
        states = ops.stack(
            [gather_rows(layer, kept) for layer in ops.unstack(states, layers, axis=1)], axis=1
        )
        return Memory(ops.stop_gradient(ops.where(mask[:, None, :, None], states, 0.0)), mask)
