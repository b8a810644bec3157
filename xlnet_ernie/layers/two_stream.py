"""XLNet's two-stream attention, and the encoder block around it. In each layer:

    content stream   h[i] = norm(h[i] + attention(h[i], [memory, h]))     i may attend to itself
    query stream     g[i] = norm(g[i] + attention(g[i], [memory, h]))     i may not

So g[i] knows where its target is, and not what it is. The masks of the `View` make the difference.
"""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from xlnet_ernie.config import EncoderConfig
from xlnet_ernie.layers.attention import Attention, View
from xlnet_ernie.layers.basic import ACTIVATIONS, Linear, Tensor, check_shapes, layer_norm, serializable
from xlnet_ernie.layers.litert_builder import Builder, Ref
from xlnet_ernie.layers.randomness import Dropout


@serializable
class TwoStreamAttention(keras.Layer):
    """Runs the content and query streams through one `attention`, then a residual and a layer norm.

    Keys and values come from `memory` [B, M, D] and `content` [B, Q, D] only. `query` [B, P, D] holds
    just the target slots. The streams share every weight, so they travel as one tensor: the result
    is [B, Q + P, D], content first, and `view` describes those rows. With `query_only`, it is [B, P, D].
    """

    def __init__(
        self, attention: Attention, dropout: float = 0.0, epsilon: float = 1e-12, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.attention = attention
        self.dropout = Dropout(dropout, dtype=self.dtype_policy)
        self.norm = layer_norm(attention.width, epsilon, self.dtype_policy)
        self.built = True

    def call(
        self,
        content: Tensor,
        view: View,
        query: Tensor | None = None,
        memory: Tensor | None = None,
        query_only: bool = False,
        training: bool = False,
    ) -> Tensor:
        check_shapes(
            {"D": self.attention.width},
            ("content", content, "B Q D"),
            ("query", query, "B P D"),
            ("memory", memory, "B M D"),
        )
        context_BKD = states_BTD = content
        if memory is not None:
            context_BKD = ops.concatenate([ops.stop_gradient(memory), content], axis=1)
        if query is not None:
            states_BTD = query if query_only else ops.concatenate([content, query], axis=1)
        read_BTD = self.attention(states_BTD, context_BKD, view, training=training)
        return self.norm(states_BTD + self.dropout(read_BTD, training=training))

    def in_litert(self, lite: Builder, content: Ref, positions: Ref | None) -> Ref:
        """`content` holds both streams, if there are two. It gives the rows at `positions` [1, P], or all."""
        read = self.attention.in_litert(lite, content)
        if positions is not None:
            read, content = (lite.op("GATHER", x, positions, axis=1, batchDims=1) for x in (read, content))
        return lite.norm(self.norm, lite.op("ADD", content, lite.linear(self.attention.out, read)))

    def get_config(self) -> dict[str, Any]:
        return {
            **keras.Layer.get_config(self),
            "attention": keras.saving.serialize_keras_object(self.attention),
            "dropout": self.dropout.rate,
            "epsilon": self.norm.epsilon,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "TwoStreamAttention":
        return cls(**{**config, "attention": keras.saving.deserialize_keras_object(config["attention"])})


class EncoderBlock(keras.Layer):
    """Two-stream attention, then a feed-forward layer. It is called as `TwoStreamAttention` is.

        out = norm(x + contract(activation(expand(x)))), where x is the result of the attention

    `dropout_after` names the parts that dropout follows, of "attention", "activation" and "feed_forward".
    """

    def __init__(
        self,
        config: EncoderConfig,
        attention_type: type[Attention],
        dropout_after: Sequence[str],
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        width, stddev, dtype = config.width, config.initializer_range, self.dtype_policy
        rate = dict.fromkeys(dropout_after, config.dropout)
        attention = attention_type(width, config.heads, config.attention_dropout, stddev, dtype=dtype)
        self.streams = TwoStreamAttention(
            attention, rate.get("attention", 0.0), config.norm_epsilon, dtype=dtype
        )
        self.expand = Linear(width, config.feed_forward, stddev=stddev, dtype=dtype)
        self.contract = Linear(config.feed_forward, width, stddev=stddev, dtype=dtype)
        self.activation = ACTIVATIONS[config.activation]
        self.inner_dropout = Dropout(rate.get("activation", 0.0), dtype=dtype)
        self.dropout = Dropout(rate.get("feed_forward", 0.0), dtype=dtype)
        self.norm = layer_norm(width, config.norm_epsilon, dtype)
        self.built = True

    def call(
        self,
        content: Tensor,
        view: View,
        query: Tensor | None,
        memory: Tensor | None,
        query_only: bool,
        training: bool = False,
    ) -> Tensor:
        states_BTD = self.streams(content, view, query, memory, query_only=query_only, training=training)
        inner_BTF = self.inner_dropout(self.activation(self.expand(states_BTD)), training=training)
        return self.norm(states_BTD + self.dropout(self.contract(inner_BTF), training=training))

    def in_litert(self, lite: Builder, content: Ref, positions: Ref | None) -> Ref:
        states_BTD = self.streams.in_litert(lite, content, positions)
        inner_BTF = lite.activation(lite.linear(self.expand, states_BTD))
        return lite.norm(self.norm, lite.op("ADD", states_BTD, lite.linear(self.contract, inner_BTF)))
