"""What the two backbones share: their inputs and outputs, the stack of blocks, and the pooler."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import keras
from keras import ops

from xlnet_ernie.config import EncoderConfig
from xlnet_ernie.errors import UserError, suggest
from xlnet_ernie.layers.attention import Attention, View
from xlnet_ernie.layers.basic import Linear, Tensor, gather_rows, normal
from xlnet_ernie.layers.masks import causal_mask, own_position, prepend_memory
from xlnet_ernie.layers.memory import Memory, RecurrentMemory
from xlnet_ernie.layers.randomness import Dropout, recomputed
from xlnet_ernie.layers.training_state import training_state, with_training_state
from xlnet_ernie.layers.two_stream import EncoderBlock


class Inputs(NamedTuple):
    """The keys of a backbone's input dictionary. Only `token_ids` is needed."""

    token_ids: Tensor  # [B, Q]
    padding_mask: Tensor = None  # [B, Q], true for real tokens. Pad on the right when there is memory.
    segment_ids: Tensor = None  # [B, Q]
    task_ids: Tensor = None  # [B]; 0 if absent
    visible: Tensor = None  # [B, Q, Q], as from `permutation_mask`
    targets: Tensor = None  # [B, P]: return the query stream at these positions
    positions: Tensor = None  # [B, P]: return the content stream at these positions only
    backward: Tensor = None  # [B], true for rows of reversed text (xlnet only)


class Encoded(NamedTuple):
    hidden: Tensor  # [B, Q, D], or [B, P, D] when `targets` or `positions` is given
    memory: Memory | None  # for the next segment; None if `mem_len` is 0


