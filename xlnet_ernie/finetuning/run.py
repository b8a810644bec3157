"""A whole fine-tuning run, from files to a model folder."""

import hashlib
import logging
import math
import os
from collections import Counter
from collections.abc import Hashable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import keras

from xlnet_ernie.checkpoints.folder import write_model
from xlnet_ernie.checkpoints.loading import load_checkpoint
from xlnet_ernie.checkpoints.record import FineTuningRecord, ScoredFile
from xlnet_ernie.checkpoints.source import check_place
from xlnet_ernie.checkpoints.store import Store
from xlnet_ernie.config import Precision
from xlnet_ernie.data.columns import Columns
from xlnet_ernie.data.repeats import normalised
from xlnet_ernie.files import locked, remove_partials
from xlnet_ernie.finetuning.catalog import TaskSpec, head_type
from xlnet_ernie.finetuning.epoch_scores import EpochScores
from xlnet_ernie.finetuning.model import TaskModel, model_for
from xlnet_ernie.finetuning.output_folder import UNFINISHED, check_finetuning_folder
from xlnet_ernie.finetuning.rows import Rows, set_aside
from xlnet_ernie.layers.basic import precision
from xlnet_ernie.runtime.signature import Row
from xlnet_ernie.text.coverage import MAX_UNKNOWN
from xlnet_ernie.training.callbacks import ShowProgress, StepLosses
from xlnet_ernie.training.cluster import is_chief
from xlnet_ernie.training.optimizer import optimizer
from xlnet_ernie.training.resuming import Checkpoints
from xlnet_ernie.training.strategy import choose_strategy

log = logging.getLogger(__name__)

CURVE_POINTS = 200
MISTAKES_KEPT = 20


@dataclass(frozen=True)
class FineTuningRun:
    task: TaskSpec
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
    new_head: bool = False
    overwrite: bool = False
    precision: Precision | None = None
    # These may change when the run is resumed.
    max_unknown: float = MAX_UNKNOWN
    accumulate: int = 1
    recompute: bool = False
    xla: bool | None = None  # None: on a TPU only
    tpu: str | None = None
    checkpoint_every: int = 1_000
    keep_checkpoints: int = 2


class _Sides(NamedTuple):
    training: Rows
    validation: Sequence[Row]
    seen: set[int] | None  # the places in `validation` of rows that are trained on too; None if none can be
    source: ScoredFile


def finetune(run: FineTuningRun) -> dict[str, float]:
    """Train or resume, write the model, and return its metrics. A tiny file may give none."""
    check_finetuning_folder(run.out, run.overwrite)
    with locked(run.out) if is_chief() else nullcontext():
        check_finetuning_folder(run.out, run.overwrite)  # another run may have ended just now
        task = head_type(run.task)
        strategy = choose_strategy(run.tpu)
        rows = task.read_training(run.train, run.columns, run.limit)
        keras.utils.set_random_seed(run.seed)
        start, version_1 = load_checkpoint(run.start_from), _begun_by_version_1(run)
        windows = {"max_length": run.max_length, "max_windows": run.max_windows}
        if version_1 and (tuning := start.head_of(task.task)):
            windows = {name: given or getattr(tuning, name) for name, given in windows.items()}
        if run.new_head or version_1:
            start = replace(start, fine_tuned=())
        with strategy.scope(), precision(run.precision):
            model = model_for(task, start, rows, **windows)
        del start
        model.max_unknown = run.max_unknown
        metrics = _train(model, _sides(model, rows, run, version_1), run, version_1)
        model.replicas.wait_for_all()
    return metrics


def _begun_by_version_1(run: FineTuningRun) -> bool:
    """Whether such a run is there to resume. Its head has only the file's labels, and its split differs."""
    newest = Store(run.out / UNFINISHED).newest()
    return newest is not None and "new_head" not in newest[1]["settings"]


def _train(model: TaskModel, sides: _Sides, run: FineTuningRun, version_1: bool) -> dict[str, float]:
    replicas, rows, validation = model.replicas, sides.training, sides.validation
    replicas.check(run.precision, run.xla)
    batches = model.head.batches(rows, run.batch_size, seed=run.seed)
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
        "task": model.task,
        "limit": run.limit,
        **({} if version_1 else {"new_head": run.new_head}),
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
    losses, scores = StepLosses(), EpochScores(validation, sides.seen)
    with ShowProgress("Fine-tuning", steps, lambda: checkpoints.resumed_from) as progress:
        callbacks = [losses, progress, scores]
        model.fit(batches, epochs=run.epochs, verbose=0, callbacks=callbacks, checkpoints=checkpoints)
    if not replicas.is_chief:
        return scores.review.metrics

    source = run.held_out.name if run.held_out else "the training file"
    shown = {
        "from": Path(run.start_from).resolve().name
        if isinstance(check_place(run.start_from), Path)
        else run.start_from,
        "training": f"{len(rows):,} rows of {run.train.name}",
        "validation": f"{len(validation):,} rows of {source}" if validation else "none",
        "learning_rate": f"{rate:.3g}",
        **chosen,
    }
    write_model(model.checkpoint(), run.out, _record(run, model, shown, losses.losses, scores, sides.source))
    checkpoints.store.clear()
    with suppress(OSError):
        checkpoints.store.folder.rmdir()
    remove_partials(run.out)
    return scores.review.metrics


