"""The bodies of REST predict calls, in row form (`instances`) and column form (`inputs`)."""

import base64
import json
from typing import Any, NamedTuple

import numpy as np

from xlnet_ernie.client.protocol import DEFAULT_SIGNATURE
from xlnet_ernie.client.rows import plain_values, split_rows
from xlnet_ernie.client.tensors import MAX_RANK, TensorSpec
from xlnet_ernie.server.limits import Limits
from xlnet_ernie.server.model import Arrays, Model
from xlnet_ernie.server.status import invalid

# By numpy kind. A float is no integer, even 1.0, and a boolean is no number.
_JSON_TYPES: dict[str, set[type]] = {"f": {int, float}, "i": {int}, "u": {int}, "b": {bool}}


class Call(NamedTuple):
    signature: str
    inputs: Arrays
    by_row: bool


def read_call(body: bytes, model: Model, limits: Limits) -> Call:
    try:
        request = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise invalid(f"the body is not valid JSON: {error}") from None
    if not isinstance(request, dict) or ("instances" in request) == ("inputs" in request):
        raise invalid('the body must be an object with exactly one of "instances" and "inputs"')
    signature = request.get("signature_name", "")
    if not isinstance(signature, str):
        raise invalid('"signature_name" must be a string')
    signature = signature or DEFAULT_SIGNATURE
    specs = model.signature(signature).inputs
    by_row = "instances" in request
    names = list(specs)
    columns = _from_rows(request["instances"], names) if by_row else _from_columns(request["inputs"], names)
    return Call(signature, {name: _array(name, columns[name], specs[name], limits) for name in names}, by_row)


def write_reply(outputs: Arrays, by_row: bool) -> str:
    """A lone output loses its name, as in the stock server."""
    arrays = {name: _plain(name, array) for name, array in outputs.items()}

    def unnamed(values: dict[str, Any]) -> Any:
        return next(iter(values.values())) if len(values) == 1 else values

    if by_row:
        reply = {"predictions": [unnamed(row) for row in split_rows(arrays)]}
    else:
        reply = {"outputs": unnamed({name: array.tolist() for name, array in arrays.items()})}
    return json.dumps(reply, ensure_ascii=False)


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
        if isinstance(value, str):
            return value.encode()
        if isinstance(value, dict) and not _is_named(value):
            return base64.b64decode(value["b64"], validate=True)
    except (ValueError, TypeError):
        raise invalid(f"input {name!r} has invalid Unicode or base64") from None
    raise invalid(f"input {name!r} must hold only strings")


def _plain(name: str, array: np.ndarray) -> np.ndarray:
    if array.dtype.kind == "O" and name.endswith("_bytes"):
        encoded = [{"b64": base64.b64encode(item).decode()} for item in array.flat]
        return np.array(encoded, dtype=object).reshape(array.shape)
    return plain_values(array)
