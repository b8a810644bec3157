"""One loaded version of a SavedModel: checking calls against its signatures, running them, and warm-up."""

import json
import logging
from collections.abc import Collection, Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from grpc import StatusCode
from tensorflow.core.framework.types_pb2 import DT_STRING
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

from xlnet_ernie.client.protocol import DEFAULT_SIGNATURE
from xlnet_ernie.client.tensors import (
    MAX_RANK,
    Signature,
    TensorSpec,
    declared_bytes,
    read_signatures,
    read_tensor,
)
from xlnet_ernie.errors import UserError
from xlnet_ernie.runtime.graph_model import GraphModel
from xlnet_ernie.runtime.litert.stored import read_litert_model
from xlnet_ernie.server.batching import Arrays
from xlnet_ernie.server.settings import Limits, Options
from xlnet_ernie.server.status import RequestError, invalid

log = logging.getLogger(__name__)
ABOUT_FILE = Path("assets.extra", "xlnet_ernie.json")
_CODES = {code.value[0]: code for code in StatusCode}
WARMUP_FILE = Path("assets.extra", "tf_serving_warmup_requests")
MAX_WARMUP_RECORDS = 1000
FRAMING_BYTES = 16  # A TFRecord's length and two checksums.
_UNSERVED_LOGS = ("classify_log", "regress_log", "multi_inference_log")
# The file is the model's own, so the limits on callers do not bind it.
_WARMUP_LIMITS = Limits(request_bytes=2**31 - 1, rows=2**31 - 1)


class Model:
    """Its memory is freed with the last reference, so a request finishes on the version that it began on."""

    def __init__(self, folder: Path, version: int, options: Options | None = None) -> None:
        options = options or Options()
        self.version, self.created = version, int(folder.stat().st_mtime)
        self.is_ours = (folder / ABOUT_FILE).is_file()
        self.description = _read_description(folder / ABOUT_FILE) if self.is_ours else {}
        litert = read_litert_model(folder) if options.litert else None
        if litert and litert.precision == "float32" and tf.config.list_physical_devices("GPU"):
            litert = None  # LiteRT would leave the GPU idle.
        self.runs_as = f"LiteRT in {litert.precision}" if litert else "the plain graph"
        self._graph = GraphModel(folder, litert, (options.intra_op_threads, options.inter_op_threads))
        self.signature_defs = self._graph.signature_defs
        self._signatures = read_signatures(self.signature_defs)
        if not self._signatures:
            raise RequestError(StatusCode.FAILED_PRECONDITION, "the SavedModel has no signature")

    def signature(self, name: str) -> Signature:
        if name not in self._signatures:
            known = ", ".join(self._signatures)
            message = f'Serving signature key "{name}" not found. The signatures are: {known}.'
            raise RequestError(StatusCode.FAILED_PRECONDITION, message)
        return self._signatures[name]

    def is_batch_major(self, signature: str) -> bool:
        """Whether the declared shapes allow any number of rows, in every input and output."""
        specs = self.signature(signature)
        shapes = [spec.shape for spec in (*specs.inputs.values(), *specs.outputs.values())]
        return all(shape is None or (len(shape) > 0 and shape[0] is None) for shape in shapes)

    def check_input_names(self, signature: str, names: Collection[str]) -> None:
        expected = self.signature(signature).inputs
        if expected.keys() != set(names):
            raise invalid(f"signature {signature!r} takes the inputs {list(expected)}, not {sorted(names)}")

    def check(self, signature: str, inputs: Arrays, outputs: Sequence[str] = ()) -> None:
        """Refuse a call that does not fit the signature."""
        self.check_input_names(signature, inputs)
        specs = self.signature(signature)
        for name, array in inputs.items():
            _check_input(name, array, specs.inputs[name])
        for name in outputs or specs.outputs:
            if name not in specs.outputs:
                raise invalid(f"output {name!r} is not in the signature, which has {list(specs.outputs)}")
            if specs.outputs[name].dtype is None:
                raise invalid(f"output {name!r} is ragged, sparse or of a type that cannot be sent")
        if len(set(outputs)) < len(outputs):
            raise invalid("output_filter names an output twice")

    def run(
        self,
        signature: str,
        inputs: Arrays,
        outputs: Sequence[str] = (),
        timeout: float | None = None,
        future: Future[Arrays] | None = None,
    ) -> Arrays:
        """Run a call that `check` has passed. Cancelling `future` stops it, at the next turn of a loop."""
        specs = self.signature(signature).outputs
        # Always every output: each other subset would be a new graph to optimise, and a cold one.
        fetched = [name for name in specs if specs[name].dtype is not None]
        try:
            results = self._graph.run(signature, inputs, fetched, timeout, future)
        except tf.errors.OpError as error:
            raise from_op_error(error) from None
        return {name: np.asarray(results[name], specs[name].dtype) for name in outputs or specs}


