"""What several commands share: arguments and options, and the tables that results are printed in."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from xlnet_ernie import storage
from xlnet_ernie.errors import FileError
from xlnet_ernie.files import as_path
from xlnet_ernie.pretraining.baseline import baseline_of

_OF_A_RESULT = {
    "xlnet_ernie.json",
    "run.json",
    "prepared-corpus.json",
    "config.json",
    "unfinished",
    storage.JOURNAL,
}


def expanded(path: Path | None) -> Path | None:
    """The callback of an option that names a place to write."""
    return path and as_path(path)


def writable(folder: Path) -> Path:
    """A place in a store that holds none of our results is refused before it is fetched."""
    if storage.is_url(str(folder)) and storage.is_mirror(mirror := storage.mirror(str(folder))):
        names = storage.names(mirror)
        if _OF_A_RESULT.isdisjoint(names) and not all(name.startswith(storage.PARTIAL) for name in names):
            raise FileError(mirror, "already holds other files. Choose a new or empty folder.")
    return as_path(folder)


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
Out = Annotated[Path, typer.Option(callback=writable, metavar="DIR", help="The folder to write.")]
CorpusText = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="A table's column of texts, by name or by number from 1.")
]
CorpusEncoding = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The encoding of files that are not UTF-8, such as gb18030."),
]
Beam = Annotated[
    str | None,
    typer.Option(
        metavar='"OPTIONS"', help="Run on Apache Beam, with its options, such as --runner=FlinkRunner."
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON value.")]
Limit = Annotated[int | None, typer.Option(min=1, metavar="N", help="Take only the first N rows.")]
OwnTasks = Annotated[
    list[str] | None,
    typer.Option("--task", metavar="FILE.py:CLASS", help="The class of a head of your own. Can be repeated."),
]
Overwrite = Annotated[
    bool,
    typer.Option(
        "--overwrite", help="Replace an earlier result in DIR. An unfinished run is never replaced."
    ),
]
MaxLength = Annotated[
    int | None,
    typer.Option(min=5, metavar="N", help="Tokens in a window.", show_default="as fine-tuned, or 512"),
]
MaxWindows = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="Windows read of a long text.", show_default="as fine-tuned, or 1"),
]
MaxUnknown = Annotated[
    float, typer.Option(min=0, max=1, metavar="SHARE", help="Stop if more of the tokens are unknown.")
]
MemLen = Annotated[
    int | None,
    typer.Option(
        min=0,
        metavar="N",
        help="On xlnet, how many tokens before a window it remembers. 0 turns memory off.",
        show_default="the model's own",
    ),
]


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """The first column flush left, and the others flush right. A Chinese character is two columns wide."""
    from rich.cells import cell_len

    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        print("   ".join([row[0] + gaps[0], *(gap + x for gap, x in zip(gaps[1:], row[1:], strict=True))]))


def print_metrics(
    metrics: Mapping[str, float],
    as_json: bool,
    classes: Mapping[str, Mapping[str, float]] | None = None,
    **more: object,
) -> None:
    """`classes` has the same figures for each label. `more` are further keys, for JSON alone."""
    if as_json:
        finite = {name: x if math.isfinite(x) else None for name, x in metrics.items()}
        print(
            json.dumps(
                {**finite, **{key: x for key, x in {"classes": classes, **more}.items() if x}},
                ensure_ascii=False,
            )
        )
        return
    if metrics:
        print_table([[name, _figure(x)] for name, x in metrics.items()])
    if classes:
        rows = [[" ".join(label.split()), *map(_figure, each.values())] for label, each in classes.items()]
        print()
        print_table([["class", *next(iter(classes.values()))], *rows])


def _figure(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:.4f}"


def print_pretraining(summary: Mapping[str, Any]) -> None:
    """Each task's held-out scores, beside those of a guesser that knows only frequencies."""
    rows = [["held out", "steps", "loss", "baseline", "accuracy", "baseline", "labels"]]
    for name, task in summary["tasks"].items():
        baseline = baseline_of(task)[1]
        scores = (task["loss"], baseline, task["accuracy"], task["majority_accuracy"])
        rows.append([name, f"{task['steps']:,}", *(f"{x:.3f}" for x in scores), f"{task['labels']:,}"])
    print_table(rows)
