import runpy
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.framework.tensor_pb2 import TensorProto

from xlnet_ernie.client.protocol import FILES
from xlnet_ernie.client.tensors import read_tensor, write_tensor
from xlnet_ernie.errors import UserError

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


def tensor(dtype, shape, **values):
    return TensorProto(dtype=dtype, tensor_shape={"dim": [{"size": size} for size in shape]}, **values)


def test_the_descriptors_match_the_installed_package():
    script = runpy.run_path(str(Path(__file__).parents[2] / "serving/generate_descriptors.py"))
    assert script["installed_descriptors"]() == FILES, "run python serving/generate_descriptors.py"


@pytest.mark.parametrize("dtype", [*INTEGERS, "float16", "float32", "float64", "bool", "object"])
@pytest.mark.parametrize("shape", [(), (1,), (0, 3), (2, 3, 5)])
def test_tensorflow_and_we_read_each_other(dtype, shape):
    rng = np.random.default_rng(0)
    if dtype == "object":
        values = [rng.bytes(rng.integers(300)) for _ in np.ndindex(shape)]
        array = np.array(values, object).reshape(shape)
    elif dtype in INTEGERS:
        array = np.asarray(rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype))
    else:
        array = np.asarray(rng.normal(size=shape) > 0 if dtype == "bool" else rng.normal(size=shape), dtype)
    ours = TensorProto()
    write_tensor(ours, array)
    assert not ours.tensor_content
    packed = TensorProto.FromString(tf.io.serialize_tensor(array).numpy())  # C++'s own encoder
    for decoded in (tf.make_ndarray(ours), read_tensor(ours), read_tensor(packed)):
        np.testing.assert_array_equal(decoded, array, strict=True)


@pytest.mark.parametrize(
    "short",
    [tensor("DT_FLOAT", [2, 3], float_val=[1, 2]), tensor("DT_INT64", [3]), tensor("DT_STRING", [2])],
)
def test_missing_values_are_filled_as_tensorflow_fills_them(short):
    expected = tf.io.parse_tensor(short.SerializeToString(), short.dtype).numpy()
    np.testing.assert_array_equal(read_tensor(short), expected, strict=True)


@pytest.mark.parametrize(
    "bad",
    [
        tensor("DT_FLOAT", [251]),
        tensor("DT_STRING", [100], string_val=[b"a" * 100]),
        tensor("DT_FLOAT", [1], float_val=[1, 2]),
        tensor("DT_FLOAT", [1], tensor_content=b"abc"),
        tensor("DT_FLOAT", [1] * 33),
        tensor("DT_STRING", [1], tensor_content=b"\xff" * 100),
        tensor("DT_VARIANT", [1]),
    ],
)
def test_a_malformed_or_oversized_tensor_is_refused(bad):
    with pytest.raises(UserError):
        read_tensor(bad, max_bytes=1000)
