"""Any table format as rows of text. What the columns mean is left to each task's reader."""

from collections.abc import Callable, Collection, Container
from pathlib import Path

from xlnet_ernie.data.decoding import TextFile, open_text
from xlnet_ernie.data.json_records import check_not_python, looks_like_json
from xlnet_ernie.data.tables.delimited import read_delimited
from xlnet_ernie.data.tables.folders import read_folder, read_json_folder
from xlnet_ernie.data.tables.headers import split_header
from xlnet_ernie.data.tables.records import Reshape, read_json_table
from xlnet_ernie.data.tables.table import Row, Table
from xlnet_ernie.data.tables.workbooks import is_workbook, read_workbook
from xlnet_ernie.errors import FileError

__all__ = ["Row", "Table", "read_table"]


def read_table(
    path: Path,
    *,
    labelled: bool = True,
    has_columns: bool = True,
    names: Collection[str] = (),
    values: Container[str] = (),
    header: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    reshape: Reshape | None = None,
    own_format: Callable[[TextFile], Table | None] | None = None,
) -> Table:
    """Read a file or a folder, whole.

    Without `has_columns`, the file may be just a text per line. `names` are expected in the header, and
    `values` only below it. A task's reader may `reshape` JSON records, and have its `own_format`
    of text, which gives None for any other.
    """
    if path.is_dir():
        table = (
            read_json_folder(path, reshape, encoding) if reshape else read_folder(path, labelled, encoding)
        )
    elif is_workbook(path):
        table = read_workbook(path)
    else:
        with open_text(path, encoding=encoding) as file:
            check_not_python(file)
            if looks_like_json(file.head):
                table = read_json_table(file, reshape)
            elif own_format and (own := own_format(file)):
                table = own
            else:
                table = read_delimited(file, may_be_plain=not has_columns, values=values)
    if table.rows and table.names is None:
        table = split_header(table, names, values)
    if not table.rows:
        raise FileError(path, "has no rows of data")
    return table
