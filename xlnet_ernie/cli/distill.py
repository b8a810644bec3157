"""The `distill` command."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer

from xlnet_ernie.cli.devices import CHECKPOINT_EVERY, KEEP_CHECKPOINTS, Precision, as_worker
from xlnet_ernie.cli.options import (
    CorpusEncoding,
    CorpusText,
    Json,
    MaxUnknown,
    Model,
    Out,
    Overwrite,
    OwnTasks,
    print_table,
)
from xlnet_ernie.errors import FileError, shown


def distill(
    model: Model,
    corpus: Annotated[
        list[str], typer.Argument(help="Unlabelled text: files, folders or globs, or tables with texts.")
    ],
    out: Out,
    layers: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            show_default="a sixth to a half, or for a new XLNet all",
            help="The student's depth.",
        ),
    ] = None,
    width: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", show_default="the teacher's", help="A narrower student needs much more text."
        ),
    ] = None,
    backbone: Annotated[
        Literal["xlnet"] | None,
        typer.Option(help="Make the student an XLNet, with memory.", show_default="the teacher's"),
    ] = None,
    steps: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            show_default="12 epochs, within about 1000 to 4000; for a new XLNet 3000",
            help="Of about 512 tokens each.",
        ),
    ] = None,
    seed: Annotated[
        int,
        typer.Option(min=0, max=2**32 - 1, metavar="N", help="Decides the held-out texts and the batches."),
    ] = 0,
    text: CorpusText = None,
    text_pair: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The second text, for a model that reads pairs.")
    ] = None,
    encoding: CorpusEncoding = None,
    max_unknown: MaxUnknown = 0.1,
    tasks: OwnTasks = None,
    precision: Precision = None,
    checkpoint_every: Annotated[int, CHECKPOINT_EVERY] = 1_000,
    keep_checkpoints: Annotated[int, KEEP_CHECKPOINTS] = 2,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Teach a smaller model, or an XLNet, to answer as MODEL does. The same command again resumes."""
    from xlnet_ernie.checkpoints.source import check_source
    from xlnet_ernie.data.columns import Columns
    from xlnet_ernie.finetuning.output_folder import check_finetuning_folder

    teacher = check_source(model)
    if isinstance(teacher, Path) and out.resolve().is_relative_to(teacher.resolve()):
        raise FileError(out, "is the teacher's folder or lies in it. Choose another folder.")
    check_finetuning_folder(out, overwrite)

    from xlnet_ernie.finetuning.distilling.run import DistillingRun
    from xlnet_ernie.finetuning.distilling.run import distill as run

    settings = DistillingRun(
        model,
        corpus,
        out,
        Columns(text=text, text_pair=text_pair, encoding=encoding),
        layers=layers,
        width=width,
        backbone=backbone,
        steps=steps,
        seed=seed,
        precision=precision,
        tasks=tasks or (),
        overwrite=overwrite,
        max_unknown=max_unknown,
        checkpoint_every=checkpoint_every,
        keep_checkpoints=keep_checkpoints,
    )
    with as_worker("Lower --layers or --width, or pass --precision mixed_bfloat16") as is_chief:
        summary = run(settings)
    if is_chief and as_json:
        print(json.dumps(summary, ensure_ascii=False))
    elif is_chief:
        rows = [[head, name, f"{x:.3f}"] for head, own in summary["heads"].items() for name, x in own.items()]
        print_table([[f"on {summary['held_out']:,} held-out texts", "output", "agreement"], *rows])
        print(f"The student is {summary['speedup']:.1f} times as fast as its teacher.")
        print(f"It is in {shown(out)}.")
