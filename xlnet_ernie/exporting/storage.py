"""Whether an export holds each weight that it needs once, and nothing else of any size."""

import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from xlnet_ernie.exporting.unfit import Unfit, all_nodes
from xlnet_ernie.runtime.litert.stand_in import POSITION_KEYS

_SMALLEST_WEIGHT = 64  # bytes; a smaller one may equal a constant by chance
_SMALLEST_TABLE = 1 << 16  # bytes; a smaller one may be repeated
_Digest = tuple[int, int]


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
