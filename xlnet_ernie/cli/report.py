"""The `report` command."""

from pathlib import Path
from typing import Annotated

import typer

from xlnet_ernie.cli.options import expanded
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
            callback=expanded, metavar="FILE", help="The page to write.", show_default="DIR/report.html"
        ),
    ] = None,
) -> None:
    """Write one self-contained HTML page about a run, and print its path."""
    from xlnet_ernie.checkpoints.record import RECORD_FILE
    from xlnet_ernie.checkpoints.source import MARKER
    from xlnet_ernie.report.finetuning import finetuning_page
    from xlnet_ernie.report.page import write_page
    from xlnet_ernie.report.pretraining import pretraining_page
    from xlnet_ernie.training.run_folder import RUN_FILE

    fine_tuned = (folder / RECORD_FILE).exists()
    if (folder / MARKER).exists() and not fine_tuned and not (folder / RUN_FILE).exists():
        raise FileError(
            folder, "holds a model, and no record of a run. Only `pretrain` and `finetune` keep one."
        )
    out = out or folder / "report.html"
    write_page(out, finetuning_page(folder) if fine_tuned else pretraining_page(folder))
    print(out)
