"""A model in memory, run as the server runs its export: with LiteRT in place of the blocks."""

import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from xlnet_ernie.models.backbone import Backbone
from xlnet_ernie.runtime.features import cheap_padding
from xlnet_ernie.runtime.litert.stand_in import Reach, StandIn, Wanted, node_name, obstacle

# Below this many multiplications, about a second of one core, setting LiteRT up costs more than it saves.
LEAST_WORK = 4e10
LEAST_TOKENS = 2048


class _Weight(NamedTuple):
    """What `BlockBuilder` reads of a variable."""

    name: str
    shape: tf.TensorShape
    numpy: Callable[[], np.ndarray]


class _Weights(StandIn):
    """It copies no weight. Its functions call `run`."""

    def __init__(self, backbone: Backbone, window: int, mem_len: int, run: Callable[..., np.ndarray]) -> None:
        super().__init__(backbone, window, mem_len)
        self._in_litert = run

    @property
    def function_names(self) -> list[str]:
        return []

    def _held(self, values: Any, name: str) -> _Weight:
        return _Weight(name, values.shape, values.numpy)

    def _blocks(self, wanted: Wanted, inputs: dict[str, tf.Tensor]) -> tf.Tensor:
        self.functions[wanted] = None
        rows = tf.numpy_function(self._in_litert, list(inputs.values()), tf.float32)
        return tf.ensure_shape(rows, [None, None, self.backbone.config.width])


class Inference:
    """A function that reads text through a backbone, and takes no gradient.

    `trace` makes a `tf.function` of it, with an input signature. `parts` are the model and its heads.
    """

    def __init__(
        self, trace: Callable[[], Any], backbone: Backbone, reach: Reach, parts: Iterable[object]
    ) -> None:
        self.plain, self._trace, self._backbone, self._reach = trace(), trace, backbone, reach
        self._is_possible = not obstacle(backbone, reach.window, parts)
        self._lock, self._jobs = threading.Lock(), 0
        self._fast: Any = None
        self._runner: Any = None
        self._functions: dict[Wanted, Any] = {}

    @contextmanager
    def job(self, tokens: float) -> Iterator[Any]:
        """The fastest function for about so many tokens. No weight may change until the job is over."""
        with self._lock:
            if is_fast := self._runner is not None or self._pays(tokens):
                self._runner = self._runner or self._set_up()
                self._jobs += 1
        try:
            yield self._fast if is_fast else self.plain
        finally:
            with self._lock:
                self._jobs -= is_fast
                self._runner = self._runner if self._jobs else None

    def _pays(self, tokens: float) -> bool:
        config = self._backbone.config
        work = tokens * config.layers * config.width * (4 * config.width + 2 * config.feed_forward)
        if not self._is_possible or tokens < LEAST_TOKENS or work < LEAST_WORK:
            return False
        return all(device.device_type == "CPU" for device in tf.config.list_logical_devices())

    def _set_up(self) -> Any:
        from xlnet_ernie.runtime.litert.blocks import litert_model
        from xlnet_ernie.runtime.litert.interpreter import LiteRTRunner, whole_model

        own = weakref.proxy(self)  # TensorFlow may keep a graph's Python functions for good.
        stand_in = _Weights(self._backbone, *self._reach, lambda *inputs: own._runner(*inputs))
        stand_in.functions = self._functions
        if self._fast is None:
            with stand_in.installed(), cheap_padding():
                self._fast = self._trace().get_concrete_function()
        litert = litert_model(self._backbone.config, stand_in, int8=False)
        weights = {node_name(weight): weight for block in stand_in.blocks for weight in block.values()}
        content = whole_model(litert, (weights[each.variable].numpy() for each in litert.borrowed))
        return LiteRTRunner(content, tf.config.threading.get_intra_op_parallelism_threads())
