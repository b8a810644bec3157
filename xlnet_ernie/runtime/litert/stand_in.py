"""The encoder's blocks as an export runs them: with position keys worked out, in functions of their own.

A server can then swap those functions for a LiteRT model, and drop the variables that only they read.
"""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any, Literal, NamedTuple

import keras
import tensorflow as tf

from xlnet_ernie.layers.attention import View
from xlnet_ernie.layers.basic import gather_rows
from xlnet_ernie.layers.relative_attention import RelativeAttention, distance_table
from xlnet_ernie.models.backbone import Backbone
from xlnet_ernie.models.weights import named_variables

BlockWeights = dict[str, tf.Variable]  # by their names in a model folder, and POSITION_KEYS
Wanted = Literal["content", "some content", "query"]  # the rows that a function gives
POSITION_KEYS = "position_keys"
VIEW_INPUTS = ("mask", "other_segment", "bias")  # in the order of the LiteRT model's inputs
_PACKING = "packing_"
LONGEST_WINDOW = 1024  # The position keys grow with the window, and would soon outweigh the model.


class Reach(NamedTuple):
    """The longest window that is read, and the longest memory."""

    window: int
    mem_len: int


def obstacle(backbone: Backbone, window: int, parts: Iterable[object]) -> str | None:
    """Why the blocks can have no stand-in, if so. `parts` are the model and its heads."""
    if not all(type(part).__module__.startswith("xlnet_ernie.") for part in (backbone, *parts)):
        return "it is of a class of your own"
    if backbone.compute_dtype != "float32":
        return f"it computes in {backbone.compute_dtype}"
    if backbone.config.relative and window > LONGEST_WINDOW:
        return f"its window is longer than {LONGEST_WINDOW:,} tokens"
    return None


def node_name(variable: tf.Variable) -> str:
    """A stand-in's variables have names that no other has, which the saved graph therefore keeps."""
    return str(variable.name.removesuffix(":0"))


