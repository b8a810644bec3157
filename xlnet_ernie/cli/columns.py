"""The column options of every command that reads a table."""

from typing import Annotated

import typer

_PANEL = "Columns: a name or a number from 1, needed only if the file is ambiguous"

TextColumn = Annotated[
    str | None,
    typer.Option("--text", metavar="COLUMN", help="The text, tokens or question.", rich_help_panel=_PANEL),
]
TextPairColumn = Annotated[
    str | None,
    typer.Option(
        "--text-pair", metavar="COLUMN", help="The second text, or the passage.", rich_help_panel=_PANEL
    ),
]
LabelColumn = Annotated[
    str | None,
    typer.Option(
        "--label",
        metavar="COLUMN",
        help="The label, score, tags or answer. With a column of 0 and 1 for each class: A,B,C or 3-8.",
        rich_help_panel=_PANEL,
    ),
]
LabelSeparator = Annotated[
    str | None,
    typer.Option(
        "--label-separator",
        metavar="MARK",
        help="What stands between several labels in one cell, or for choice between the options.",
        rich_help_panel=_PANEL,
    ),
]
SkipLabels = Annotated[
    list[str] | None,
    typer.Option(
        "--skip-label",
        metavar="LABEL",
        help="Leave out the rows with this label or score, which may be empty. Can be repeated.",
        rich_help_panel=_PANEL,
    ),
]