def _read_description(path: Path) -> dict[str, Any]:
    """The graph runs without it, so a damaged one doesn't keep a version from being served."""
    with suppress(OSError, ValueError):
        if isinstance(description := json.loads(path.read_bytes()), dict):
            return description
    log.warning("%s cannot be read, so this version has no description", path)
    return {}


def signature_name(model_spec: Any) -> str:
    return str(model_spec.signature_name or DEFAULT_SIGNATURE)


def from_op_error(error: Any) -> RequestError:
    """The runtime's own code and message, without the Python stack that a session adds to them."""
    while isinstance(error.__context__, tf.errors.OpError) and not error.__suppress_context__:
        error = error.__context__
    return RequestError(_CODES.get(error.error_code, StatusCode.UNKNOWN), error.message)


def _check_input(name: str, array: np.ndarray, spec: TensorSpec) -> None:
    if spec.dtype is None:
        raise invalid(f"input {name!r} is ragged, sparse or of a type that cannot be sent")
    if array.dtype != spec.dtype:
        wanted, given = (dtype.name.replace("object", "string") for dtype in (spec.dtype, array.dtype))
        raise invalid(f"input {name!r} must be {wanted}, not {given}")
    if spec.shape is None:
        return
    sizes = zip(spec.shape, array.shape, strict=False)
    if len(spec.shape) != array.ndim or any(size not in (None, actual) for size, actual in sizes):
        shape = [-1 if size is None else size for size in spec.shape]
        raise invalid(f"input {name!r} must have shape {shape}, not {list(array.shape)}")


def claimed_bytes(request: Any, limits: Limits) -> int:
    """What the inputs' shapes claim, leaving out those that `read_inputs` refuses for it."""
    return sum(size for size in map(declared_bytes, request.inputs.values()) if size <= limits.request_bytes)


def read_inputs(request: Any, model: Model, signature: str, limits: Limits) -> Arrays:
    """Names and declared shapes are checked before anything is allocated."""
    model.signature(signature)
    tensors = {**model.signature_defs[signature].defaults, **request.inputs}
    model.check_input_names(signature, tensors)
    if len(tensors) > 1 and claimed_bytes(request, limits) > limits.request_bytes:
        raise invalid(f"the inputs' shapes need more than the limit of {limits.request_bytes:,} bytes")
    arrays = {}
    for name, tensor in tensors.items():
        shape = [dim.size for dim in tensor.tensor_shape.dim[:MAX_RANK]]
        limits.check_shape(name, shape, is_text=tensor.dtype == DT_STRING)
        try:
            arrays[name] = read_tensor(tensor, limits.request_bytes)
        except UserError as error:
            raise invalid(f"input {name!r}: {error}") from None
    return arrays


def warm_up(model: Model, folder: Path) -> int:
    """Replay the recorded requests, and count them. As in the stock server, a fault in the file raises."""
    path = (folder / WARMUP_FILE).absolute()
    if not path.exists():
        return 0
    with tf.device("CPU"):
        records = list(tf.data.TFRecordDataset([str(path)]).take(MAX_WARMUP_RECORDS + 1).as_numpy_iterator())
    if len(records) > MAX_WARMUP_RECORDS:
        raise invalid(f"the warm-up file has more than {MAX_WARMUP_RECORDS:,} records")
    # The reader takes a record that is cut short for the end of the file.
    if sum(len(record) + FRAMING_BYTES for record in records) != path.stat().st_size:
        raise invalid("the warm-up file is cut short")
    replayed = 0
    for record in map(PredictionLog.FromString, records):
        kind = record.WhichOneof("log_type")
        if kind in _UNSERVED_LOGS:
            continue
        if kind != "predict_log":
            raise invalid(f"the warm-up file has a record of an unsupported kind: {kind}")
        request = record.predict_log.request
        signature = signature_name(request.model_spec)
        inputs = read_inputs(request, model, signature, _WARMUP_LIMITS)
        model.check(signature, inputs, request.output_filter)
        model.run(signature, inputs, request.output_filter)
        if model.is_ours:  # Another model may keep state, so it runs only as often as its file says.
            # Without LiteRT, a run that can be stopped has a graph of its own, which takes time to build.
            model.run(signature, inputs, (), None, Future())
        replayed += 1
    return replayed
