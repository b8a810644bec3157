"""Writing a LiteRT model op by op, with room left for weights that the SavedModel already holds.

TensorFlow's converter would store every weight a second time, and takes ten seconds for each 100 MB.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from xlnet_ernie.runtime.litert.interpreter import SCHEMA_VERSION, packed
from xlnet_ernie.runtime.litert.stored import ALIGNMENT, Borrowed, aligned

Ref = int  # a tensor's place in the model
Operand = Ref | list[int] | float  # a list or a float is a constant
ABSENT: Ref = -1  # an optional input

_OP_VERSIONS = {"FULLY_CONNECTED": 12}  # the first with a scale for each output of int8 weights
_OPTIONS = {"BATCH_MATMUL": "BatchMatMulOptions", "MEAN": "ReducerOptions", "SUM": "ReducerOptions"}
_TYPES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}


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
