"""The `convert` command."""

from pathlib import Path

from xlnet_ernie.checkpoints.source import check_conversion_folder, check_source
from xlnet_ernie.cli.options import Model, Out, Overwrite
from xlnet_ernie.errors import FileError


def convert(model: Model, out: Out, overwrite: Overwrite = False) -> None:
    """Write a model in Hugging Face layout, for transformers' Auto classes."""
    source = check_source(model)
    if isinstance(source, Path) and source.resolve().is_relative_to(out.resolve()):
        raise FileError(out, "holds the model that is being converted. Choose another folder.")
    check_conversion_folder(out, overwrite)

    from xlnet_ernie.checkpoints.converting import write_hugging_face
    from xlnet_ernie.checkpoints.loading import load_checkpoint

    write_hugging_face(load_checkpoint(model), out, overwrite)