class StandIn:
    """Its functions take `states` [B, T, D], `rows` [B, P], and those of `VIEW_INPUTS` that are set.

    They give the last layer at `rows`, [B, P, D]. `states` is the content stream, and then any query stream,
    which is as long. One LiteRT model can so replace them all.

    With a `mem_len`, they also take `memory` [B, L, 1 + M, D] and `kept` [B, R], and after those rows give
    each block's inputs at `kept`. The memory's first slot is not read: it keeps a tensor from being empty.

    Last come the packings, which only LiteRT reads. What it gives at padded positions means nothing.
    """

    def __init__(self, backbone: Backbone, window: int, mem_len: int = 0) -> None:
        self.backbone, self.window, self.mem_len = backbone, window, mem_len
        self.blocks = [self._copy(block, number) for number, block in enumerate(backbone.blocks)]
        self.functions: dict[Wanted, Any] = {}  # those that were called

    @property
    def two_streams(self) -> bool:
        return "query" in self.functions

    @property
    def function_names(self) -> list[str]:
        return [function.name.decode() for function in self.functions.values()]

    def installed(self) -> AbstractContextManager[None]:
        return self.backbone.blocks_replaced(self._call)

    def _copy(self, block: keras.Layer, number: int) -> BlockWeights:
        values = {name: variable.value for name, variable in named_variables(block).items()}
        if isinstance(attention := block.streams.attention, RelativeAttention):
            config, window = self.backbone.config, self.window
            distances = distance_table(window, window + self.mem_len, config.width, config.clamp_len)
            values[POSITION_KEYS] = attention.position_keys(distances)
            del values["streams.attention.position.kernel"]
        return {name: self._held(x, f"blocks/{number}/{name}") for name, x in values.items()}

    def _held(self, values: Any, name: str) -> Any:
        return tf.Variable(values.numpy(), False, name=name)

    def inputs(
        self,
        states: tf.Tensor,
        view: View,
        real: tf.Tensor,
        positions: tf.Tensor | None,
        memory: tf.Tensor | None = None,
    ) -> dict[str, tf.Tensor]:
        """Of a function, and of the LiteRT model, in order. `real` [B, Q] is false for padding."""
        (batch, length, _), config = tf.unstack(tf.shape(states)), self.backbone.config
        every = tf.tile(tf.range(length)[None], [batch, 1])
        inputs = {"states": states, "rows": every if positions is None else positions}
        inputs |= {name: x for name in VIEW_INPUTS if (x := getattr(view, name)) is not None}
        if memory is not None:
            inputs |= {"memory": tf.pad(memory, [[0, 0], [0, 0], [1, 0], [0, 0]]), "kept": every}
        elif self.mem_len:
            inputs |= {"memory": tf.zeros([batch, config.layers, 1, config.width]), "kept": every[:, :1]}

        real = real if view.positions is None else tf.tile(real, [1, 2])
        cells, places = _packing(real)
        wanted, wanted_places = tf.range(tf.size(cells))[None], places
        if positions is not None:  # They are counted among the real tokens.
            wanted, wanted_places = _packing(tf.gather(real, positions, batch_dims=1))
            wanted = tf.gather(tf.reshape(tf.gather(places, positions, batch_dims=1), [-1]), wanted)
        packings = [cells, places, wanted, wanted_places]
        is_plain = memory is None and view.positions is None
        packings += (cells, places) if is_plain else _packing(tf.reduce_any(view.mask, axis=1))
        return inputs | {f"{_PACKING}{number}": x for number, x in enumerate(packings)}

    def _call(
        self,
        states: tf.Tensor,
        view: View,
        real: tf.Tensor,
        positions: tf.Tensor | None,
        memory: tf.Tensor | None = None,
    ) -> tf.Tensor:
        wanted: Wanted = (
            "content" if positions is None else "some content" if view.positions is None else "query"
        )
        rows = self._blocks(wanted, self.inputs(states, view, real, positions, memory))
        return rows[:, : -len(self.backbone.blocks)] if self.mem_len and memory is None else rows

    def _blocks(self, wanted: Wanted, inputs: dict[str, tf.Tensor]) -> tf.Tensor:
        if wanted not in self.functions:

            def blocks(*tensors: tf.Tensor) -> tf.Tensor:
                given = zip(inputs, tensors, strict=True)
                return self._run(wanted, **{name: x for name, x in given if not name.startswith(_PACKING)})

            config = self.backbone.config
            shapes = {name: [None, None] if x.dtype == tf.int32 else x.shape for name, x in inputs.items()}
            shapes |= {"rows": inputs["rows"].shape, "memory": [None, config.layers, None, config.width]}
            specs = [tf.TensorSpec(shapes[name], x.dtype) for name, x in inputs.items()]
            self.functions[wanted] = tf.function(blocks, autograph=False).get_concrete_function(*specs)
        return self.functions[wanted](*inputs.values())

    def _run(
        self,
        wanted: Wanted,
        states: tf.Tensor,
        rows: tf.Tensor,
        memory: tf.Tensor | None = None,
        kept: tf.Tensor | None = None,
        **fields: tf.Tensor,
    ) -> tf.Tensor:
        view, zero, inputs = View(**fields), self.window + self.mem_len, []
        keys = tf.shape(view.mask)[2]
        length = keys if memory is None else keys + 1 - tf.shape(memory)[2]
        if wanted == "query":
            view = view._replace(positions=rows - length)
        for layer, (block, copies) in enumerate(zip(self.backbone.blocks, self.blocks, strict=True)):
            if POSITION_KEYS in copies:
                view = view._replace(position_keys=copies[POSITION_KEYS][..., zero - keys : zero + length])
            before = None if memory is None else memory[:, layer, 1:]
            inputs += [] if kept is None else [tf.gather(states, kept, batch_dims=1)]
            pairs = [(own, copies[name]) for name, own in named_variables(block).items() if name in copies]
            with keras.StatelessScope(pairs):
                if wanted == "query":
                    states = block(states[:, :length], view, states[:, length:], before, query_only=False)
                elif wanted == "content" or copies is not self.blocks[-1]:
                    states = block(states, view, None, before, query_only=False)
                else:
                    states = block(
                        states, view.of_rows(rows), gather_rows(states, rows), before, query_only=True
                    )
        states = states[:, length:] if wanted == "query" else states
        return tf.concat([states, *inputs], axis=1) if inputs else states


def _packing(real: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """A `layers.litert_builder.Packing`. The first cell always counts, so that no tensor is empty."""
    flags = tf.concat([[True], tf.reshape(real, [-1])[1:]], 0)
    places = tf.cumsum(tf.cast(flags, tf.int32)) - 1
    return tf.reshape(tf.cast(tf.where(flags), tf.int32), [1, -1]), tf.reshape(places, tf.shape(real))
