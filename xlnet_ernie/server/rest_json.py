"""The bodies of REST predict calls, in row form (`instances`) and column form (`inputs`)."""

import base64
import json
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from xlnet_ernie.client.protocol import DEFAULT_SIGNATURE
from xlnet_ernie.client.rows import plain_values, split_rows
from xlnet_ernie.client.tensors import MAX_RANK, TensorSpec
from xlnet_ernie.server.large_json import PIECE_VALUES, in_pieces, read_large
from xlnet_ernie.server.limits import Limits
from xlnet_ernie.server.model import Arrays, Model
from xlnet_ernie.server.room import SMALL_BYTES
from xlnet_ernie.server.status import invalid

# By numpy kind. A float is no integer, even 1.0, and a boolean is no number.
_JSON_TYPES: dict[str, set[type]] = {"f": {int, float}, "i": {int}, "u": {int}, "b": {bool}}
NOT_AS_ENCODED = "the body is cut short, or is not encoded as its headers say"


class Call(NamedTuple):
    signature: str
    inputs: Arrays
    by_row: bool


def inflate(body: bytes | bytearray, most: int) -> bytes | None:
    """A body in gzip or deflate, or None if it is larger than `most`."""
    has_header = body[:2] == b"\x1f\x8b" or (body[:1] and body[0] & 0xF == zlib.DEFLATED)
    stream = zlib.decompressobj(32 + zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)
    try:
        content = stream.decompress(body, most + 1)
    except zlib.error:
        raise invalid(NOT_AS_ENCODED) from None
    if len(content) <= most and (stream.unused_data or not stream.eof):
        raise invalid(NOT_AS_ENCODED)
    return content if len(content) <= most else None


def read_call(body: bytes | bytearray, model: Model, limits: Limits) -> Call:
    try:
        request = json.loads(body) if len(body) <= SMALL_BYTES else read_large(body, limits)
    except UnicodeEncodeError:
        raise invalid("the body has invalid Unicode") from None
    except (ValueError, RecursionError) as error:
        raise invalid(f"the body is not valid JSON: {error}") from None
    if not isinstance(request, dict) or ("instances" in request) == ("inputs" in request):
        raise invalid('the body must be an object with exactly one of "instances" and "inputs"')
    signature = request.get("signature_name", "")
    signature = signature.decode() if isinstance(signature, bytes) else signature
    if not isinstance(signature, str):
        raise invalid('"signature_name" must be a string')
    signature = signature or DEFAULT_SIGNATURE
    specs = model.signature(signature).inputs
    by_row = "instances" in request
    names = list(specs)
    columns = _from_rows(request["instances"], names) if by_row else _from_columns(request["inputs"], names)
    return Call(signature, {name: _array(name, columns[name], specs[name], limits) for name in names}, by_row)


def write_reply(outputs: Arrays, by_row: bool) -> Iterator[str]:
    """In pieces, each a short while's work. A lone output loses its name, as in the stock server."""
    lone = next(iter(outputs)) if len(outputs) == 1 else ""

    def unnamed(values: dict[str, Any]) -> Any:
        return values[lone] if lone else values

    if sum(array.size for array in outputs.values()) <= PIECE_VALUES:
        arrays = {name: _plain(name, array) for name, array in outputs.items()}
        if by_row:
            reply = {"predictions": [unnamed(row) for row in split_rows(arrays)]}
        else:
            reply = {"outputs": unnamed({name: array.tolist() for name, array in arrays.items()})}
        yield json.dumps(reply, ensure_ascii=False)
        return
    whole = unnamed(outputs)
    if by_row and not lone:
        count = len(split_rows({name: np.empty(x.shape[:1], bool) for name, x in outputs.items()}))
        whole = [{name: array[row, ...] for name, array in outputs.items()} for row in range(count)]
    yield '{"predictions": ' if by_row else '{"outputs": '
    yield from in_pieces(whole, _plain, lone)
    yield "}"


def _is_named(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() != {"b64"}


def _from_rows(rows: Any, names: list[str]) -> dict[str, Any]:
    if not isinstance(rows, list) or not rows:
        raise invalid('"instances" must be a list with at least one item')
    if len(names) == 1 and not _is_named(rows[0]):
        return {names[0]: rows}
    expected = set(names)
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dict) or row.keys() != expected:
            raise invalid(f"instance {number} must be an object with exactly the keys {names}")
    return {name: [row[name] for row in rows] for name in names}


def _from_columns(columns: Any, names: list[str]) -> dict[str, Any]:
    if len(names) == 1 and not _is_named(columns):
        return {names[0]: columns}
    if not isinstance(columns, dict) or not columns.keys() >= set(names):
        raise invalid(f'"inputs" must be an object with the keys {names}')
    return columns


def _array(name: str, nested: Any, spec: TensorSpec, limits: Limits) -> np.ndarray:
    if spec.dtype is None:
        raise invalid(f"input {name!r} is ragged, sparse or of a type that cannot be sent")
    is_text = spec.dtype.kind == "O"
    shape: list[int] = []
    values = [nested]
    while values and isinstance(values[0], list) and len(shape) < MAX_RANK:
        shape.append(len(values[0]))
        limits.check_shape(name, shape, is_text)
        if any(not isinstance(value, list) or len(value) != shape[-1] for value in values):
            raise invalid(f"input {name!r} has lists of unequal length")
        values = [item for value in values for item in value]
    if is_text:
        values = [_string(name, value) for value in values]
    elif not set(map(type, values)) <= _JSON_TYPES[spec.dtype.kind]:
        raise invalid(f"input {name!r} must hold only {spec.dtype} values")
    try:
        with np.errstate(over="raise"):
            return np.array(values, spec.dtype).reshape(shape)
    except ArithmeticError:
        raise invalid(f"input {name!r} has a value that does not fit {spec.dtype}") from None


def _string(name: str, value: Any) -> bytes:
    try:
        if isinstance(value, str | bytes):
            return value.encode() if isinstance(value, str) else value
        if isinstance(value, dict) and not _is_named(value):
            # The stock server needs no padding, and passes over line breaks.
            code = value["b64"].encode() if isinstance(value["b64"], str) else value["b64"]
            code = bytes.translate(code, None, b" \t\r\n")
            return base64.b64decode(code if b"=" in code else code + b"=" * (-len(code) % 4), validate=True)
    except (ValueError, TypeError):
        raise invalid(f"input {name!r} has invalid Unicode or base64") from None
    raise invalid(f"input {name!r} must hold only strings")


def _plain(name: str, array: np.ndarray) -> np.ndarray:
    if array.dtype.kind == "O" and name.endswith("_bytes"):
        encoded = [{"b64": base64.b64encode(item).decode()} for item in array.flat]
        return np.array(encoded, dtype=object).reshape(array.shape)
    return plain_values(array)
