"""A whole pre-training run in a folder, started or resumed."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import keras
import tensorflow as tf

from xlnet_ernie.checkpoints.checkpoint import InputFile, TaskRecord
from xlnet_ernie.checkpoints.folder import read_model, write_model
from xlnet_ernie.checkpoints.source import check_place
from xlnet_ernie.checkpoints.store import Store, differences, other_run
from xlnet_ernie.corpus.prepared import PreparedCorpus, is_prepared
from xlnet_ernie.corpus.raw import file_fingerprint
from xlnet_ernie.corpus.source import Corpus
from xlnet_ernie.corpus.split import ENTITY_START, PHRASE_START
from xlnet_ernie.errors import FileError, UserError
from xlnet_ernie.pretraining.model import check_devices
from xlnet_ernie.pretraining.pretrainer import Pretrainer, untrained
from xlnet_ernie.pretraining.probing import identity
from xlnet_ernie.pretraining.recipe import Recipe
from xlnet_ernie.pretraining.run_folder import RUN_FILE, RunFolder, RunRecord, read_record
from xlnet_ernie.pretraining.runner import ScheduleRunner
from xlnet_ernie.pretraining.start import load_start, portable
from xlnet_ernie.pretraining.task_set import TaskSet
from xlnet_ernie.progress import silenced
from xlnet_ernie.storage import is_mirror
from xlnet_ernie.training.callbacks import ShowProgress
from xlnet_ernie.training.probe import Probe
from xlnet_ernie.training.replicas import Replicas
from xlnet_ernie.training.resuming import Checkpoints, unshared
from xlnet_ernie.training.strategy import choose_strategy

log = logging.getLogger(__name__)


def pretrain(
    corpus: Corpus, run: RunFolder, recipe: Recipe, tpu: str | None = None, probe: Probe | None = None
) -> dict[str, Any]:
    """Train to the recipe's end in an opened folder, write the model there, and return the summary.

    The folder keeps the text only while there is a run to resume.
    """
    with choose_strategy(tpu).scope():
        replicas = Replicas()
    # The user may be training on what an earlier start prepared here.
    own_corpus = not (corpus.is_prepared and run.holds(corpus.prepared().folder))
    if not (own_corpus or run.has_checkpoint or run.is_finished):
        raise FileError(run.path, "holds the corpus, which would stay beside the model. Move that elsewhere.")
    if run.is_finished:
        earlier = read_record(run.path).probe
        if probe and (
            other := differences({"probe": earlier and earlier.identity}, {"probe": identity(probe)})
        ):
            raise other_run(run.path, other)
        log.info("This run has finished already.")
        summary = _summary_again(corpus, run, replicas)
    else:
        try:
            summary = _train(corpus, run, recipe, replicas, probe)
        except Exception:
            if run.is_chief and own_corpus and not run.has_checkpoint:
                run.clear_text()
            raise
    if run.is_chief:
        run.clear_checkpoints()
        if own_corpus:
            run.clear_text()
    return summary


def _train(
    corpus: Corpus, run: RunFolder, recipe: Recipe, replicas: Replicas, probe: Probe | None
) -> dict[str, Any]:
    with replicas.strategy.scope():
        trainer, prepared = _set_up(corpus, run, recipe, replicas)
    checkpoints = Checkpoints(run.checkpoints, every=recipe.checkpoint_every, keep=recipe.keep_checkpoints)
    runner = trainer.begin(prepared, None, checkpoints, probe)
    config, fit, total = trainer.backbone.config, trainer.fitted, runner.schedule.steps
    run.update(origin=config.origin)
    run.update(**{key: x for key, x in trainer.progress().items() if key not in ("history", "probe")})

    text, counts = prepared.train, prepared.train.flag_counts
    log.info(
        f"Training on {text.token_count:,} tokens, with {counts[ENTITY_START]:,} entities and "
        f"{counts[PHRASE_START]:,} phrases{' (the lexicon included)' * bool(prepared.origin.lexicon)}.\n"
        f"{config.backbone}, {config.layers} x {config.width}, {trainer.backbone.count_params():,} weights. "
        f"Rows of {fit.length} tokens, {'one short text in each' if fit.apart else f'memory {fit.mem_len}'}, "
        f"peak rate {fit.learning_rate:.2g}.\n"
        f"{replicas.describe(fit.batch_size, recipe.accumulate, trainer.backbone.dtype_policy.name)}\n"
        f"{runner.schedule}"
    )
    if runner.course.head_warmup:
        log.info("Stage 1 trains only the new language-model head, and leaves the encoder as it is.")
    with ShowProgress("Pre-training", total, lambda: runner.step) as progress:
        callbacks = [progress, _KeepRecord(run, runner)] if run.is_chief else [progress]
        try:
            trainer.fit(prepared, callbacks=callbacks, verbose=0, checkpoints=checkpoints, probe=probe)
        except UserError as error:
            # A step or its scoring failed, and not the disk: the same command would fail there again.
            if run.is_chief and runner.step > checkpoints.resumed_from and not isinstance(error, FileError):
                _give_up(run, corpus)
            raise
    model = portable(trainer.checkpoint(trainer.trained), run.path)
    run.update(**trainer.progress())
    if run.is_chief:
        write_model(model, run.path)
    replicas.wait_for_all()
    return _summary(run.record, model.tasks, checkpoints.resumed_from, replicas)


def _give_up(run: RunFolder, corpus: Corpus) -> None:
    """Keep the newest checkpoint, which is sound and may have cost weeks, but not the text in its memory."""
    store = Store(run.checkpoints, keep=1)
    if not is_mirror(run.path) and (found := store.newest()):  # A store would hold none while it is sent.
        step, state = found
        store.save(step, {key: value for key, value in state.items() if "/memory" not in key})
    if not corpus.is_prepared:
        run.clear_text()


def _summary_again(corpus: Corpus, run: RunFolder, replicas: Replicas) -> dict[str, Any]:
    """Reading the model shows that it is whole, before its checkpoints go."""
    model = read_model(run.path)
    replicas.wait_for_all()
    # Version 1 has absolute paths, and its lexicon in run.json.
    if corpus.lexicon and not model.lexicon:
        lexicon = InputFile(path=str(corpus.lexicon), sha256=file_fingerprint(corpus.lexicon))
        mended = portable(replace(model, lexicon=lexicon), run.path)
    else:
        mended = portable(model, run.path)
    if run.is_chief and (mended.tasks, mended.lexicon) != (model.tasks, model.lexicon):
        write_model(mended, run.path)
    record = read_record(run.path)
    return _summary(record, model.tasks, record.history[-1]["step"], replicas)


def _summary(
    record: RunRecord, tasks: Sequence[TaskRecord], resumed_from: int, replicas: Replicas
) -> dict[str, Any]:
    joined = {task.name: [each["name"] for each in task.options.get("join", ())] for task in tasks}
    steps: Counter[str] = Counter()  # a joined task shares its host's steps
    for stage in record.stages:
        for name, count in stage.items():
            steps.update(dict.fromkeys([name, *joined.get(name, ())], count))
    last, probe = record.history[-1], record.probe
    scores = (probe and probe.held_out) or last["tasks"]
    return {
        "steps": last["step"],
        "resumed_from": resumed_from,
        "replicas": replicas.count,
        "tasks": {name: {"steps": steps[name], **score} for name, score in scores.items()},
        **({"probe": probe.summary} if probe else {}),
    }


def _set_up(
    corpus: Corpus, run: RunFolder, recipe: Recipe, replicas: Replicas
) -> tuple[Pretrainer, PreparedCorpus]:
    """A wrong setting or plan is refused before the corpus is prepared, which may take long."""
    check_devices(recipe, replicas)
    keras.utils.set_random_seed(recipe.seed)
    start = recipe.start_from
    replicas.wait_for_files(run.path)  # until the chief has claimed the folder
    if start and isinstance(check_place(start), str):  # The hub's branch may have moved since the run began.
        start = run.origin or start
    trainer = Pretrainer(load_start(start), (), recipe) if start else None
    if recipe.tasks or recipe.stages:
        with silenced():
            (TaskSet(recipe) if trainer is None else trainer.task_set).schedule(recipe.steps)
    tokenizer, resuming = None if trainer is None else trainer.tokenizer, run.has_checkpoint
    if resuming and not corpus.is_prepared and is_prepared(run.corpus):
        prepare = partial(PreparedCorpus.open, run.corpus)  # with whatever lexicon the run began
    else:
        corpus = corpus if trainer is None else trainer.lexicon.applied(corpus)
        size = recipe.vocabulary_limit
        prepare = partial(
            corpus.prepared, tokenizer, vocab_size=size, folder=run.corpus, replace=not resuming
        )
    prepared = prepare() if run.is_chief else None
    replicas.wait_for_files(run.path)
    if not (run.path / RUN_FILE).exists():
        raise unshared(run.path)
    prepared = prepare() if prepared is None else prepared
    if trainer is None:
        keras.utils.set_random_seed(recipe.seed)  # whether or not preparing drew any numbers
        trainer = Pretrainer(untrained(recipe, prepared.tokenizer), (), recipe)
    if not resuming:
        trainer.lexicon.check(prepared)
    trainer.lexicon.offer(corpus)
    return trainer, prepared


class _KeepRecord(keras.callbacks.Callback):
    """Writes the record of held-out and probe scores, and TensorBoard's logs."""

    def __init__(self, run: RunFolder, runner: ScheduleRunner) -> None:
        super().__init__()
        self._run, self._runner = run, runner

    def on_train_begin(self, logs: object = None) -> None:
        self._run.update(**self.model.progress())  # without scores from after the checkpoint

    def on_train_batch_end(self, batch: int, logs: dict[str, float]) -> None:
        runner = self._runner
        task, task_step = runner.schedule.turn(runner.step - 1)
        if task_step % 10 == 0:
            self._write({f"train/{task}": logs["loss"], "learning_rate": self.model.optimizer.learning_rate})
        if runner.history and runner.history[-1]["step"] == runner.step:
            self._keep_scores()
        if (probing := self.model.probing) and (latest := probing.record.scores[-1])[0] == runner.step:
            self._run.update(probe=probing.record)
            self._write({"probe": latest[1]})

    def on_train_end(self, logs: object = None) -> None:
        if "_writer" in vars(self):
            self._writer.close()

    @cached_property
    def _writer(self) -> Any:
        return tf.summary.create_file_writer(str(self._run.logs.absolute()))

    def _keep_scores(self) -> None:
        runner, scores = self._runner, self._runner.record()
        self._run.update(history=runner.history)
        for metric in ("loss", "accuracy"):
            self._write({f"held_out_{metric}/{task}": score[metric] for task, score in scores.items()})
        self._writer.flush()
        losses = ", ".join(f"{task} {score['loss']:.3f}" for task, score in scores.items())
        log.info("Held-out loss at step %s: %s", f"{runner.step:,}", losses)

    def _write(self, values: dict[str, Any]) -> None:
        with self._writer.as_default(self._runner.step):
            for name, value in values.items():
                tf.summary.scalar(name, value)
