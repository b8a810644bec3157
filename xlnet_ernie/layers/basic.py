"""Small parts that every other layer uses. All of our layers make their weights when constructed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

import keras
from keras import ops

Tensor: TypeAlias = Any  # whatever the Keras backend computes with

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": partial(ops.gelu, approximate=False),
    "gelu_tanh": partial(ops.gelu, approximate=True),
    "relu": ops.relu,
    "silu": ops.silu,
}

serializable = keras.saving.register_keras_serializable("xlnet_ernie")


@contextmanager
def precision(name: str | None) -> Iterator[None]:
    """Layers made in this block, users' heads too, take this policy. None keeps Keras's global one."""
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(name or before)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


def normal(stddev: float) -> keras.Initializer:
    """A new initializer. One that is shared between weights would give them all the same values."""
    return keras.initializers.RandomNormal(stddev=stddev)


def layer_norm(width: int, epsilon: float, dtype: Any = None) -> keras.layers.LayerNormalization:
    layer = keras.layers.LayerNormalization(epsilon=epsilon, dtype=dtype)
    layer.build((None, None, width))
    return layer


def project(inputs: Tensor, kernel: Tensor, transpose: bool = False) -> Tensor:
    """[..., I] times [I, O], or times [O, I] with `transpose`.

    The leading axes are merged first. Otherwise TensorFlow makes one kernel gradient per row of the
    batch and then sums them, which costs more than the product itself on short texts.
    """
    *leading, width = ops.shape(inputs)
    flat = ops.matmul(ops.reshape(inputs, (-1, width)), ops.transpose(kernel) if transpose else kernel)
    return ops.reshape(flat, (*leading, flat.shape[-1]))


def gather_rows(values: Tensor, positions: Tensor) -> Tensor:
    """Pick `positions` [B, P] from `values` [B, Q, ...], giving [B, P, ...]."""
    batch, length, *rest = ops.shape(values)
    first = ops.arange(batch, dtype="int32")[:, None] * length
    return ops.take(ops.reshape(values, (batch * length, *rest)), first + positions, axis=0)


@serializable
class Linear(keras.Layer):
    """A dense layer of known width, with no activation."""

    def __init__(
        self, width: int, units: int, use_bias: bool = True, stddev: float = 0.02, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.kernel = self.add_weight(name="kernel", shape=(width, units), initializer=normal(stddev))
        self.bias = self.add_weight(name="bias", shape=(units,), initializer="zeros") if use_bias else None
        self.built = True

    def call(self, inputs: Tensor) -> Tensor:
        outputs = project(inputs, self.kernel)
        return outputs if self.bias is None else outputs + self.bias
