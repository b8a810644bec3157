"""Checks that an export must pass before it is published."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from xlnet_ernie.errors import UserError
from xlnet_ernie.tasks.finetuning.encoder import TextEncoder

PROBES = [b"A plain sentence, with 1,000 reasons.", "中文和 émoji 🙂".encode(), b"", b"\xff\x00 not UTF-8"]
TOLERANCE = {"float32": 1e-4, "float16": 2e-2, "bfloat16": 1e-1}  # graph optimisers reorder the arithmetic


class GraphModel:
    """A SavedModel in a graph-mode session, as TF Serving runs it. Eager loading forgives more."""

    def __init__(self, folder: Path) -> None:
        self.session = tf.compat.v1.Session(graph=tf.Graph())
        with self.session.graph.as_default():
            self._signatures = tf.compat.v1.saved_model.load(
                self.session, ["serve"], str(folder)
            ).signature_def

    def run(self, name: str, inputs: Mapping[str, ArrayLike]) -> dict[str, np.ndarray]:
        signature = self._signatures[name]
        feeds = {signature.inputs[key].name: np.array(values, object) for key, values in inputs.items()}
        return self.session.run({key: output.name for key, output in signature.outputs.items()}, feeds)


def check_export(model: TextEncoder, folder: Path) -> None:
    """Every signature must give the model's own outputs, a row for each text."""
    served, tolerance = GraphModel(folder), TOLERANCE[model.compute_dtype]
    try:
        for name, signature in model.signatures().items():
            request = signature.sample(PROBES)
            outputs = served.run(name, request)
            expected = model.traced(name)(*map(tf.constant, request.values()))
            for key, tensor in expected.items():
                if outputs[key].shape != tensor.shape or tensor.shape[0] != len(PROBES):
                    raise RuntimeError(f"{key} of the exported {name} does not have a row for each text")
                if not tensor.dtype.is_floating:
                    continue
                if not np.isfinite(tensor).all():
                    raise UserError(
                        f"the model's {key} is not finite, so it is not exported. Did training diverge?"
                    )
                scale = np.abs(tensor).max(initial=1) if key == "score" else 1  # it may be in the millions
                if not np.allclose(outputs[key], tensor, rtol=tolerance, atol=tolerance * scale):
                    raise RuntimeError(f"{key} of the exported {name} differs from the model's")
    finally:
        served.session.close()
