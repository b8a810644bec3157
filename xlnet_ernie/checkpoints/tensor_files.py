"""The files that hold a model's tensors."""

from pathlib import Path

import ml_dtypes
import numpy as np
import safetensors.numpy

from xlnet_ernie.checkpoints.torch_file import read_torch_file
from xlnet_ernie.data.stored import read_bytes, read_json
from xlnet_ernie.errors import FileError

Tensors = dict[str, np.ndarray]

# Where Hugging Face layout keeps weights, in order of preference. An index lists shards.
INDEX = ".index.json"
WEIGHT_FILES = tuple(name + end for name in ("model.safetensors", "pytorch_model.bin") for end in ("", INDEX))


def shard_names(index: Path) -> list[str]:
    shards = read_json(index).get("weight_map")
    if not isinstance(shards, dict) or not shards:
        raise FileError(index, 'has no "weight_map" that lists the shards')
    for name in shards.values():
        if not isinstance(name, str) or Path(name).name != name or not name.strip("."):
            raise FileError(index, f"lists the shard {name!r}, which is not a file name")
    return sorted(set(shards.values()))


def read_tensors(path: Path) -> Tensors:
    """The tensors of a safetensors file, a torch file or an index of shards. Floats become float32."""
    files = [path.with_name(name) for name in shard_names(path)] if path.name.endswith(INDEX) else [path]
    return {name: _widened(tensor) for file in files for name, tensor in _read_file(file).items()}


def write_tensors(path: Path, tensors: Tensors) -> None:
    path.touch()
    mode = path.stat().st_mode  # safetensors would leave the file readable by its owner alone
    # It also writes an array's memory as it lies, whatever the strides are.
    in_order = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
    try:
        safetensors.numpy.save_file(in_order, path, metadata={"format": "pt"})
    except safetensors.SafetensorError as error:
        raise FileError(path, f"cannot be written: {error}") from None
    path.chmod(mode)


def _read_file(path: Path) -> Tensors:
    if not read_bytes(path, 64):
        raise FileError(path, "is empty")
    if path.suffix != ".safetensors":
        return read_torch_file(path)
    try:
        return safetensors.numpy.load_file(path)
    except safetensors.SafetensorError as error:
        raise FileError(path, f"is truncated or damaged ({error})") from None
    except (TypeError, AttributeError) as error:
        raise FileError(path, f"holds a number type that is not supported ({error})") from None


def _widened(tensor: np.ndarray) -> np.ndarray:
    is_float = tensor.dtype.kind == "f" or tensor.dtype == ml_dtypes.bfloat16
    return tensor.astype(np.float32, copy=False) if is_float else tensor
