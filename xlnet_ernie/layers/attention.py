"""Multi-head attention over content alone, as in BERT and ERNIE (Vaswani et al., 2017). For each head:

    score[i, j] = query(states[i]) · key(context[j]) / sqrt(H)
    read[i]     = sum over j of softmax(score[i])[j] * value(context[j]), for the j that i may attend to

The heads' readings, side by side, then pass through `out`.
"""

from typing import Any, NamedTuple

import keras
from keras import ops

from xlnet_ernie.errors import UserError
from xlnet_ernie.layers.basic import Linear, Tensor, check_shapes, gather_rows, serializable
from xlnet_ernie.layers.litert_builder import Builder, Ref
from xlnet_ernie.layers.randomness import Dropout

BLOCKED = -1e30  # only ever used in float32; it is infinite in float16


class View(NamedTuple):
    """How T attending rows stand to K keys. Plain attention reads `mask` and `bias` alone.

    The last P rows are at `positions`. The rows before them, if any, are the Q current positions in order.
    """

    mask: Tensor  # [B, T or 1, K] bool
    distances: Tensor | None = None  # [K + Q, D], from `distance_table`
    other_segment: Tensor | None = None  # [B, T, K] bool: the key is in another segment than the row
    positions: Tensor | None = None  # [B, P] int32, counted from the first current position
    backward: Tensor | None = None  # [B] bool: this text is reversed, so its distances change sign
    position_keys: Tensor | None = None  # [N, H, K + Q]: one layer's `position_keys`, in place of `distances`
    bias: Tensor | None = None  # [B or 1, N, T, K]: added to the scores

    def of_rows(self, positions: Tensor) -> "View":
        """Of a view of the Q current positions, the rows at `positions` [B, P] alone.

        Its bias must be one for the whole batch.
        """
        mask = self.mask if self.mask.shape[1] == 1 else gather_rows(self.mask, positions)
        other = None if self.other_segment is None else gather_rows(self.other_segment, positions)
        bias = None if self.bias is None else ops.take(ops.swapaxes(self.bias[0], 0, 1), positions, axis=0)
        bias = None if bias is None else ops.swapaxes(bias, 1, 2)
        return self._replace(mask=mask, other_segment=other, positions=positions, bias=bias)


@serializable
class Attention(keras.Layer):
    """`states` [B, T, D] attend to `context` [B, K, D] through a `View`, giving [B, T, D].

    A row that may attend to nothing reads zeros. A softmax would spread it evenly over the blocked
    keys, and so show a target its own token. With `only_weights`, the result is that softmax, [B, N, T, K].
    """

    has_biases = True

    def __init__(
        self, width: int, heads: int, dropout: float = 0.0, stddev: float = 0.02, **kwargs: Any
    ) -> None:
        if heads < 1 or width % heads:
            raise UserError(f"a width of {width} cannot be split among {heads} heads")
        super().__init__(**kwargs)
        self.width, self.heads, self.head_size = width, heads, width // heads
        self.query, self.key, self.value, self.out = (
            Linear(width, width, self.has_biases, stddev, dtype=self.dtype_policy) for _ in range(4)
        )
        self.dropout = Dropout(dropout, dtype=self.dtype_policy)
        self.built = True

    def call(
        self, states: Tensor, context: Tensor, view: View, training: bool = False, only_weights: bool = False
    ) -> Tensor:
        view = View(*view)  # a functional model loaded from a file passes a plain list
        self._check(states, context, view)
        queries_BNTH = self._split_heads(self.query(states))
        keys_BNKH = self._split_heads(self.key(context))
        values_BNKH = self._split_heads(self.value(context))

        scores_BNTK = ops.cast(self._scores(queries_BNTH, keys_BNKH, view), "float32")
        if view.bias is not None:
            scores_BNTK += ops.cast(view.bias, "float32")
        scores_BNTK += ops.where(view.mask, 0.0, BLOCKED)[:, None]
        if only_weights:
            return ops.softmax(scores_BNTK)
        weights_BNTK = ops.cast(ops.softmax(scores_BNTK), self.compute_dtype)
        read_BNTH = ops.matmul(self.dropout(weights_BNTK, training=training), values_BNKH)

        read_BTD = ops.reshape(ops.transpose(read_BNTH, (0, 2, 1, 3)), ops.shape(states))
        sees_something_BT1 = ops.any(view.mask, axis=-1, keepdims=True)
        return self.out(read_BTD * ops.cast(sees_something_BT1, self.compute_dtype))

    def _scores(self, queries_BNTH: Tensor, keys_BNKH: Tensor, view: View) -> Tensor:
        return ops.matmul(self._scale(queries_BNTH), ops.swapaxes(keys_BNKH, -1, -2))

    def _scale(self, queries: Tensor) -> Tensor:
        """Applied before a product: it is the smaller tensor, and half precision then has more room."""
        return queries * self.head_size**-0.5

    def _split_heads(self, states: Tensor) -> Tensor:
        batch, length, _ = ops.shape(states)
        return ops.transpose(ops.reshape(states, (batch, length, self.heads, self.head_size)), (0, 2, 1, 3))

    def _check(self, states: Tensor, context: Tensor, view: View) -> None:
        check_shapes(
            {"D": self.width, "N": self.heads},
            ("states", states, "B T D"),
            ("context", context, "B K D"),
            ("view.mask", view.mask, "B|1 T|1 K"),
            ("view.distances", view.distances, "R D"),
            ("view.other_segment", view.other_segment, "B|1 T K"),
            ("view.positions", view.positions, "B|1 P"),
            ("view.backward", view.backward, "B|1"),
            ("view.bias", view.bias, "B|1 N T K"),
        )

    def in_litert(self, lite: Builder, states: Ref) -> Ref:
        """`call` up to `out`, which the last block needs for only a few of the rows."""

        def by_head(projection: Linear, inputs: Ref, places: Ref) -> Ref:
            heads = lite.reshape(lite.linear(projection, inputs), [-1], [self.heads], [self.head_size])
            return lite.op("TRANSPOSE", lite.op("GATHER", heads, places, rank=4), [0, 2, 1, 3])

        queries_BNTH, context = by_head(self.query, states, lite.tokens.places), lite.context(states)
        keys_BNKH, values_BNKH = (by_head(x, context, lite.seen.places) for x in (self.key, self.value))
        scores_BNTK = lite.op("ADD", self._scores_in_litert(lite, queries_BNTH, keys_BNKH), lite.blocked)
        read_BNTH = lite.op("BATCH_MATMUL", lite.op("SOFTMAX", scores_BNTK, beta=1.0), values_BNKH)
        read_BTNH = lite.op("TRANSPOSE", lite.unless_blind(read_BNTH), [0, 2, 1, 3])
        return lite.packed(read_BTNH, lite.tokens)

    def _scores_in_litert(self, lite: Builder, queries_BNTH: Ref, keys_BNKH: Ref) -> Ref:
        scaled_BNTH = lite.op("MUL", queries_BNTH, self.head_size**-0.5)
        return lite.op("BATCH_MATMUL", scaled_BNTH, keys_BNKH, adjY=True)
