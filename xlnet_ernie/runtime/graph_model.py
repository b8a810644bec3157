"""A SavedModel as TF Serving runs it: a meta graph in a graph-mode session. Eager loading forgives more."""

import logging
import math
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_text  # noqa: F401  Registers the tokenizer ops.
from numpy.typing import ArrayLike
from tensorflow.core.protobuf.config_pb2 import CallableOptions
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from xlnet_ernie.runtime.litert.interpreter import call_instead, lean_runner, take_weights
from xlnet_ernie.runtime.litert.stored import LiteRTModel

Outputs = dict[str, np.ndarray]
SLOTS = 16  # runs that can be watched at once. Any more wait.
_STOPPED = "the run was stopped"
_CALLERS_THREAD = -1  # as a pool's number
_this_thread = threading.local()  # `is_unwanted`, while it runs a graph around LiteRT


class GraphModel:
    """Its memory is freed with the last reference."""

    def __init__(
        self, folder: Path, litert: LiteRTModel | None = None, threads: tuple[int, int] = (0, 0)
    ) -> None:
        """`threads` work within an op, and on ops side by side. 0 leaves the number to the libraries."""
        config = tf.compat.v1.ConfigProto(
            allow_soft_placement=True,
            intra_op_parallelism_threads=threads[0],
            inter_op_parallelism_threads=threads[1],
        )
        self.session = tf.compat.v1.Session(graph=tf.Graph(), config=config)
        weakref.finalize(self, self.session.close)
        with self.session.graph.as_default(), _without_notices():
            if litert is None:
                meta_graph = tf.compat.v1.saved_model.load(self.session, ["serve"], str(folder.absolute()))
            else:
                meta_graph = _load_with(litert, self.session, folder, threads[0])
        # A copy, because a part of a message keeps the whole graph alive.
        kept = tf.compat.v1.MetaGraphDef(signature_def=meta_graph.signature_def)
        self.signature_defs: Mapping[str, Any] = kept.signature_def
        # With a GPU, a session uses threads of its own whatever it is asked.
        self._runs_in_place = litert is not None and not tf.config.list_physical_devices("GPU")
        self._callables: dict[tuple[str, ...], Callable[..., list[np.ndarray]]] = {}
        self._stopper: Stopper | None = None
        self._building = threading.Lock()

    def run(
        self,
        name: str,
        inputs: Mapping[str, ArrayLike],
        outputs: Sequence[str] = (),
        timeout: float | None = None,
        answer: Future[Any] | None = None,
    ) -> Outputs:
        """`outputs` are all of the signature's, unless they are named. Cancelling `answer` stops the run."""
        signature = self.signature_defs[name]
        feeds = {
            signature.inputs[key].name: _as_array(values, signature.inputs[key])
            for key, values in inputs.items()
        }
        fetches = {key: signature.outputs[key].name for key in outputs or signature.outputs}
        if self._runs_in_place:
            return dict(
                zip(fetches, self._in_place(feeds, [*fetches.values()], timeout, answer), strict=True)
            )
        options = tf.compat.v1.RunOptions(timeout_in_ms=math.ceil(timeout * 1000)) if timeout else None
        with self._watching(name, answer) if answer else nullcontext(([], {})) as (targets, fed):
            return dict(self.session.run((fetches, targets), {**feeds, **fed}, options=options)[0])

    def _in_place(
        self, feeds: Outputs, fetches: list[str], timeout: float | None, answer: Future[Any] | None
    ) -> list[np.ndarray]:
        """Around LiteRT the ops are so small that handing them to other threads costs more than they do.

        Nothing can then interrupt the session, so the run is stopped at its next chunk.
        """
        names, end = sorted(feeds), time.monotonic() + (timeout or math.inf)
        if (run := self._callables.get(key := (*names, "", *fetches))) is None:
            options = CallableOptions(feed=names, fetch=fetches)
            options.run_options.inter_op_thread_pool = _CALLERS_THREAD
            # The public `make_callable` does all the work of `run` again at each call.
            run = self._callables[key] = self.session._make_callable_from_options(options)
        _this_thread.is_unwanted = lambda: time.monotonic() > end or bool(answer and answer.cancelled())
        try:
            return run(*(feeds[name] for name in names))
        except tf.errors.OpError:
            if _this_thread.is_unwanted():
                raise tf.errors.DeadlineExceededError(None, None, _STOPPED) from None
            raise
        finally:
            del _this_thread.is_unwanted

    def _watching(self, name: str, answer: Future[Any]) -> Any:
        with self._building:
            self._stopper = self._stopper or Stopper(self.session, self.signature_defs)
        return self._stopper.watching(name, answer)


