"""The `export` command."""

from pathlib import Path
from typing import Annotated

import typer

from xlnet_ernie.cli.embedding_options import DocumentPrompt, Normalize, QueryPrompt
from xlnet_ernie.cli.options import MaxLength, MaxWindows, MemLen, Model, OwnTasks, expanded
from xlnet_ernie.errors import shown


def export(
    model: Model,
    out: Annotated[
        Path,
        typer.Option(callback=expanded, metavar="DIR", help="The folder of versions that a server reads."),
    ],
    max_length: MaxLength = None,
    max_windows: MaxWindows = None,
    mem_len: MemLen = None,
    tasks: OwnTasks = None,
    int8: Annotated[
        bool, typer.Option("--int8", help="Add int8 weights, which `serve` runs faster and less exactly.")
    ] = False,
    allow_breaking: Annotated[
        bool,
        typer.Option("--allow-breaking", help="Publish even if clients of the latest version would break."),
    ] = False,
    normalize: Normalize = False,
    query_prompt: QueryPrompt = None,
    document_prompt: DocumentPrompt = None,
) -> None:
    """Publish a model as the next version in DIR: a SavedModel that takes raw text."""
    from xlnet_ernie.checkpoints.source import check_source
    from xlnet_ernie.exporting.versions import check_versions_folder

    source = check_source(model)
    check_versions_folder(out)

    from xlnet_ernie.exporting.saved_model import publish
    from xlnet_ernie.finetuning.model import load_model

    prompts = {"query_prompt": query_prompt, "document_prompt": document_prompt}
    loaded = load_model(model, max_length, max_windows, tasks or (), mem_len=mem_len, **prompts)
    print(shown(publish(loaded, out, source, int8, allow_breaking, normalize)))
