"""Signatures: what an export serves, and how Python's rows and strings get in and out."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from xlnet_ernie.errors import UserError
from xlnet_ernie.text.tokenizer import to_utf8

Row = Mapping[str, Any]  # a signature's inputs by name; from a labelled file, the answer too
CHARACTERS_PER_CHUNK = 1 << 17  # Tokenizing takes about a hundred bytes a character while it runs.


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

    def rows(self, inputs: Mapping[str, Iterable[Any]]) -> list[Row]:
        """From a list for each input, once they are known to hold strings and be of one length."""
        columns = [(_tables if name in self.lists else listed_texts)(inputs[name]) for name in self.inputs]
        if len(set(map(len, columns))) > 1:
            lengths = " and ".join(str(len(column)) for column in columns)
            raise UserError(f"the lists must be of one length, not {lengths}")
        return [dict(zip(self.inputs, values, strict=True)) for values in zip(*columns, strict=True)]

    def texts_of(self, row: Row) -> list[str]:
        return [text for name in self.inputs for text in (row[name] if name in self.lists else [row[name]])]

    def tensors_of(self, rows: Sequence[Row]) -> list[tf.Tensor]:
        """The function's arguments."""
        return [(_table if x in self.lists else _column)([row[x] for row in rows]) for x in self.inputs]

    def sample(self, texts: Sequence[bytes]) -> dict[str, list[Any]]:
        """A request with a row for each of `texts`."""
        rows = [[text, texts[0], b""] for text in texts]
        return {name: list(rows if name in self.lists else texts) for name in self.inputs}


def with_values(rows: Sequence[Row], name: str, values: Iterable[Any], what: str) -> list[Row]:
    """The rows, each with one of `values` under `name`. `what` they are is for the error message."""
    if len(values := list(values)) != len(rows):
        raise UserError(f"there are {len(rows):,} texts and {len(values):,} {what}")
    return [{**row, name: value} for row, value in zip(rows, values, strict=True)]


def in_chunks(encode: Callable[[list[Row]], Any], rows: Iterable[Row], signature: Signature) -> Any:
    """`encode` of all rows, run on a few at a time. It gives a nest of tensors, which may be ragged."""
    parts = [encode(chunk) for chunk in _chunks(rows, signature)]
    if not parts:
        raise UserError("a dataset needs texts, and there are none")
    structure = parts[0]
    columns = [list(column) for column in zip(*map(tf.nest.flatten, parts), strict=True)]
    del parts  # so that each column is freed as soon as it is joined
    return tf.nest.pack_sequence_as(structure, [tf.concat(columns.pop(0), 0) for _ in range(len(columns))])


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


def _chunks(rows: Iterable[Row], signature: Signature) -> Iterator[list[Row]]:
    chunk, size = [], 0
    for row in rows:
        chunk.append(row)
        size += 1 + sum(map(len, signature.texts_of(row)))
        if size >= CHARACTERS_PER_CHUNK:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def listed_texts(texts: Iterable[str], what: str = "text") -> list[str]:
    if isinstance(texts, str | bytes) or not isinstance(texts, Iterable):
        raise UserError(
            f"pass a list of {what}s, not {'one string' if isinstance(texts, str) else type(texts).__name__}"
        )
    listed = list(texts)
    for number, text in enumerate(listed):
        if not isinstance(text, str):
            raise UserError(f"{what} {number} is {text!r}, not a string")
    return listed


def refuse_raw_text(inputs: object) -> None:
    """For Keras's own methods, which take tokens and would say only that the type is wrong."""
    first = inputs[0] if isinstance(inputs, list | tuple) and inputs else inputs
    is_array = isinstance(inputs, np.ndarray) and inputs.dtype.kind in "OU"
    if isinstance(first, str) or is_array or (isinstance(inputs, tf.Tensor) and inputs.dtype == tf.string):
        raise UserError(
            "Keras's methods take the batches that `dataset(texts, ...)` makes. For answers to raw text, "
            "call the task's own method, such as `classify` or `embed`."
        )


def _tables(lists: Iterable[Iterable[str]]) -> list[list[str]]:
    return [listed_texts(row, f"row {number}'s option") for number, row in enumerate(lists)]


def _column(texts: Sequence[str]) -> tf.Tensor:
    return tf.constant(list(map(to_utf8, texts)), tf.string)


def _table(rows: Sequence[Sequence[str]]) -> tf.Tensor:
    width = max(map(len, rows), default=0)
    cells = [cell for row in rows for cell in (*row, *[""] * (width - len(row)))]
    return tf.reshape(_column(cells), (len(rows), width))
