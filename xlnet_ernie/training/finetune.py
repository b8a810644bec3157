"""A whole fine-tuning run, from files to a model folder."""

import hashlib
import logging
import math
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import keras

from xlnet_ernie.checkpoints.folder import write_model
from xlnet_ernie.checkpoints.loading import load_checkpoint
from xlnet_ernie.checkpoints.record import FineTuningRecord, Quote
from xlnet_ernie.config import Precision
from xlnet_ernie.data.examples import Columns
from xlnet_ernie.distribution.cluster import is_chief
from xlnet_ernie.distribution.resuming import Checkpoints
from xlnet_ernie.distribution.strategy import choose_strategy
from xlnet_ernie.files import locked, remove_partials
from xlnet_ernie.layers.basic import precision
from xlnet_ernie.tasks.finetuning.catalog import task_model
from xlnet_ernie.tasks.finetuning.encoder import Row
from xlnet_ernie.tasks.finetuning.task import TaskModel
from xlnet_ernie.training.best_epoch import KeepBestEpoch
from xlnet_ernie.training.callbacks import ShowProgress, StepLosses
from xlnet_ernie.training.optimizer import optimizer
from xlnet_ernie.training.run_folder import UNFINISHED, check_finetuning_folder
from xlnet_ernie.training.validation import set_aside

log = logging.getLogger(__name__)

CURVE_POINTS = 200
MISTAKES_KEPT = 20
CHARACTERS_QUOTED = 600


@dataclass(frozen=True)
class FineTuningRun:
    task: str
    start_from: str
    train: Path
    out: Path
    held_out: Path | None = None
    columns: Columns = Columns()  # noqa: RUF009 (it is frozen)
    epochs: int = 3
    learning_rate: float | None = None
    layer_decay: float = 1.0
    batch_size: int = 32
    max_length: int | None = None
    max_windows: int | None = None
    limit: int | None = None
    seed: int = 0
    overwrite: bool = False
    precision: Precision | None = None
    # These may change when the run is resumed.
    accumulate: int = 1
    recompute: bool = False
    xla: bool | None = None  # None: on a TPU only
    tpu: str | None = None
    checkpoint_every: int = 1_000
    keep_checkpoints: int = 2


def finetune(run: FineTuningRun) -> dict[str, float]:
    """Train or resume, write the best epoch's model, and return its metrics. A tiny file may give none."""
    check_finetuning_folder(run.out, run.overwrite)
    with locked(run.out) if is_chief() else nullcontext():
        model_type = task_model(run.task)
        strategy = choose_strategy(run.tpu)
        rows = model_type.read_training(run.train, run.columns, run.limit)
        keras.utils.set_random_seed(run.seed)
        start = load_checkpoint(run.start_from)
        with strategy.scope(), precision(run.precision):
            model = model_type.for_rows(start, rows, max_length=run.max_length, max_windows=run.max_windows)
        del start
        metrics = _train(model, *_sides(model, rows, run), run)
        model.replicas.wait_for_all()
    return metrics


