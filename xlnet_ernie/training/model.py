"""The base of models whose `fit` runs under any strategy, and can begin at any step."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import keras
import tensorflow as tf

from xlnet_ernie.errors import UserError
from xlnet_ernie.training.replicas import Replicas


class ReplicatedModel(keras.Model):
    """Keras's loop sees one device and global batches. A subclass's steps deal those out to `replicas`."""

    train_function: Any

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.replicas = Replicas()
        self._distribute_strategy = None  # skips Keras's symbolic build, which fails on several workers

    @property
    def is_chief(self) -> bool:
        """Whether this process is the one that writes files. Without several workers, it is."""
        return self.replicas.is_chief

    @property
    def distribute_strategy(self) -> Any:
        """For Keras alone. The real one is `replicas.strategy`."""
        self._check_scope()
        return _OneDevice() if self.replicas.distributed else tf.distribute.get_strategy()

    def compile(self, optimizer: Any, **kwargs: Any) -> None:
        self._check_scope()
        replicas = self.replicas
        replicas.check(self.dtype_policy.name)
        with replicas.strategy.scope():
            optimizer = keras.optimizers.get(optimizer)
            if replicas.distributed and optimizer is not None:
                if not replicas.strategy.extended.variable_created_in_scope(optimizer.variables[0].value):
                    raise UserError("this optimizer was made outside the strategy's scope: make it inside")
                if optimizer.gradient_accumulation_steps:
                    raise UserError("gradient_accumulation_steps fails under a strategy: use `accumulate`")
            super().compile(optimizer, **kwargs)

    def build_optimizer(self) -> None:
        if not self.optimizer.built:
            with self.replicas.strategy.scope():
                self.optimizer.build(self.trainable_variables)

    def fit_steps(
        self,
        advance: Callable[[], dict[str, Any]],
        steps: range,
        per_epoch: int,
        callbacks: Sequence[keras.callbacks.Callback],
        **options: Any,
    ) -> keras.callbacks.History:
        """Keras's `fit`, calling `advance` for each of `steps`. Epochs end where they would from step 0."""
        calls, rest_of_epoch = count(), -steps.start % per_epoch

        def train_function(_clock: object) -> dict[str, Any]:
            if next(calls) == rest_of_epoch > 0:
                raise StopIteration  # Keras takes it for the end of the epoch's data
            return advance()

        epochs = -(-steps.stop // per_epoch)
        usual, self.train_function = self.train_function, train_function
        try:
            return keras.Model.fit(
                self,
                tf.data.Dataset.range(per_epoch).batch(1),
                initial_epoch=steps.start // per_epoch if steps else epochs,
                epochs=epochs,
                callbacks=list(callbacks),
                **{**options, "shuffle": False},
            )
        finally:
            self.train_function = usual

    def _check_scope(self) -> None:
        if tf.distribute.has_strategy() and tf.distribute.get_strategy() is not self.replicas.strategy:
            raise UserError("this model was made outside the strategy's scope: make it inside")


class _OneDevice:
    """As much of a strategy as Keras's loops use."""

    num_replicas_in_sync = 1

    def experimental_distribute_dataset(self, dataset: tf.data.Dataset) -> tf.data.Dataset:
        return dataset

    def run(self, function: Callable[..., Any], args: Sequence[Any]) -> Any:
        return function(*args)
