"""Running an export's LiteRT model from inside the SavedModel's own graph."""

import math
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from xlnet_ernie.runtime.litert.stored import ALIGNMENT, LiteRTModel, aligned

SCHEMA_VERSION = 3
_CGROUP = Path("/sys/fs/cgroup")
_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])  # of versions 2 and 1


class LiteRTRunner:
    """One call runs at a time, on all the threads. A second interpreter would hold the weights again."""

    def __init__(self, content: bytes, threads: int) -> None:
        self._interpreter = Interpreter(model_content=content, num_threads=threads or usable_cores())
        self._inputs = [each["index"] for each in self._interpreter.get_input_details()]
        self._output = self._interpreter.get_output_details()[0]["index"]
        self._interpreter.allocate_tensors()
        self._lock = threading.Lock()

    def __call__(self, *inputs: np.ndarray) -> np.ndarray:
        with self._lock:
            for index, values in zip(self._inputs, inputs, strict=True):
                self._interpreter.resize_tensor_input(index, values.shape)
            self._interpreter.allocate_tensors()
            for index, values in zip(self._inputs, inputs, strict=True):
                self._interpreter.set_tensor(index, values)
            self._interpreter.invoke()
            return np.asarray(self._interpreter.get_tensor(self._output))


def call_instead(meta_graph: Any, litert: LiteRTModel, run: Callable[..., np.ndarray]) -> None:
    """Rewrite the model's functions to call `run`, which the default graph then keeps alive."""
    token = tf.compat.v1.py_func(run, [], tf.float32, name="litert").op.get_attr("token")
    functions = {function.signature.name: function for function in meta_graph.graph_def.library.function}
    for function in (functions[name] for name in litert.functions):
        inputs = [each for each in function.signature.input_arg if each.type != tf.resource.as_datatype_enum]
        [output] = function.signature.output_arg
        for field in ("node_def", "control_ret"):
            function.ClearField(field)
        function.signature.ClearField("control_output")
        call = function.node_def.add(name="call", op="PyFunc", input=[each.name for each in inputs])
        call.attr["token"].s = token
        call.attr["Tin"].list.type.extend(each.type for each in inputs)
        call.attr["Tout"].list.type.append(output.type)
        function.ret[output.name] = "call:output:0"


def take_weights(session: Any, litert: LiteRTModel) -> bytes:
    """The whole LiteRT model. The session loses the variables that it no longer reads."""
    names = [*(each.variable for each in litert.borrowed), *litert.replaced]
    handles = [session.graph.get_tensor_by_name(f"{name}:0") for name in names]
    reads = [tf.raw_ops.ReadVariableOp(resource=x, dtype=tf.float32) for x in handles[: len(litert.borrowed)]]
    removals = [tf.raw_ops.DestroyResourceOp(resource=handle) for handle in handles]
    arrays = session.run(reads)
    session.run(removals)
    parts = [litert.content]
    for source in litert.borrowed:
        array = arrays.pop(0)
        parts.append(aligned((array.T if source.transposed else array).tobytes()))
    return b"".join([*parts, bytes(ALIGNMENT)])  # kernels may read a little past the last weight


def packed(model: Any) -> bytes:
    """A model of LiteRT's schema as a file."""
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def usable_cores() -> int:
    """LiteRT's threads spin while they wait, which would use up a container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in _QUOTA_FILES:
        with suppress(OSError, ValueError):  # there is no such file, or it says "max"
            quota, period = (int(word) for name in names for word in (_CGROUP / name).read_text().split())
            if quota > 0:
                return min(cores, math.ceil(quota / period))
    return cores


def _start_up() -> None:
    """LiteRT prints a notice for its first model, at any log level. Commands can hide it during an import."""
    ends = {"inputs": [0], "outputs": [1]}
    graph = schema.SubGraphT([schema.TensorT([1])] * 2, operators=[schema.OperatorT(**ends)], **ends)
    relu = schema.OperatorCodeT(builtinCode=schema.BuiltinOperator.RELU)
    LiteRTRunner(
        packed(schema.ModelT(SCHEMA_VERSION, [relu], [graph], buffers=[schema.BufferT()])), threads=1
    )


_start_up()
