"""The stages of a fine-tuning run, and the choice among the models that they give.

    frozen encoder         a linear head alone, which is the baseline and the start of the next stage
    fine-tuned             the whole model, on the labelled rows
    with unlabelled text   self-training

Each is scored on validation rows. If labels are scarce, the stages up to the one that won are then run
again with those rows too. Each follows from those before, so a run resumes by finding their checkpoints.
"""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from xlnet_ernie.checkpoints.record import Candidate
from xlnet_ernie.checkpoints.store import Store
from xlnet_ernie.errors import Diverged
from xlnet_ernie.finetuning.comparison import blocks_of, estimate
from xlnet_ernie.finetuning.defaults import micro_batches, self_training_steps
from xlnet_ernie.finetuning.head import Outputs
from xlnet_ernie.finetuning.model import TaskModel
from xlnet_ernie.runtime.signature import Row
from xlnet_ernie.training.batches import rows_behind
from xlnet_ernie.training.callbacks import ShowProgress, StepLosses
from xlnet_ernie.training.fitting import FittedModel
from xlnet_ernie.training.optimizer import optimizer
from xlnet_ernie.training.resuming import Checkpoints

log = logging.getLogger(__name__)

FROZEN, TUNED, SELF_TRAINED = "frozen encoder", "fine-tuned", "with unlabelled text"
FEW_TO_JUDGE = 30  # validation rows. With so few, fine-tuning is a gamble, and a tie goes to the baseline.


class Fitting(NamedTuple):
    """How each stage trains."""

    rate: float
    layer_decay: float
    seed: int
    pool_batch_size: int
    compiling: Mapping[str, Any]  # the options of `compile`
    folder: Path  # for checkpoints
    every: int
    keep: int
    fixed: Mapping[str, Any]  # what a resumed run may not change


class Labelled(NamedTuple):
    rows: Sequence[Row]
    batches: tf.data.Dataset


class _Tried(NamedTuple):
    outputs: Outputs
    weights: list[np.ndarray]


