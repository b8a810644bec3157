"""The `evaluate` command."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from xlnet_ernie.cli.columns import reads_table
from xlnet_ernie.cli.options import (
    Json,
    Labelled,
    Limit,
    MaxLength,
    MaxWindows,
    Model,
    OwnTasks,
    expanded,
    print_metrics,
)
from xlnet_ernie.errors import UserError

if TYPE_CHECKING:
    from xlnet_ernie.data.columns import Columns

log = logging.getLogger(__name__)


@reads_table()
def evaluate(
    model: Model,
    file: Labelled,
    max_length: MaxLength = None,
    max_windows: MaxWindows = None,
    tasks: OwnTasks = None,
    limit: Limit = None,
    errors: Annotated[
        Path | None,
        typer.Option(
            callback=expanded,
            metavar="FILE",
            help="Write every error here, the worst first: as CSV if it ends in .csv, or else as JSON lines.",
        ),
    ] = None,
    as_json: Json = False,
    *,
    columns: "Columns",
) -> None:
    """Score a fine-tuned model on labelled text."""
    from xlnet_ernie.checkpoints.source import check_source
    from xlnet_ernie.report.mistakes import check_errors_file, write_errors

    source = check_source(model)
    if errors:
        check_errors_file(errors, file, source)

    from xlnet_ernie.finetuning.model import TaskModel, load_model

    loaded = load_model(model, max_length, max_windows, tasks or ())
    if not isinstance(loaded, TaskModel):
        raise UserError(f"{model} has no task to score. Fine-tune it first.")
    review = loaded.review(loaded.read(file, columns, limit))
    print_metrics(review.metrics, as_json, review.classes)
    if unused := review.never_predicted():
        log.warning("These classes are in the file, and never predicted: %s", ", ".join(map(repr, unused)))
    if errors:
        write_errors(errors, review.mistakes)
        log.info("Errors written to %s: %s", errors, f"{len(review.mistakes):,}")
