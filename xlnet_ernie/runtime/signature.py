"""Signatures: what an export serves, and how Python's lists and strings get in and out."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from xlnet_ernie.errors import UserError
from xlnet_ernie.text.tokenizer import to_utf8


class Signature(NamedTuple):
    """A function from string tensors [B], passed by name, to dense batch-major outputs."""

    inputs: tuple[str, ...]
    function: Callable[..., dict[str, tf.Tensor]]
    lists: tuple[str, ...] = ()  # the inputs that are [B, C] instead, padded with empty strings

    @property
    def specs(self) -> list[tf.TensorSpec]:
        return [tf.TensorSpec([None] * (1 + (name in self.lists)), tf.string, name) for name in self.inputs]

    def trace(self) -> Any:
        return tf.function(self.function, input_signature=self.specs, autograph=False)

    def tensors(self, inputs: Mapping[str, Iterable[Any]]) -> list[tf.Tensor]:
        """The function's arguments, from a list for each input."""
        return _same_rows([(_table if name in self.lists else _column)(inputs[name]) for name in self.inputs])

    def sample(self, texts: Sequence[bytes]) -> dict[str, list[Any]]:
        """A request with a row for each of `texts`."""
        rows = [[text, texts[0], b""] for text in texts]
        return {name: list(rows if name in self.lists else texts) for name in self.inputs}


def as_tensors(columns: Sequence[Iterable[str]]) -> list[tf.Tensor]:
    """Lists of texts, all of one length, as string tensors."""
    return _same_rows([_column(column) for column in columns])


def plain(tensor: tf.Tensor) -> np.ndarray:
    """An output as an array, with strings decoded."""
    values = tensor.numpy()
    return np.frompyfunc(bytes.decode, 1, 1)(values) if tensor.dtype == tf.string else values


def rows_agree(inputs: Sequence[tf.Tensor], names: str) -> list[tf.Tensor]:
    """`inputs`, once the graph has checked that they have equally many rows."""
    first, *others = (tf.shape(tensor)[0] for tensor in inputs)
    with tf.control_dependencies(
        [tf.debugging.assert_equal(first, rows, f"{names} differ in rows") for rows in others]
    ):
        return [tf.identity(tensor) for tensor in inputs]


def _encoded(texts: Iterable[str], what: str) -> list[bytes]:
    if isinstance(texts, str | bytes) or not isinstance(texts, Iterable):
        raise UserError(
            f"pass a list of {what}s, not {'one string' if isinstance(texts, str) else type(texts).__name__}"
        )
    encoded = []
    for number, text in enumerate(texts):
        if not isinstance(text, str):
            raise UserError(f"{what} {number} is {text!r}, not a string")
        encoded.append(to_utf8(text))
    return encoded


def _column(texts: Iterable[str]) -> tf.Tensor:
    return tf.constant(_encoded(texts, "text"), tf.string)


def _table(lists: Iterable[Iterable[str]]) -> tf.Tensor:
    rows = [_encoded(row, f"row {number}'s option") for number, row in enumerate(lists)]
    width = max(map(len, rows), default=0)
    cells = [cell for row in rows for cell in (*row, *[b""] * (width - len(row)))]
    return tf.constant(cells, tf.string, (len(rows), width))


def _same_rows(tensors: list[tf.Tensor]) -> list[tf.Tensor]:
    if len({len(tensor) for tensor in tensors}) > 1:
        raise UserError(f"the lists must be of one length, not {' and '.join(str(len(t)) for t in tensors)}")
    return tensors
