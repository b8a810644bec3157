"""An encoder's blocks as a LiteRT model, with room left for weights that the SavedModel already holds.

Each layer gives its own ops, in its `in_litert`. TensorFlow's converter would store every weight a second
time, and takes ten seconds for each 100 MB. XLA functions would need padding to a few lengths.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from xlnet_ernie.config import EncoderConfig
from xlnet_ernie.layers.attention import BLOCKED
from xlnet_ernie.layers.litert_builder import Operand, Packing, Ref
from xlnet_ernie.models.weights import named_variables
from xlnet_ernie.runtime.litert.interpreter import SCHEMA_VERSION, packed
from xlnet_ernie.runtime.litert.stand_in import POSITION_KEYS, StandIn, node_name
from xlnet_ernie.runtime.litert.stored import ALIGNMENT, Borrowed, LiteRTModel, aligned

ABSENT: Ref = -1  # an optional input
_OP_VERSIONS = {"FULLY_CONNECTED": 12}  # the first with a scale for each output of int8 weights
_OPTIONS = {"BATCH_MATMUL": "BatchMatMulOptions"} | dict.fromkeys(
    ("MEAN", "SUM", "REDUCE_MAX"), "ReducerOptions"
)
_TYPES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}


def litert_model(config: EncoderConfig, stand_in: StandIn, int8: bool) -> LiteRTModel:
    """A LiteRT model with the inputs and the output of the stand-in's functions."""
    lite = BlockBuilder(config, stand_in, int8)
    states, blocks, kept = lite.packed(lite.content, lite.tokens), stand_in.backbone.blocks, []
    for layer, block in enumerate(blocks):
        lite.layer = layer
        kept += [lite.padded(states, lite.kept)] if stand_in.mem_len else []
        states = block.in_litert(lite, states, lite.wanted.cells if block is blocks[-1] else None)
    states = lite.padded(states, lite.wanted.places)
    content, borrowed = lite.finish(lite.op("CONCATENATION", states, *kept, axis=1) if kept else states)
    every = {node_name(variable) for block in stand_in.blocks for variable in block.values()}
    replaced = sorted(every - {each.variable for each in borrowed})
    return LiteRTModel("int8" if int8 else "float32", stand_in.function_names, content, borrowed, replaced)


class _Weight(NamedTuple):
    buffer: Any
    source: bytes | Borrowed


