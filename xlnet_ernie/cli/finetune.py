"""The `finetune` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from xlnet_ernie.cli.columns import reads_table
from xlnet_ernie.cli.devices import (
    ACCUMULATE,
    CHECKPOINT_EVERY,
    KEEP_CHECKPOINTS,
    Precision,
    Recompute,
    Tpu,
    Xla,
    as_worker,
)
from xlnet_ernie.cli.embedding_options import DocumentPrompt, QueryPrompt
from xlnet_ernie.cli.options import (
    Json,
    Labelled,
    Limit,
    MaxUnknown,
    MemLen,
    Out,
    Overwrite,
    existing,
    print_metrics,
    print_table,
)
from xlnet_ernie.errors import FileError, UserError
from xlnet_ernie.storage import is_mirror

if TYPE_CHECKING:
    from xlnet_ernie.data.columns import Columns
    from xlnet_ernie.finetuning.review import Review

LARGEST_READ_TWICE = 5_000_000  # bytes


@reads_table()
def finetune(
    train: Labelled,
    task: Annotated[
        str,
        typer.Option(
            "--task",
            metavar="TASK",
            help="classify, regress, tag, qa, choice, rank, embed, or FILE.py:CLASS.",
        ),
    ],
    start_from: Annotated[str, typer.Option("--from", metavar="MODEL", help="A model folder or a hub name.")],
    out: Out,
    held_out: Annotated[
        Path | None,
        typer.Option(
            "--eval",
            callback=existing,
            metavar="FILE",
            help="Score the model on this file. It chooses nothing.",
            show_default="validation rows of the training file",
        ),
    ] = None,
    unlabelled: Annotated[
        list[str] | None,
        typer.Option(
            "--unlabelled",
            "--unlabeled",
            metavar="CORPUS",
            help="Also learn from this text of the same kind: a file, a folder or a table. Can be repeated.",
        ),
    ] = None,
    unlabelled_text: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The unlabelled table's column of texts.")
    ] = None,
    epochs: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", show_default="3, or more for few rows", help="Passes over the rows."
        ),
    ] = None,
    learning_rate: Annotated[
        float | None,
        typer.Option(
            metavar="X", show_default="3e-5 at width 768, more for narrower models", help="The peak rate."
        ),
    ] = None,
    layer_decay: Annotated[
        float, typer.Option(metavar="X", help="Each layer's rate, as a share of the rate of the one above.")
    ] = 1.0,
    batch_size: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", show_default="32, or less for few rows", help="Rows in a step."),
    ] = None,
    pooling: Annotated[
        Literal["cls", "mean", "normalized"] | None,
        typer.Option(help="How a text becomes one vector.", show_default="normalized, or cls for pairs"),
    ] = None,
    max_length: Annotated[
        int | None,
        typer.Option(
            min=5, metavar="N", help="Tokens in a window.", show_default="512, or less for short texts"
        ),
    ] = None,
    max_windows: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="Windows read of a long text.",
            show_default="enough for the training texts",
        ),
    ] = None,
    mem_len: MemLen = None,
    limit: Limit = None,
    seed: Annotated[
        int,
        typer.Option(
            min=0, max=2**32 - 1, metavar="N", help="Decides the validation rows, the batches and dropout."
        ),
    ] = 0,
    new_head: Annotated[
        bool,
        typer.Option("--new-head", help="Drop a fine-tuned model's head, with its labels, and start anew."),
    ] = False,
    add_classes: Annotated[
        bool, typer.Option("--add-classes", help="Add this file's classes or entity types to the model's.")
    ] = False,
    add_head: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Add a head for this task, and keep the model's others."),
    ] = None,
    head: Annotated[
        str | None, typer.Option(metavar="NAME", help="The head to train, if several are for this task.")
    ] = None,
    rehearse: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[HEAD=]FILE", help="An earlier head's own rows, to hold it by. Can be repeated."
        ),
    ] = None,
    keep_sample: Annotated[
        int,
        typer.Option(
            min=0,
            metavar="N",
            help="Keep N rows in the folder, for later runs to rehearse. No export has them.",
        ),
    ] = 0,
    max_drop: Annotated[
        float, typer.Option(min=0, max=1, metavar="X", help="How much of its score an earlier head may lose.")
    ] = 0.01,
    max_unknown: MaxUnknown = 0.1,
    query_prompt: QueryPrompt = None,
    document_prompt: DocumentPrompt = None,
    accumulate: Annotated[int, ACCUMULATE] = 1,
    precision: Precision = None,
    xla: Xla = None,
    recompute: Recompute = None,
    tpu: Tpu = None,
    checkpoint_every: Annotated[int, CHECKPOINT_EVERY] = 1_000,
    keep_checkpoints: Annotated[int, KEEP_CHECKPOINTS] = 2,
    overwrite: Overwrite = False,
    as_json: Json = False,
    *,
    columns: "Columns",
) -> None:
    """Fine-tune a model on labelled text. The same command again resumes."""
    from xlnet_ernie.checkpoints.source import check_source
    from xlnet_ernie.data.corpora.sources import find_files
    from xlnet_ernie.data.readers import READERS
    from xlnet_ernie.finetuning.catalog import EMBED, check_task
    from xlnet_ernie.finetuning.output_folder import check_finetuning_folder
    from xlnet_ernie.progress import silenced

    if learning_rate is not None and not 0 < learning_rate < float("inf"):
        raise UserError(f"the learning rate must be positive, not {learning_rate}")
    if not 0 < layer_decay <= 1:
        raise UserError(f"the layer decay must be above 0 and at most 1, not {layer_decay}")
    check_task(task)
    exclusive = {"new-head": new_head, "add-classes": add_classes, "add-head": add_head is not None}
    given = [flag for flag, value in (exclusive | {"head": head and not add_classes}).items() if value]
    if len(given) > 1:
        raise UserError(f"--{given[0]} and --{given[1]} cannot be combined")
    if add_classes and task not in ("classify", "tag"):
        raise UserError(f"--add-classes is for classify and tag, not for {task}")
    of_heads = {
        "unlabelled": unlabelled,
        "pooling": pooling,
        "max-windows": max_windows,
        "mem-len": mem_len is not None,
        **exclusive,
        "head": head,
        "rehearse": rehearse,
        "keep-sample": keep_sample,
    }
    of_embed = {"query-prompt": query_prompt, "document-prompt": document_prompt}
    for flag, value in (of_heads if task == EMBED else of_embed).items():
        if value:
            raise UserError(f"--{flag} does not apply to {task}")
    source = check_source(start_from)
    if (add_classes or add_head) and isinstance(source, Path) and out.exists() and out.samefile(source):
        raise FileError(
            out, "holds the starting model, which adding to it never changes. Choose another --out."
        )
    if source == out and is_mirror(out):
        raise FileError(
            out, "holds the starting model, which a store cannot replace safely. Choose another --out."
        )
    check_finetuning_folder(out, overwrite)
    if task in READERS and train.is_file() and train.stat().st_size <= LARGEST_READ_TWICE:
        with silenced():  # to refuse a bad file without waiting for TensorFlow
            READERS[task](train, columns, limit=limit)
    if unlabelled:
        with silenced():
            find_files(unlabelled, unlabelled_text, columns.encoding)

    from xlnet_ernie.finetuning.heritage import Adding
    from xlnet_ernie.finetuning.run import finetune as run
    from xlnet_ernie.finetuning.search.run import finetune_embedding
    from xlnet_ernie.finetuning.settings import FineTuningRun

    settings = FineTuningRun(
        task,
        start_from,
        train,
        out,
        held_out,
        columns,
        unlabelled=tuple(unlabelled or ()),
        unlabelled_text=unlabelled_text,
        pooling=pooling,
        epochs=epochs,
        learning_rate=learning_rate,
        layer_decay=layer_decay,
        batch_size=batch_size,
        max_length=max_length,
        max_windows=max_windows,
        mem_len=mem_len,
        limit=limit,
        seed=seed,
        new_head=new_head,
        adding=Adding(add_classes, add_head, head, tuple(rehearse or ()), keep_sample, max_drop),
        max_unknown=max_unknown,
        overwrite=overwrite,
        accumulate=accumulate,
        precision=precision,
        xla=xla,
        tpu=tpu,
        checkpoint_every=checkpoint_every,
        keep_checkpoints=keep_checkpoints,
        recompute=bool(recompute),
    )
    with as_worker() as is_chief:
        review = (
            finetune_embedding(settings, query_prompt, document_prompt) if task == EMBED else run(settings)
        )
    if is_chief:
        _print(review, out, as_json)


def _print(review: "Review", out: Path, as_json: bool) -> None:
    from xlnet_ernie.checkpoints.record import read_record

    movements = read_record(out).earlier_heads
    earlier = {each.head: each.model_dump(exclude={"head"}) for each in movements}
    # A table of every class would hide the rest, and `evaluate` prints it.
    print_metrics(review.metrics, as_json, review.classes if as_json else None, earlier_heads=earlier)
    if movements and not as_json:
        rows = [
            [
                x.head,
                *("-" if value is None else f"{value:.4f}" for value in (x.drop, x.changed)),
                x.measured_on,
            ]
            for x in movements
        ]
        print()
        print_table([["earlier head", "expected drop", "answers changed", "measured on"], *rows])
