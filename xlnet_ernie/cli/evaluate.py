"""The `evaluate` command."""

from xlnet_ernie.cli.columns import LabelColumn, LabelSeparator, SkipLabels, TextColumn, TextPairColumn
from xlnet_ernie.cli.options import Json, Labelled, Limit, MaxLength, MaxWindows, Model
from xlnet_ernie.cli.output import print_metrics
from xlnet_ernie.errors import UserError


def evaluate(
    model: Model,
    file: Labelled,
    max_length: MaxLength = None,
    max_windows: MaxWindows = None,
    limit: Limit = None,
    text: TextColumn = None,
    text_pair: TextPairColumn = None,
    label: LabelColumn = None,
    label_separator: LabelSeparator = None,
    skip_labels: SkipLabels = None,
    as_json: Json = False,
) -> None:
    """Score a fine-tuned model on labelled text."""
    from xlnet_ernie.checkpoints.source import check_source

    check_source(model)

    from xlnet_ernie.data.examples import Columns
    from xlnet_ernie.tasks.finetuning.catalog import load_model
    from xlnet_ernie.tasks.finetuning.task import TaskModel

    loaded = load_model(model, max_length, max_windows)
    if not isinstance(loaded, TaskModel):
        raise UserError(f"{model} has no task to score. Fine-tune it first.")
    rows = loaded.read(
        file, Columns(text, text_pair, label, label_separator, tuple(skip_labels or ())), limit
    )
    print_metrics(loaded.score(rows), as_json)
