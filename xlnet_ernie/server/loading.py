"""Loading and warming versions, and giving back the memory of those that are no longer used."""

import gc
import logging
import time
import weakref
from collections.abc import Collection
from pathlib import Path

import tensorflow as tf
from grpc import StatusCode

from xlnet_ernie.server.folders import Stamp, has_saved_model, stamp
from xlnet_ernie.server.metrics import Metrics
from xlnet_ernie.server.model import Model, runtime_refusal
from xlnet_ernie.server.options import Options
from xlnet_ernie.server.room import return_free_memory
from xlnet_ernie.server.status import Refusal
from xlnet_ernie.server.warmup import warm_up

log = logging.getLogger(__name__)


class Loader:
    """For one thread at a time."""

    def __init__(self, options: Options, metrics: Metrics) -> None:
        self._options, self._metrics = options, metrics
        self._made: list[weakref.ref[Model]] = []
        self._has_litter = False

    def load(self, name: str, number: int, path: Path, files: Stamp) -> Model:
        """A version that is ready for traffic, or a Refusal. `files` is its folder's stamp."""
        self._has_litter = True
        try:
            if not has_saved_model(path):
                raise Refusal(StatusCode.NOT_FOUND, "saved_model.pb is missing")
            model = Model(path, number, self._options)
            self._made.append(weakref.ref(model))
            started = time.monotonic()
            replayed = sum(warm_up(model, path) for _ in range(self._options.warmup_repeats))
            if stamp(path) != files:
                raise Refusal(StatusCode.ABORTED, "its files changed while it was loading")
        except Exception as error:  # A damaged file can make the loader raise nearly anything.
            failure = runtime_refusal(error) if isinstance(error, tf.errors.OpError) else error
            code = failure.code if isinstance(failure, Refusal) else StatusCode.UNKNOWN
            self._metrics.refused_version(name, code)
            raise Refusal(code, " ".join(str(failure).split()) or type(failure).__name__) from None
        self._metrics.loaded_version(name, model, path.parent, time.monotonic() - started)
        log.info(
            "Loaded version %d of %r as %s (warm-up requests: %d)", number, name, model.runs_as, replayed
        )
        return model

    def sweep(self, in_use: Collection[Model]) -> None:
        """Free the other versions. One that a request still holds is left for a later call."""
        if not self._has_litter and all(model() in in_use for model in self._made):
            return
        gc.collect()  # A failed request's traceback is a cycle that holds its model.
        alive = [model for model in self._made if model() is not None]
        if len(alive) < len(self._made):
            gc.collect()  # A graph is let go only once its model has gone, and is full of cycles itself.
        return_free_memory()
        self._made, self._has_litter = alive, False
