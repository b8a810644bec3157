"""What every family of backbone shares: inputs and outputs, masks, the stack of blocks, and the pooler.

A family is a subclass in a file of its own, named in `config.FAMILIES`. Axes are named as in `layers`.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple, Self

import keras
from keras import ops

from xlnet_ernie.config import EncoderConfig, Step
from xlnet_ernie.errors import UserError, suggest
from xlnet_ernie.layers.attention import Attention, View
from xlnet_ernie.layers.basic import ACTIVATIONS, Linear, Tensor, check_shapes, gather_rows, normal
from xlnet_ernie.layers.masks import causal_mask, own_position, prepend_memory
from xlnet_ernie.layers.memory import Memory, RecurrentMemory
from xlnet_ernie.layers.randomness import Dropout, recomputed
from xlnet_ernie.layers.training_state import training_state, with_training_state
from xlnet_ernie.layers.two_stream import EncoderBlock
from xlnet_ernie.models.layout import Piece

_stand_in: ContextVar[tuple["Backbone", Callable[..., Tensor]]] = ContextVar("stand_in")


class Inputs(NamedTuple):
    """The keys of a backbone's input dictionary. Only `token_ids` is needed."""

    token_ids: Tensor  # [B, Q]
    padding_mask: Tensor = None  # [B, Q], true for real tokens. Pad on the right when there is memory.
    segment_ids: Tensor = None  # [B, Q]
    task_ids: Tensor = None  # [B]; 0 if absent
    visible: Tensor = None  # [B, Q, Q], as from `permutation_mask`
    targets: Tensor = None  # [B, P]: return the query stream at these positions
    positions: Tensor = None  # [B, P]: return the content stream at these positions only
    backward: Tensor = None  # [B], true for rows of reversed text; needs relative positions


class Encoded(NamedTuple):
    hidden: Tensor  # [B, Q, D], or [B, P, D] when `targets` or `positions` is given
    memory: Memory | None  # for the next segment; None if `mem_len` is 0