def _fingerprint(rows: Sequence[Row]) -> str:
    digest = hashlib.sha256()
    for row in rows:
        digest.update(
            ascii({name: value for name, value in row.items() if name not in ("line", "row")}).encode()
        )
    return f"{len(rows):,} with checksum {digest.hexdigest()[:8]}"


def default_rate(width: int) -> float:
    """The papers' 3e-5 at a width of 768. Narrower models need more: 8.5e-5 at 384, and 4.4e-4 at 128."""
    return 3e-5 * (768 / width) ** 1.5


def _sides(model: TaskModel, rows: Rows, run: FineTuningRun, version_1: bool = False) -> _Sides:
    """The rows to train on, and the rows to score. Those choose nothing."""
    if run.held_out is not None:
        validation = model.read(run.held_out, run.columns)
        source = _source(model, run.held_out, validation, run.columns, None)
        return _Sides(rows, validation, _seen(model, rows, validation), source)

    def group_of(row: Row) -> Hashable:
        group = model.head.group_of(row)
        return (
            model.head.text_of(row)
            if group is None
            else normalised(group)
            if isinstance(group, str)
            else group
        )

    source = _source(model, run.train, rows, run.columns, run.limit)
    aside = set_aside(rows, model.head.group_of if version_1 else group_of, model.head.labels_of, run.seed)
    training, validation = rows.only(~aside), list(rows.only(aside))
    if version_1:  # it set rows aside without regard to repeats, so they are counted
        return _Sides(training, validation, _seen(model, training, validation) or None, source)
    if validation:
        log.info(
            "Training on %s rows. Scores are on %s others.", f"{len(training):,}", f"{len(validation):,}"
        )
    else:
        log.info("No rows can be spared for validation. Pass --eval for scores.")
    return _Sides(training, validation, None, source)


def _seen(model: TaskModel, training: Sequence[Row], validation: Sequence[Row]) -> set[int]:
    texts = [model.head.text_of(row) for row in validation]
    shared = set(texts).intersection(map(model.head.text_of, training))
    seen = {place for place, text in enumerate(texts) if text in shared}
    if seen:
        rest = "The unseen_ scores leave them out" if len(seen) < len(texts) else "No score is of unseen text"
        log.info(
            "%s of the %s rows to score are also trained on. %s.", f"{len(seen):,}", f"{len(texts):,}", rest
        )
    return seen


def _source(
    model: TaskModel, path: Path, rows: Sequence[Row], columns: Columns, limit: int | None
) -> ScoredFile:
    given = {name: value for name, value in asdict(columns).items() if value != getattr(Columns(), name)}
    name = _writable(path.resolve().name)
    return ScoredFile(name=name, checksum=model.head.checksum_of(rows), columns=given, limit=limit)


def _record(
    run: FineTuningRun,
    model: TaskModel,
    settings: dict[str, object],
    losses: Sequence[float],
    scores: EpochScores,
    source: ScoredFile,
) -> FineTuningRecord:
    size = math.ceil(len(losses) / CURVE_POINTS)
    parts = {start: losses[start : start + size] for start in range(0, len(losses), size)}
    return FineTuningRecord(
        task=model.task,
        settings={name: _writable(value) for name, value in settings.items()},
        epochs=run.epochs,
        kept_epoch=run.epochs,
        losses=tuple((start + len(part), round(fmean(part), 5)) for start, part in parts.items()),
        main_metric=model.head.main_metric,
        scores=tuple({k: x if math.isfinite(x) else None for k, x in row.items()} for row in scores.scores),
        confusion=tuple(
            (_writable(true), _writable(predicted), count)
            for (true, predicted), count in Counter(scores.review.confusion).items()
        ),
        scored=source if scores.scores else None,
        worst_rows=tuple(mistake.rows for mistake in scores.review.mistakes[:MISTAKES_KEPT]),
    )


def _writable(value: object) -> str:
    return str(value).encode(errors="replace").decode()  # a lone surrogate could not be written
