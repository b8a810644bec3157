"""The XLNet backbone.

It departs from the original in three ways: a task embedding (zero at first) is added to both streams,
memory has a validity mask, and a query that may attend to nothing reads zeros.
"""

from typing import Any

from keras import ops

from xlnet_ernie.config import EncoderConfig
from xlnet_ernie.layers.attention import View
from xlnet_ernie.layers.basic import Tensor, serializable
from xlnet_ernie.layers.relative_attention import RelativeAttention, distance_table
from xlnet_ernie.models.backbone import Backbone, Inputs


@serializable
class XLNet(Backbone):
    """Relative positions and segments, and recurrent memory. Its layout is `A SEP B SEP CLS`."""

    kind = "xlnet"
    attention_type = RelativeAttention

    def __init__(self, config: EncoderConfig, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        self.query_embeddings = self._table("query_embeddings", 1)

    def summary_positions(self, padding_mask: Tensor) -> Tensor:
        positions = ops.arange(ops.shape(padding_mask)[1], dtype="int32")
        return ops.max(positions * ops.cast(padding_mask, "int32"), axis=1, keepdims=True)

    def _embed(self, given: Inputs, training: bool) -> tuple[Tensor, Tensor | None]:
        task = self._task_rows(given)
        words = ops.take(self.word_embeddings, given.token_ids, axis=0)
        content = self.dropout(words + task, training=training)
        if given.targets is None:
            return content, None
        slots = ops.take(self.query_embeddings, ops.zeros_like(given.targets), axis=0)
        return content, self.dropout(slots + task, training=training)

    def _relations(self, given: Inputs, view: View, training: bool) -> View:
        length, keys = ops.shape(given.token_ids)[1], ops.shape(view.mask)[2]
        table = distance_table(length, keys, self.config.width, self.config.clamp_len)
        view = view._replace(distances=self.dropout(table, training=training), backward=given.backward)
        if given.segment_ids is None:
            return view
        key_segments = ops.pad(given.segment_ids, [[0, 0], [keys - length, 0]])  # memory is segment 0
        return view._replace(other_segment=given.segment_ids[:, :, None] != key_segments[:, None, :])

    def _finish(self, hidden: Tensor, training: bool) -> Tensor:
        return self.dropout(hidden, training=training)
