"""The options of every command that reads a table: one for each field of `Columns`."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer


def _option(metavar: str, about: str, kind: Any = str, *flags: str) -> Any:
    """Without `flags`, it is named after its field."""
    return Annotated[kind | None, typer.Option(*flags, metavar=metavar, help=about)]


_OF_ANY_TABLE = {
    "text": _option("COLUMN", "The text, tokens or question."),
    "text_pair": _option("COLUMN", "The second text, or the passage."),
    "label": _option(
        "COLUMN",
        "The label, score, tags or answer. With a column of 0 and 1 for each class: A,B,C or 3-8. "
        "For tag, 2,3 reads several columns of tags. For embed, none reads no label.",
    ),
    "sheet": _option("NAME", "The sheet of a workbook, by name or by number from 1."),
    "header": _option("ROW|none", "The number of the row that names the columns."),
    "encoding": _option("NAME", "The file's encoding, such as gb18030 or shift_jis."),
}
_OF_LABELS = {
    "label_separator": _option(
        "MARK", "What stands between several labels in one cell, or for choice between the options."
    ),
    "skip_labels": _option(
        "LABEL",
        "Leave out the rows with this label or score, which may be empty. Can be repeated.",
        list[str],
        "--skip-label",
    ),
    "blank_labels": _option(
        "skip|none",
        "Leave out the rows whose label is blank or null, or read it as no class, entity or answer.",
    ),
    "unfinished": _option(
        "skip|keep",
        "Leave out or keep the rows that a column such as status marks as rejected, skipped or not done.",
    ),
    "keep_labels": _option(
        "LABEL",
        "Take this for a class as it is written, such as None, or MW beside mW. Can be repeated.",
        list[str],
        "--keep-label",
    ),
    "merge_labels": _option(
        "", "Make one class of labels that differ only in case or a final full stop.", bool, "--merge-labels"
    ),
    "single_label": _option(
        "", "Each row has one label, though it is in a list or looks like several.", bool, "--single-label"
    ),
    "answers_from": _option(
        "0|1|letter|text",
        "For choice: answers count the options from 0 or from 1, or give their letter or text.",
    ),
    "not_relevant": _option(
        "GRADE", "For rank and embed: the highest grade that means not relevant, if not 0.", float
    ),
    "offsets": _option(
        "HOW",
        "How offsets count, with commas between: characters, utf-16 or utf-8; inclusive; from-1; lf or crlf.",
    ),
}
FLAGS = {*_OF_ANY_TABLE, *_OF_LABELS}


def reads_table(labelled: bool = True) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Gives a command these options in place of its `columns`, which it is then called with."""
    options = _OF_ANY_TABLE | (_OF_LABELS if labelled else {})

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def with_columns(**given: Any) -> None:
            from xlnet_ernie.data.columns import Columns

            chosen = {name: value for name in options if (value := given.pop(name)) is not None}
            chosen |= {name: tuple(value) for name, value in chosen.items() if isinstance(value, list)}
            command(**given, columns=Columns(**chosen))

        own = [x for x in inspect.signature(command).parameters.values() if x.name != "columns"]
        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
            for name, kind in options.items()
        ]
        vars(with_columns)["__signature__"] = inspect.Signature([*own, *added])
        with_columns.__annotations__ = {x.name: x.annotation for x in [*own, *added]}
        return with_columns

    return decorate
