"""One loaded version of a SavedModel, run in a graph-mode session as the stock server runs it."""

import logging
import math
import weakref
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_text  # noqa: F401  Registers the tokenizer ops.
from grpc import StatusCode

from xlnet_ernie.client.protocol import DEFAULT_SIGNATURE
from xlnet_ernie.client.tensors import Signature, TensorSpec, read_signatures
from xlnet_ernie.server.batching import Arrays as Arrays
from xlnet_ernie.server.status import Refusal, invalid

ABOUT_FILE = Path("assets.extra", "xlnet_ernie.json")
_CODES = {code.value[0]: code for code in StatusCode}


class Model:
    """Its memory is freed with the last reference, so a request finishes on the version that it began on."""

    def __init__(self, folder: Path, version: int, threads: tuple[int, int] = (0, 0)) -> None:
        """`threads` work within an op, and on ops side by side. 0 leaves the number to TensorFlow."""
        self.version = version
        self.is_ours = (folder / ABOUT_FILE).is_file()
        config = tf.compat.v1.ConfigProto(
            allow_soft_placement=True,
            intra_op_parallelism_threads=threads[0],
            inter_op_parallelism_threads=threads[1],
        )
        self._session = tf.compat.v1.Session(graph=tf.Graph(), config=config)
        weakref.finalize(self, self._session.close)
        meta_graph = _load(self._session, folder)
        # A copy, because a part of a message keeps the whole graph alive.
        kept = tf.compat.v1.MetaGraphDef(signature_def=meta_graph.signature_def)
        self.signature_defs: Mapping[str, Any] = kept.signature_def
        self._signatures = read_signatures(self.signature_defs)
        if not self._signatures:
            raise Refusal(StatusCode.FAILED_PRECONDITION, "the SavedModel has no signature")

    def signature(self, name: str) -> Signature:
        if name not in self._signatures:
            known = ", ".join(self._signatures)
            message = f'Serving signature key "{name}" not found. The signatures are: {known}.'
            raise Refusal(StatusCode.FAILED_PRECONDITION, message)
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
        self, signature: str, inputs: Arrays, outputs: Sequence[str] = (), timeout: float | None = None
    ) -> Arrays:
        """Run a call that `check` has passed."""
        definition, specs = self.signature_defs[signature], self.signature(signature).outputs
        feeds = {definition.inputs[name].name: array for name, array in inputs.items()}
        # Always every output: each other subset would be a new graph to optimise, and a cold one.
        fetches = {name: definition.outputs[name].name for name in specs if specs[name].dtype is not None}
        options = tf.compat.v1.RunOptions(timeout_in_ms=math.ceil(timeout * 1000)) if timeout else None
        try:
            results = self._session.run(fetches, feeds, options=options)
        except tf.errors.OpError as error:
            raise runtime_refusal(error) from None
        return {name: np.asarray(results[name], specs[name].dtype) for name in outputs or specs}


def signature_name(model_spec: Any) -> str:
    return str(model_spec.signature_name or DEFAULT_SIGNATURE)


def runtime_refusal(error: Any) -> Refusal:
    """The runtime's own code and message, without the Python stack that a session adds to them."""
    while isinstance(error.__context__, tf.errors.OpError):
        error = error.__context__
    return Refusal(_CODES.get(error.error_code, StatusCode.UNKNOWN), error.message)


def _load(session: Any, folder: Path) -> Any:
    def is_news(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.WARNING and "is deprecated" not in record.getMessage()

    tf.get_logger().addFilter(is_news)
    try:
        with session.graph.as_default():
            return tf.compat.v1.saved_model.load(session, ["serve"], str(folder.absolute()))
    finally:
        tf.get_logger().removeFilter(is_news)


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
