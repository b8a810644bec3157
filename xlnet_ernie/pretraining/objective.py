"""A pre-training task as an objective: its batches, its loss, and the memory between its steps."""

import zlib
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from keras import ops

from xlnet_ernie.checkpoints.store import State
from xlnet_ernie.errors import UserError
from xlnet_ernie.layers.basic import Tensor, gather_rows
from xlnet_ernie.layers.masks import permutation_mask
from xlnet_ernie.layers.memory import Memory
from xlnet_ernie.pretraining.paths import without_paths
from xlnet_ernie.pretraining.tasks.rows import IGNORE, Batch, Shape
from xlnet_ernie.pretraining.tasks.task import Task
from xlnet_ernie.pretraining.tasks.text import Text
from xlnet_ernie.training.keras_hooks import Logs
from xlnet_ernie.training.trainer import Objective, ReplicatedModel
from xlnet_ernie.training.update import Update


class Score(NamedTuple):
    """Sums over the labelled slots of a batch."""

    loss: Tensor
    correct: Tensor
    count: Tensor


def add_heads(model: ReplicatedModel, task: Task) -> None:
    """Ready a fine-tuned model for `task`, and those joined to it. Call it before `compile`."""
    with model.replicas.strategy.scope():
        for each in task.objectives:
            model.add_head(each.name, each.make_head(model.backbone.config))


def batch_settings(task: Task, text: Text, shape: Shape, batch_size: int, seed: int) -> dict[str, Any]:
    """All that decides a task's batches."""
    split = text.split
    checksum = zlib.crc32(split.counts.tobytes() + split.document_starts.tobytes())
    own = {
        "text": f"{split.token_count:,} tokens with checksum {checksum:08x}",
        "options": without_paths(task.options()),
        "shape": shape,
        "batch size": batch_size,
        "seed": seed,
    }
    return {f"{key} of {task.name}": value for key, value in own.items()}


