"""Checks that an export must pass before it is published."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tensorflow as tf

from xlnet_ernie.exporting.agreement import check_agreement, check_faster
from xlnet_ernie.exporting.stock_ops import check_ops
from xlnet_ernie.exporting.storage import check_storage
from xlnet_ernie.exporting.unfit import Unfit
from xlnet_ernie.runtime.encoder import TextEncoder
from xlnet_ernie.runtime.graph_model import GraphModel, read_meta_graph
from xlnet_ernie.runtime.litert.stored import FasterForm, read_faster_form, remove_faster_form

log = logging.getLogger(__name__)

REST_TYPES = (
    *("string", "bool", "float32", "float64"),
    *("int8", "int16", "int32", "int64", "uint8", "uint32", "uint64"),
)


def check_export(model: TextEncoder, folder: Path) -> None:
    """Raise `Unfit` unless the stock server could serve `folder`, and would give the model's answers."""
    meta_graph = read_meta_graph(folder)
    check_ops(meta_graph)
    for name in model.signatures():
        _check_outputs(name, meta_graph.signature_def[name])
    check_storage(model.weights, folder, meta_graph)
    try:
        served = GraphModel(folder)
    except (tf.errors.OpError, ValueError) as error:
        raise Unfit(f"it does not load in graph mode, as TF Serving loads it: {_cause(error)}") from error
    names = {signature: name for name, signature in reversed(model.signatures().items())}.values()
    try:
        for name in names:
            check_agreement(model, served, name)
    except tf.errors.OpError as error:
        raise Unfit(f"{name} fails on a few trial texts: {_cause(error)}") from error
    if form := read_faster_form(folder):
        _check_faster_form(model, served, names, folder, form)


def _check_faster_form(
    model: TextEncoder, served: GraphModel, names: Iterable[str], folder: Path, form: FasterForm
) -> None:
    """Nobody asked for one in float32, so the export goes ahead without it."""
    int8 = form.precision == "int8"
    try:
        faster = GraphModel(folder, form)
        for name in names:
            check_faster(model, served, name, faster, int8)
    except (Unfit, tf.errors.OpError, RuntimeError, ValueError) as error:
        cause = error.args[0] if isinstance(error, Unfit) else _cause(error)
        if int8:
            raise Unfit(f"{cause}. Export it without int8.") from error
        log.warning("The export has no faster form, and will be served more slowly: %s", cause)
        remove_faster_form(folder)


def _check_outputs(name: str, signature: Any) -> None:
    for key, output in signature.outputs.items():
        if not output.name:
            raise Unfit(f"{key} of {name} is ragged or sparse, and a server can send only dense tensors")
        if (dtype := tf.as_dtype(output.dtype).name) not in REST_TYPES:
            raise Unfit(f"{key} of {name} is {dtype}, which REST cannot carry")
        shape = tf.TensorShape(output.tensor_shape)
        if shape.rank is not None and shape.as_list()[:1] != [None]:
            raise Unfit(f"{key} of {name} has the shape {shape}, and needs one row for each text")


def _cause(error: BaseException) -> str:
    """The runtime's own message, without the Python stack that is added to it."""
    while isinstance(error.__context__, tf.errors.OpError):
        error = error.__context__
    lines = str(getattr(error, "message", error)).strip().splitlines()
    return " ".join(line.strip() for line in lines if not line.startswith(("  File ", "Detected at ")))[-600:]
