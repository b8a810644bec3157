"""Transformer-XL's relative attention, with XLNet's relative segments."""

from typing import Any

import numpy as np
from keras import ops

from xlnet_ernie.errors import UserError
from xlnet_ernie.layers.attention import Attention, View
from xlnet_ernie.layers.basic import Linear, Tensor, normal, serializable


def distance_table(length: Tensor, keys: Tensor, width: int, clamp_len: int | None = None) -> Tensor:
    """Sinusoids [K + Q, D] for the distances K down to 1 - Q: sines first, then cosines.

    A distance is positive when the key lies to the left. The table is float32, because half
    precision cannot tell large distances apart.
    """
    distances = keys - ops.arange(keys + length, dtype="int32")
    if clamp_len:
        distances = ops.clip(distances, -clamp_len, clamp_len)
    angles = ops.cast(distances, "float32")[:, None] * _frequencies(width)
    return ops.concatenate([ops.sin(angles), ops.cos(angles)], axis=-1)


def _frequencies(width: int) -> np.ndarray:
    return (10_000.0 ** -(np.arange(0, width, 2) / width)).astype("float32")


def relative_shift(scores: Tensor, keys: Tensor) -> Tensor:
    """Turn scores by distance [B, N, Q, K + Q] into scores by key [B, N, Q, K].

    Row i needs the columns from Q - i on. Reading the flat scores with rows one shorter does that
    without a gather.
    """
    batch, heads, length, distances = ops.shape(scores)
    flat = ops.reshape(scores, (batch, heads, length * distances))[:, :, length:]
    return ops.reshape(flat, (batch, heads, length, distances - 1))[..., :keys]


def relative_gather(scores: Tensor, positions: Tensor, keys: Tensor) -> Tensor:
    """`relative_shift` for a few rows [B, N, P, K + Q] at `positions` [B, P]."""
    length = ops.shape(scores)[-1] - keys
    columns = length - positions[:, None, :, None] + ops.arange(keys, dtype="int32")
    return ops.take_along_axis(scores, columns, axis=-1)


@serializable
class RelativeAttention(Attention):
    """Attention whose score is the sum of a content, a position and a segment term.

    score(i, j) = ((q + content_bias)·key(j) + (q + position_bias)·position(distance(i, j))
                   + (q + segment_bias)·segments[other_segment(i, j)]) / sqrt(H)
    """

    has_biases = False

    def __init__(
        self, width: int, heads: int, dropout: float = 0.0, stddev: float = 0.02, **kwargs: Any
    ) -> None:
        if width % 2:
            raise UserError("relative attention needs an even width, half for sines and half for cosines")
        super().__init__(width, heads, dropout, stddev, **kwargs)
        shape = (heads, self.head_size)
        self.position = Linear(width, width, False, stddev, dtype=self.dtype_policy)
        self.content_bias, self.position_bias, self.segment_bias = (
            self.add_weight(name=f"{term}_bias", shape=shape, initializer=normal(stddev))
            for term in ("content", "position", "segment")
        )
        self.segments = self.add_weight(name="segments", shape=(2, *shape), initializer=normal(stddev))

    def start_nearby(self) -> None:
        """Tilt the first few heads of an untrained layer towards distances 1, -1, 2 and -2.

        From a purely random start, attention is even, and a language model sits at the unigram loss for
        hundreds of steps before it finds its neighbours. Training is free to undo the tilt.
        """
        frequencies = _frequencies(self.width)
        fast = frequencies > 0.05  # slower waves don't tell neighbours apart
        kernel = ops.convert_to_numpy(self.position.kernel).reshape(self.width, self.heads, self.head_size)
        bias = ops.convert_to_numpy(self.position_bias)
        for head, distance in enumerate((1, -1, 2, -2)[: min(self.heads, max(self.heads // 2, 2))]):
            angles = distance * frequencies
            wave = np.concatenate([np.sin(angles) * fast, np.cos(angles) * fast]) / fast.sum()
            # Together these add 10 to the score at that distance, and less the further from it a key is.
            kernel[:, head] += 20 * wave[:, None] / self.head_size**0.5
            bias[head] += 0.5
        self.position.kernel.assign(kernel.reshape(self.width, self.width))
        self.position_bias.assign(bias)

    def position_keys(self, distances: Tensor) -> Tensor:
        """[N, H, R] for a `distance_table` [R, D]. They depend on no text, so an export stores them."""
        return ops.reshape(ops.transpose(self.position(distances)), (self.heads, self.head_size, -1))

    def _scores(self, queries_BNTH: Tensor, keys_BNKH: Tensor, view: View) -> Tensor:
        scores = super()._scores(queries_BNTH + self.content_bias[:, None], keys_BNKH, view)
        scores += self._position_term(queries_BNTH, ops.shape(keys_BNKH)[2], view)
        if view.other_segment is not None:
            scores += self._segment_term(queries_BNTH, view.other_segment)
        return scores

    def _position_term(self, queries_BNTH: Tensor, keys: Tensor, view: View) -> Tensor:
        if view.distances is None and (view.position_keys is None or view.backward is not None):
            raise UserError("relative attention needs a View with distances, from distance_table")
        queries_BNTH = self._scale(queries_BNTH + self.position_bias[:, None])
        table_NHR = self.position_keys(view.distances) if view.position_keys is None else view.position_keys
        if view.backward is None:
            by_distance = ops.einsum("bnth,nhr->bntr", queries_BNTH, table_NHR)
        else:
            mirror = np.repeat([-1, 1], self.width // 2)  # sines are odd, cosines even
            mirrored_NHR = self.position_keys(view.distances * ops.cast(mirror, self.compute_dtype))
            table_BNHR = ops.where(view.backward[:, None, None, None], mirrored_NHR[None], table_NHR[None])
            by_distance = ops.matmul(queries_BNTH, table_BNHR)

        if view.positions is None:
            return relative_shift(by_distance, keys)
        in_order = ops.shape(by_distance)[2] - ops.shape(view.positions)[1]
        shifted = relative_shift(by_distance[:, :, :in_order], keys)
        selected = relative_gather(by_distance[:, :, in_order:], view.positions, keys)
        return ops.concatenate([shifted, selected], axis=2)

    def _segment_term(self, queries_BNTH: Tensor, other_segment: Tensor) -> Tensor:
        """A softmax ignores what is added to a whole row, so only the two segments' difference counts."""
        difference = (self.segments[1] - self.segments[0])[:, None]
        queries_BNTH = self._scale(queries_BNTH + self.segment_bias[:, None])
        gain = ops.sum(queries_BNTH * difference, axis=-1, keepdims=True)
        return gain * ops.cast(other_segment, self.compute_dtype)[:, None]