class Fits:
    """Trains `model` in stages that resume. It keeps the `losses` of all steps, and the `ends` of stages."""

    def __init__(self, model: FittedModel, fitting: Fitting) -> None:
        self.losses: list[float] = []
        self.ends: list[tuple[str, int]] = []
        self._model, self._fitting = model, fitting
        self._stores: list[Store] = []

    def fit(
        self,
        title: str,
        batches: tf.data.Dataset,
        steps: int,
        loss: Any = None,
        more: bool = False,
        callbacks: Sequence[keras.callbacks.Callback] = (),
        accumulate: int = 1,
    ) -> None:
        """One stage. If `more` may follow, its last checkpoint is kept, so that it need not be run again."""
        model, fitting, epochs = self._model, self._fitting, -(-steps // len(batches))
        with model.replicas.strategy.scope():
            adamw = optimizer(fitting.rate, steps, layer_decay=fitting.layer_decay, model=model)
        compiling = {**fitting.compiling, "accumulate": max(fitting.compiling["accumulate"], accumulate)}
        model.compile(adamw, loss=loss, metrics=[], **compiling)
        folder = fitting.folder / title.lower().replace(" ", "-") if self.ends else fitting.folder
        checkpoints = Checkpoints(
            folder, every=fitting.every, keep=fitting.keep, settings=fitting.fixed, at_end=more
        )
        self._stores.append(checkpoints.store)
        losses = StepLosses()
        with ShowProgress(title, steps, lambda: checkpoints.resumed_from) as progress:
            every = [losses, progress, *callbacks]
            try:
                model.fit_as_given(
                    batches, epochs=epochs, steps=steps, verbose=0, callbacks=every, checkpoints=checkpoints
                )
            except Diverged:
                if self.ends and model.is_chief:  # or they would refuse a new rate
                    self.remove_checkpoints()
                raise
        self.losses += losses.losses
        self.ends.append((title, len(self.losses)))

    def remove_checkpoints(self) -> None:
        """The first stage's go last, since they mark the folder as an unfinished run's."""
        for store in reversed(self._stores):
            store.clear()
            with suppress(OSError):
                store.folder.rmdir()


class Stages(Fits):
    """Those of a model with a head."""

    _model: TaskModel

    def __init__(self, model: TaskModel, fitting: Fitting, epochs: int) -> None:
        super().__init__(model, fitting)
        self.candidates: list[Candidate] = []
        self.outputs: Outputs | None = None  # for the validation rows, from the candidate that was kept
        self._head, self._epochs = model.head, epochs
        self._tried: dict[str, _Tried] = {}
        self._first_head = self._head.get_weights()

    def run(
        self,
        training: Labelled,
        validation: Sequence[Row],
        everything: Labelled | None,
        pool: Sequence[Row],
        growing: bool = False,
        head_alone: bool = False,
    ) -> None:
        """`everything` is the training and the validation rows together, if the model should learn both.

        A `growing` head fits its new labels first. With `head_alone`, a frozen fit is all that is tried.
        """
        model, head = self._model, self._head
        is_new, start = head.is_new or growing, model.get_weights() if everything else []
        self._starts_fitted = growing or head.starts_fitted_at(self._fitting.rate)
        self._training, self._validation = training, validation
        self._held_out = head.held_out(validation) if validation else None

        if not head_alone and (most := (1 + bool(pool)) * (1 + bool(everything))) > 1:
            log.info("Training has up to %d stages. Each shows the time that is left of it alone.", most)
        # A baseline would have to forget the labels that the rows lack.
        if fitted := (is_new or not head.lacking(training.rows)) and self._fit_frozen(training):
            self._try(FROZEN)
        if fitted and head_alone:
            pool = ()
        else:
            self._fine_tune("Fine-tuning", training, more=bool(everything or pool), watch=not everything)
            self._try(TUNED)
        before = self._calibration() if pool else None
        if pool and self._self_train("Self-training", training, pool, before, more=everything is not None):
            self._try(SELF_TRAINED)
        kept = self._choose() if validation else None
        if calibration := self._calibration():  # so that the report's thresholds are those of the saved model
            untempered = head.get_weights()
            head.calibrate(calibration)
            self.outputs = model.outputs_for(validation)
            head.set_weights(untempered)

        if everything:
            log.info("Now training on all %s labelled rows.", f"{len(everything.rows):,}")
            model.set_weights(start)
            if self._starts_fitted or kept == FROZEN:
                self._fit_frozen(everything)
            if kept in (TUNED, SELF_TRAINED):
                self._fine_tune("Fine-tuning on all rows", everything, more=kept == SELF_TRAINED)
            if kept == SELF_TRAINED:
                self._self_train("Self-training on all rows", everything, pool, before)
        model.conclude(rows_behind((everything or training).batches), calibration)

    def _fit_frozen(self, rows: Labelled) -> bool:
        return (source := rows_behind(rows.batches)) is not None and self._head.fit_frozen(source)

    def _fine_tune(self, title: str, rows: Labelled, more: bool = False, watch: bool = False) -> None:
        if not self._starts_fitted:
            self._head.set_weights(self._first_head)

        def show(epoch: int, _logs: object) -> None:
            if watch and self._validation and epoch + 1 < self._epochs:
                score = self._head.score_of(self._validation, self._model.outputs_for(self._validation))
                log.info("Epoch %d: %s %.4f", epoch + 1, self._head.score_name, score)

        callback = keras.callbacks.LambdaCallback(on_epoch_end=show)
        self.fit(
            title,
            self._head.for_training(rows.batches),
            len(rows.batches) * self._epochs,
            None,
            more,
            [callback],
        )

    def _self_train(
        self, title: str, rows: Labelled, pool: Sequence[Row], calibration: Any, more: bool = False
    ) -> bool:
        """False if the pool has too little to learn from."""
        seed, size = self._fitting.seed, self._fitting.pool_batch_size
        if (lesson := self._head.self_training(rows.rows, pool, size, seed, calibration)) is None:
            return False
        config, replicas = self._model.backbone.config, self._model.replicas
        steps = self_training_steps(len(lesson.batches), config.width)
        # A pool has longer texts than a few labelled rows, and its batches are larger.
        turns = micro_batches(replicas.part_size(size, 1) * int(lesson.batches.source.lengths.max()), config)
        self.fit(title, lesson.batches, steps, lesson.loss, more, accumulate=min(turns, size))
        return True

    def _calibration(self) -> Any:
        return self._held_out and self._head.calibration(self._training.batches.source, self._held_out)

    def _try(self, name: str) -> None:
        if rows := self._validation:
            self._tried[name] = _Tried(self._model.outputs_for(rows), self._model.get_weights())

    def _choose(self) -> str:
        """Put the best candidate's weights in the model, and say why."""
        head, scored = self._head, self._validation
        blocks = blocks_of(head, scored)
        estimates = {name: estimate(head, scored, x.outputs, blocks) for name, x in self._tried.items()}
        trained, verdict = TUNED, ""
        if SELF_TRAINED in estimates:
            # It mostly helps, and by less than a few rows can show. So only a loss beyond chance drops it.
            gain, error = estimates[SELF_TRAINED].lead_over(estimates[TUNED])
            trained = SELF_TRAINED if gain >= -error else TUNED
            effect = "helped" if gain > 2 * error else "made no clear difference on so few rows"
            effect = effect if trained == SELF_TRAINED else "did not help, and is left out"
            verdict = f"\nThe unlabelled text {effect}: {gain:+.3f}" + f" ± {2 * error:.3f}" * (error > 0)
        kept = trained if trained in estimates else FROZEN
        if (
            kept != FROZEN
            and FROZEN in estimates
            and (trained == TUNED or estimates[FROZEN].score > estimates[trained].score)
        ):
            lead = estimates[TUNED].score - estimates[FROZEN].score
            kept = TUNED if lead > 0 or (lead == 0 and len(scored) >= FEW_TO_JUDGE) else FROZEN

        metric, rows = self._head.score_name, len(self._validation)
        self.candidates = [
            Candidate(name=name, metric=metric, score=score, low=low, high=high, rows=rows, kept=name == kept)
            for name, (score, low, high, _) in estimates.items()
            if np.isfinite([score, low, high]).all()
        ]
        log.info("%s%s", describe(self.candidates, f"{rows:,} validation rows", metric), verdict)
        self.outputs = self._tried[kept].outputs
        self._model.set_weights(self._tried[kept].weights)
        for tried in self._tried.values():
            tried.weights.clear()
        return kept


def describe(candidates: Sequence[Candidate], scored_on: str, metric: str) -> str:
    lines = [
        f"  {x.name:<22}{x.score:.3f}  ({x.low:.3f} to {x.high:.3f}){'  kept' * x.kept}" for x in candidates
    ]
    return "\n".join([f"On {scored_on}, {metric} with a 95% interval:", *lines])
