"""The reader of torch's formats, on files put together here. tests/peers has files that torch wrote."""

import collections
import contextlib
import io
import pickle
import zipfile
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest

from xlnet_ernie.checkpoints.tensor_files import read_tensors
from xlnet_ernie.errors import FileError

NUMBERS = np.random.default_rng(0).normal(size=60).astype("float32")
STORAGES = {
    "float32": "Float",
    "float16": "Half",
    "bfloat16": "BFloat16",
    "float64": "Double",
    "int64": "Long",
}
both_formats = pytest.mark.parametrize("legacy", [False, True])


@dataclass
class Global:
    """Pickled as a reference to `module.name`, which need not exist."""

    module: str
    name: str

    def __call__(self):
        """pickle insists that what a file calls is callable."""


@dataclass
class Call:
    function: Global
    arguments: tuple

    def __reduce__(self):
        return self.function, self.arguments


def tensor(offset, shape, strides, numbers=NUMBERS):
    arguments = (numbers, offset, shape, strides, False, collections.OrderedDict())
    return Call(Global("torch._utils", "_rebuild_tensor_v2"), arguments)


def torch_bytes(state, legacy):
    storages = {}

    class Pickler(pickle._Pickler):
        def save(self, value, save_persistent_id=True):
            if isinstance(value, Global):
                self.write(f"c{value.module}\n{value.name}\n".encode())
            else:
                super().save(value, save_persistent_id)

        def persistent_id(self, value):
            if not isinstance(value, np.ndarray):
                return None
            key = next((key for key, known in storages.items() if known is value), str(len(storages)))
            storages[key] = value
            kind = Global("torch", f"{STORAGES[value.dtype.name]}Storage")
            return ("storage", kind, key, "cuda:0", value.size, *[None] * legacy)

    body, file = io.BytesIO(), io.BytesIO()
    Pickler(body, protocol=2).dump(state)
    if legacy:
        head = [pickle.dumps(part, 2) for part in (0x1950A86A20F9469CFC6C, 1001, {"little_endian": True})]
        keys = list(storages)[::-1]
        data = [storages[key].size.to_bytes(8, "little") + storages[key].tobytes() for key in keys]
        return b"".join([*head, body.getvalue(), pickle.dumps(keys, 2), *data])
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("archive/data.pkl", body.getvalue())
        for key, numbers in storages.items():
            archive.writestr(f"archive/data/{key}", numbers.tobytes())
    return file.getvalue()


@pytest.fixture
def read(tmp_path):
    def read_bytes(content):
        (tmp_path / "pytorch_model.bin").write_bytes(content)
        return read_tensors(tmp_path / "pytorch_model.bin")

    return read_bytes


@both_formats
def test_views_of_shared_storages(read, legacy):
    other = np.arange(7)
    state = collections.OrderedDict(
        plain=tensor(0, (3, 4, 5), (20, 5, 1)),
        transposed=tensor(6, (4, 3), (1, 4)),
        scalar=tensor(59, (), ()),
        empty=tensor(0, (0, 3), (3, 1)),
        expanded=tensor(0, (1, 7), (0, 1), other),
    )
    state._metadata = {"": {"version": 1}}
    found = read(torch_bytes(state, legacy))
    expected = [
        NUMBERS.reshape(3, 4, 5),
        NUMBERS[6:18].reshape(3, 4).T,
        NUMBERS[59],
        NUMBERS[:0].reshape(0, 3),
    ]
    for name, values in zip(state, [*expected, other[None]], strict=True):
        np.testing.assert_array_equal(found[name], values, strict=True)


@both_formats
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
def test_floats_become_float32(read, legacy, dtype):
    found = read(torch_bytes({"x": tensor(0, (60,), (1,), NUMBERS.astype(dtype))}, legacy))
    np.testing.assert_array_equal(found["x"], NUMBERS.astype(dtype).astype("float32"), strict=True)


@both_formats
def test_no_code_is_run(read, legacy, tmp_path):
    state = {"x": Call(Global("os", "mkdir"), (str(tmp_path / "made"),))}
    with pytest.raises(FileError, match=r"pytorch_model\.bin: asks for 'os\.mkdir'"):
        read(torch_bytes(state, legacy))
    assert not (tmp_path / "made").exists()


@both_formats
@pytest.mark.parametrize(
    "view",
    [
        (1, (60,), (1,)),
        (0, (31,), (2,)),
        (-1, (2,), (1,)),
        (5, (7,), (-1,)),
        (0, (10**6, 10**6), (0, 0)),
        (0, (2, 3), (1,)),
        (0.5, (2,), (1,)),
    ],
)
def test_a_tensor_must_lie_inside_its_storage(read, legacy, view):
    with pytest.raises(FileError, match="damaged"):
        read(torch_bytes({"x": tensor(*view)}, legacy))


@both_formats
def test_a_training_checkpoint_is_not_a_state_dictionary(read, legacy):
    with pytest.raises(FileError, match="'model', which is not a tensor"):
        read(torch_bytes({"model": {"x": tensor(0, (2,), (1,))}, "epoch": 3}, legacy))


@both_formats
def test_every_truncation_is_refused(read, legacy):
    content = torch_bytes({"x": tensor(0, (60,), (1,))}, legacy)
    for length in range(2, len(content)):
        with pytest.raises(FileError, match=r"pytorch_model\.bin: is truncated"):
            read(content[:length])


@both_formats
def test_damage_raises_nothing_but_a_file_error(read, legacy):
    content, rng = torch_bytes({"x": tensor(0, (60,), (1,))}, legacy), np.random.default_rng(0)
    readable = 0
    for _ in range(500):
        damaged = bytearray(content)
        damaged[rng.integers(len(content))] = rng.integers(256)
        with contextlib.suppress(FileError):
            assert all(values.size <= 60 for values in read(damaged).values())
            readable += 1
    assert 0 < readable < 500


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"<!doctype html><title>Sign in</title>", "not a file that torch.save wrote"),
        (pickle.dumps({"x": 1}), "not a file that torch.save wrote"),
        (b"PK\x05\x06" + bytes(18), "zip archive that torch did not write"),
    ],
)
def test_other_files_are_named_for_what_they_are(read, content, cause):
    with pytest.raises(FileError, match=cause):
        read(content)
