"""A whole fine-tuning run, from files to a model folder."""

import logging
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import keras

from xlnet_ernie.checkpoints.checkpoint import Checkpoint
from xlnet_ernie.checkpoints.folder import write_model
from xlnet_ernie.checkpoints.lineage import data_of, fingerprint
from xlnet_ernie.checkpoints.loading import load_checkpoint
from xlnet_ernie.checkpoints.record import FineTuningRecord, Movement, ScoredFile
from xlnet_ernie.checkpoints.source import check_place
from xlnet_ernie.checkpoints.store import Store, other_run
from xlnet_ernie.errors import UserError
from xlnet_ernie.files import remove_partials
from xlnet_ernie.finetuning.catalog import head_type
from xlnet_ernie.finetuning.continual.material import MOST_ROWS
from xlnet_ernie.finetuning.continual.rehearsal import UNCHANGED, Earlier, Rehearsal
from xlnet_ernie.finetuning.defaults import (
    GENTLE_RATE,
    default_batch_size,
    default_epochs,
    default_rate,
    default_window,
    default_windows,
    is_scarce,
    window_turns,
)
from xlnet_ernie.finetuning.head import Head, Outputs
from xlnet_ernie.finetuning.heritage import Heritage
from xlnet_ernie.finetuning.losses import loss_curve
from xlnet_ernie.finetuning.model import TaskModel, model_for
from xlnet_ernie.finetuning.output_folder import UNFINISHED
from xlnet_ernie.finetuning.pool import read_pool
from xlnet_ernie.finetuning.review import Review
from xlnet_ernie.finetuning.rows import Rows
from xlnet_ernie.finetuning.sentence_head import SentenceHead
from xlnet_ernie.finetuning.settings import FineTuningRun
from xlnet_ernie.finetuning.sides import Sides, review_on, scored_file, seen_in, sides_of, writable
from xlnet_ernie.finetuning.stages import Labelled, Stages
from xlnet_ernie.finetuning.tasks.classify.adding import add_classes
from xlnet_ernie.finetuning.tasks.classify.confidence import ENOUGH_FOR_A_QUANTILE
from xlnet_ernie.finetuning.tasks.classify.task import ClassifyHead
from xlnet_ernie.finetuning.tasks.tag.task import TagHead
from xlnet_ernie.layers.basic import precision
from xlnet_ernie.progress import silenced
from xlnet_ernie.runtime.encoder import checked_length
from xlnet_ernie.runtime.signature import Row
from xlnet_ernie.training.batches import rows_behind
from xlnet_ernie.training.strategy import choose_strategy

log = logging.getLogger(__name__)

MISTAKES_KEPT = 20
NOTABLE_DROP = 0.015


class _Trained(NamedTuple):
    rows: Sequence[Row]
    pool: Sequence[Row]
    settings: dict[str, Any]
    movements: Sequence[Movement]
    stages: Stages | None = None


def finetune(run: FineTuningRun) -> Review:
    """Train or resume, write the model, and return how it scores. A tiny file may give no metrics."""
    with run.claimed():
        task = head_type(run.task)
        strategy = choose_strategy(run.tpu)
        keras.utils.set_random_seed(run.seed)
        start, version_1 = load_checkpoint(run.start_from), _begun_by_version_1(run)
        if version_1:
            run = _as_version_1(run, task, start)
        if run.new_head:
            if len(names := [head.name for head in start.fine_tuned]) > 1:
                log.warning(
                    "--new-head drops all of the model's heads: %s. --add-head NAME would keep them.",
                    ", ".join(names),
                )
            start = replace(start, fine_tuned=())
        folder = check_place(run.start_from)
        heritage = Heritage(start, task, run.adding, folder if isinstance(folder, Path) else None)
        del start
        rows = heritage.read_training(run.train, run.columns, run.limit)
        given = _head_settings(run, task, heritage.start, rows) | heritage.settings(rows, run.train)
        with strategy.scope(), precision(run.precision):
            model = model_for(task, heritage.release(), rows, **given)
        model.max_unknown, head = run.max_unknown, model.head
        if isinstance(head, ClassifyHead) and not head.is_new and (run.adding.classes or head.lacking(rows)):
            review = _grow(model, head, rows, run, heritage)
        else:
            review = _train(model, rows, run, heritage, version_1)
        model.replicas.wait_for_all()
    return review