class Backbone(keras.Model):
    """A text encoder. Call it on a dictionary with the keys of `Inputs`; it returns `Encoded`.

    `memory` comes from the previous segment. Only the first `reuse_len` positions, or all if that is 0
    or None, enter the memory that is handed back, and `mem_len` overrides the configured length of that.
    Set `recompute` before training to keep only each block's input for the gradients.
    """

    kind: ClassVar[str]
    attention_type: ClassVar[type[Attention]]
    recompute = False
    # While an export is traced, this runs in place of the blocks, on the content, its view and `positions`.
    stand_in: Callable[[Tensor, View, Tensor | None], Tensor] | None = None

    def __init__(self, config: EncoderConfig, **kwargs: Any) -> None:
        if config.backbone != self.kind:
            raise UserError(f"these settings are for the {config.backbone} backbone, not {self.kind}")
        super().__init__(**kwargs)
        self.config = config
        width, dtype = config.width, self.dtype_policy
        self.word_embeddings = self._table("word_embeddings", config.vocab_size)
        self.task_embeddings = self.add_weight(
            name="task_embeddings", shape=(config.task_types, width), initializer="zeros", autocast=False
        )
        self.blocks = [EncoderBlock(config, self.attention_type, dtype=dtype) for _ in range(config.layers)]
        self.pooler = Linear(width, width, stddev=config.initializer_range, dtype=dtype)
        self.dropout = Dropout(config.dropout, dtype=dtype)
        self.recurrence = RecurrentMemory(config.mem_len, dtype=dtype) if config.mem_len else None
        self.built = True

    def call(
        self,
        inputs: Mapping[str, Tensor],
        memory: Memory | None = None,
        reuse_len: int | None = None,
        mem_len: int | None = None,
        training: bool = False,
    ) -> Encoded:
        given, reuse_len = _checked(inputs), reuse_len or None
        if memory is not None:
            if self.kind != "xlnet":
                raise UserError("memory needs relative positions, which only the xlnet backbone has")
            memory = Memory(*memory)  # a functional model loaded from a file passes a plain list
        content, query = self._embed(given, training)
        view, last_view = self._views(given, memory, training)
        if self.stand_in is not None:
            return Encoded(self.stand_in(content, view, given.positions), None)
        length = ops.shape(content)[1]
        layer_inputs = []
        for index, block in enumerate(self.blocks):
            layer_inputs.append(content[:, :reuse_len])
            # Nothing reads the last layer's other rows, so it computes only those asked for.
            query_only = last_view is not None and block is self.blocks[-1]
            if query_only and given.positions is not None:
                query = gather_rows(content, given.positions)
            run = partial(
                _run_block,
                block,
                last_view if query_only else view,
                memory=None if memory is None else memory.states[:, index],
                query_only=query_only,
                training=training,
            )
            streams = [content] if query is None else [content, query]
            states = recomputed(block, run, *streams) if self.recompute and training else run(*streams)
            content, query = (states, None) if query is None else (states[:, :length], states[:, length:])
        hidden = self._finish(states, training)
        recurrence = RecurrentMemory(mem_len, dtype=self.dtype_policy) if mem_len else self.recurrence
        if recurrence is None:
            return Encoded(hidden, None)
        kept = ops.stack(layer_inputs, axis=1)
        return Encoded(hidden, recurrence(kept, given.padding_mask[:, :reuse_len], memory))

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Encoded:
        return _tensors_only(super().compute_output_spec(*args, **kwargs))

    def predict_step(self, data: Any) -> Encoded:
        return _tensors_only(super().predict_step(data))

    def summary_positions(self, padding_mask: Tensor) -> Tensor:
        """[B, 1]: where each row's CLS token is, whichever side is padded."""
        raise NotImplementedError

    def pool(self, summary: Tensor) -> Tensor:
        """The dense layer and tanh that all sentence-level heads share."""
        return ops.tanh(self.pooler(summary))

    def get_config(self) -> dict[str, Any]:
        return {
            "config": self.config.model_dump(),
            "name": self.name,
            "dtype": self.dtype_policy.name,
            "training_state": training_state(self),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        settings = {**config, "config": EncoderConfig.parse(config["config"])}
        state = settings.pop("training_state", None)
        return with_training_state(cls(**settings), state)

    def _embed(self, given: Inputs, training: bool) -> tuple[Tensor, Tensor | None]:
        """The start of the content stream [B, Q, D], and with targets of the query stream [B, P, D]."""
        raise NotImplementedError

    def _relations(self, given: Inputs, view: View, training: bool) -> View:
        """Add to a view of the Q current positions whatever this backbone's attention reads."""
        return view

    def _finish(self, hidden: Tensor, training: bool) -> Tensor:
        return hidden

    def _table(self, name: str, rows: int) -> keras.Variable:
        """An embedding table. Rows are cast after the lookup, which is cheaper than casting the table."""
        shape, initializer = (rows, self.config.width), normal(self.config.initializer_range)
        return self.add_weight(name=name, shape=shape, initializer=initializer, autocast=False)

    def _task_rows(self, given: Inputs) -> Tensor:
        if given.task_ids is None:
            return self.task_embeddings[:1][None]
        return ops.take(self.task_embeddings, given.task_ids, axis=0)[:, None]

    def _views(self, given: Inputs, memory: Memory | None, training: bool) -> tuple[View, View | None]:
        """The view of every row, and the view of the selected rows alone if there are any."""
        mask = given.padding_mask[:, None, :]
        if given.visible is not None:
            mask = mask & given.visible
        if memory is not None:
            mask = prepend_memory(memory.mask, mask)
        length, keys = ops.shape(given.token_ids)[1], ops.shape(mask)[2]
        if self.config.causal:
            mask = mask & causal_mask(length, keys, self.config.same_length)
        itself = own_position(length, keys)
        per_row = given.visible is not None or given.targets is not None or self.config.causal
        content = self._relations(given, View(mask | itself if per_row else mask), training)

        if given.targets is None:
            return content, None if given.positions is None else content.of_rows(given.positions)
        query = content._replace(mask=mask & ~itself).of_rows(given.targets)
        return _stacked(content, query), query


def _run_block(
    block: EncoderBlock, view: View | None, content: Tensor, query: Tensor = None, **options: Any
) -> Tensor:
    return block(content, view, query=query, **options)


def _tensors_only(encoded: Any) -> Encoded:
    """`predict` and functional models refuse None as an output, so there a missing memory is ()."""
    return Encoded(encoded.hidden, encoded.memory or ())  # type: ignore[arg-type]


def _stacked(content: View, query: View) -> View:
    view = query._replace(mask=ops.concatenate([content.mask, query.mask], axis=1))
    if query.other_segment is None:
        return view
    return view._replace(other_segment=ops.concatenate([content.other_segment, query.other_segment], axis=1))


def _checked(inputs: Mapping[str, Tensor]) -> Inputs:
    if not isinstance(inputs, Mapping) or "token_ids" not in inputs:
        raise UserError("a backbone takes a dictionary with at least 'token_ids'")
    for key in inputs:
        if key not in Inputs._fields:
            raise UserError(f"unknown input {key!r}. {suggest(key, Inputs._fields)}")
    if "targets" in inputs and "positions" in inputs:
        raise UserError("give either 'targets' (the query stream) or 'positions' (the content stream)")
    flags = ("padding_mask", "visible", "backward")
    given = Inputs(**{key: ops.cast(x, "bool" if key in flags else "int32") for key, x in inputs.items()})
    if given.padding_mask is None:
        return given._replace(padding_mask=ops.ones_like(given.token_ids, "bool"))
    return given
