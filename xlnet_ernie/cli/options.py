"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from xlnet_ernie.errors import FileError
from xlnet_ernie.files import as_path


def expanded(path: Path | None) -> Path | None:
    """The callback of an option that names a place to write."""
    return path and as_path(path)


def existing(path: Path | None) -> Path | None:
    """An option's callback that refuses a missing file before anything slow is loaded."""
    path = expanded(path)
    if path is not None and path != Path("-") and not path.exists():
        raise FileError(path, "no such file or folder")
    return path


Model = Annotated[
    str,
    typer.Argument(metavar="MODEL", help="A model folder, ours or in Hugging Face layout, or a hub name."),
]
Labelled = Annotated[
    Path, typer.Argument(callback=existing, help="Labelled text. `inspect` shows how it will be read.")
]
Out = Annotated[Path, typer.Option(callback=expanded, metavar="DIR", help="The folder to write.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON value.")]
Limit = Annotated[int | None, typer.Option(min=1, metavar="N", help="Take only the first N rows.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier result in DIR.")]
MaxLength = Annotated[
    int | None,
    typer.Option(min=5, metavar="N", help="Tokens in a window.", show_default="as fine-tuned, or 512"),
]
MaxWindows = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="Windows read of a long text.", show_default="as fine-tuned, or 1"),
]
