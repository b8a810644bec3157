"""Small parts that every other layer uses. All of our layers make their weights when constructed."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

import keras
from keras import ops

from xlnet_ernie.errors import UserError

Tensor: TypeAlias = Any  # whatever the Keras backend computes with

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": partial(ops.gelu, approximate=False),
    "gelu_tanh": partial(ops.gelu, approximate=True),
    "relu": ops.relu,
    "silu": ops.silu,
    "tanh": ops.tanh,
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


def check_shapes(known: Mapping[str, int | None], *tensors: tuple[str, Tensor | None, str]) -> None:
    """Refuse a tensor whose shape contradicts the `known` sizes of axes, or a tensor before it.

    Each comes with its name and its axes, such as "B T|1 K", where the second may also have size 1.
    Only sizes that are known while tracing are compared, so this adds nothing to a graph.
    """
    sizes = {axis: size for axis, size in known.items() if size is not None}
    for name, tensor, spelt in tensors:
        if tensor is None or getattr(tensor.shape, "rank", 0) is None:
            continue
        axes, shape = spelt.split(), list(tensor.shape)
        fits = len(shape) == len(axes)
        wanted = [f"{axis[0]}={sizes[axis[0]]}{axis[1:]}" if axis[0] in sizes else axis for axis in axes]
        for axis, size in zip(axes, shape, strict=False):
            if size is not None and not (size == 1 and axis.endswith("|1")):
                fits &= sizes.setdefault(axis[0], size) == size
        if not fits:
            raise UserError(
                f"{name} has shape {shape}, and must be [{', '.join(wanted).replace('|', ' or ')}]"
            )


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
    """A dense layer with no activation, from [..., width] to [..., units]."""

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
