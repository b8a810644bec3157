"""The ERNIE 2.0 backbone: BERT with a task embedding, and here also a query stream."""

from typing import Any

from keras import ops

from xlnet_ernie.config import EncoderConfig
from xlnet_ernie.errors import UserError
from xlnet_ernie.layers.attention import Attention, View
from xlnet_ernie.layers.basic import Tensor, gather_rows, layer_norm, serializable
from xlnet_ernie.models.backbone import Backbone, Inputs


@serializable
class Ernie(Backbone):
    """Sums word, position, segment and task embeddings. Its layout is `CLS A SEP B SEP`."""

    kind = "ernie"
    attention_type = Attention

    def __init__(self, config: EncoderConfig, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        self.position_embeddings = self._table("position_embeddings", config.max_positions)
        self.segment_embeddings = self._table("segment_embeddings", config.segment_types)
        self.norm = layer_norm(config.width, config.norm_epsilon, self.dtype_policy)

    def summary_positions(self, padding_mask: Tensor) -> Tensor:
        return ops.argmax(ops.cast(padding_mask, "int32"), axis=1)[:, None]

    def _embed(self, given: Inputs, training: bool) -> tuple[Tensor, Tensor | None]:
        length = given.token_ids.shape[1]
        if length is not None and length > self.config.max_positions:
            raise UserError(
                f"{length} tokens are more than this model's {self.config.max_positions} positions"
            )
        # Positions count real tokens, so that padding on the left changes nothing.
        positions = ops.maximum(ops.cumsum(ops.cast(given.padding_mask, "int32"), axis=1) - 1, 0)
        segments = ops.zeros_like(positions) if given.segment_ids is None else given.segment_ids
        place = (
            ops.take(self.position_embeddings, positions, axis=0)
            + ops.take(self.segment_embeddings, segments, axis=0)
            + self._task_rows(given)
        )

        def start(token_ids: Tensor, place: Tensor) -> Tensor:
            words = ops.take(self.word_embeddings, token_ids, axis=0)
            return self.dropout(self.norm(words + place), training=training)

        content = start(given.token_ids, place)
        if given.targets is None:
            return content, None
        masks = ops.full_like(given.targets, self.config.mask_token_id)
        return content, start(masks, gather_rows(place, given.targets))

    def _relations(self, given: Inputs, view: View, training: bool) -> View:
        if given.backward is not None:
            raise UserError("reversed text needs relative positions, which only the xlnet backbone has")
        return view
