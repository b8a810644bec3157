"""One loaded version of a SavedModel, and the calls that fit its signatures."""

from collections.abc import Collection, Sequence
from concurrent.futures import Future
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from grpc import StatusCode

from xlnet_ernie.client.protocol import DEFAULT_SIGNATURE
from xlnet_ernie.client.tensors import Signature, TensorSpec, read_signatures
from xlnet_ernie.runtime.graph_model import GraphModel, Stopper
from xlnet_ernie.runtime.litert.stored import read_faster_form
from xlnet_ernie.server.batching import Arrays as Arrays
from xlnet_ernie.server.options import Options
from xlnet_ernie.server.status import Refusal, invalid

ABOUT_FILE = Path("assets.extra", "xlnet_ernie.json")
_CODES = {code.value[0]: code for code in StatusCode}


class Model:
    """Its memory is freed with the last reference, so a request finishes on the version that it began on."""

    def __init__(self, folder: Path, version: int, options: Options | None = None) -> None:
        options = options or Options()
        self.version = version
        self.is_ours = (folder / ABOUT_FILE).is_file()
        form = read_faster_form(folder) if options.faster_forms else None
        if form and form.precision == "float32" and tf.config.list_physical_devices("GPU"):
            form = None  # LiteRT would leave the GPU idle.
        self.runs_as = f"LiteRT in {form.precision}" if form else "the plain graph"
        self._graph = GraphModel(folder, form, (options.intra_op_threads, options.inter_op_threads))
        self.signature_defs = self._graph.signature_defs
        self._signatures = read_signatures(self.signature_defs)
        if not self._signatures:
            raise Refusal(StatusCode.FAILED_PRECONDITION, "the SavedModel has no signature")
        callable_defs = {name: self.signature_defs[name] for name in self._signatures}
        self._stopper = Stopper(self._graph.session, callable_defs)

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
        self,
        signature: str,
        inputs: Arrays,
        outputs: Sequence[str] = (),
        timeout: float | None = None,
        answer: Future[Arrays] | None = None,
    ) -> Arrays:
        """Run a call that `check` has passed. Cancelling `answer` stops it, at the next turn of a loop."""
        specs = self.signature(signature).outputs
        # Always every output: each other subset would be a new graph to optimise, and a cold one.
        fetched = [name for name in specs if specs[name].dtype is not None]
        try:
            with self._stopper.watching(signature, answer) if answer else nullcontext() as beside:
                results = self._graph.run(signature, inputs, fetched, timeout, beside)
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
