"""Whether the stock server has a kernel for every node.

Its TensorFlow is older than ours. It meets an unknown op in a function only at the first request, and it
ignores an unknown attribute.
"""

from functools import cache
from importlib.resources import files
from typing import Any

from tensorflow.core.framework.types_pb2 import DataType

from xlnet_ernie.exporting.unfit import Unfit, all_nodes

SERVER = "TF Serving 2.20"
_PYTHON_OPS = ("PyFunc", "PyFuncStateless", "EagerPyFunc")
_XLA_MARKS = ("_XlaMustCompile", "_XlaCompile")
_NEEDS_XLA = f"needs XLA, which is off in {SERVER}. Leave out jit_compile."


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
