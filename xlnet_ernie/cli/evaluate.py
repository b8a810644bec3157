"""The `evaluate` command."""

from typing import TYPE_CHECKING

from xlnet_ernie.cli.columns import reads_table
from xlnet_ernie.cli.options import (
    Json,
    Labelled,
    Limit,
    MaxLength,
    MaxWindows,
    Model,
    OwnTasks,
    print_metrics,
)
from xlnet_ernie.errors import UserError

if TYPE_CHECKING:
    from xlnet_ernie.data.columns import Columns


@reads_table()
def evaluate(
    model: Model,
    file: Labelled,
    max_length: MaxLength = None,
    max_windows: MaxWindows = None,
    tasks: OwnTasks = None,
    limit: Limit = None,
    as_json: Json = False,
    *,
    columns: "Columns",
) -> None:
    """Score a fine-tuned model on labelled text."""
    from xlnet_ernie.checkpoints.source import check_source

    check_source(model)

    from xlnet_ernie.finetuning.model import TaskModel, load_model

    loaded = load_model(model, max_length, max_windows, tasks or ())
    if not isinstance(loaded, TaskModel):
        raise UserError(f"{model} has no task to score. Fine-tune it first.")
    rows = loaded.read(file, columns, limit)
    print_metrics(loaded.score(rows), as_json)
