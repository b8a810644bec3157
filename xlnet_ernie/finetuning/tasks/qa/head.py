"""XLNet's head for extractive answers: a start, an end given the start, and whether there is an answer."""

from typing import Any

import keras
from keras import ops

from xlnet_ernie.config import EncoderConfig
from xlnet_ernie.layers.basic import Linear, Tensor, gather_rows, layer_norm
from xlnet_ernie.layers.randomness import Dropout

LONGEST_ANSWER = 128  # pieces; XLNet's 64 is too few for a tenth of CMRC's trial set
EXCLUDED = -1e9


class AnswerHead(keras.Layer):
    """Reads states [B, T, D], of which `passage` [B, T] may be in an answer. All logits are float32.

    It departs from the original in scoring an end as a length. Only the ends that decoding could choose
    compete, and short answers start out likelier, so that a brief training need not discover either.
    """

    def __init__(self, config: EncoderConfig, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        width, dtype = config.width, self.dtype_policy

        def linear(inputs: int, units: int, use_bias: bool = True) -> Linear:
            return Linear(inputs, units, use_bias, config.initializer_range, dtype=dtype)

        self.start_out = linear(width, 1, use_bias=False)
        # One dense layer over [end; start], in halves, so that neither is computed for every pair.
        self.end_dense, self.end_given = linear(width, width), linear(width, width, use_bias=False)
        self.end_norm = layer_norm(width, config.norm_epsilon, dtype)
        self.end_out = linear(width, 1, use_bias=False)
        self.none_dense, self.none_out = linear(2 * width, width), linear(width, 1, use_bias=False)
        self.dropout = Dropout(config.dropout, dtype=dtype)
        self.built = True

    def call(
        self, states: Tensor, passage: Tensor, summary: Tensor, training: bool = False
    ) -> tuple[Tensor, Tensor]:
        """[B, T] that the answer starts there, and [B, 1] that the window holds no answer.

        `summary` [B, 1] is the position of CLS. Starting there also means no answer.
        """
        is_summary = ops.equal(ops.arange(ops.shape(states)[1], dtype="int32"), summary)
        start = ops.where(passage | is_summary, _logits(self.start_out(states)), EXCLUDED)
        expected_start = ops.matmul(ops.cast(ops.softmax(start), states.dtype)[:, None], states)
        both = ops.concatenate([expected_start, gather_rows(states, summary)], axis=-1)
        return start, _logits(self.none_out(self.dropout(ops.tanh(self.none_dense(both)), training=training)))

    def length_logits(self, states: Tensor, passage: Tensor, starts: Tensor) -> Tensor:
        """[B, K, L]: that the answer ends so many positions after each of `starts` [B, K]."""
        given = self.end_given(gather_rows(states, starts))[:, :, None]
        pairs = ops.tanh(following(self.end_dense(states), starts) + given)
        batch, beam, reach, width = ops.shape(pairs)
        ends = self.end_out(self.end_norm(ops.reshape(pairs, (batch, -1, width))))
        logits = ops.reshape(_logits(ends), (batch, beam, reach))
        distances = ops.arange(reach, dtype="float32")
        allowed = following(passage, starts)
        allowed = (allowed & allowed[:, :, :1]) | ops.equal(distances, 0)
        return ops.where(allowed, logits - ops.log1p(distances), EXCLUDED)


def following(values: Tensor, starts: Tensor) -> Tensor:
    """[B, K, L, ...]: the values [B, T, ...] from each start on, and zeros past the end.

    L is `LONGEST_ANSWER`, or T if that is less.
    """
    batch, beam = ops.shape(starts)
    length = ops.shape(values)[1]
    reach = ops.minimum(length, LONGEST_ANSWER)
    extended = ops.pad(values, [(0, 0), (0, 1), *[(0, 0)] * (len(values.shape) - 2)])
    positions = ops.minimum(starts[:, :, None] + ops.arange(reach, dtype="int32"), length)
    picked = gather_rows(extended, ops.reshape(positions, (batch, -1)))
    return ops.reshape(picked, (batch, beam, reach, *values.shape[2:]))


def _logits(outputs: Tensor) -> Tensor:
    return ops.cast(outputs[..., 0], "float32")
