"""The `convert` command."""

from pathlib import Path
from typing import Annotated

import typer

from xlnet_ernie.checkpoints.source import check_conversion_folder, check_source
from xlnet_ernie.cli.options import Model, Out, Overwrite
from xlnet_ernie.errors import FileError, UserError


def convert(
    model: Model,
    out: Out,
    overwrite: Overwrite = False,
    encoder_only: Annotated[
        bool, typer.Option("--encoder-only", help="Write the encoder without any head.")
    ] = False,
    language_model: Annotated[
        bool, typer.Option("--language-model", help="Write the language-model head, under its own task id.")
    ] = False,
) -> None:
    """Write a model in Hugging Face layout, for transformers or sentence-transformers."""
    if encoder_only and language_model:
        raise UserError("give either --encoder-only or --language-model")
    source = check_source(model)
    if isinstance(source, Path) and source.resolve().is_relative_to(out.resolve()):
        raise FileError(out, "holds the model that is being converted. Choose another folder.")
    check_conversion_folder(out, overwrite)

    from xlnet_ernie.checkpoints.hugging_face.converting import write_hugging_face
    from xlnet_ernie.checkpoints.loading import load_checkpoint

    write_hugging_face(
        load_checkpoint(model), out, overwrite, encoder_only=encoder_only, language_model=language_model
    )
