"""XLNet (Yang et al., 2019): Transformer-XL's relative attention and memory, read through two streams.

    content stream   h[i] = word[x[i]] + task
    query stream     g[i] = w + task, for one learnt vector w

Neither holds a position or a segment. Those enter each layer's scores instead, as the distance between two
tokens and whether they share a segment: see layers/relative_attention.py.

This departs from the original:

- It has a task embedding, which is zero at first, so that ERNIE 2.0's tasks run on it.
- Memory knows which of its slots are empty and takes in no padding, so a row doesn't depend on its batch.
- A query that may attend to nothing reads zeros. Attending evenly, it would see its own target.
- Some heads of a new model start tilted towards their neighbours: see `RelativeAttention.start_nearby`.
- Position keys are projected, and their dropout drawn, once for the batch. layers/randomness.py has the rest.
- Rows may be padded on either side. GELU is exact unless `gelu_tanh` is set, and Adam corrects its bias.
"""

from typing import Any

from keras import ops

from xlnet_ernie.config import EncoderConfig
from xlnet_ernie.layers.attention import View
from xlnet_ernie.layers.basic import Tensor, serializable
from xlnet_ernie.layers.relative_attention import RelativeAttention, distance_table
from xlnet_ernie.models.backbone import Backbone, Inputs
from xlnet_ernie.models.layout import Piece, separated


@serializable
class XLNet(Backbone):
    """Relative positions and segments, and recurrent memory."""

    kind = "xlnet"
    attention_type = RelativeAttention
    dropout_after = ("attention", "activation", "feed_forward")
    pooler_activation = "tanh"
    has_segments = True
    question_first = False
    language_model = "permutation_lm"
    lm_transform = False
    permutes_special_tokens = True

    def __init__(self, config: EncoderConfig, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        self.query_embeddings = self._table("query_embeddings", 1)

    @staticmethod
    def layout(parts: int) -> list[Piece]:
        """`A SEP B SEP CLS`, where CLS is a segment of its own."""
        return [*separated(parts), Piece("cls", segment=max(parts, 2))]

    def start_untrained(self) -> None:
        # The upper half stays free to read the whole row.
        for block in self.blocks[: max(self.config.layers // 2, 1)]:
            block.streams.attention.start_nearby()

    def _embed(self, given: Inputs, training: bool) -> tuple[Tensor, Tensor | None]:
        task_B1D = self._task_rows(given)
        words_BQD = ops.take(self.word_embeddings, given.token_ids, axis=0)
        content_BQD = self.dropout(words_BQD + task_B1D, training=training)
        if given.targets is None:
            return content_BQD, None
        slots_BPD = ops.take(self.query_embeddings, ops.zeros_like(given.targets), axis=0)
        return content_BQD, self.dropout(slots_BPD + task_B1D, training=training)

    def _relations(self, given: Inputs, view: View, training: bool) -> View:
        length, keys = ops.shape(given.token_ids)[1], ops.shape(view.mask)[2]
        distances_RD = distance_table(length, keys, self.config.width, self.config.clamp_len)
        view = view._replace(distances=self.dropout(distances_RD, training=training), backward=given.backward)
        if given.segment_ids is None:
            return view
        segments_BQ = given.segment_ids
        segments_BK = ops.pad(segments_BQ, [[0, 0], [keys - length, 0]])  # memory is segment 0
        return view._replace(other_segment=segments_BQ[:, :, None] != segments_BK[:, None, :])

    def _finish(self, hidden: Tensor, training: bool) -> Tensor:
        return self.dropout(hidden, training=training)
