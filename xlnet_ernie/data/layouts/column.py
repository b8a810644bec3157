"""A table in a corpus: a document for each cell in its column of texts."""

import logging
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from xlnet_ernie.data.column_finder import ColumnFinder
from xlnet_ernie.data.columns import Columns
from xlnet_ernie.data.layouts import Paragraph, Part, Title
from xlnet_ernie.data.tables import read_table
from xlnet_ernie.data.tables.headers import UnknownHeaderError
from xlnet_ernie.errors import FileError

log = logging.getLogger(__name__)


def read_column(path: Path, text: str | None, encoding: str | None) -> Iterator[Part]:
    columns = Columns(text=text)
    read = partial(read_table, path, labelled=False, names=columns.names, encoding=encoding)
    try:
        try:
            table = read()
        except UnknownHeaderError:
            table = read(header="none")  # a column's name among the texts does no harm, and none is lost
        column, _ = ColumnFinder(table, columns).texts(pair=False)
    except FileError as error:
        problem = error.problem.replace(", and --text-pair for a pair", "")
        problem = problem.replace("the model reads one text, which could be", "the text could be in")
        if "--sheet" in problem:
            problem = "has several sheets. For a corpus, save the one with the texts in a file of its own."
        raise FileError(error.path, problem, error.line) from None
    # As in SQuAD's files, where the only plain column holds the titles.
    for nested in table.nested if text is None else table.nested & {column}:
        values = (table.value(row, nested) for row in table.rows if row.cell(nested))
        if any(
            isinstance(item, list | dict) for value in values if isinstance(value, list) for item in value
        ):
            advice = "Name a column of plain texts with --text, or save the texts as JSON Lines."
            raise FileError(path, f"has further records inside {table.describe(nested)}. {advice}")
    for row in table.rows:
        yield Title()
        lines = map(str.strip, table.verbatim(row, column).split("\n"))
        yield from map(Paragraph, filter(None, lines))
    log.info("%s: %s rows; text from %s", path, f"{len(table.rows):,}", table.describe(column))