class LiteFile:
    """Only ranks are recorded. LiteRT works out the shapes, each time that those of the inputs change."""

    def __init__(self) -> None:
        self._graph = schema.SubGraphT(tensors=[], inputs=[], operators=[])
        self._buffers = [schema.BufferT()]  # the first stands for "no data"
        self._kinds: list[str] = []
        self._weights: list[_Weight] = []
        self._made: dict[str, Ref] = {}

    def input(self, shape: Sequence[int], dtype: str) -> Ref:
        """`shape` is any that the model can take."""
        self._graph.inputs.append(ref := self._tensor(shape, dtype))
        return ref

    def borrowed(self, shape: Sequence[int], source: Borrowed) -> Ref:
        """A float32 weight that is read from the SavedModel on loading."""
        return self._weight(shape, "float32", source)

    def quantized(self, kernel: np.ndarray) -> Ref:
        """A kernel [O, I] in int8, with a scale for each output."""
        scales = np.maximum(np.abs(kernel).max(axis=1) / 127, 1e-12, dtype="float32")
        ref = self._weight(kernel.shape, "int8", np.rint(kernel / scales[:, None]).astype("int8").tobytes())
        zeros = np.zeros(len(scales), "int64")
        self._graph.tensors[ref].quantization = schema.QuantizationParametersT(scale=scales, zeroPoint=zeros)
        return ref

    def op(self, kind: str, *operands: Operand, rank: int = 0, dtype: str = "", **options: Any) -> Ref:
        """The output has the first operand's rank and type, unless given. `options` are the schema's."""
        if (key := repr((kind, operands, options))) in self._made:
            return self._made[key]
        if kind not in self._kinds:
            self._kinds.append(kind)
        inputs = [each if isinstance(each, Ref) else self._constant(each) for each in operands]
        first = self._graph.tensors[inputs[0]]
        output = self._made[key] = self._tensor([1] * (rank or len(first.shape)), dtype or _TYPES[first.type])
        operator = schema.OperatorT(opcodeIndex=self._kinds.index(kind), inputs=inputs, outputs=[output])
        name = _OPTIONS.get(kind, f"{kind.title().replace('_', '')}Options")
        if hasattr(schema.BuiltinOptions, name):
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, name)
            operator.builtinOptions = getattr(schema, f"{name}T")(**options)
        self._graph.operators.append(operator)
        return output

    def shape(self, values: Ref) -> Ref:
        return self.op("SHAPE", values, rank=1, dtype="int32", outType=schema.TensorType.INT32)

    def reshape(self, values: Ref, *sizes: Operand) -> Ref:
        """Each of `sizes` is that of one axis, as a vector of one integer."""
        return self.op("RESHAPE", values, self._joined(*sizes), rank=len(sizes))

    def slice(self, values: Ref, axis: int, start: Operand, stop: Operand | None = None) -> Ref:
        """The bounds are vectors of one integer."""
        rank = len(self._graph.tensors[values].shape)
        before, after = [[0]] * axis, [[0]] * (rank - axis - 1)
        bounds = [self._joined(*before, bound, *after) for bound in (start, stop or [0])]
        every = 2**rank - 1
        whole = {"beginMask": every - 2**axis, "endMask": every if stop is None else every - 2**axis}
        return self.op("STRIDED_SLICE", values, *bounds, [1] * rank, **whole)

    def finish(self, output: Ref) -> tuple[bytes, list[Borrowed]]:
        """The file, and the weights that must follow it, each `aligned`, to make a whole model."""
        self._graph.outputs = [output]
        weights = sorted(self._weights, key=lambda weight: isinstance(weight.source, Borrowed))
        end = len(self._header())
        for weight in weights:
            weight.buffer.offset = end + -end % ALIGNMENT
            end = weight.buffer.offset + weight.buffer.size
        own = [weight.source for weight in weights if isinstance(weight.source, bytes)]
        borrowed = [weight.source for weight in weights if isinstance(weight.source, Borrowed)]
        return b"".join(map(aligned, [self._header(), *own])), borrowed

    def _joined(self, *vectors: Operand) -> Operand:
        known = [vector[0] for vector in vectors if isinstance(vector, list)]
        return known if len(known) == len(vectors) else self.op("CONCATENATION", *vectors)

    def _header(self) -> bytes:
        codes = [
            schema.OperatorCodeT(
                builtinCode=getattr(schema.BuiltinOperator, kind), version=_OP_VERSIONS.get(kind, 1)
            )
            for kind in self._kinds
        ]
        return packed(schema.ModelT(SCHEMA_VERSION, codes, [self._graph], buffers=self._buffers))

    def _constant(self, values: list[int] | float) -> Ref:
        if (key := repr(values)) not in self._made:
            array = np.asarray(values, "float32" if isinstance(values, float) else "int32")
            self._buffers.append(schema.BufferT(data=np.frombuffer(array.tobytes(), np.uint8)))
            self._made[key] = self._tensor(array.shape, array.dtype.name, len(self._buffers) - 1)
        return self._made[key]

    def _weight(self, shape: Sequence[int], dtype: str, source: bytes | Borrowed) -> Ref:
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        self._buffers.append(schema.BufferT(offset=1, size=size))  # any offset but 0 takes the same room
        self._weights.append(_Weight(self._buffers[-1], source))
        return self._tensor(shape, dtype, len(self._buffers) - 1)

    def _tensor(self, shape: Sequence[int], dtype: str, buffer: int = 0) -> Ref:
        kind, signature = getattr(schema.TensorType, dtype.upper()), None if buffer else [-1] * len(shape)
        self._graph.tensors.append(schema.TensorT(list(shape), kind, buffer, shapeSignature=signature))
        return len(self._graph.tensors) - 1


