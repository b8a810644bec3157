"""The `predict` command."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from xlnet_ernie.cli.chosen_options import HeadName, ModelOrExport
from xlnet_ernie.cli.columns import reads_table
from xlnet_ernie.cli.embedding_options import DocumentPrompt, Normalize, QueryPrompt
from xlnet_ernie.cli.options import Beam, MaxLength, MaxWindows, MemLen, OwnTasks, existing
from xlnet_ernie.errors import UserError

if TYPE_CHECKING:
    from xlnet_ernie.data.columns import Columns
    from xlnet_ernie.evaluating.chosen import Chosen
    from xlnet_ernie.runtime.encoder import TextEncoder

Batches = Iterator[tuple[list[Any], dict[str, Any]]]  # some rows, and the model's outputs for them


@reads_table(labelled=False)
def predict(
    model: ModelOrExport,
    file: Annotated[
        Path | None,
        typer.Argument(
            callback=existing,
            help="A file to read. Without one, standard input: a text or a JSON object on each line.",
        ),
    ] = None,
    head: HeadName = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Copy this column or JSON key to each answer. Can be repeated."),
    ] = None,
    as_csv: Annotated[
        bool, typer.Option("--csv", help="Print CSV for a spreadsheet, with the text beside its answer.")
    ] = False,
    max_length: MaxLength = None,
    max_windows: MaxWindows = None,
    mem_len: MemLen = None,
    tasks: OwnTasks = None,
    signature: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Another of the model's signatures, such as `embed_query`."),
    ] = None,
    normalize: Normalize = False,
    query_prompt: QueryPrompt = None,
    document_prompt: DocumentPrompt = None,
    beam: Beam = None,
    out: Annotated[
        str | None, typer.Option(metavar="PREFIX", help="With --beam: how the names of the results begin.")
    ] = None,
    *,
    columns: "Columns",
) -> None:
    """Print one JSON line for each row, with its number. A model that is not fine-tuned gives embeddings."""
    from xlnet_ernie.evaluating.chosen import Chosen

    chosen = Chosen(model, head, tasks)
    if head is not None and signature is not None:
        raise UserError("give --head or --signature, not both")
    if normalize:
        chosen.refuse_for_export("--normalize")
    if (beam is None) != (out is None) or (beam is not None and file in (None, Path("-"))):
        raise UserError("--beam needs FILE and --out PREFIX. Without it, answers go to standard output.")
    shards = None
    if beam is not None and out is not None:
        from xlnet_ernie.beam.predicting import Shards

        shards = Shards(out, beam, as_csv)

    from xlnet_ernie.client.rows import plain_rows
    from xlnet_ernie.data.rejects import setting_aside
    from xlnet_ernie.finetuning.served import ROWS_PER_CALL, answer_rows
    from xlnet_ernie.report.answers import writer_for
    from xlnet_ernie.runtime.encoder import EMBEDDING_SIGNATURES

    settings = {"max_length": max_length, "max_windows": max_windows, "mem_len": mem_len}
    prompts = {"query_prompt": query_prompt, "document_prompt": document_prompt}
    loaded = _load(chosen, normalize, **settings, **prompts)
    served = loaded.signature_named(signature or "serving_default")
    embeds = signature in EMBEDDING_SIGNATURES or served == loaded.signatures().get("embed")
    if normalize and not embeds:
        raise UserError("--normalize is for embeddings. For this model's, add --signature embed.")
    if signature is None and (query_prompt, document_prompt) != (None, None):
        raise UserError("say what the texts are, with --signature embed_query or --signature embed_document")
    reporter = loaded.embedding_view if embeds and not chosen.version else loaded
    if file is None or file == Path("-"):
        signature, answers = _answer_lines(loaded, signature, columns, keep or ())
    elif shards:
        with setting_aside() as rejects:
            signature, table, whole = _read_file(loaded, signature, file, columns, keep or ())
        load = partial(_load_again, chosen.address, head, tasks, normalize, **settings, **prompts)
        summary = shards.write(load, signature, file, whole, len(table), rejects)
        reporter.report_truncation(summary["truncated"], summary["rows"])
        return
    else:
        signature, table, whole = _read_file(loaded, signature, file, columns, keep or ())
        parts = answer_rows(loaded, table, "Predicting", signature=signature)
        answers = ((list(islice(whole, ROWS_PER_CALL)), some) for some in parts)
    writer = writer_for(loaded, signature, as_csv)
    count = cut = 0
    for rows, outputs in answers:
        rows = [{**row, "row": int(row.get("row", line))} for line, row in enumerate(rows, count + 1)]
        print(writer.text(rows, plain_rows(outputs, rows)), end="", flush=True)
        count, cut = count + len(rows), cut + int(sum(outputs.get("truncated", ())))
    reporter.report_truncation(cut, count)


def _load(chosen: "Chosen", normalize: bool, **settings: Any) -> "TextEncoder":
    loaded = chosen.load(False, **settings)
    loaded.unit_length = normalize
    return loaded


def _load_again(
    model: str, head: str | None, tasks: Sequence[str] | None, normalize: bool, **settings: Any
) -> "TextEncoder":
    """On a worker."""
    from xlnet_ernie.evaluating.chosen import Chosen

    return _load(Chosen(model, head, tasks), normalize, **settings)


def _answer_lines(
    model: "TextEncoder", name: str | None, columns: "Columns", keep: Sequence[str]
) -> tuple[str, Batches]:
    """With the name of the signature. If none is given, the first line chooses."""
    from xlnet_ernie.client.pairs import PAIR_SIGNATURE, starts_with_pair
    from xlnet_ernie.client.rows import batches
    from xlnet_ernie.data.lines import read_input_lines
    from xlnet_ernie.finetuning.served import ROWS_PER_CALL

    stream, is_pair = sys.stdin.buffer, False
    if name is None and PAIR_SIGNATURE in model.signatures():
        is_pair, stream = starts_with_pair(stream)
    chosen = PAIR_SIGNATURE if is_pair else name or "serving_default"
    inputs, _, lists = model.signatures()[chosen]
    size = 1 if sys.stdin.isatty() else ROWS_PER_CALL  # someone typing wants each answer at once
    parts = batches(read_input_lines(stream, inputs, lists, columns.encoding, keep), size)
    return chosen, (
        (rows, model.answer(chosen, **{x: [row[x] for row in rows] for x in inputs})) for rows in parts
    )


def _read_file(
    model: "TextEncoder", name: str | None, file: Path, columns: "Columns", keep: Sequence[str]
) -> tuple[str, Sequence[Any], Iterator[Any]]:
    """The name of the signature, the rows, and the same with their numbers and kept cells."""
    from xlnet_ernie.data.kept import Keeping

    keeping = Keeping(**asdict(columns), keep=tuple(keep))
    table = model.read(
        file, keeping if keep else columns, labelled=False, signature=name or "serving_default"
    )
    first = table[0] if table else {}
    chosen = name or model.default_for(first)
    inputs = model.signatures()[chosen].inputs
    if name and first and (first.get("text_pair") is None) == ("text_pair" in inputs):
        takes = " and ".join(inputs)
        raise UserError(f"{chosen} takes {takes}. Choose the file's columns with --text and --text-pair.")
    rows = keeping.beside(table, file) if keep else table
    return chosen, table, ({"row": place, **row} for place, row in enumerate(rows, 1))