def _train(model: TaskModel, rows: list[Row], validation: list[Row], run: FineTuningRun) -> dict[str, float]:
    replicas = model.replicas
    replicas.check(run.precision, run.xla)
    batches = model.training_data(rows, run.batch_size, run.seed)
    steps = len(batches) * run.epochs
    rate = default_rate(model.backbone.config.width) if run.learning_rate is None else run.learning_rate
    with replicas.strategy.scope():
        adamw = optimizer(rate, steps, layer_decay=run.layer_decay, model=model)
    model.compile(adamw, jit_compile=bool(run.xla), accumulate=run.accumulate, recompute=run.recompute)
    log.info(replicas.describe(run.batch_size, run.accumulate))

    chosen = {name: getattr(run, name) for name in ("layer_decay", "batch_size", "epochs", "seed")}
    chosen |= {"max_length": model.max_length, "max_windows": model.max_windows}
    fixed = {  # what a resumed run may not change
        "from": os.path.normpath(run.start_from),
        "training rows": _fingerprint(rows),
        "validation rows": _fingerprint(validation),
        "task": run.task,
        "limit": run.limit,
        "learning_rate": rate,
        **chosen,
    }
    checkpoints = Checkpoints(
        run.out / UNFINISHED,
        every=run.checkpoint_every,
        keep=run.keep_checkpoints,
        settings=fixed,
        at_end=False,
    )
    losses, best = StepLosses(), KeepBestEpoch(validation)
    with ShowProgress("Fine-tuning", steps, lambda: checkpoints.resumed_from) as progress:
        callbacks = [losses, progress, best]
        model.fit(batches, epochs=run.epochs, verbose=0, callbacks=callbacks, checkpoints=checkpoints)
    if not replicas.is_chief:
        return best.review.metrics

    source = run.held_out.name if run.held_out else "the training file"
    shown = {
        "from": run.start_from,
        "training": f"{len(rows):,} rows of {run.train.name}",
        "validation": f"{len(validation):,} rows of {source}" if validation else "none",
        "learning_rate": f"{rate:.3g}",
        **chosen,
    }
    write_model(model.checkpoint(), run.out, _record(run, model, shown, losses.losses, best))
    checkpoints.store.clear()
    with suppress(OSError):
        checkpoints.store.folder.rmdir()
    remove_partials(run.out)
    return best.review.metrics


def _fingerprint(rows: Sequence[Row]) -> str:
    digest = hashlib.sha256()
    for row in rows:
        digest.update(ascii({name: value for name, value in row.items() if name != "line"}).encode())
    return f"{len(rows):,} with checksum {digest.hexdigest()[:8]}"


def default_rate(width: int) -> float:
    """The papers' 3e-5 at a width of 768. Narrower models need more: 8.5e-5 at 384, and 4.4e-4 at 128."""
    return 3e-5 * (768 / width) ** 1.5


def _sides(model: TaskModel, rows: list[Row], run: FineTuningRun) -> tuple[list[Row], list[Row]]:
    """The rows to train on, and the rows that choose the epoch."""
    if run.held_out is not None:
        return rows, model.read(run.held_out, run.columns)
    rows, validation = set_aside(rows, model.group_of, model.labels_of, run.seed)
    if validation:
        log.info("Training on %s rows. Scores are on %s others.", f"{len(rows):,}", f"{len(validation):,}")
    else:
        log.info("No rows can be spared for validation, so the last epoch is kept. Pass --eval for scores.")
    return rows, validation


def _record(
    run: FineTuningRun,
    model: TaskModel,
    settings: dict[str, object],
    losses: Sequence[float],
    best: KeepBestEpoch,
) -> FineTuningRecord:
    size = math.ceil(len(losses) / CURVE_POINTS)
    parts = {start: losses[start : start + size] for start in range(0, len(losses), size)}
    return FineTuningRecord(
        task=run.task,
        settings={name: _quoted(value) for name, value in settings.items()},
        epochs=run.epochs,
        kept_epoch=best.epoch,
        losses=tuple((start + len(part), round(fmean(part), 5)) for start, part in parts.items()),
        main_metric=model.main_metric,
        scores=tuple({k: x if math.isfinite(x) else None for k, x in row.items()} for row in best.scores),
        confusion=tuple(
            (_quoted(true), _quoted(predicted), count)
            for (true, predicted), count in Counter(best.review.confusion).items()
        ),
        worst=tuple(
            Quote(text=_quoted(text), expected=_quoted(expected), predicted=_quoted(predicted))
            for text, expected, predicted, _ in best.review.mistakes[:MISTAKES_KEPT]
        ),
    )


def _quoted(value: object) -> str:
    text = str(value).encode(errors="replace").decode()  # a lone surrogate could not be written
    return text if len(text) <= CHARACTERS_QUOTED else text[:CHARACTERS_QUOTED] + "…"
