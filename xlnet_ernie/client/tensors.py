"""TensorProto to and from numpy, without TensorFlow. Strings are arrays of objects."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from xlnet_ernie.errors import UserError

# TensorFlow's DataType number: the numpy type, and the repeated field that holds the values.
_TYPES: dict[int, tuple[str, str]] = {
    1: ("float32", "float_val"),
    2: ("float64", "double_val"),
    3: ("int32", "int_val"),
    4: ("uint8", "int_val"),
    5: ("int16", "int_val"),
    6: ("int8", "int_val"),
    7: ("object", "string_val"),
    9: ("int64", "int64_val"),
    10: ("bool", "bool_val"),
    17: ("uint16", "int_val"),
    19: ("float16", "half_val"),
    22: ("uint32", "uint32_val"),
    23: ("uint64", "uint64_val"),
}
_NUMBERS = {name: number for number, (name, _) in _TYPES.items()}
MAX_RANK = 32
_CHUNK = 2**16  # values that are Python objects at one time


class TensorSpec(NamedTuple):
    """`dtype` is None for a type that cannot be carried; `shape`, or a size in it, where any will do."""

    dtype: np.dtype | None
    shape: tuple[int | None, ...] | None

    @classmethod
    def of(cls, info: Any) -> "TensorSpec":
        """Read a TensorInfo. Ragged and sparse tensors have no name to be fed or fetched by."""
        dtype = np.dtype(_TYPES[info.dtype][0]) if info.name and info.dtype in _TYPES else None
        sizes = tuple(None if dim.size < 0 else dim.size for dim in info.tensor_shape.dim)
        return cls(dtype, None if info.tensor_shape.unknown_rank else sizes)


class Signature(NamedTuple):
    """What a signature takes and gives, by name."""

    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]


def read_signatures(definitions: Mapping[str, Any]) -> dict[str, Signature]:
    """The callable signatures in a map of SignatureDefs, with every name in sorted order."""
    return {
        name: Signature(_specs(definitions[name].inputs), _specs(definitions[name].outputs))
        for name in sorted(definitions)
        if not name.startswith("__")
    }


def write_tensor(tensor: Any, array: np.ndarray, as_content: bool = False) -> None:
    """Fill an empty TensorProto, in the repeated fields or else in `tensor_content`."""
    tensor.dtype = _NUMBERS[array.dtype.name]
    tensor.tensor_shape.SetInParent()
    for size in array.shape:
        tensor.tensor_shape.dim.add(size=size)
    values = array.ravel()
    if as_content:
        tensor.tensor_content = _join_strings(values.tolist()) if array.dtype == object else values.tobytes()
        return
    if array.dtype == np.float16:
        values = values.view(np.uint16)
    for start in range(0, len(values), _CHUNK):
        getattr(tensor, _TYPES[tensor.dtype][1]).extend(values[start : start + _CHUNK].tolist())


def declared_bytes(tensor: Any) -> int:
    """The size of the array that `read_tensor` would make, without its strings."""
    itemsize = np.dtype(_TYPES[tensor.dtype][0]).itemsize if tensor.dtype in _TYPES else 0
    return int(math.prod(max(dim.size, 0) for dim in tensor.tensor_shape.dim[:MAX_RANK]) * itemsize)


def read_tensor(tensor: Any, max_bytes: int = 2**31) -> np.ndarray:
    """Decode either encoding. A few bytes can declare any shape, so the size is checked first."""
    if tensor.dtype not in _TYPES:
        raise UserError(f"data type {tensor.dtype} is not supported")
    name, field = _TYPES[tensor.dtype]
    dtype, shape = np.dtype(name), _declared_shape(tensor)
    if math.prod(max(size, 1) for size in shape) * dtype.itemsize > max_bytes:
        raise UserError(f"shape {shape} needs more than the limit of {max_bytes:,} bytes")
    count = math.prod(shape)
    if content := tensor.tensor_content:
        return _read_content(content, dtype, count).reshape(shape)

    given = getattr(tensor, field)
    if len(given) > count:
        raise UserError(f"{len(given):,} values do not fit shape {shape}")
    if name == "object" and given and len(given[-1]) * (count - len(given)) > max_bytes:
        raise UserError(f"shape {shape} needs more than the limit of {max_bytes:,} bytes")
    values = np.empty(count, np.uint16 if name == "float16" else dtype)
    sent_as = np.int32 if field in ("int_val", "half_val") else dtype
    for start in range(0, len(given), _CHUNK):
        chunk = given[start : start + _CHUNK]
        values[start : start + len(chunk)] = np.array(chunk, sent_as)
    # TensorFlow lets a sender leave out repeats of the last value.
    values[len(given) :].fill(values[len(given) - 1] if given else b"" if name == "object" else 0)
    return (values.view(dtype) if name == "float16" else values).reshape(shape)


def decode_strings(array: np.ndarray) -> np.ndarray:
    """The same array with bytes turned into str. Arrays of numbers pass through."""
    if array.dtype.kind not in "OS":
        return array
    items = array.ravel().tolist()
    texts = [item.decode("utf-8", "replace") if isinstance(item, bytes) else item for item in items]
    return np.array(texts, dtype=object).reshape(array.shape)


def _specs(infos: Mapping[str, Any]) -> dict[str, TensorSpec]:
    return {name: TensorSpec.of(infos[name]) for name in sorted(infos)}


def _declared_shape(tensor: Any) -> list[int]:
    if len(tensor.tensor_shape.dim) > MAX_RANK:
        raise UserError(f"a tensor may have at most {MAX_RANK} dimensions")
    shape = [dim.size for dim in tensor.tensor_shape.dim]
    if tensor.tensor_shape.unknown_rank or any(size < 0 for size in shape):
        raise UserError("a tensor's shape must be fully known")
    return shape


def _read_content(content: bytes, dtype: np.dtype, count: int) -> np.ndarray:
    if dtype.kind == "O":
        return np.array(_split_strings(content, count), dtype)
    if len(content) != count * dtype.itemsize:
        raise UserError(f"tensor_content has {len(content):,} bytes, not {count * dtype.itemsize:,}")
    return np.frombuffer(content, dtype)


def _join_strings(strings: list[bytes]) -> bytes:
    lengths = bytearray()
    for length in map(len, strings):
        while length >= 0x80:
            lengths.append(length & 0x7F | 0x80)
            length >>= 7
        lengths.append(length)
    return b"".join([lengths, *strings])


def _split_strings(content: bytes, count: int) -> list[bytes]:
    """C++ clients pack strings as every length, each a varint, followed by all the bytes."""
    lengths: list[int] = []
    start = length = shift = 0
    while len(lengths) < count and start < len(content) and shift < 35:
        byte = content[start]
        start, length, shift = start + 1, length | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            lengths.append(length)
            length = shift = 0
    if len(lengths) != count or start + sum(lengths) != len(content):
        raise UserError(f"tensor_content does not hold {count:,} strings")
    strings = []
    for length in lengths:
        strings.append(content[start : start + length])
        start += length
    return strings
