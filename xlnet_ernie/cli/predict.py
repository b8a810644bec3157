"""The `predict` command."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from xlnet_ernie.cli.columns import reads_table
from xlnet_ernie.cli.options import MaxLength, MaxWindows, Model, OwnTasks, existing

if TYPE_CHECKING:
    from xlnet_ernie.data.columns import Columns


@reads_table(labelled=False)
def predict(
    model: Model,
    file: Annotated[
        Path | None,
        typer.Argument(
            callback=existing,
            help="A file to read. Without one, standard input: a text or a JSON object on each line.",
        ),
    ] = None,
    max_length: MaxLength = None,
    max_windows: MaxWindows = None,
    tasks: OwnTasks = None,
    *,
    columns: "Columns",
) -> None:
    """Print one JSON line for each row, with its number. A model that is not fine-tuned gives embeddings."""
    from xlnet_ernie.checkpoints.source import check_source

    check_source(model)

    from xlnet_ernie.client.rows import batches, json_rows
    from xlnet_ernie.client.rows import columns as by_input
    from xlnet_ernie.data.lines import read_input_lines
    from xlnet_ernie.finetuning.model import ROWS_PER_CALL, answer_rows, load_model

    loaded = load_model(model, max_length, max_windows, tasks or ())
    signature = loaded.signatures()["serving_default"]
    if file is None or file == Path("-"):
        lines = read_input_lines(sys.stdin.buffer, signature.inputs, signature.lists, columns.encoding)
        size = 1 if sys.stdin.isatty() else ROWS_PER_CALL  # someone typing wants each answer at once
        answers = (
            (rows, loaded.answer("serving_default", **by_input(rows))) for rows in batches(lines, size)
        )
    else:
        table = loaded.read(file, columns, labelled=False)
        parts = (list(table[start : start + ROWS_PER_CALL]) for start in range(0, len(table), ROWS_PER_CALL))
        answers = (pair for pair in zip(parts, answer_rows(loaded, table, "Predicting"), strict=True))
    count = cut = 0
    for rows, outputs in answers:
        numbers = [int(row.get("row", line)) for line, row in enumerate(rows, count + 1)]
        print("\n".join(json_rows(outputs, rows, numbers)), flush=True)
        count, cut = count + len(rows), cut + int(sum(outputs.get("truncated", ())))
    loaded.report_truncation(cut, count)
