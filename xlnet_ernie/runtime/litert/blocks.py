"""The encoder's blocks as LiteRT ops. This mirrors `layers/`, and every export checks that the two agree."""

from collections.abc import Sequence

import tensorflow as tf

from xlnet_ernie.config import EncoderConfig
from xlnet_ernie.layers.attention import BLOCKED
from xlnet_ernie.runtime.litert.flatbuffer import ABSENT, LiteFile, Ref
from xlnet_ernie.runtime.litert.stand_in import POSITION_KEYS, BlockWeights, StandIn, node_name
from xlnet_ernie.runtime.litert.stored import Borrowed, FasterForm

ATTENTION = "streams.attention"
HEADS_FIRST = [0, 2, 1, 3]


def faster_form(config: EncoderConfig, stand_in: StandIn, int8: bool) -> FasterForm:
    blocks = _LiteBlocks(config, stand_in.blocks, int8)
    functions = [function.name.decode() for function in stand_in.functions.values()]
    every = {node_name(variable) for block in stand_in.blocks for variable in block.values()}
    replaced = sorted(every - {each.variable for each in blocks.borrowed})
    return FasterForm("int8" if int8 else "float32", functions, blocks.content, blocks.borrowed, replaced)


class _LiteBlocks:
    """Has the inputs and the output of a `StandIn`'s functions."""

    def __init__(self, config: EncoderConfig, blocks: Sequence[BlockWeights], int8: bool) -> None:
        self._config, self._int8, self._file = config, int8, LiteFile()
        self._heads, self._head_size = config.heads, config.width // config.heads
        file, op = self._file, self._file.op
        states, rows = file.input([1, 1, config.width], "float32"), file.input([1, 1], "int32")
        self._mask = op("MUL", op("SUB", self._flags(), 1.0), -BLOCKED)
        self._other_segment = self._flags() if config.relative else ABSENT
        self._batch, self._length = (file.slice(file.shape(states), 0, [at], [at + 1]) for at in (0, 1))
        for block in blocks:
            states = self._block(block, states, rows if block is blocks[-1] else None)
        self.content, self.borrowed = file.finish(states)

    def _block(self, block: BlockWeights, states: Ref, rows: Ref | None) -> Ref:
        read = self._attend(block, states)
        if rows is not None:
            read, states = (self._file.op("GATHER", x, rows, axis=1, batchDims=1) for x in (read, states))
        states = self._norm(block, "streams.norm", states, self._linear(block, f"{ATTENTION}.out", read))
        inner = self._activation(self._linear(block, "expand", states))
        return self._norm(block, "norm", states, self._linear(block, "contract", inner))

    def _attend(self, block: BlockWeights, states: Ref) -> Ref:
        op, reshape = self._file.op, self._file.reshape

        def by_head(name: str) -> Ref:
            projected = self._linear(block, f"{ATTENTION}.{name}", states)
            split = reshape(projected, self._batch, self._length, [self._heads], [self._head_size])
            return op("TRANSPOSE", split, HEADS_FIRST)

        queries, keys, values = map(by_head, ("query", "key", "value"))
        if self._config.relative:
            scores = self._relative_scores(block, queries, keys)
        else:
            scores = op("BATCH_MATMUL", self._scaled(queries), keys, adjY=True)
        read = op("BATCH_MATMUL", op("SOFTMAX", op("ADD", scores, self._mask), beta=1.0), values)
        return reshape(op("TRANSPOSE", read, HEADS_FIRST), self._batch, self._length, [self._config.width])

    def _relative_scores(self, block: BlockWeights, queries: Ref, keys: Ref) -> Ref:
        op, part, per_head = self._file.op, self._file.slice, (self._heads, 1, self._head_size)
        for_content, for_position, for_segment = (
            self._scaled(op("ADD", queries, self._weight(block[f"{ATTENTION}.{term}_bias"], *per_head)))
            for term in ("content", "position", "segment")
        )
        segments = self._weight(block[f"{ATTENTION}.segments"], 2, *per_head)
        difference = op("SUB", part(segments, 0, [1], [2]), part(segments, 0, [0], [1]))
        gain = op("SUM", op("MUL", for_segment, difference), [3], keepDims=True)

        scores = op("BATCH_MATMUL", for_content, keys, adjY=True)
        scores = op("ADD", scores, self._position_term(block[POSITION_KEYS], for_position))
        return op("ADD", scores, op("MUL", gain, self._other_segment))

    def _position_term(self, table: tf.Variable, queries: Ref) -> Ref:
        """The same steps as `relative_shift`."""
        op, part, reshape, length = self._file.op, self._file.slice, self._file.reshape, self._length
        middle = [table.shape[-1] // 2]
        near = part(
            self._weight(table, 1, *table.shape), 3, op("SUB", middle, length), op("ADD", middle, length)
        )
        flat = reshape(op("BATCH_MATMUL", queries, near), self._batch, [self._heads], [-1])
        return part(reshape(part(flat, 2, length), self._batch, [self._heads], length, [-1]), 3, [0], length)

    def _linear(self, block: BlockWeights, name: str, inputs: Ref) -> Ref:
        kernel, bias = block[f"{name}.kernel"], block.get(f"{name}.bias")
        if self._int8:
            weights = self._file.quantized(kernel.numpy().T)
        else:
            weights = self._file.borrowed(kernel.shape[::-1], Borrowed(node_name(kernel), transposed=True))
        operands = inputs, weights, ABSENT if bias is None else self._weight(bias)
        return self._file.op(
            "FULLY_CONNECTED", *operands, keepNumDims=True, asymmetricQuantizeInputs=self._int8
        )

    def _norm(self, block: BlockWeights, name: str, states: Ref, change: Ref) -> Ref:
        op = self._file.op
        states = op("ADD", states, change)
        centred = op("SUB", states, op("MEAN", states, [2], keepDims=True))
        variance = op("MEAN", op("MUL", centred, centred), [2], keepDims=True)
        unit = op("MUL", centred, op("RSQRT", op("ADD", variance, float(self._config.norm_epsilon))))
        gamma, beta = (self._weight(block[f"{name}.{part}"]) for part in ("gamma", "beta"))
        return op("ADD", op("MUL", unit, gamma), beta)

    def _activation(self, values: Ref) -> Ref:
        op, name = self._file.op, self._config.activation
        if name == "silu":
            return op("MUL", values, op("LOGISTIC", values))
        return op("RELU", values) if name == "relu" else op("GELU", values, approximate=name == "gelu_tanh")

    def _scaled(self, queries: Ref) -> Ref:
        return self._file.op("MUL", queries, self._head_size**-0.5)

    def _flags(self) -> Ref:
        """The next input, booleans [B, T, K], as numbers [B, 1, T, K]."""
        numbers = self._file.op("CAST", self._file.input([1, 1, 1], "bool"), dtype="float32")
        return self._file.op("EXPAND_DIMS", numbers, [1], rank=4)

    def _weight(self, variable: tf.Variable, *shape: int) -> Ref:
        return self._file.borrowed(shape or variable.shape, Borrowed(node_name(variable)))
