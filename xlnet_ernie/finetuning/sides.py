"""Which rows a run trains on, which choose its stage and which score it, and how the model does on those."""

import logging
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from xlnet_ernie.checkpoints.record import ScoredFile
from xlnet_ernie.data.columns import Columns
from xlnet_ernie.finetuning.defaults import (
    is_scarce,
)
from xlnet_ernie.finetuning.head import Outputs
from xlnet_ernie.finetuning.model import TaskModel
from xlnet_ernie.finetuning.review import Review
from xlnet_ernie.finetuning.rows import Rows, set_aside
from xlnet_ernie.finetuning.settings import FineTuningRun
from xlnet_ernie.runtime.signature import Row

log = logging.getLogger(__name__)

TELLING_ROWS = 5  # of a class, for it to matter that none is predicted


class Sides(NamedTuple):
    training: Rows
    validation: Sequence[Row]  # these choose among the stages, and calibrate
    everything: Rows | None  # both, if labels are so scarce that the model is to learn them all
    test: Sequence[Row]  # from `--eval`; these choose nothing
    seen: set[int] | None  # the places of scored rows that are trained on too; None if none can be
    source: ScoredFile


def sides_of(model: TaskModel, rows: Rows, run: FineTuningRun, version_1: bool = False) -> Sides:
    head, scarce = model.head, is_scarce(len(rows), len(model.labels))
    if version_1:  # It set rows aside without regard to repeats, and only for want of `--eval`.
        aside = set_aside(rows, head.group_of, head.labels_of, run.seed) & (run.held_out is None)
    else:
        share = 0.2 if scarce else 0.1 if run.held_out is None else 0.05
        aside = set_aside(rows, head.split_key, head.labels_of, run.seed, share)
    training, validation = rows.only(~aside), list(rows.only(aside))
    everything = rows if scarce and validation and not version_1 else None
    if validation:
        fate = "until the last stage" if everything else "and are never trained on"
        log.info("%s of the %s rows are for validation %s.", f"{len(validation):,}", f"{len(rows):,}", fate)
    elif not version_1:
        advice = " Pass --eval for scores." * (run.held_out is None)
        log.info("No rows can be spared for validation, so nothing is compared or calibrated.%s", advice)

    if run.held_out is None:
        seen = seen_in(model, training, validation) if version_1 else None
        source = scored_file(model, run.train, rows, run.columns, run.limit)
        return Sides(training, validation, everything, (), seen or None, source)
    test = model.read(run.held_out, run.columns)
    source = scored_file(model, run.held_out, test, run.columns, None)
    return Sides(training, validation, everything, test, seen_in(model, rows, test), source)


def seen_in(model: TaskModel, training: Sequence[Row], validation: Sequence[Row]) -> set[int]:
    texts = [model.head.text_of(row) for row in validation]
    shared = set(texts).intersection(map(model.head.text_of, training))
    seen = {place for place, text in enumerate(texts) if text in shared}
    if seen:
        rest = "The unseen_ scores leave them out" if len(seen) < len(texts) else "No score is of unseen text"
        log.info(
            "%s of the %s rows to score are also trained on. %s.", f"{len(seen):,}", f"{len(texts):,}", rest
        )
    return seen


def scored_file(
    model: TaskModel, path: Path, rows: Sequence[Row], columns: Columns, limit: int | None
) -> ScoredFile:
    given = {name: value for name, value in asdict(columns).items() if value != getattr(Columns(), name)}
    name = writable(path.resolve().name)
    return ScoredFile(name=name, checksum=model.head.checksum_of(rows), columns=given, limit=limit)


def review_on(model: TaskModel, sides: Sides, outputs: Outputs | None) -> Review:
    """Of the finished model on `--eval`, or else of the kept stage before it saw the validation rows."""
    if sides.test:
        review = model.review(sides.test, sides.seen)
    elif sides.validation:
        review = model.review(sides.validation, sides.seen, outputs)
        review.metrics.pop("ece", None)  # These rows have set the confidence, and so cannot judge it.
    else:
        return Review({}, [], [])
    if unused := review.never_predicted():
        few = all(review.classes[label]["rows"] < TELLING_ROWS for label in unused)
        message = "Never predicted on the %s rows scored" + ", which hold few of each" * few + ": %s"
        level = logging.INFO if few else logging.WARNING
        log.log(level, message, f"{review.metrics['rows']:,}", ", ".join(map(repr, unused)))
    return review


def writable(value: object) -> str:
    return str(value).encode(errors="replace").decode()  # a lone surrogate could not be written