class SelfSupervised(Objective):
    """`task` on `text`, for any encoder with heads. `add_heads` gives it those that it needs.

    `task_id` is its row of the task table. `batch_size` must split evenly among replicas and micro-batches.
    """

    heads_only = False  # while it is set, steps leave the backbone as it is

    def __init__(
        self,
        model: ReplicatedModel,
        task: Task,
        text: Text,
        shape: Shape,
        *,
        task_id: int = 0,
        batch_size: int = 16,
        seed: int = 0,
        accumulate: int = 1,
        xla: bool = False,
    ) -> None:
        layers = [model.backbone, *(model.heads[each.name] for each in task.objectives)]
        super().__init__(model, task.name, layers, static=True, xla=xla)
        if batch_size % (parts := self.replicas.count * accumulate):
            raise UserError(f"a batch of {batch_size} cannot be split evenly: make it a multiple of {parts}")
        self.task, self._text, self._shape, self._task_id = task, text, shape, task_id
        self._batch_size, self._seed = batch_size, seed
        self._rows = self.replicas.rows(batch_size, accumulate)
        self._memories: list[Any] = []  # by micro-batch; they wait here while other tasks run
        self._head_updates = cache(
            lambda optimizer: Update(self.replicas, optimizer, layers[1:], self.loss, static=True, xla=xla)
        )

    @property
    def update(self) -> Update:
        whole = super().update
        return self._head_updates(self.model.optimizer) if self.heads_only else whole

    def batch(self, step: int) -> Sequence[Sequence[Batch]]:
        """By micro-batch and local replica: this process's rows, and no others."""
        where = (self._text, self._shape, self._batch_size, self._seed, step)
        return [
            [self.task.batch(*where, rows) for rows in micro_batch] for micro_batch in self._rows.tolist()
        ]

    def train(self, batch: Sequence[Sequence[Batch]]) -> Logs:
        """Each task's loss is the mean over all its labels in the global batch."""
        replicas, parts = self.replicas, [part for micro_batch in batch for part in micro_batch]
        own = [sum((x.labels[each.name] != IGNORE).sum() for x in parts) for each in self.task.objectives]
        counts = tf.constant(np.maximum(replicas.total(own), 1), tf.float32)
        micro_batches, local, size = self._rows.shape
        old = self._memories or [replicas.spread([self.empty_memory(size) or ()] * local)] * micro_batches
        self._memories = []  # Each is let go once it is read, or two of the whole batch would be held.
        outputs = self.update(((replicas.spread(x), old.pop(0), counts) for x in batch), micro_batches)
        self._memories = [memory for _, memory in outputs if memory]
        shares = [x for loss, _ in outputs for x in replicas.strategy.experimental_local_results(loss)]
        return {"loss": float(replicas.total([sum(map(float, shares))])[0])}

    def loss(self, *part: Any) -> tuple[Tensor, Any]:
        batch, memory, counts = part
        scores, following = self.score(batch, memory or None, training=True)
        loss = sum(
            each.weight * (scores[each.name].loss / counts[place])
            for place, each in enumerate(self.task.objectives)
        )
        return loss, (loss, following or ())

    def score(
        self, batch: Batch, memory: Memory | None, training: bool
    ) -> tuple[dict[str, Score], Memory | None]:
        """The score of each task that `batch` labels, and the memory for the next batch."""
        model, inputs, reuse_len = self.model, dict(batch.inputs), self._shape.reuse_len
        rows, length = inputs["token_ids"].shape
        inputs["task_ids"] = ops.full((rows,), self._task_id, "int32")
        if "ranks" in inputs:
            inputs["visible"] = permutation_mask(inputs.pop("ranks"), reuse_len)
        # Picking rows before the last layer pays only when it leaves out most of them.
        dense = "positions" in inputs and 2 * inputs["positions"].shape[1] > length
        positions = inputs.pop("positions") if dense else None
        states, following = model.backbone(inputs, memory=memory, reuse_len=reuse_len, training=training)
        if positions is not None:
            states = gather_rows(states, positions)

        scores, first = {}, 0
        for each in self.task.objectives:
            if (labels := batch.labels.get(each.name)) is None:
                continue
            own, first = slice(first, first + labels.shape[1]), first + labels.shape[1]
            logits = model.heads[each.name](states[:, own], backbone=model.backbone, training=training)
            if "positions" in batch.inputs:
                logits = each.answers(logits, batch.inputs["positions"][:, own])
            scored = ops.cast(labels != IGNORE, "float32")
            losses = each.loss(ops.maximum(labels, 0), logits)
            correct = ops.cast(ops.argmax(logits, axis=-1) == labels, "float32")
            scores[each.name] = Score(ops.sum(losses * scored), ops.sum(correct), ops.sum(scored))
        return scores, None if memory is None else following

    def empty_memory(self, rows: int) -> Memory | None:
        recurrence, config = self.model.backbone.recurrence, self.model.backbone.config
        if recurrence is None or not self.task.uses_memory or self._shape.apart:
            return None
        return recurrence.empty(rows, config.layers, config.width)

    def settings(self) -> dict[str, Any]:
        own = batch_settings(self.task, self._text, self._shape, self._batch_size, self._seed)
        return own | {f"task id of {self.name}": self._task_id}

    def get_state(self) -> State:
        """The memory of the global batch, from all workers, so that any number of replicas can take it up."""
        if not self._memories:
            return {}
        memory = self.replicas.gather(self._memories, self._rows)
        return {"memory": memory.states, "memory_mask": memory.mask}

    def set_state(self, state: State) -> None:
        def part(rows: np.ndarray) -> Memory:
            dtype = tf.as_dtype(self.model.compute_dtype).as_numpy_dtype
            return Memory(state["memory"][rows].astype(dtype), state["memory_mask"][rows] > 0)

        self._memories = [self.replicas.spread(list(map(part, own))) for own in self._rows] if state else []