class Backbone(keras.Model):
    """A text encoder. Call it on a dictionary with the keys of `Inputs`; it returns `Encoded`.

    `memory` comes from the previous segment. Only the first `reuse_len` positions, or all if that is 0
    or None, enter the memory that is handed back, and `mem_len` overrides the configured length of that.
    Set `recompute` before training to keep only each block's input for the gradients.
    """

    # A family declares these, `layout` and `_embed`, and may add `_relations`, `_finish`
    # and `start_untrained`.
    kind: str  # its name in settings and on the command line
    attention_type: type[Attention]
    dropout_after: tuple[str, ...]  # which parts of a block: see `EncoderBlock`
    pooler_activation: str
    has_segments: bool  # If not, `segment_ids` change nothing.
    question_first: bool  # whether a question comes before its context
    language_model: str  # the pre-training task that its published models learnt
    lm_transform: bool  # whether that task's head starts with a dense layer and a norm
    permutes_special_tokens: bool  # whether CLS and SEP have ranks in a permutation, or are seen by all
    lm_activation: str | None = None  # of that head's dense layer, if it is not the blocks'
    has_bias = False  # whether `_relations` gives the view a bias

    recompute = False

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
        self.blocks = [
            EncoderBlock(config, self.attention_type, self.dropout_after, dtype=dtype)
            for _ in range(config.layers)
        ]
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
        # A functional model loaded from a file passes a plain list.
        memory = None if memory is None else Memory(*memory)
        given, reuse_len = self._checked(inputs, memory), reuse_len or None
        content_BQD, query_BPD = self._embed(given, training)
        view, selected_view = self._views(given, memory, training)
        length, layer_inputs = ops.shape(content_BQD)[1], []
        recurrence = RecurrentMemory(mem_len, dtype=self.dtype_policy) if mem_len else self.recurrence
        owner, stand_in = _stand_in.get((None, None))
        if owner is self and stand_in is not None:
            real_BQ = given.padding_mask
            if memory is not None and mem_len and recurrence is not None:
                rows_BTD = stand_in(content_BQD, view, real_BQ, given.positions, memory.states)
                layers, width = self.config.layers, self.config.width
                inputs_BLQD = ops.reshape(rows_BTD[:, -layers * length :], (-1, layers, length, width))
                following = recurrence(inputs_BLQD, real_BQ, memory)
                return Encoded(rows_BTD[:, : -layers * length], following)
            if query_BPD is None:
                return Encoded(stand_in(content_BQD, view, real_BQ, given.positions), None)
            streams_BTD = ops.concatenate([content_BQD, query_BPD], axis=1)
            return Encoded(stand_in(streams_BTD, view, real_BQ, length + given.targets), None)

        for index, block in enumerate(self.blocks):
            layer_inputs.append(content_BQD[:, :reuse_len])
            # Nothing reads the last layer's other rows, so it computes only those asked for.
            query_only = selected_view is not None and block is self.blocks[-1]
            if query_only and given.positions is not None:
                query_BPD = gather_rows(content_BQD, given.positions)
            seen = selected_view if selected_view is not None and query_only else view
            # Gradients reach only the tensors that `recomputed` is given.
            tensors = {"content": content_BQD, "query": query_BPD, "bias": seen.bias}
            tensors = {name: x for name, x in tensors.items() if x is not None}
            run = partial(
                _run_block,
                block,
                seen,
                list(tensors),
                memory=None if memory is None else memory.states[:, index],
                query_only=query_only,
                training=training,
            )
            streams = tensors.values()
            states_BTD = recomputed(block, run, *streams) if self.recompute and training else run(*streams)
            if query_BPD is None:
                content_BQD = states_BTD
            else:
                content_BQD, query_BPD = states_BTD[:, :length], states_BTD[:, length:]
        hidden = self._finish(states_BTD, training)

        if recurrence is None:
            return Encoded(hidden, None)
        reused_BLQD = ops.stack(layer_inputs, axis=1)
        return Encoded(hidden, recurrence(reused_BLQD, given.padding_mask[:, :reuse_len], memory))

    @contextmanager
    def blocks_replaced(self, stand_in: Callable[..., Tensor]) -> Iterator[None]:
        """In this thread, `stand_in` runs on the streams, their view, the padding mask and the wanted rows.

        It takes a query stream only if `targets` is every position, in order. Given a memory's states too,
        it gives every block's inputs after those rows.
        """
        before = _stand_in.set((self, stand_in))
        try:
            yield
        finally:
            _stand_in.reset(before)

    def attention_weights(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """[B, L, N, Q, K] float32: how much each position of the content stream attends to each other."""
        given = self._checked(inputs, None)._replace(targets=None, positions=None)
        content_BQD, _ = self._embed(given, training=False)
        (view, _), weights = self._views(given, None, training=False), []
        for block in self.blocks:
            weights.append(block.streams.attention(content_BQD, content_BQD, view, only_weights=True))
            content_BQD = block(content_BQD, view, None, None, query_only=False)
        return ops.stack(weights, axis=1)

    @staticmethod
    def layout(parts: int) -> list[Piece]:
        """The order of a row that holds `parts` texts. CLS is first or last."""
        raise NotImplementedError

    @classmethod
    def room(cls, length: int, parts: int) -> int:
        """How many tokens of `parts` texts fit beside the special ones in a row of this length."""
        return length - len(cls.layout(parts)) + parts

    @classmethod
    def ends_with_cls(cls) -> bool:
        return cls.layout(1)[-1].holds == "cls"

    def summary_positions(self, padding_mask: Tensor) -> Tensor:
        """[B, 1]: where each row's CLS token is, whichever side is padded."""
        real_BQ = ops.cast(padding_mask, "int32")
        if self.ends_with_cls():
            return ops.max(real_BQ * ops.arange(ops.shape(real_BQ)[1], dtype="int32"), axis=1, keepdims=True)
        return ops.argmax(real_BQ, axis=1)[:, None]

    def pool(self, summary: Tensor) -> Tensor:
        """[..., D] through the dense layer that all sentence-level heads share."""
        return ACTIVATIONS[self.pooler_activation](self.pooler(summary))

    def note(self, step: Step) -> None:
        """Add to the lineage. Do it before training, for the sake of a model that a callback saves."""
        self.config = self.config.after(step)

    def start_untrained(self) -> None:
        """Adjust the random weights of a model that will be trained from scratch."""

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Encoded:
        return _tensors_only(super().compute_output_spec(*args, **kwargs))

    def predict_step(self, data: Any) -> Encoded:
        return _tensors_only(super().predict_step(data))

    def get_config(self) -> dict[str, Any]:
        return {
            "config": self.config.model_dump(mode="json"),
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
        """Whatever follows the last block."""
        return hidden

    def _table(self, name: str, rows: int) -> keras.Variable:
        """An embedding table. Rows are cast after the lookup, which is cheaper than casting the table."""
        shape, initializer = (rows, self.config.width), normal(self.config.initializer_range)
        return self.add_weight(name=name, shape=shape, initializer=initializer, autocast=False)

    def _task_rows(self, given: Inputs) -> Tensor:
        """[B, 1, D], or [1, 1, D] for task 0 in every row."""
        if given.task_ids is None:
            return self.task_embeddings[:1][None]
        return ops.take(self.task_embeddings, given.task_ids, axis=0)[:, None]

    def _views(self, given: Inputs, memory: Memory | None, training: bool) -> tuple[View, View | None]:
        """The view of every row, and the view of the selected rows alone if there are any.

        The streams have one mask but for its diagonal: content sees its own token, and a query never does.
        """
        mask_BQK = given.padding_mask[:, None, :]  # one row serves all Q until something tells them apart
        if given.visible is not None:
            mask_BQK = mask_BQK & given.visible
        if memory is not None:
            mask_BQK = prepend_memory(memory.mask, mask_BQK)
        length, keys = ops.shape(given.token_ids)[1], ops.shape(mask_BQK)[2]
        if self.config.causal:
            mask_BQK = mask_BQK & causal_mask(length, keys, self.config.same_length)
        itself_QK = own_position(length, keys)
        per_row = given.visible is not None or given.targets is not None or self.config.causal
        content = self._relations(given, View(mask_BQK | itself_QK if per_row else mask_BQK), training)

        if given.targets is None:
            return content, None if given.positions is None else content.of_rows(given.positions)
        query = content._replace(mask=mask_BQK & ~itself_QK).of_rows(given.targets)
        return _stacked(content, query), query

    def _checked(self, inputs: Mapping[str, Tensor], memory: Memory | None) -> Inputs:
        if not isinstance(inputs, Mapping) or "token_ids" not in inputs:
            raise UserError("a backbone takes a dictionary with at least 'token_ids'")
        for key in inputs:
            if key not in Inputs._fields:
                raise UserError(f"unknown input {key!r}. {suggest(key, Inputs._fields)}")
        if "targets" in inputs and "positions" in inputs:
            raise UserError("give either 'targets' (the query stream) or 'positions' (the content stream)")
        if not self.config.relative and (memory is not None or "backward" in inputs):
            asked = "reversed text" if memory is None else "memory"
            raise UserError(f"{asked} needs relative positions, which only the xlnet backbone has")
        flags = ("padding_mask", "visible", "backward")
        given = Inputs(**{key: ops.cast(x, "bool" if key in flags else "int32") for key, x in inputs.items()})
        check_shapes(
            {"L": self.config.layers, "D": self.config.width},
            ("token_ids", given.token_ids, "B Q"),
            ("padding_mask", given.padding_mask, "B Q"),
            ("segment_ids", given.segment_ids, "B Q"),
            ("task_ids", given.task_ids, "B|1"),
            ("visible", given.visible, "B|1 Q|1 Q"),
            ("targets", given.targets, "B P"),
            ("positions", given.positions, "B P"),
            ("backward", given.backward, "B|1"),
            ("memory.states", memory and memory.states, "B L M D"),
            ("memory.mask", memory and memory.mask, "B M"),
        )
        if given.padding_mask is None:
            return given._replace(padding_mask=ops.ones_like(given.token_ids, "bool"))
        return given


def _run_block(block: EncoderBlock, view: View, names: list[str], *tensors: Tensor, **options: Any) -> Tensor:
    given = dict(zip(names, tensors, strict=True))
    return block(given["content"], view._replace(bias=given.get("bias")), query=given.get("query"), **options)


def _tensors_only(encoded: Any) -> Encoded:
    """`predict` and functional models refuse None as an output, so there a missing memory is ()."""
    return Encoded(encoded.hidden, encoded.memory or ())  # type: ignore[arg-type]


def _stacked(content: View, query: View) -> View:
    view = query._replace(mask=ops.concatenate([content.mask, query.mask], axis=1))
    if query.bias is not None:
        for_content_BNQK = ops.tile(content.bias, (ops.shape(query.bias)[0], 1, 1, 1))
        view = view._replace(bias=ops.concatenate([for_content_BNQK, query.bias], axis=2))
    if query.other_segment is None:
        return view
    return view._replace(other_segment=ops.concatenate([content.other_segment, query.other_segment], axis=1))
