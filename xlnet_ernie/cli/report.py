"""The `report` command."""

from pathlib import Path
from typing import Annotated

import typer

from xlnet_ernie.cli.options import OwnTasks, existing, expanded
from xlnet_ernie.errors import FileError


def report(
    folder: Annotated[
        Path,
        typer.Argument(
            callback=expanded, metavar="DIR", help="What `finetune` wrote, or `pretrain`, finished or not."
        ),
    ],
    out: Annotated[
        Path | None,
        typer.Option(
            callback=expanded,
            metavar="FILE",
            help="The page to write.",
            show_default="DIR/report.html, or with --data DIR-report.html",
        ),
    ] = None,
    data: Annotated[
        Path | None,
        typer.Option(
            callback=existing,
            metavar="FILE",
            help="The file that `finetune` scored. The page quotes its worst errors, and stays outside DIR.",
        ),
    ] = None,
    tasks: OwnTasks = None,
) -> None:
    """Write one self-contained HTML page about a run, and print its path."""
    from xlnet_ernie.checkpoints.record import RECORD_FILE
    from xlnet_ernie.checkpoints.source import MARKER
    from xlnet_ernie.pretraining.run_folder import RUN_FILE
    from xlnet_ernie.report.finetuning import finetuning_page
    from xlnet_ernie.report.page import write_page
    from xlnet_ernie.report.pretraining import pretraining_page

    fine_tuned = (folder / RECORD_FILE).exists()
    if (folder / MARKER).exists() and not fine_tuned and not (folder / RUN_FILE).exists():
        raise FileError(
            folder, "holds a model, and no record of a run. Only `pretrain` and `finetune` keep one."
        )
    if data and not fine_tuned:
        raise FileError(folder, "is not a fine-tuning run, so --data does not apply")
    out = out or (Path(f"{folder.resolve()}-report.html") if data else folder / "report.html")
    outside = not out.resolve().is_relative_to(folder.resolve())
    if data and not outside:
        raise FileError(
            out, "is inside the model's folder, which must hold none of your text. Choose another --out."
        )
    write_page(
        out, finetuning_page(folder, outside, data, tasks or ()) if fine_tuned else pretraining_page(folder)
    )
    print(out)
