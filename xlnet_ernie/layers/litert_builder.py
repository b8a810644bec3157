"""What a layer needs in order to write itself as LiteRT ops, for a server to run in its place.

A layer's `in_litert` sits below its `call` and takes the same steps, for inference. A query stream
has a row for every position. States are packed, [1, S, D]: all rows' real tokens end to end, so that only
attention spends anything on padding. Change the two together: a test and every export check that they agree.
"""

from typing import Any, NamedTuple, Protocol

import keras

Ref = int  # a tensor's place in the LiteRT model
Operand = Ref | list[int] | float  # a list or a float is a constant


class Packing(NamedTuple):
    """Between a padded layout [B, T] and the S of its cells that count."""

    cells: Ref  # [1, S]: each one's place in the flattened layout
    places: Ref  # [B, T]: each cell's place among the S. Padding has that of a neighbour.


class Builder(Protocol):
    """runtime/litert/blocks.py has the real one. A size or a bound is a vector of one integer."""

    batch: Ref  # B
    length: Ref  # T: Q, or 2Q with a query stream
    current: Ref  # Q. Without a query stream it is `length` itself.
    keys: Ref  # K: the memory's slots, and Q
    tokens: Packing  # of the T rows
    seen: Packing  # of the K keys
    blocked: Ref  # [B, N or 1, T or 1, K]: the mask and any bias, to be added to the scores
    other_segment: Ref  # [B, 1, T, K] as numbers, with relative positions only

    def op(self, kind: str, *operands: Operand, **options: Any) -> Ref:
        """One of LiteRT's built-in operators, with options as its schema names them."""

    def reshape(self, values: Ref, *sizes: Operand) -> Ref: ...

    def slice(self, values: Ref, axis: int, start: Operand, stop: Operand | None = None) -> Ref: ...

    def packed(self, values: Ref, packing: Packing) -> Ref:
        """[B, T, ...] as [1, S, D]."""

    def context(self, states: Ref) -> Ref:
        """This block's memory, and the content stream's rows of `states`, packed as `seen`."""

    def unless_blind(self, read: Ref) -> Ref:
        """`read` [B, N, T, H], with zeros for a query that may attend to nothing."""

    def weight(self, variable: keras.Variable, *shape: int) -> Ref: ...

    def linear(self, layer: keras.Layer, inputs: Ref) -> Ref:
        """A `Linear`, in float32 or int8."""

    def norm(self, layer: keras.layers.LayerNormalization, inputs: Ref) -> Ref: ...

    def activation(self, inputs: Ref) -> Ref:
        """The one in the backbone's settings."""

    def position_keys(self, attention: keras.Layer) -> Ref:
        """[1, N, H, K + Q]: a `RelativeAttention`'s position keys, cut from those that the export stores."""
