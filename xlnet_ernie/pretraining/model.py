"""The multi-task model: one backbone, and a head for each task."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import harmonic_mean
from typing import Any

import numpy as np

from xlnet_ernie.checkpoints.checkpoint import Checkpoint
from xlnet_ernie.errors import UserError
from xlnet_ernie.layers.basic import Tensor, precision
from xlnet_ernie.models.model import EncoderWithHeads
from xlnet_ernie.models.weights import Weights, build_backbone, get_weights, set_weights
from xlnet_ernie.pretraining.objective import SelfSupervised
from xlnet_ernie.pretraining.recipe import Recipe
from xlnet_ernie.pretraining.start import KeptLexicon
from xlnet_ernie.pretraining.task_set import TaskSet
from xlnet_ernie.pretraining.tasks.rows import Shape
from xlnet_ernie.pretraining.tasks.task import SentenceTask
from xlnet_ernie.pretraining.tasks.text import Text
from xlnet_ernie.training.replicas import Replicas
from xlnet_ernie.training.schedule import Stage
from xlnet_ernie.training.trainer import ReplicatedModel

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Inherited:
    """The starting model's heads, kept where Keras does not take them for its own state."""

    heads: dict[str, Weights]


def check_devices(recipe: Recipe, replicas: Replicas) -> None:
    recipe.check_split(replicas.count)
    replicas.check(recipe.precision, recipe.xla)


class MultiTaskModel(EncoderWithHeads, ReplicatedModel):
    """The model in `start`, with its task and segment tables grown for its tasks."""

    def __init__(self, start: Checkpoint, task_set: TaskSet, recipe: Recipe, **kwargs: Any) -> None:
        check_devices(recipe, Replicas())
        if start.backbone:
            recipe.check_start(start.config)
        config = start.config.replace(**recipe.encoder)
        fitted = recipe.fitted(config, pretrained=bool(start.backbone))
        config = config.replace(
            mem_len=fitted.mem_len,
            task_types=max(config.task_types, max(task_set.ids.values()) + 1),
            segment_types=max(config.segment_types, *(task.segments for task in task_set.tasks.values())),
        )
        with precision(recipe.precision):
            backbone = build_backbone(config, start.backbone)
            heads = {name: task.make_head(config) for name, task in task_set.objectives.items()}
        super().__init__(backbone, heads, **kwargs)
        self.task_set, self.recipe, self.tokenizer, self.fitted = task_set, recipe, start.tokenizer, fitted
        self.lexicon = KeptLexicon(None if recipe.no_lexicon else start.lexicon)
        self.shape = Shape(config.backbone, self.fitted.length, self.fitted.reuse_len)
        self.backbone.recompute = recipe.recompute

        # A row that no task is recorded for may hold anything. A new task starts as task 0 does.
        table = np.array(self.backbone.task_embeddings)
        table[[task_set.ids[name] for name in task_set.tasks if name not in task_set.earlier]] = table[0]
        self.backbone.task_embeddings.assign(table)

        inherited = {name: head for name, head in start.heads.items() if name not in task_set.dropped}
        for fine_tuned in start.fine_tuned:
            del inherited[fine_tuned.name]
            log.warning("The model is fine-tuned: its head is dropped, and it has no tasks to rehearse.")
        self._inherited = _Inherited(inherited)
        self.new_heads = []
        for name, head in self.heads.items():
            # The head of the family's own language model has the same shape, and is a good start.
            twin = self.backbone.language_model if name == "permutation_lm" else name
            weights = inherited.get(name) or inherited.get(twin)
            try:
                set_weights(head, weights or {})
            except UserError as error:
                raise UserError(f"{name} has other classes than when the model learnt it: {error}") from None
            if not weights:
                self.new_heads.append(name)

    def call(self, inputs: Mapping[str, Tensor], training: bool = False) -> Tensor:
        """The backbone's last layer, [B, Q, D]."""
        return self.backbone(inputs, training=training).hidden

    def objective(self, name: str, text: Text, xla: bool = False) -> SelfSupervised:
        """One of the tasks, joined ones too, on a side of a corpus."""
        recipe, task_set = self.recipe, self.task_set
        sizes = {"batch_size": recipe.batch_size, "seed": recipe.seed, "accumulate": recipe.accumulate}
        task = task_set.objectives[name]
        return SelfSupervised(self, task, text, self.shape, task_id=task_set.ids[name], xla=xla, **sizes)

    def peak_rate(self, stage: Stage) -> float:
        """The harmonic mean of the rates of a stage's steps. They share Adam's moments, and so one rate."""
        fit, tasks = self.fitted, self.task_set.tasks
        rates = [
            fit.sentence_learning_rate if isinstance(tasks[name], SentenceTask) else fit.learning_rate
            for name in stage
        ]
        return harmonic_mean(rates, list(stage.values()))

    def start_at_unigram(self, log_probabilities: np.ndarray) -> None:
        """Let new language-model heads begin by knowing how common each token is."""
        for name in self.new_heads:
            if self.task_set.objectives[name].predicts_tokens and hasattr(self.heads[name], "bias"):
                bias = self.heads[name].bias
                bias.assign(np.pad(log_probabilities, (0, bias.shape[0] - len(log_probabilities)), "minimum"))

    def checkpoint(self, trained: Sequence[str]) -> Checkpoint:
        """The model as plain values, with the heads of earlier tasks and of the `trained` ones."""
        names = {objective.name for name in trained for objective in self.task_set.tasks[name].objectives}
        heads = self._inherited.heads | {name: get_weights(self.heads[name]) for name in sorted(names)}
        config, backbone, tasks = (
            self.backbone.config,
            get_weights(self.backbone),
            self.task_set.records(trained),
        )
        return Checkpoint(config, self.tokenizer, backbone, heads, tasks, lexicon=self.lexicon.file)
