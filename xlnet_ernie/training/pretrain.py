"""A whole pre-training run in a folder, started or resumed."""

import logging
from collections import Counter
from functools import cached_property, partial
from typing import Any

import keras
import tensorflow as tf

from xlnet_ernie.checkpoints.folder import write_model
from xlnet_ernie.checkpoints.loading import load_checkpoint
from xlnet_ernie.corpus.prepared import PreparedCorpus
from xlnet_ernie.corpus.source import Corpus
from xlnet_ernie.corpus.split import ENTITY_START, PHRASE_START
from xlnet_ernie.distribution.replicas import Replicas
from xlnet_ernie.distribution.resuming import Checkpoints, unshared
from xlnet_ernie.distribution.strategy import choose_strategy
from xlnet_ernie.errors import UserError
from xlnet_ernie.files import as_path
from xlnet_ernie.training.callbacks import ShowProgress
from xlnet_ernie.training.course import Course
from xlnet_ernie.training.model import check_devices
from xlnet_ernie.training.pretrainer import Pretrainer, untrained
from xlnet_ernie.training.recipe import Recipe
from xlnet_ernie.training.roster import Roster
from xlnet_ernie.training.run_folder import RUN_FILE, RunFolder, read_record

log = logging.getLogger(__name__)


def pretrain(corpus: Corpus, run: RunFolder, recipe: Recipe, tpu: str | None = None) -> dict[str, Any]:
    """Train to the recipe's end in an opened folder, write the model there, and return the summary."""
    with choose_strategy(tpu).scope():
        trainer, prepared = _set_up(corpus, run, recipe)
    course, replicas = trainer.begin(prepared), trainer.replicas
    config, fit, total = trainer.backbone.config, trainer.fitted, course.schedule.steps
    run.update(fitted={"backbone": config.backbone, **fit._asdict()}, stages=course.schedule.stages)

    text, counts = prepared.train, prepared.train.flag_counts
    log.info(
        f"Training on {text.token_count:,} tokens, with {counts[ENTITY_START]:,} entities and "
        f"{counts[PHRASE_START]:,} phrases{' (the lexicon included)' * bool(prepared.origin.lexicon)}.\n"
        f"{config.backbone}, {config.layers} x {config.width}, {trainer.backbone.count_params():,} weights. "
        f"Rows of {fit.length} tokens, memory {fit.mem_len}, peak rate {fit.learning_rate:.2g}.\n"
        f"{replicas.describe(recipe.batch_size, recipe.accumulate)}\n{course.schedule}"
    )
    checkpoints = Checkpoints(run.checkpoints, every=recipe.checkpoint_every, keep=recipe.keep_checkpoints)
    with ShowProgress("Pre-training", total, lambda: course.step) as progress:
        callbacks = [progress, _KeepRecord(run, course)] if run.is_chief else [progress]
        trainer.fit(prepared, callbacks=callbacks, verbose=0, checkpoints=checkpoints)
    scores = course.record()
    if run.is_chief:
        write_model(trainer.checkpoint(trainer.trained), run.path)
    replicas.wait_for_all()

    steps: Counter[str] = Counter()  # a joined task shares its host's steps
    for name, count in course.schedule.steps_by_task().items():
        steps.update({objective.name: count for objective in trainer.roster.tasks[name].objectives})
    return {
        "steps": total,
        "resumed_from": checkpoints.resumed_from,
        "replicas": replicas.count,
        "tasks": {name: {"steps": steps[name], **score} for name, score in scores.items()},
    }


def _set_up(corpus: Corpus, run: RunFolder, recipe: Recipe) -> tuple[Pretrainer, PreparedCorpus]:
    """A wrong setting or plan is refused before the corpus is prepared, which may take long."""
    check_devices(recipe, replicas := Replicas())
    keras.utils.set_random_seed(recipe.seed)
    trainer = Pretrainer(load_checkpoint(recipe.start_from), (), recipe) if recipe.start_from else None
    if not (recipe.lexicon or corpus.is_prepared) and (earlier := _lexicon_of(recipe.start_from)):
        log.warning(
            "%s was trained with the lexicon %s. To use it again, give --lexicon.", recipe.start_from, earlier
        )
    if recipe.tasks or recipe.stages:
        (Roster(recipe) if trainer is None else trainer.roster).schedule(recipe.steps)
    tokenizer = None if trainer is None else trainer.tokenizer
    prepare = partial(corpus.prepared, tokenizer, vocab_size=recipe.vocabulary_limit, folder=run.corpus)
    prepared = prepare(replace=not run.has_checkpoint) if run.is_chief else None
    replicas.wait_for_all()
    if not (run.path / RUN_FILE).exists():
        raise unshared(run.path)
    prepared = prepare() if prepared is None else prepared
    if trainer is None:
        keras.utils.set_random_seed(recipe.seed)  # whether or not preparing drew any numbers
        trainer = Pretrainer(untrained(recipe, prepared.tokenizer), (), recipe)
    return trainer, prepared


def _lexicon_of(model: str | None) -> str | None:
    """That of the run which wrote the model, if its record is at hand."""
    try:
        return model and read_record(as_path(model)).recipe.get("lexicon")
    except UserError:
        return None


class _KeepRecord(keras.callbacks.Callback):
    """Writes the record of held-out scores, and TensorBoard's logs."""

    def __init__(self, run: RunFolder, course: Course) -> None:
        super().__init__()
        self._run, self._course = run, course

    def on_train_begin(self, logs: object = None) -> None:
        self._run.update(history=self._course.history)  # without scores from after the checkpoint

    def on_train_batch_end(self, batch: int, logs: dict[str, float]) -> None:
        course = self._course
        task, task_step = course.schedule.turn(course.step - 1)
        if task_step % 10 == 0:
            self._write({f"train/{task}": logs["loss"], "learning_rate": self.model.optimizer.learning_rate})
        if course.history and course.history[-1]["step"] == course.step:
            self._keep_scores()

    def on_train_end(self, logs: object = None) -> None:
        if "_writer" in vars(self):
            self._writer.close()

    @cached_property
    def _writer(self) -> Any:
        return tf.summary.create_file_writer(str((self._run.path / "logs").absolute()))

    def _keep_scores(self) -> None:
        course, scores = self._course, self._course.record()
        self._run.update(history=course.history)
        for metric in ("loss", "accuracy"):
            self._write({f"held_out_{metric}/{task}": score[metric] for task, score in scores.items()})
        self._writer.flush()
        losses = ", ".join(f"{task} {score['loss']:.3f}" for task, score in scores.items())
        log.info("Held-out loss at step %s: %s", f"{course.step:,}", losses)

    def _write(self, values: dict[str, Any]) -> None:
        with self._writer.as_default(self._course.step):
            for name, value in values.items():
                tf.summary.scalar(name, value)
