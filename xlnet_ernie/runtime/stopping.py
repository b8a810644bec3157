"""Stopping one run of a session. TensorFlow offers only a timeout, or closing the whole session."""

import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any

import tensorflow as tf

SLOTS = 16  # runs that can be watched at once. Any more wait.


class Stopper:
    """A watched run also waits for a flag, and fails if that is false, which ends the model's loops.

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
            watch = tf.raw_ops.Assert(condition=flags.dequeue(), data=[tf.constant("the run was stopped")])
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
