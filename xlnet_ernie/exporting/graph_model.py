"""An export as TF Serving sees it: a meta graph, run in a graph-mode session."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from xlnet_ernie.errors import UserError

Outputs = dict[str, np.ndarray]


class Unfit(UserError):
    """An export has failed one of its checks."""

    def __str__(self) -> str:
        return f"the model is not exported: {super().__str__()}"


class GraphModel:
    """A SavedModel in a graph-mode session, as TF Serving runs it. Eager loading forgives more."""

    def __init__(self, folder: Path) -> None:
        self.session = tf.compat.v1.Session(graph=tf.Graph())
        with self.session.graph.as_default(), _without_notices():
            self._signatures = tf.compat.v1.saved_model.load(
                self.session, ["serve"], str(folder.absolute())
            ).signature_def

    def run(self, name: str, inputs: Mapping[str, ArrayLike]) -> Outputs:
        signature = self._signatures[name]
        feeds = {signature.inputs[key].name: np.array(values, object) for key, values in inputs.items()}
        return self.session.run({key: output.name for key, output in signature.outputs.items()}, feeds)


def read_meta_graph(folder: Path) -> Any:
    return SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs[0]


def all_nodes(meta_graph: Any) -> Iterator[Any]:
    """Of the main graph, and of every function."""
    yield from meta_graph.graph_def.node
    for function in meta_graph.graph_def.library.function:
        yield from function.node_def


@contextmanager
def _without_notices() -> Iterator[None]:
    def is_news(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.WARNING and "is deprecated" not in record.getMessage()

    tf.get_logger().addFilter(is_news)
    try:
        yield
    finally:
        tf.get_logger().removeFilter(is_news)