def _as_array(values: ArrayLike, info: Any) -> np.ndarray:
    return np.asarray(values, tf.as_dtype(info.dtype).as_numpy_dtype, order="C")


def read_meta_graph(folder: Path) -> Any:
    return SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs[0]


def _load_with(litert: LiteRTModel, session: Any, folder: Path, threads: int) -> Any:
    """For our own exports only, which have no assets and nothing to initialise."""
    meta_graph = read_meta_graph(folder)

    def blocks(*inputs: np.ndarray) -> np.ndarray:
        if getattr(_this_thread, "is_unwanted", bool)():
            raise TimeoutError(_STOPPED)
        return lite(*inputs)

    call_instead(meta_graph, litert, blocks)
    saver = tf.compat.v1.train.import_meta_graph(meta_graph)
    saver.restore(session, str(folder.absolute() / "variables" / "variables"))
    lite = lean_runner(take_weights(session, litert), threads)
    return meta_graph


@contextmanager
def _without_notices() -> Iterator[None]:
    def is_news(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.WARNING and "is deprecated" not in record.getMessage()

    tf.get_logger().addFilter(is_news)
    try:
        yield
    finally:
        tf.get_logger().removeFilter(is_news)


class Stopper:
    """Stops one run of a session. TensorFlow offers only a timeout, or closing the whole session.

    A watched run also waits for a flag, and fails if that is false, which ends the model's loops.
    The run's own outputs send a true flag. Each slot is a queue in the graph, and so takes no thread.
    """

    def __init__(self, session: Any, signature_defs: Mapping[str, Any]) -> None:
        self._session, self._targets = session, {}
        self._free: SimpleQueue[int] = SimpleQueue()
        for slot in range(SLOTS):
            self._free.put(slot)
        with session.graph.as_default() as graph, tf.device("CPU"), tf.name_scope("stopper"):
            self._slot = tf.compat.v1.placeholder(tf.int32, [])
            queues = [tf.queue.FIFOQueue(2, [tf.bool], [[]]) for _ in range(SLOTS)]
            flags = tf.queue.QueueBase.from_list(self._slot, queues)
            self._stop, self._clear = flags.enqueue(False), flags.dequeue_many(flags.size())
            watch = tf.raw_ops.Assert(condition=flags.dequeue(), data=[tf.constant(_STOPPED)])
            for name, signature in signature_defs.items():
                outputs = [info.name for info in signature.outputs.values() if ":" in info.name]
                with tf.control_dependencies([tf.shape(graph.get_tensor_by_name(x)) for x in outputs]):
                    self._targets[name] = [watch, flags.enqueue(True)]

    @contextmanager
    def watching(self, signature: str, answer: Future[Any]) -> Iterator[tuple[list[Any], dict[Any, int]]]:
        """What a run must also fetch and feed, so that it stops when `answer` is cancelled."""
        slot, lock = self._free.get(), threading.Lock()
        feed, running = {self._slot: slot}, [self]

        def stop() -> None:
            with lock:
                for stopper in running:
                    stopper._session.run(stopper._stop, feed)

        def on_done(_: object) -> None:
            if running:  # The thread that cancels may be one that must not wait.
                threading.Thread(target=stop, name="stop", daemon=True).start()

        answer.add_done_callback(on_done)
        try:
            yield self._targets[signature], feed
        finally:
            with lock:
                running.clear()
            self._session.run(self._clear, feed)
            self._free.put(slot)
