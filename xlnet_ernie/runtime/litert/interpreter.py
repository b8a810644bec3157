"""Running an export's LiteRT model from inside the SavedModel's own graph."""

import ctypes
import io
import math
import mmap
import os
import tempfile
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from xlnet_ernie.runtime.litert.stored import ALIGNMENT, LiteRTModel, aligned
from xlnet_ernie.runtime.names import PACKED_PADDING, PADDING_NODE

SCHEMA_VERSION = 3
_CGROUP = Path("/sys/fs/cgroup")
_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])  # of versions 2 and 1


class LiteRTRunner:
    """One call runs at a time, on all the threads. A second interpreter would hold the weights again."""

    def __init__(self, model: bytes | Path, threads: int) -> None:
        source = {"model_content": model} if isinstance(model, bytes) else {"model_path": str(model)}
        self._interpreter = Interpreter(**source, num_threads=threads or usable_cores())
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


def lean_runner(model: bytes, threads: int) -> LiteRTRunner:
    """It holds the kernels once. LiteRT packs a copy of its own, so the first is left in a nameless file."""
    with suppress(OSError), tempfile.NamedTemporaryFile(suffix=".tflite") as file:
        file.write(model)
        file.flush()
        runner = LiteRTRunner(Path(file.name), threads)
        _page_out(Path(file.name).name)
        return runner
    return LiteRTRunner(model, threads)  # There is no room for the file.


def _page_out(name: str) -> None:
    """Drop the pages of a mapped file from this process. Any that is read again comes back from the file."""
    maps = Path("/proc/self/maps")
    for line in maps.read_bytes().splitlines() if maps.exists() else ():
        if line.endswith(name.encode()):
            start, end = (int(address, 16) for address in line.split()[0].split(b"-"))
            ctypes.CDLL(None).madvise(
                ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED
            )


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
    for node in (node for function in functions.values() for node in function.node_def):
        if node.op == "Const" and node.name.endswith(PADDING_NODE):
            node.attr["value"].tensor.int_val[:] = [PACKED_PADDING]


def take_weights(session: Any, litert: LiteRTModel) -> bytes:
    """The whole LiteRT model. The session loses the variables that it no longer reads."""
    names = [*(each.variable for each in litert.borrowed), *litert.replaced]
    handles = [session.graph.get_tensor_by_name(f"{name}:0") for name in names]
    reads = [tf.raw_ops.ReadVariableOp(resource=x, dtype=tf.float32) for x in handles[: len(litert.borrowed)]]
    removals = [tf.raw_ops.DestroyResourceOp(resource=handle) for handle in handles]
    arrays = session.run(reads)
    session.run(removals)
    return whole_model(litert, (arrays.pop(0) for _ in litert.borrowed))


def whole_model(litert: LiteRTModel, borrowed: Iterable[np.ndarray]) -> bytes:
    whole = io.BytesIO()
    whole.write(litert.content)
    for source, array in zip(litert.borrowed, borrowed, strict=True):
        whole.write(aligned((array.T if source.transposed else array).tobytes()))
    whole.write(bytes(ALIGNMENT))  # kernels may read a little past the last weight
    return whole.getvalue()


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
