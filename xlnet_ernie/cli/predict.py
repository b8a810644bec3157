"""The `predict` command."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from xlnet_ernie.cli.columns import reads_table
from xlnet_ernie.cli.options import MaxLength, MaxWindows, Model, OwnTasks, existing

if TYPE_CHECKING:
    from xlnet_ernie.data.columns import Columns
    from xlnet_ernie.runtime.encoder import TextEncoder

Batches = Iterator[tuple[list[Any], dict[str, Any]]]  # some rows, and the model's outputs for them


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
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Copy this column or JSON key to each answer. Can be repeated."),
    ] = None,
    as_csv: Annotated[
        bool, typer.Option("--csv", help="Print CSV for a spreadsheet, with the text beside its answer.")
    ] = False,
    max_length: MaxLength = None,
    max_windows: MaxWindows = None,
    tasks: OwnTasks = None,
    *,
    columns: "Columns",
) -> None:
    """Print one JSON line for each row, with its number. A model that is not fine-tuned gives embeddings."""
    from xlnet_ernie.checkpoints.source import check_source

    check_source(model)

    from xlnet_ernie.client.rows import plain_rows
    from xlnet_ernie.finetuning.model import load_model
    from xlnet_ernie.report.answers import CsvAnswers, JsonAnswers

    loaded = load_model(model, max_length, max_windows, tasks or ())
    inputs, labels = loaded.signatures()["serving_default"].inputs, loaded.description().get("labels", ())
    writer = CsvAnswers(inputs, labels) if as_csv else JsonAnswers()
    if file is None or file == Path("-"):
        answers = _answer_lines(loaded, columns, keep or ())
    else:
        answers = _answer_file(loaded, file, columns, keep or ())
    count = cut = 0
    for rows, outputs in answers:
        rows = [{**row, "row": int(row.get("row", line))} for line, row in enumerate(rows, count + 1)]
        print(writer.text(rows, plain_rows(outputs, rows)), end="", flush=True)
        count, cut = count + len(rows), cut + int(sum(outputs.get("truncated", ())))
    loaded.report_truncation(cut, count)


def _answer_lines(model: "TextEncoder", columns: "Columns", keep: Sequence[str]) -> Batches:
    from xlnet_ernie.client.rows import batches
    from xlnet_ernie.data.lines import read_input_lines
    from xlnet_ernie.finetuning.model import ROWS_PER_CALL

    signature = model.signatures()["serving_default"]
    lines = read_input_lines(sys.stdin.buffer, signature.inputs, signature.lists, columns.encoding, keep)
    size = 1 if sys.stdin.isatty() else ROWS_PER_CALL  # someone typing wants each answer at once
    for rows in batches(lines, size):
        yield rows, model.answer("serving_default", **{x: [row[x] for row in rows] for x in signature.inputs})


def _answer_file(model: "TextEncoder", file: Path, columns: "Columns", keep: Sequence[str]) -> Batches:
    from xlnet_ernie.data.kept import Keeping
    from xlnet_ernie.finetuning.model import ROWS_PER_CALL, answer_rows

    keeping = Keeping(**asdict(columns), keep=tuple(keep))
    table = model.read(file, keeping if keep else columns, labelled=False)
    rows = keeping.beside(table, file) if keep else iter(table)
    for outputs in answer_rows(model, table, "Predicting"):
        yield list(islice(rows, ROWS_PER_CALL)), outputs
