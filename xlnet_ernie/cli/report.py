"""The `report` command."""

from pathlib import Path
from typing import Annotated

import typer

from xlnet_ernie.cli.options import OwnTasks, existing, expanded
from xlnet_ernie.errors import FileError, UserError, shown
from xlnet_ernie.files import as_path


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
            show_default="DIR/report.html, or with --data DIR-report.html; for several runs, report.html",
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
    others: Annotated[
        list[Path] | None, typer.Argument(metavar="[DIR]...", help="More runs, to set beside it.")
    ] = None,
) -> None:
    """Write one self-contained HTML page about a run, or several, and print its path."""
    from xlnet_ernie.checkpoints.record import RECORD_FILE
    from xlnet_ernie.checkpoints.source import MARKER
    from xlnet_ernie.pretraining.run_folder import RUN_FILE
    from xlnet_ernie.report.finetuning import finetuning_page
    from xlnet_ernie.report.page import write_page
    from xlnet_ernie.report.pretraining import pretraining_page
    from xlnet_ernie.report.several import several_page

    folders = [folder, *map(as_path, others or ())]
    for each in folders:
        if (each / MARKER).exists() and not any((each / name).exists() for name in (RECORD_FILE, RUN_FILE)):
            raise FileError(each, "holds a model, and no record of a run.")
    if others:
        if data:
            raise UserError("--data quotes the errors of one run: name only that")
        write_page(out := out or Path("report.html"), several_page(folders))
        print(shown(out))
        return
    fine_tuned = (folder / RECORD_FILE).exists()
    if data and not fine_tuned:
        raise FileError(folder, "is not a fine-tuning run, so --data does not apply")
    out = out or (as_path(f"{shown(folder.resolve())}-report.html") if data else folder / "report.html")
    outside = not out.resolve().is_relative_to(folder.resolve())
    if data and not outside:
        raise FileError(
            out, "is inside the model's folder, which must hold none of your text. Choose another --out."
        )
    write_page(
        out, finetuning_page(folder, outside, data, tasks or ()) if fine_tuned else pretraining_page(folder)
    )
    print(shown(out))
