"""A global batch in parts, one for each replica and micro-batch, and values brought together again."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from xlnet_ernie import storage
from xlnet_ernie.errors import UserError
from xlnet_ernie.training.strategy import gpu_names


class Replicas:
    """Those of the strategy whose scope this is made in. All workers must make the same calls in order."""

    def __init__(self) -> None:
        self.strategy = tf.distribute.get_strategy()
        self.distributed: bool = tf.distribute.has_strategy()
        self.count: int = self.strategy.num_replicas_in_sync
        self.on_tpu = isinstance(self.strategy, tf.distribute.TPUStrategy)
        self.local: list[int] = []  # the numbers of those that this process drives
        self.strategy.experimental_distribute_values_from_function(
            lambda place: self.local.append(place.replica_id_in_sync_group)
        )
        self.workers = self.count // len(self.local)
        self.worker = self.local[0] // len(self.local)  # this one's number
        self.is_chief = 0 in self.local

    def describe(self, batch_size: int, accumulate: int, precision: str) -> str:
        size = self.part_size(batch_size, accumulate)
        where = f"on {self.count} replica{'s' * (self.count > 1)} ({self.hardware()}), in {precision}"
        at_once = f", {size:,} at a time" * (accumulate > 1)
        return f"Global batch {batch_size:,}: {size * accumulate:,} per replica{at_once}, {where}."

    def hardware(self) -> str:
        """The kind of device that the replicas are on."""
        if self.on_tpu:
            return "TPU"
        placed = self.strategy.extended.worker_devices if self.distributed else [tf.zeros([1]).device]
        on_gpu = tf.DeviceSpec.from_string(placed[0]).device_type == "GPU"
        return ", ".join(dict.fromkeys(gpu_names())) if on_gpu else "CPU"

    def check(self, precision: str | None, xla: bool | None = None) -> None:
        if self.on_tpu and xla is False:
            raise UserError("a TPU runs nothing but XLA, so that cannot be turned off")
        if self.on_tpu and precision == "mixed_float16":
            raise UserError("a TPU has no float16: use the precision mixed_bfloat16")

    def part_size(self, batch_size: int, accumulate: int) -> int:
        return -(-batch_size // (self.count * accumulate))

    def rows(self, batch_size: int, accumulate: int) -> np.ndarray:
        """[micro-batch, local replica, row]: this process's rows. The last may lie past the batch's end."""
        size = self.part_size(batch_size, accumulate)
        every = np.arange(accumulate * self.count * size, dtype=np.int32)
        return every.reshape(accumulate, self.count, size)[:, self.local]

    def spread(self, values: Sequence[Any]) -> Any:
        """A structure of arrays for each local replica, as one argument for `strategy.run`."""
        if len(values) == 1:
            return tf.nest.map_structure(tf.convert_to_tensor, values[0])

        def own(place: Any) -> Any:
            """TensorFlow would put every replica's on the first device. A TPU takes them from its host."""
            at = self.local.index(place.replica_id_in_sync_group)
            with tf.device("CPU" if self.on_tpu else self.strategy.extended.worker_devices[at]):
                return tf.nest.map_structure(tf.identity, values[at])

        return self.strategy.experimental_distribute_values_from_function(own)

    def gather(self, values: Sequence[Any], rows: np.ndarray) -> Any:
        """What all replicas made of the micro-batches with these `rows`, as float32 arrays in row order."""
        joined: list[np.ndarray] = []  # filled in place, since a large batch's memory is many gigabytes
        for value, own in zip(values, rows, strict=True):
            part, numbers = tf.nest.map_structure(np.asarray, self._gather((value, self.spread(own))))
            arrays = tf.nest.flatten(part)
            joined = joined or [np.empty((len(x) * len(values), *x.shape[1:]), x.dtype) for x in arrays]
            for whole, array in zip(joined, arrays, strict=True):
                whole[numbers.astype(int)] = array
        return tf.nest.pack_sequence_as(part, joined)

    def total(self, numbers: Sequence[float]) -> np.ndarray:
        """The sum of each of `numbers` over the workers. It returns once they have all got here."""
        own = np.array(numbers, np.float64)
        if self.workers == 1:
            return own
        return self._sum(self.spread([own * (replica == self.local[0]) for replica in self.local])).numpy()

    def wait_for_all(self) -> None:
        self.total([0])

    def wait_for_files(self, folder: Path) -> None:
        """Until every worker sees what the chief has written there."""
        self.wait_for_all()
        if not self.is_chief and not storage.fetch(folder):
            folder.mkdir(parents=True, exist_ok=True)  # An object store has no empty folders.
        self.wait_for_all()

    def function(self, run: Callable[..., Any], static: bool, xla: bool = False) -> Callable[..., Any]:
        """`run` on every replica, as a graph. With `static` there is one for each shape of its arguments."""
        if xla and not self.on_tpu:  # which compiles all that it runs
            run = tf.function(run, jit_compile=True, autograph=False)
        graph = tf.function(partial(self._run, run), autograph=False)
        return graph if static else self.for_any_length(graph)

    def for_any_length(self, graph: Any, any_rows: bool = True) -> Callable[..., Any]:
        """Traces once. Left to itself, TensorFlow would do it again for each axis that turns out to vary."""

        def spec(value: Any) -> tf.TypeSpec:
            tensors = self.strategy.experimental_local_results(value)
            rows, *columns = tensors[0].shape
            columns = [1 if size == 1 else None for size in columns]  # Keras squeezes those
            loose = tf.TensorSpec([None if any_rows else rows, *columns], tensors[0].dtype)
            exact = tf.type_spec_from_value(value)
            return loose if isinstance(exact, tf.TensorSpec) else type(exact)(*[loose] * len(tensors))

        return lambda *args: graph.get_concrete_function(*tf.nest.map_structure(spec, args))(*args)

    def _run(self, run: Callable[..., Any], *args: Any) -> Any:
        # A graph's arguments lie on no device until they are copied, and a reduction must know theirs.
        return self.strategy.run(lambda *own: run(*tf.nest.map_structure(tf.identity, own)), args)

    @cached_property
    def _sum(self) -> Callable[[Any], tf.Tensor]:
        return tf.function(
            lambda x: self.strategy.reduce("SUM", self._run(tf.identity, x), None), autograph=False
        )

    @cached_property
    def _gather(self) -> Callable[[Any], Any]:
        def gather(value: Any) -> tf.Tensor:
            return self.strategy.gather(self._run(lambda x: tf.cast(x, tf.float32), value), axis=0)

        graph = tf.function(partial(tf.nest.map_structure, gather), autograph=False)
        return graph if self.on_tpu else self.for_any_length(graph)
