"""The list of table formats, and `read_table`, which tries them in turn.

To add a format, write a function that gives a `Table`, or None for a file that is something else, and put it
in `PATH_FORMATS` or `TEXT_FORMATS`. What the columns mean is left to each task's reader.
"""

from collections.abc import Callable, Container, Sequence
from pathlib import Path
from typing import Any

from xlnet_ernie.data.columns import AUTO, Columns
from xlnet_ernie.data.decoding import TextFile, open_text
from xlnet_ernie.data.tables.columnar import read_columnar
from xlnet_ernie.data.tables.delimited import read_delimited
from xlnet_ernie.data.tables.folders import read_folder
from xlnet_ernie.data.tables.gold import only_gold
from xlnet_ernie.data.tables.headers import split_header
from xlnet_ernie.data.tables.records import read_json_table
from xlnet_ernie.data.tables.table import Hints, Table, forget_cells
from xlnet_ernie.data.tables.workbooks import is_workbook, read_workbook
from xlnet_ernie.errors import FileError
from xlnet_ernie.files import as_path

TextFormat = Callable[[TextFile, Hints], Table | None]

# Tried first, on the path: binary files and folders.
PATH_FORMATS: list[Callable[[Path, Hints], Table | None]] = [read_workbook, read_columnar, read_folder]
# Tried on decoded text, which each tells by `file.head`. What none of them takes is CSV, TSV or plain lines.
TEXT_FORMATS: list[TextFormat] = [read_json_table]
# A corpus is prose unless it shows otherwise. There, these names are enough to make a file a table.
TABLE_EXTENSIONS = {"csv", "tsv", "xlsx"}


def read_table(
    path: str | Path,
    columns: Columns = AUTO,
    *,
    labelled: bool = True,
    has_columns: bool = True,
    values: Container[str] = (),
    reshape: Callable[[Any], list[Any]] | None = None,
    own_formats: Sequence[TextFormat] = (),
    of_corpus: bool = False,
) -> Table:
    """Read a file or a folder, whole. `own_formats` are one task's alone; for the others see `Hints`."""
    path, hints = as_path(path), Hints(columns, labelled, has_columns, values, reshape)
    if columns.sheet is not None and not is_workbook(path):
        raise FileError(path, "is not a workbook, so --sheet does not apply")
    table = _parse(path, hints, () if columns.has_header_row else own_formats)
    forget_cells()
    if table.rows and table.names is None:
        table = split_header(table, columns.names, values, columns.header, labelled, of_corpus)
    elif table.rows and columns.has_header_row:
        raise FileError(path, f"is {table.format}, so --header does not apply")
    if labelled:
        table = only_gold(table, columns.names, columns.unfinished)
    if not table.rows:
        counts = ", ".join(f"{count:,} {reason}" for reason, count in table.left_out.items())
        raise FileError(path, f"has no finished annotations ({counts})" if counts else "has no rows of data")
    columns.on_read(table)
    return table


def _parse(path: Path, hints: Hints, own_formats: Sequence[TextFormat]) -> Table:
    for read_path in PATH_FORMATS:
        if table := read_path(path, hints):
            return table
    with open_text(path, encoding=hints.columns.encoding) as file:
        for read_file in (*TEXT_FORMATS, *own_formats):
            if table := read_file(file, hints):
                return table
        return read_delimited(file, hints)