def _begun_by_version_1(run: FineTuningRun) -> bool:
    newest = Store(run.out / UNFINISHED).newest()
    return newest is not None and "new_head" not in newest[1]["settings"]


def _as_version_1(run: FineTuningRun, task: type[Head], start: Checkpoint) -> FineTuningRun:
    """Such a run finishes as it began: in one stage, with a new head on CLS, and the defaults of its day."""
    if run.unlabelled:
        raise other_run(run.out / UNFINISHED, ["no unlabelled text"])
    own = () if start.has_foreign_head else start.fine_tuned
    earlier, limit = next((head for head in own if head.task == task.task), None), start.config.position_limit
    return replace(
        run,
        new_head=True,
        pooling="cls" if issubclass(task, SentenceHead) else None,
        epochs=run.epochs or 3,
        batch_size=run.batch_size or 32,
        learning_rate=run.learning_rate or default_rate(start.config.width, math.inf),
        max_length=run.max_length or (earlier.max_length if earlier else checked_length(limit, None)),
        max_windows=run.max_windows or (earlier.max_windows if earlier else 1),
    )


def _head_settings(run: FineTuningRun, task: type[Head], start: Checkpoint, rows: Rows) -> dict[str, Any]:
    earlier, window = start.head_of(task.task), run.max_length
    if run.pooling and not issubclass(task, SentenceHead):
        raise UserError(f"--pooling does not apply to {task.task}, which reads every token")
    if run.pooling and earlier and run.pooling != earlier.pooling:
        raise UserError(f"the model's head has the pooling {earlier.pooling}. To change it, pass --new-head.")
    if run.mem_len is not None and not issubclass(task, SentenceHead):
        raise UserError(f"--mem-len does not apply to {task.task}, which reads its windows independently")
    if not (window or earlier or run.max_windows):
        window = default_window(rows, start.tokenizer, start.config.position_limit)
    windows = run.max_windows
    if not windows and issubclass(task, SentenceHead) and task.reads_summary():
        length = checked_length(
            start.config.position_limit, earlier.max_length if earlier and not window else window
        )
        windows = _windows(run, start, rows, length, earlier.max_windows if earlier else 1)
    return {"max_length": window, "max_windows": windows, "mem_len": run.mem_len, "pooling": run.pooling}


def _windows(run: FineTuningRun, start: Checkpoint, rows: Rows, length: int, least: int) -> int:
    """Without `--max-windows`: as the run began, or else enough for the rows."""
    if newest := Store(run.out / UNFINISHED).newest():
        return int(newest[1]["settings"].get("max_windows", least))
    if run.xla or run.recompute or run.tpu:  # which work on one window only
        return least
    if (windows := default_windows(rows, start.tokenizer, start.config, length)) > least:
        log.info("The texts are long: reading up to %d windows of each. --max-windows changes that.", windows)
    return max(windows, least)


def _grow(model: TaskModel, head: ClassifyHead, rows: Rows, run: FineTuningRun, heritage: Heritage) -> Review:
    """Training the encoder on rows that lack a class would unlearn it, so only the head is fitted."""
    log.info(
        "Only the head is fitted, so that the earlier classes stay. "
        "To train the encoder too, give rows of every class, without --add-classes."
    )
    head.check_vocabulary(rows)
    test = model.read(run.held_out, run.columns) if run.held_out else ()
    old_rows = heritage.rows_of(head, run.columns, labelled=True)
    pool = _pool(head, run, heritage, chain(rows, test))
    movement, scored, outputs = add_classes(head, rows, old_rows, pool, run.seed)
    seen, limit = (seen_in(model, [*rows, *old_rows], test), None) if test else (None, run.limit)
    source = scored_file(model, run.held_out or run.train, test or rows, run.columns, limit)
    sides = Sides(rows, scored, None, test, seen, source)
    others = [Movement(head=name, drop=0, changed=0, measured_on=UNCHANGED) for name in heritage.others]
    trained = _Trained(rows, pool, {"seed": run.seed, "max_length": model.max_length}, [movement, *others])
    return _finish(model, sides, run, heritage, trained, outputs)


