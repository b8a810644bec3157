"""AdamW with warm-up, decay, clipping, and a rate for each layer."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf
from keras import ops

from xlnet_ernie.errors import UserError
from xlnet_ernie.layers.basic import Tensor, serializable
from xlnet_ernie.models.backbone import Backbone
from xlnet_ernie.training.keras_hooks import FusedAdamW

# Biases and norms are exempt, even the three attention biases that the original XLNet decays.
# So is the task table, where most rows are idle at any step.
NO_DECAY = ["bias", "gamma", "beta", "task_embeddings"]


@serializable
class StagedRate(keras.optimizers.schedules.LearningRateSchedule):
    """A rate that warms up to `peak` and decays again in every stage. Each stage may have its own peak.

    `starts` holds each stage's first step, and then the end of the last. `warmup` is a share of the
    stage if below 1, or else a number of steps. "linear" decays to zero at the stage's end, and "noam"
    with the inverse square root of the step.
    """

    def __init__(
        self, peak: float | list[float], starts: Sequence[int], warmup: float = 0.1, decay: str = "linear"
    ) -> None:
        self.peak, self.starts, self.warmup, self.decay = peak, list(starts), warmup, decay

    def __call__(self, step: Tensor) -> Tensor:
        step, (peaks, starts) = ops.cast(step, "int32"), self._plan()
        stage = ops.sum(ops.cast(starts[1:-1] <= step, "int32"))
        first = ops.take(starts, stage)
        done, length = (
            ops.cast(step - first, "float32"),
            ops.cast(ops.take(starts, stage + 1) - first, "float32"),
        )
        warmup = ops.maximum(
            self.warmup * length if self.warmup < 1 else ops.minimum(length, self.warmup), 1.0
        )
        rising = (done + 1) / warmup
        falling = ops.rsqrt(rising) if self.decay == "noam" else (length - done) / (length - warmup + 1)
        return ops.take(peaks, stage) * ops.clip(ops.minimum(rising, falling), 0.0, 1.0)

    def _plan(self) -> tuple[Tensor, Tensor]:
        peaks = self.peak if isinstance(self.peak, list) else [self.peak] * (len(self.starts) - 1)
        return ops.array(peaks, "float32"), ops.array(self.starts, "int32")

    def get_config(self) -> dict[str, Any]:
        return {"peak": self.peak, "starts": self.starts, "warmup": self.warmup, "decay": self.decay}


@serializable
class MovableRate(StagedRate):
    """One whose stages can be moved without compiling the steps again. Make it in the strategy's scope."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        peaks, starts = super()._plan()
        self._peaks = tf.Variable(peaks, trainable=False)
        self._starts = tf.Variable(tf.cast(starts, tf.int64), trainable=False)  # int32 would stay on the host

    def move(self, peaks: list[float], starts: Sequence[int]) -> None:
        """There may be fewer stages than before, and no more."""
        self.peak, self.starts, spare = peaks, list(starts), self._peaks.shape[0] - len(peaks)
        self._peaks.assign([*peaks, *[0.0] * spare])
        self._starts.assign([*starts, *range(starts[-1] + 1, starts[-1] + 1 + spare)])

    def _plan(self) -> tuple[Tensor, Tensor]:
        return tf.identity(self._peaks), tf.cast(self._starts, tf.int32)


@serializable
class AdamW(FusedAdamW):
    """Keras's AdamW with our exemptions from decay, which its own config would not keep.

    `rate_scales` has a factor of the learning rate for each trainable variable, in order.
    """

    def __init__(self, *args: Any, rate_scales: Sequence[float] | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.exclude_from_weight_decay(var_names=NO_DECAY)
        self.rate_scales = rate_scales

    def build(self, var_list: Sequence[keras.Variable]) -> None:
        if self.rate_scales is not None and len(self.rate_scales) != len(var_list):
            counts = f"{len(self.rate_scales)} trainable weights, and the model has {len(var_list)}"
            raise UserError(f"this optimizer was made for {counts}. Freeze layers before making it.")
        super().build(var_list)

    def apply(self, grads: Sequence[Tensor], trainable_variables: Any = None) -> None:
        # An embedding's gradient has a slice for each token. Keras would square them before adding them up.
        dense = [tf.convert_to_tensor(g) if isinstance(g, tf.IndexedSlices) else g for g in grads]
        super().apply(dense, trainable_variables)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "rate_scales": self.rate_scales and list(self.rate_scales)}


def adamw(
    rate: StagedRate | float,
    weight_decay: float,
    clip_norm: float,
    beta_2: float,
    rate_scales: Sequence[float] | None = None,
) -> keras.Optimizer:
    return AdamW(
        rate, weight_decay, beta_2=beta_2, epsilon=1e-6, global_clipnorm=clip_norm, rate_scales=rate_scales
    )


def optimizer(
    learning_rate: float,
    steps: int,
    *,
    warmup: float = 0.1,
    weight_decay: float = 0.01,
    clip_norm: float = 1.0,
    layer_decay: float = 1.0,
    model: keras.Model | None = None,
) -> keras.Optimizer:
    """AdamW for fine-tuning. The rate rises over the `warmup` share of `steps`, then falls to zero.

    With `layer_decay`, each layer of `model`'s backbone learns at that share of the rate of the one above.
    That scales the update, weight decay included, and not the gradient, which Adam would mostly undo.
    """
    if not 0 < learning_rate < float("inf") or steps < 1:
        raise UserError(f"the learning rate and the steps must be positive, not {learning_rate} and {steps}")
    if not 0 < layer_decay <= 1:
        raise UserError(f"the layer decay must be above 0 and at most 1, not {layer_decay}")
    scales = None if layer_decay == 1 else [layer_decay**depth for depth in _depths(model)]
    return adamw(StagedRate(learning_rate, [0, steps], warmup), weight_decay, clip_norm, 0.999, scales)


def _depths(model: keras.Model | None) -> list[int]:
    """For each trainable variable, how many blocks lie above it. The pooler counts as part of the head."""
    backbone = getattr(model, "backbone", None)
    if model is None or not isinstance(backbone, Backbone):
        raise UserError("layer decay needs to know the layers: also pass `model`, with its `backbone`")
    depths = {id(variable): len(backbone.blocks) for variable in backbone.variables}
    depths |= {id(variable): 0 for variable in backbone.pooler.variables}
    for depth, block in enumerate(reversed(backbone.blocks)):
        depths |= {id(variable): depth for variable in block.variables}
    return [depths.get(id(variable), 0) for variable in model.trainable_variables]
