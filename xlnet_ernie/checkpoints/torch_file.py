"""Reads a state dictionary that `torch.save` wrote, in its zip or its older format, without torch.

Both formats are pickles, and a pickle can name any function to call. Here it gets only stand-ins that
describe tensors. Arrays are made afterwards, once each description is known to lie inside its storage.
"""

import io
import math
import mmap
import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from xlnet_ernie.errors import FileError

LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
NUMBER_TYPES = {
    "FloatStorage": np.dtype("<f4"),
    "DoubleStorage": np.dtype("<f8"),
    "HalfStorage": np.dtype("<f2"),
    "BFloat16Storage": np.dtype(ml_dtypes.bfloat16),
    "LongStorage": np.dtype("<i8"),
    "IntStorage": np.dtype("<i4"),
    "ShortStorage": np.dtype("<i2"),
    "CharStorage": np.dtype("i1"),
    "ByteStorage": np.dtype("u1"),
    "BoolStorage": np.dtype("?"),
}


class _Tensor(NamedTuple):
    storage: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Refused(Exception):
    """The file is readable, and holds something that we do not accept."""


# The Python unpickler, because the C one allocates as much memory as a damaged file's numbers ask for.
class _Unpickler(pickle._Unpickler):
    def __init__(self, file: Any) -> None:
        super().__init__(file, encoding="utf-8")  # Python 2 wrote names as bytes
        self.file = file
        self.storages: dict[str, tuple[np.dtype, int]] = {}

    def find_class(self, module: str, name: str) -> Any:
        # Functions are made anew, since a pickle can set attributes on what it is given.
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda storage, offset, shape, strides, *_: _Tensor(storage, offset, shape, strides)
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch", _ if name in NUMBER_TYPES:
                return name
        if not self.file.read(1):
            raise EOFError  # in the middle of a name
        raise _Refused(f"asks for {f'{module}.{name}'!r}. Only tensors are read, and no code is run.")

    def persistent_load(self, pid: Any) -> str:
        kind, number_type, key, _device, count, *view = pid
        if kind != "storage" or any(view):
            raise _Refused("holds a kind of storage that is not supported")
        self.storages.setdefault(key, (NUMBER_TYPES[number_type], count))
        return key


def read_torch_file(path: Path) -> dict[str, np.ndarray]:
    """The file's tensors by name, as read-only arrays in the number types that it stores."""
    try:
        with path.open("rb") as file:
            is_zip = file.read(2) == b"PK"
            state, storages = _read_zip(file) if is_zip else _read_legacy(file)
        if not isinstance(state, dict):
            raise _Refused("does not hold a dictionary of tensors")
        return {name: _array(name, tensor, storages) for name, tensor in dict.items(state)}
    except _Refused as error:
        raise FileError(path, str(error)) from None
    except Exception as error:  # a damaged pickle can raise anything
        cause = str(error)[:200] or "it ends too early"
        raise FileError(path, f"is truncated or damaged ({cause})") from None


def _read_zip(file: io.BufferedReader) -> tuple[object, dict[str, np.ndarray]]:
    with zipfile.ZipFile(file) as archive:
        members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
        if "data.pkl" not in members:
            raise _Refused("is a zip archive that torch did not write")
        if any(member.compress_type != zipfile.ZIP_STORED for member in members.values()):
            raise _Refused("is compressed, which torch.save never does. Save the weights again.")
        if "byteorder" in members and archive.read(members["byteorder"]) != b"little":
            raise _Refused("was written on a big-endian machine, which is not supported")
        unpickler = _Unpickler(io.BytesIO(archive.read(members["data.pkl"])))
        state = unpickler.load()
        return state, {
            key: _storage(archive.read(members[f"data/{key}"]), dtype, count)
            for key, (dtype, count) in unpickler.storages.items()
        }


def _read_legacy(file: io.BufferedReader) -> tuple[object, dict[str, np.ndarray]]:
    """Five pickles, then each storage's length and data."""
    # Reading from a map never allocates more than the file holds.
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if data[:1] != pickle.PROTO or _Unpickler(data).load() != LEGACY_MAGIC:
            raise _Refused("is not a file that torch.save wrote")
        _version, system = _Unpickler(data).load(), _Unpickler(data).load()
        if not system["little_endian"]:
            raise _Refused("was written on a big-endian machine, which is not supported")
        unpickler = _Unpickler(data)
        state, storages = unpickler.load(), {}
        for key in _Unpickler(data).load():
            dtype, count = unpickler.storages[key]
            stored = int.from_bytes(data.read(8), "little")
            storages[key] = _storage(data.read(stored * dtype.itemsize), dtype, count)
        return state, storages


def _storage(data: bytes, dtype: np.dtype, count: int) -> np.ndarray:
    if len(data) // dtype.itemsize != count:
        raise ValueError(f"a storage of {count} numbers has {len(data)} bytes")
    return np.frombuffer(data, dtype)


def _array(name: object, tensor: object, storages: dict[str, np.ndarray]) -> np.ndarray:
    if not isinstance(name, str) or not isinstance(tensor, _Tensor):
        raise _Refused(f"holds {name!r}, which is not a tensor. Save the model's state_dict() alone.")
    storage, (_, offset, shape, strides) = storages[tensor.storage], tensor
    if not all(type(number) is int and number >= 0 for number in (offset, *shape, *strides)):
        raise ValueError(f"{name} has an impossible offset, shape or stride")
    if 0 in shape:
        return np.zeros(shape, storage.dtype)
    last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if last >= len(storage) or math.prod(shape) > len(storage):
        raise ValueError(f"{name} reaches outside its storage")
    steps = [stride * storage.itemsize for stride in strides]
    return np.ndarray(shape, storage.dtype, storage, offset * storage.itemsize, steps)