def _pool(
    head: Head, run: FineTuningRun, heritage: Heritage, labelled: Iterable[Row], rehearsed: bool = False
) -> list[Row]:
    if not run.unlabelled:
        return []
    if not (head.learns_unlabelled or rehearsed):
        what = "pairs" if head.task == "classify" else head.task
        raise UserError(f"--unlabelled is for classify on single texts and for tag, not for {what}")
    pool = read_pool(head, run.unlabelled, labelled, run.unlabelled_text, run.columns.encoding, run.seed)
    heritage.data.append(data_of("unlabelled", pool, run.unlabelled))
    return pool


def _train(model: TaskModel, rows: Rows, run: FineTuningRun, heritage: Heritage, version_1: bool) -> Review:
    head, replicas, width = model.head, model.replicas, model.backbone.config.width
    replicas.check(run.precision, run.xla)
    model.check_windows(bool(run.xla) or run.recompute or replicas.on_tpu)
    earlier = heritage.earlier(model)
    if run.adding.classes and isinstance(head, TagHead):
        head.begin_adding()
        if unmarked := head.lacking(rows):
            log.info(
                "The model marks its types %s itself, also in validation rows.", ", ".join(sorted(unmarked))
            )
        rows = head.supplied(rows, model.outputs_for(rows))
        earlier = {head.name: Earlier(head, heritage.rows_of(head, run.columns))} | earlier
    else:
        heritage.refuse_own_files()
    sides = sides_of(model, rows, run, version_1)
    rows, labelled = sides.everything or sides.training, chain(sides.training, sides.validation, sides.test)
    if (lacking := head.lacking(rows)) and run.unlabelled and not earlier:
        problem = (
            f"the file has no row of {min(lacking)!r}, which the model has learnt, and self-training would"
        )
        raise UserError(f"{problem} unlearn it. Add some, leave out --unlabelled, or pass --new-head.")
    pool = _pool(head, run, heritage, labelled, rehearsed=bool(earlier))
    batch_size = run.batch_size or default_batch_size(len(rows))
    last = first = Labelled(rows, head.batches(rows, batch_size, seed=run.seed))
    if sides.everything:
        with silenced():  # all has been said of these rows
            first = Labelled(sides.training, head.batches(sides.training, batch_size, seed=run.seed))
    epochs = run.epochs or default_epochs(len(last.batches), width)
    if run.learning_rate is None and is_scarce(len(rows), len(head.labels)):
        model.backbone.word_embeddings.trainable = False  # Few rows have few words, and the rest would lag.
    rehearsal = None
    if earlier:
        texts = [*(rows[at] for at in range(0, len(rows), len(rows) // MOST_ROWS + 1)), *pool[:MOST_ROWS]]
        rehearsal = Rehearsal(model, earlier, texts, run.adding.max_drop, batch_size, run.seed)
    frozen = bool(rehearsal and rehearsal.frozen)
    rate = run.learning_rate or (GENTLE_RATE if frozen else default_rate(width))
    log.info("%d epochs at a rate of %.2g, in windows of %d tokens.", epochs, rate, model.max_length)
    if isinstance(head, SentenceHead) and model.max_windows > 1 and (source := rows_behind(last.batches)):
        turns = window_turns(replicas.part_size(batch_size, 1), int(source.lengths.max()), model.max_length)
        run = run if version_1 else replace(run, accumulate=max(run.accumulate, turns))
    log.info(replicas.describe(batch_size, run.accumulate, model.dtype_policy.name))

    chosen: dict[str, Any] = {"layer_decay": run.layer_decay, "batch_size": batch_size, "epochs": epochs}
    chosen |= {"seed": run.seed, "max_length": model.max_length, "max_windows": model.max_windows}
    chosen |= {} if model.mem_len is None else {"mem_len": model.mem_len}
    chosen |= {"pooling": head.pooling} if isinstance(head, SentenceHead) else {}
    fixed = {  # what a resumed run may not change
        "from": run.start_compared(),
        "training rows": fingerprint(sides.training),
        "validation rows": fingerprint(sides.validation or sides.test),
        "unlabelled texts": fingerprint(pool),
        "task": model.task,
        "limit": run.limit,
        **({} if version_1 else {"new_head": run.new_head}),
        "learning_rate": rate,
        **({"head": head.name, "max_drop": run.adding.max_drop} if earlier else {}),
        **{f"rows of {name}": fingerprint(each.rows) for name, each in earlier.items()},
        **chosen,
    }
    stages = Stages(model, run.fitting(rate, fixed), epochs)
    if version_1:
        stages.fit("Fine-tuning", last.batches, epochs * len(last.batches))
    else:
        taught = pool if head.learns_unlabelled and not lacking else []
        alone = frozen and isinstance(head, SentenceHead | TagHead)
        with model.rehearsing(rehearsal):
            stages.run(
                first, sides.validation, last if sides.everything else None, taught, run.adding.classes, alone
            )
    movements = rehearsal.movements() if rehearsal else []
    trained = _Trained(rows, pool, {"learning_rate": f"{rate:.3g}", **chosen}, movements, stages)
    return _finish(model, sides, run, heritage, trained, stages.outputs)


def _finish(
    model: TaskModel,
    sides: Sides,
    run: FineTuningRun,
    heritage: Heritage,
    trained: _Trained,
    outputs: Outputs | None,
) -> Review:
    """Score the model and write it. `outputs` are for the validation rows."""
    review, (rows, pool, chosen, movements, stages) = review_on(model, sides, outputs), trained
    for each in movements:
        if (each.drop or 0) > max(run.adding.max_drop, NOTABLE_DROP):
            log.warning(
                "The head %s is expected to lose %.3f on what it knew. Check it with `compare`.",
                *(each.head, each.drop),
            )
    if not model.is_chief:
        return review

    scored = f"{len(sides.test or sides.validation):,} rows of {sides.source.name}"
    settings = {
        "from": run.start_shown(),
        "training": f"{len(rows):,} rows of {run.train.name}",
        **({"unlabelled": f"{len(pool):,} texts"} if pool else {}),
        "validation": scored if review.metrics else "none",
        **chosen,
    }
    record = _record(model, settings, trained, review, sides.source, bool(heritage.others))
    sample = heritage.sample(model.head, rows, run.seed)
    model.backbone.note(heritage.step(model.head))
    write_model(heritage.with_others(model.checkpoint()), run.out, record, sample=sample)
    if stages:
        stages.remove_checkpoints()
    remove_partials(run.out)
    if isinstance(model.head, ClassifyHead) and 0 < len(sides.validation) < ENOUGH_FOR_A_QUANTILE:
        advice = "Try it on some, and if need be put a threshold of your own on `familiarity`."
        log.info("With so few validation rows, `known` may be true for most off-topic texts. %s", advice)
    log.info("The model is in %s.", run.out)
    if sides.test:
        log.info("These scores are on %s.", scored)
    elif review.metrics:
        log.info("These scores are on the rows that chose the recipe. For a fair test, use `evaluate`.")
    return review


def _record(
    model: TaskModel,
    settings: dict[str, Any],
    trained: _Trained,
    review: Review,
    source: ScoredFile,
    of_several: bool,
) -> FineTuningRecord:
    scores = {name: x if math.isfinite(x) else None for name, x in review.metrics.items()}
    worst, stages = review.mistakes[:MISTAKES_KEPT], trained.stages
    return FineTuningRecord(
        task=model.task,
        settings={name: writable(value) for name, value in settings.items()},
        epochs=settings.get("epochs", 1),
        kept_epoch=1,
        losses=loss_curve(stages.losses if stages else ()),
        stages=tuple(stages.ends if stages else ()),
        main_metric=model.head.main_metric,
        scores=(scores,) if scores else (),
        confusion=tuple(
            (writable(true), writable(predicted), count)
            for (true, predicted), count in Counter(review.confusion).items()
        ),
        candidates=tuple(stages.candidates if stages else ()),
        head=model.head.name if of_several else None,
        earlier_heads=tuple(trained.movements),
        coverage=tuple(review.coverage),
        scored=source if scores else None,
        worst_rows=tuple(mistake.rows for mistake in worst),
        worst_labels=tuple(writable(x.predicted) if x.predicted in model.labels else None for x in worst),
    )
