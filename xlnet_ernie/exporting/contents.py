"""What an export may hold: only ops that the stock server can run, and each weight that it needs, once.

The stock server's TensorFlow is older than ours. It meets an unknown op in a function only at the first
request, and it ignores an unknown attribute.
"""

import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow.core.framework.types_pb2 import DataType

from xlnet_ernie.errors import UserError
from xlnet_ernie.runtime.litert.stand_in import POSITION_KEYS

SERVER = "TF Serving 2.20"
_PYTHON_OPS = ("PyFunc", "PyFuncStateless", "EagerPyFunc")
_XLA_MARKS = ("_XlaMustCompile", "_XlaCompile")
_NEEDS_XLA = f"needs XLA, which is off in {SERVER}. Leave out jit_compile."
_SMALLEST_WEIGHT = 64  # bytes; a smaller one may equal a constant by chance
_SMALLEST_TABLE = 1 << 16  # bytes; a smaller one may be repeated
_Digest = tuple[int, int]


class Unfit(UserError):
    """An export has failed one of its checks."""

    def __str__(self) -> str:
        return f"the model is not exported: {super().__str__()}"


def all_nodes(meta_graph: Any) -> Iterator[Any]:
    """Of the main graph, and of every function."""
    yield from meta_graph.graph_def.node
    for function in meta_graph.graph_def.library.function:
        yield from function.node_def


def check_ops(meta_graph: Any) -> None:
    functions = {function.signature.name: function for function in meta_graph.graph_def.library.function}
    for name, function in functions.items():
        if _is_compiled(function):
            raise Unfit(f"its function {name} {_NEEDS_XLA}")
    for node in all_nodes(meta_graph):
        if problem := _problem_with(node, is_call=node.op in functions):
            raise Unfit(f"its op {node.op}, at {node.name}, {problem}")


@cache
def linked_ops() -> dict[str, dict[str, list[str]]]:
    """Each op's attributes, with the values that each may take. An empty list allows any."""
    ops = {}
    for line in files(__package__).joinpath("stock_ops.txt").read_text("ascii").splitlines():
        if not line.startswith("#"):
            names, _, rest = line.partition(":")
            entries = (entry.partition("=") for entry in rest.split())
            attributes = {name: values.split(",") if limited else [] for name, limited, values in entries}
            ops.update(dict.fromkeys(names.split(), attributes))
    return ops


def _problem_with(node: Any, is_call: bool) -> str | None:
    if node.op in _PYTHON_OPS:
        return f"calls Python, which {SERVER} cannot do"
    if _is_compiled(node):
        return _NEEDS_XLA
    if is_call:
        return None
    if (known := linked_ops().get(node.op)) is None:
        return f"is not one that {SERVER} can run"
    for name, attribute in node.attr.items():  # those with default values were left out in saving
        if name.startswith("_"):
            continue
        if name not in known:
            return f"has the attribute {name}, which {SERVER} does not know"
        if known[name] and (others := [value for value in _values(attribute) if value not in known[name]]):
            return f"has {name}={others[0]}, and {SERVER} takes only {', '.join(known[name])}"
    return None


def _is_compiled(owner: Any) -> bool:
    return any(mark in owner.attr and owner.attr[mark].b for mark in _XLA_MARKS)


def _values(attribute: Any) -> list[str]:
    kind = attribute.WhichOneof("value")
    types = [attribute.type] if kind == "type" else attribute.list.type
    words = [attribute.s] if kind == "s" else attribute.list.s
    return [DataType.Name(each).removeprefix("DT_").lower() for each in types] + [w.decode() for w in words]


def check_storage(weights: Iterable[keras.Variable], folder: Path, meta_graph: Any) -> None:
    names, owned, varied = {}, Counter[_Digest](), set()
    for weight in weights:
        values = np.asarray(weight.numpy())
        digest = _digest(values.tobytes())
        names[digest] = weight.path
        owned[digest] += 1  # weights that are still as initialised may be equal
        if values.nbytes >= _SMALLEST_WEIGHT and (values != values.flat[0]).any():
            varied.add(digest)

    reader = tf.train.load_checkpoint(str(folder.absolute() / "variables" / "variables"))
    for key, shape in sorted(reader.get_variable_to_shape_map().items()):
        if key == "_CHECKPOINTABLE_OBJECT_GRAPH" or f"/{POSITION_KEYS}/" in key:
            continue
        digest = _digest(np.asarray(reader.get_tensor(key)).tobytes())
        if digest not in names:
            raise Unfit(f"it stores {key.partition('/.')[0]}, of shape {shape}, which is none of its weights")
        if not owned[digest]:
            raise Unfit(f"it stores the weight {names[digest]} twice")
        owned[digest] -= 1
    if unread := _unread_variables(meta_graph):
        raise Unfit(f"it stores the variable {unread[0]}, which no signature reads")

    tables: dict[_Digest, str] = {}
    for node, content in _contents(meta_graph):
        digest = _digest(content)
        if digest in varied:
            raise Unfit(f"the weight {names[digest]} is copied into its graph, as the constant {node}")
        if len(content) >= _SMALLEST_TABLE and digest in tables:
            places = f"at {tables[digest]} and at {node}"
            raise Unfit(f"its graph holds one table of {len(content):,} bytes twice, {places}")
        tables[digest] = node


def _digest(content: bytes) -> _Digest:
    return len(content), zlib.crc32(content)


def _contents(meta_graph: Any) -> Iterator[tuple[str, bytes]]:
    """The data in nodes: constants, and such attributes as a SentencePiece model."""
    for node in all_nodes(meta_graph):
        for name, attribute in node.attr.items():
            content = attribute.s or attribute.tensor.tensor_content
            if len(content) >= _SMALLEST_WEIGHT and not name.startswith("_"):
                yield node.name, content


def _unread_variables(meta_graph: Any) -> list[str]:
    unreached = {node.name: node for node in meta_graph.graph_def.node}
    signatures = meta_graph.signature_def.values()
    waiting = [output.name for signature in signatures for output in signature.outputs.values()]
    while waiting:
        if (node := unreached.pop(waiting.pop().lstrip("^").partition(":")[0], None)) is not None:
            waiting += node.input
    return [name for name, node in unreached.items() if node.op == "VarHandleOp"]
