"""The compiled training step of each task, and the memory that it carries from one step to the next."""

from collections.abc import Collection, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import tensorflow as tf
from keras import Optimizer

from xlnet_ernie.layers.basic import Tensor
from xlnet_ernie.layers.memory import Memory
from xlnet_ernie.pretraining.model import MultiTaskModel
from xlnet_ernie.pretraining.tasks.rows import IGNORE, Batch
from xlnet_ernie.pretraining.tasks.task import Task
from xlnet_ernie.training.update import Update

Parts = Sequence[Sequence[Batch]]  # by micro-batch and local replica


class Steps:
    """One compiled function for each task. A step touches the backbone and its own tasks' heads only."""

    def __init__(self, model: MultiTaskModel, xla_tasks: Collection[str]) -> None:
        self._model, self._replicas, self._xla_tasks = model, model.replicas, xla_tasks
        self.rows = self._replicas.rows(model.recipe.batch_size, model.recipe.accumulate)
        self._memories: dict[str, list[Any]] = {}  # by micro-batch; each waits here while other tasks run
        self._update = cache(self._make_update)

    def train(self, task: Task, parts: Parts) -> float:
        """One update, and the global batch's loss. Each task's is the mean over all its labels there."""
        replicas, batches = self._replicas, [batch for part in parts for batch in part]
        own = [sum((x.labels[each.name] != IGNORE).sum() for x in batches) for each in task.objectives]
        counts = tf.constant(np.maximum(replicas.total(own), 1), tf.float32)
        memories = self._memories.get(task.name) or self._empty_memories(task)
        outputs = self._update(task.name, self._model.optimizer)(
            [(replicas.spread(part), memory, counts) for part, memory in zip(parts, memories, strict=True)]
        )
        if memories[0]:
            self._memories[task.name] = [memory for _, memory in outputs]
        shares = [x for loss, _ in outputs for x in replicas.strategy.experimental_local_results(loss)]
        return float(replicas.total([sum(map(float, shares))])[0])

    def memories(self) -> dict[str, Memory]:
        """Those of the global batch, by task, from all workers."""
        return {name: self._replicas.gather(parts, self.rows) for name, parts in self._memories.items()}

    def set_memories(self, memories: dict[str, Memory]) -> None:
        def part(memory: Memory, rows: np.ndarray) -> Memory:
            return Memory(tf.cast(memory.states[rows], self._model.compute_dtype), memory.mask[rows] > 0)

        self._memories = {
            name: [self._replicas.spread([part(memory, rows) for rows in own]) for own in self.rows]
            for name, memory in memories.items()
        }

    def _empty_memories(self, task: Task) -> list[Any]:
        micro_batches, local, size = self.rows.shape
        return [self._replicas.spread([self._model.empty_memory(task, size) or ()] * local)] * micro_batches

    def _make_update(self, name: str, optimizer: Optimizer) -> Update:
        model, task = self._model, self._model.roster.tasks[name]
        layers = [model.backbone, *(model.heads[objective.name] for objective in task.objectives)]
        loss_of = partial(self._loss, task)
        return Update(self._replicas, optimizer, layers, loss_of, static=True, xla=name in self._xla_tasks)

    def _loss(self, task: Task, batch: Batch, memory: Any, counts: Tensor) -> tuple[Tensor, Any]:
        scores, following = self._model.score(task, batch, memory or None, training=True)
        loss = sum(
            objective.weight * (scores[objective.name].loss / counts[place])
            for place, objective in enumerate(task.objectives)
        )
        return loss, (loss, following or ())
