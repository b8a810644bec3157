"""The `suggest` command."""

import json
import logging
from pathlib import Path
from typing import Annotated

import typer

from xlnet_ernie.cli.options import CorpusEncoding, CorpusText, Model, OwnTasks
from xlnet_ernie.errors import FileError, UserError

log = logging.getLogger(__name__)


def suggest(
    model: Model,
    corpus: Annotated[
        list[str], typer.Argument(help="Unlabelled text: files, folders or globs, or tables with texts.")
    ],
    count: Annotated[int, typer.Option(min=1, max=5000, metavar="N", help="How many texts to pick.")] = 100,
    skip: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Rows that are labelled already. Can be repeated."),
    ] = None,
    text: CorpusText = None,
    encoding: CorpusEncoding = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Decides the sample of a large corpus.")] = 0,
    as_csv: Annotated[
        bool, typer.Option("--csv", help="Print CSV for a spreadsheet, with a column of labels to fill in.")
    ] = False,
    tasks: OwnTasks = None,
) -> None:
    """Print the texts to label next, the most useful first. MODEL need not be fine-tuned."""
    from xlnet_ernie.checkpoints.source import check_source
    from xlnet_ernie.data.corpora.pool import sample_texts
    from xlnet_ernie.finetuning.suggesting import POOL_TEXTS, suggest_texts

    check_source(model)
    labelled = [each for path in skip or () for each in _labelled_texts(path, text, encoding)]
    pool = sample_texts(corpus, POOL_TEXTS, seed=seed, text=text, encoding=encoding, without=labelled)
    if not pool.texts:
        raise UserError("every text of the corpus is in a file given to --skip, so none is left to label")
    counts = f"{pool.read:,} read, {pool.repeats:,} repeated, {pool.excluded:,} labelled already"
    log.info("Picking from %s texts (%s).", f"{len(pool.texts):,}", counts)
    if len(pool.texts) < count:
        log.warning("There are fewer than %s texts to pick from, so all are given.", f"{count:,}")

    from xlnet_ernie.data.tables.formulas import FIRST_COLUMN
    from xlnet_ernie.finetuning.model import load_model
    from xlnet_ernie.report.spreadsheet import BOM, csv_lines

    rows = suggest_texts(load_model(model, tasks=tasks or ()), pool.texts, count, labelled)
    if as_csv:
        numbered = ([number, *row.values()] for number, row in enumerate(rows, 1))
        print(BOM + csv_lines([[FIRST_COLUMN, *rows[0]], *numbered]), end="")
    else:
        print("\n".join(json.dumps(row, ensure_ascii=False) for row in rows))


def _labelled_texts(path: Path, text: str | None, encoding: str | None) -> list[str]:
    """`text` is the corpus's column. This file may have another layout, so a number is the last resort."""
    from xlnet_ernie.data.columns import Columns
    from xlnet_ernie.data.examples import read_examples

    def read(column: str | None) -> list[str]:
        columns = Columns(text=column, encoding=encoding)
        return [row.text for row in read_examples(path, columns, labelled=False, pair=False)]

    first, second = (None, text) if text and text.isdecimal() else (text, None)
    try:
        return read(first)
    except FileError:
        if text is None:
            raise
        return read(second)