class BlockBuilder(LiteFile):
    """The `layers.litert_builder.Builder` that layers write to. Its weights are the stand-in's copies."""

    def __init__(self, config: EncoderConfig, stand_in: StandIn, int8: bool) -> None:
        super().__init__()
        self._activation, self._int8, self._two_streams = config.activation, int8, stand_in.two_streams
        self._copies: dict[int, Any] = {}  # by the id of a weight, or for position keys of their layer
        for block, copies in zip(stand_in.backbone.blocks, stand_in.blocks, strict=True):
            originals = named_variables(block) | {POSITION_KEYS: block.streams.attention}
            self._copies |= {id(originals[name]): copy for name, copy in copies.items()}

        self.content, _rows = self.input([1, 1, config.width], "float32"), self.input([1, 1], "int32")
        self._mask = self._numbers(mask := self.input([1, 1, 1], "bool"))
        self.blocked = self.op("MUL", self.op("SUB", self._mask, 1.0), -BLOCKED)
        self.other_segment = self._numbers(self.input([1, 1, 1], "bool")) if config.relative else ABSENT
        if stand_in.backbone.has_bias:
            self.blocked = self.op("ADD", self.blocked, self.input([1, config.heads, 1, 1], "float32"))
        self.batch, self.length = (self.slice(self.shape(self.content), 0, [at], [at + 1]) for at in (0, 1))
        self.current = self.keys = self.length
        if self._two_streams or stand_in.mem_len:
            self.keys = self.slice(self.shape(mask), 0, [2], [3])
        self._memory, self._window, self._width, self.layer = ABSENT, stand_in.window, config.width, 0
        if stand_in.mem_len:
            self._memory = self.input([1, config.layers, 1, config.width], "float32")
            kept = self.input([1, 1], "int32")
        self.tokens, self.wanted, seen = (self._packing() for _ in range(3))
        self.seen = seen if self._two_streams or stand_in.mem_len else self.tokens
        if stand_in.mem_len:
            self.kept = self.op("GATHER", self.tokens.places, kept, axis=1, batchDims=1)
        if self._two_streams:
            self.current = self.keys
            if stand_in.mem_len:
                slots = self.op("SUB", self.slice(self.shape(self._memory), 0, [2], [3]), [1])
                self.current = self.op("SUB", self.keys, slots)

    def packed(self, values: Ref, packing: Packing) -> Ref:
        return self.padded(values, packing.cells)

    def padded(self, states: Ref, places: Ref) -> Ref:
        """[B, T, D]: the rows of `states` at `places` [B, T]."""
        return self.op("GATHER", self.reshape(states, [-1], [self._width]), places, rank=3)

    def context(self, states: Ref) -> Ref:
        if self.seen == self.tokens:
            return states
        joined, start, stop = self.padded(states, self.tokens.places), [0], self.keys
        if self._memory != ABSENT:
            own = self.slice(self._memory, 1, [self.layer], [self.layer + 1])
            own = self.reshape(own, self.batch, [-1], [self._width])
            joined, start, stop = (
                self.op("CONCATENATION", own, joined, axis=1),
                [1],
                self.op("ADD", stop, [1]),
            )
        return self.packed(self.slice(joined, 1, start, stop), self.seen)

    def unless_blind(self, read: Ref) -> Ref:
        if not self._two_streams:
            return read
        return self.op("MUL", read, self.op("REDUCE_MAX", self._mask, [3], keepDims=True))

    def weight(self, variable: keras.Variable, *shape: int) -> Ref:
        copy = self._copies[id(variable)]
        return self.borrowed(shape or copy.shape, Borrowed(node_name(copy)))

    def linear(self, layer: keras.Layer, inputs: Ref) -> Ref:
        kernel = self._copies[id(layer.kernel)]
        if self._int8:
            weights = self.quantized(kernel.numpy().T)
        else:
            weights = self.borrowed(kernel.shape[::-1], Borrowed(node_name(kernel), transposed=True))
        operands = inputs, weights, ABSENT if layer.bias is None else self.weight(layer.bias)
        return self.op("FULLY_CONNECTED", *operands, keepNumDims=True, asymmetricQuantizeInputs=self._int8)

    def norm(self, layer: keras.layers.LayerNormalization, inputs: Ref) -> Ref:
        op = self.op
        centred = op("SUB", inputs, op("MEAN", inputs, [2], keepDims=True))
        variance = op("MEAN", op("MUL", centred, centred), [2], keepDims=True)
        unit = op("MUL", centred, op("RSQRT", op("ADD", variance, float(layer.epsilon))))
        gamma, beta = self.weight(layer.gamma), self.weight(layer.beta)
        return op("ADD", op("MUL", unit, gamma), beta)

    def activation(self, inputs: Ref) -> Ref:
        op, name = self.op, self._activation
        if name == "silu":
            return op("MUL", inputs, op("LOGISTIC", inputs))
        return op("RELU", inputs) if name == "relu" else op("GELU", inputs, approximate=name == "gelu_tanh")

    def position_keys(self, attention: keras.Layer) -> Ref:
        copy = self._copies[id(attention)]
        table, zero = (
            self.borrowed((1, *copy.shape), Borrowed(node_name(copy))),
            [copy.shape[-1] - self._window],
        )
        return self.slice(table, 3, self.op("SUB", zero, self.keys), self.op("ADD", zero, self.current))

    def _packing(self) -> Packing:
        return Packing(self.input([1, 1], "int32"), self.input([1, 1], "int32"))

    def _numbers(self, flags: Ref) -> Ref:
        """Booleans [B, T, K] as numbers [B, 1, T, K]."""
        return self.op("EXPAND_DIMS", self.op("CAST", flags, dtype="float32"), [1], rank=4)
