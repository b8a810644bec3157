"""The multi-task model: one backbone, a head for each task, and the losses of a batch."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import harmonic_mean
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from xlnet_ernie.checkpoints.checkpoint import Checkpoint
from xlnet_ernie.errors import UserError
from xlnet_ernie.layers.basic import Tensor, gather_rows, precision
from xlnet_ernie.layers.masks import permutation_mask
from xlnet_ernie.layers.memory import Memory
from xlnet_ernie.models.weights import Weights, build_backbone, get_weights, set_weights
from xlnet_ernie.pretraining.kept_lexicon import KeptLexicon
from xlnet_ernie.pretraining.recipe import Recipe
from xlnet_ernie.pretraining.task_set import TaskSet
from xlnet_ernie.pretraining.tasks.rows import IGNORE, Batch, Shape
from xlnet_ernie.pretraining.tasks.task import SentenceTask, Task
from xlnet_ernie.training.model import ReplicatedModel
from xlnet_ernie.training.replicas import Replicas
from xlnet_ernie.training.schedule import Stage

log = logging.getLogger(__name__)


class Score(NamedTuple):
    """Sums over the labelled slots of a batch."""

    loss: Tensor
    correct: Tensor
    count: Tensor


@dataclass(frozen=True)
class _Inherited:
    """The starting model's heads, kept where Keras does not take them for its own state."""

    heads: dict[str, Weights]


def check_devices(recipe: Recipe, replicas: Replicas) -> None:
    recipe.check_split(replicas.count)
    replicas.check(recipe.precision, recipe.xla)


class MultiTaskModel(ReplicatedModel):
    """The model in `start`, with its task and segment tables grown for the roster's tasks."""

    def __init__(self, start: Checkpoint, roster: TaskSet, recipe: Recipe, **kwargs: Any) -> None:
        super().__init__(dtype=recipe.precision, **kwargs)
        self.roster, self.recipe, self.tokenizer = roster, recipe, start.tokenizer
        self.lexicon = KeptLexicon(None if recipe.no_lexicon else start.lexicon)
        check_devices(recipe, self.replicas)
        if start.backbone:
            recipe.check_start(start.config)
        config = start.config.replace(**recipe.encoder)
        self.fitted = recipe.fitted(config, pretrained=bool(start.backbone))
        self.shape = Shape(config.backbone, self.fitted.length, self.fitted.reuse_len)
        config = config.replace(
            mem_len=self.fitted.mem_len,
            task_types=max(config.task_types, max(roster.ids.values()) + 1),
            segment_types=max(config.segment_types, *(task.segments for task in roster.tasks.values())),
        )
        with precision(recipe.precision):
            self.backbone = build_backbone(config, start.backbone)
            self.heads = {name: task.make_head(config) for name, task in roster.objectives.items()}
        self.backbone.recompute = recipe.recompute

        # A row that no task is recorded for may hold anything. A new task starts as task 0 does.
        table = np.array(self.backbone.task_embeddings)
        table[[roster.ids[name] for name in roster.tasks if name not in roster.earlier]] = table[0]
        self.backbone.task_embeddings.assign(table)

        inherited = {name: head for name, head in start.heads.items() if name not in roster.dropped}
        if start.fine_tuning:
            del inherited[start.fine_tuning.task]
            log.warning("The model is fine-tuned: its head is dropped, and it has no tasks to rehearse.")
        self._inherited = _Inherited(inherited)
        self.new_heads = []
        for name, head in self.heads.items():
            # On ernie the two language-model heads have one shape, and BERT's is a good start for the other.
            twin = "knowledge_masking" if (name, config.backbone) == ("permutation_lm", "ernie") else name
            weights = inherited.get(name) or inherited.get(twin)
            try:
                set_weights(head, weights or {})
            except UserError as error:
                raise UserError(f"{name} has other classes than when the model learnt it: {error}") from None
            if not weights:
                self.new_heads.append(name)
        self.built = True

    def call(self, inputs: Mapping[str, Tensor], training: bool = False) -> Tensor:
        """The backbone's last layer, [B, Q, D]."""
        return self.backbone(inputs, training=training).hidden

    def score(
        self, task: Task, batch: Batch, memory: Memory | None, training: bool
    ) -> tuple[dict[str, Score], Memory | None]:
        """The score of each objective that `batch` labels, and the memory for the task's next batch."""
        inputs = dict(batch.inputs)
        rows, length = inputs["token_ids"].shape
        inputs["task_ids"] = ops.full((rows,), self.roster.ids[task.name], "int32")
        if "ranks" in inputs:
            inputs["visible"] = permutation_mask(inputs.pop("ranks"), self.shape.reuse_len)
        # Picking rows before the last layer pays only when it leaves out most of them.
        dense = "positions" in inputs and 2 * inputs["positions"].shape[1] > length
        positions = inputs.pop("positions") if dense else None
        states, following = self.backbone(
            inputs, memory=memory, reuse_len=self.shape.reuse_len, training=training
        )
        if positions is not None:
            states = gather_rows(states, positions)

        scores, first = {}, 0
        for objective in task.objectives:
            if (labels := batch.labels.get(objective.name)) is None:
                continue
            own, first = states[:, first : first + labels.shape[1]], first + labels.shape[1]
            logits = self.heads[objective.name](own, backbone=self.backbone, training=training)
            scored = ops.cast(labels != IGNORE, "float32")
            losses = objective.loss(ops.maximum(labels, 0), logits)
            correct = ops.cast(ops.argmax(logits, axis=-1) == labels, "float32")
            scores[objective.name] = Score(ops.sum(losses * scored), ops.sum(correct), ops.sum(scored))
        return scores, None if memory is None else following

    def empty_memory(self, task: Task, rows: int) -> Memory | None:
        recurrence, config = self.backbone.recurrence, self.backbone.config
        if recurrence is None or not task.uses_memory:
            return None
        return recurrence.empty(rows, config.layers, config.width)

    def peak_rate(self, stage: Stage) -> float:
        """The harmonic mean of the rates of a stage's steps. They share Adam's moments, and so one rate."""
        fit, tasks = self.fitted, self.roster.tasks
        rates = [
            fit.sentence_learning_rate if isinstance(tasks[name], SentenceTask) else fit.learning_rate
            for name in stage
        ]
        return harmonic_mean(rates, list(stage.values()))

    def start_at_unigram(self, log_probabilities: np.ndarray) -> None:
        """Let new language-model heads begin by knowing how common each token is."""
        for name in self.new_heads:
            if self.roster.objectives[name].predicts_tokens and hasattr(self.heads[name], "bias"):
                bias = self.heads[name].bias
                bias.assign(np.pad(log_probabilities, (0, bias.shape[0] - len(log_probabilities)), "minimum"))

    def checkpoint(self, trained: Sequence[str]) -> Checkpoint:
        """The model as plain values, with the heads of earlier tasks and of the `trained` ones."""
        names = {objective.name for name in trained for objective in self.roster.tasks[name].objectives}
        heads = self._inherited.heads | {name: get_weights(self.heads[name]) for name in sorted(names)}
        config, backbone, tasks = (
            self.backbone.config,
            get_weights(self.backbone),
            self.roster.records(trained),
        )
        return Checkpoint(config, self.tokenizer, backbone, heads, tasks, lexicon=self.lexicon.file)
