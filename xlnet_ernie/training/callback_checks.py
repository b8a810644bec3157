"""Mistakes with Keras's callbacks, which Keras itself would report only once an epoch has been spent."""

from collections.abc import Sequence

import keras

from xlnet_ernie.errors import UserError

_SET_THE_RATE = (keras.callbacks.LearningRateScheduler, keras.callbacks.ReduceLROnPlateau)


def check_rate_is_settable(optimizer: keras.Optimizer, callbacks: Sequence[keras.callbacks.Callback]) -> None:
    rate = getattr(getattr(optimizer, "inner_optimizer", optimizer), "_learning_rate", None)
    if not isinstance(rate, keras.optimizers.schedules.LearningRateSchedule):
        return
    for callback in callbacks:
        if isinstance(callback, _SET_THE_RATE):
            raise UserError(
                f"{type(callback).__name__} sets the learning rate, and this optimizer has a schedule. "
                "First compile with one that has a plain rate, such as keras.optimizers.AdamW(1e-4)."
            )


def give_directions(callbacks: Sequence[keras.callbacks.Callback]) -> None:
    """Keras knows whether higher is better only for its own metrics, and held-out scores are none."""
    for callback in callbacks:
        if getattr(callback, "mode", None) == "auto" and getattr(callback, "monitor_op", True) is None:
            kind = callback.monitor.rpartition("_")[2]
            callback.mode = {"loss": "min", "accuracy": "max"}.get(kind, "auto")
