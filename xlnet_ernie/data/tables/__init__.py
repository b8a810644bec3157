"""Any table format as rows of text. What the columns mean is left to each task's reader."""

from collections.abc import Callable, Collection, Container
from functools import partial
from pathlib import Path

from xlnet_ernie.data.decoding import TextFile, open_text
from xlnet_ernie.data.json_records import check_not_python, looks_like_json
from xlnet_ernie.data.tables.delimited import read_delimited
from xlnet_ernie.data.tables.folders import read_folder, read_json_folder
from xlnet_ernie.data.tables.gold import only_gold
from xlnet_ernie.data.tables.headers import split_header
from xlnet_ernie.data.tables.label_studio import rows_of_task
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
    unfinished: str | None = None,
    reshape: Reshape | None = None,
    own_format: Callable[[TextFile], Table | None] | None = None,
) -> Table:
    """Read a file or a folder, whole.

    Without `has_columns`, the file may be just a text per line. `names` are expected in the header, and
    `values` only below it. A task's reader may `reshape` JSON records, and have its `own_format`
    of text, which gives None for any other. If `labelled`, rows that a tool marks as not gold are left out.
    """
    flatten = partial(rows_of_task, labelled=labelled, reshape=reshape or (lambda record: [record]))
    numbered = str(header or "none").strip().lower() != "none"
    if is_workbook(path):
        table = read_workbook(path, sheet)
    elif sheet is not None:
        raise FileError(path, "is not a workbook, so --sheet does not apply")
    elif path.is_dir():
        table = (
            read_json_folder(path, flatten, encoding) if reshape else read_folder(path, labelled, encoding)
        )
    else:
        with open_text(path, encoding=encoding) as file:
            check_not_python(file)
            if looks_like_json(file.head):
                table = read_json_table(file, flatten)
            elif own_format and not numbered and (own := own_format(file)):
                table = own
            else:
                table = read_delimited(file, may_be_plain=not (has_columns or numbered), values=values)
    if table.rows and table.names is None:
        table = split_header(table, names, values, header, labelled)
    elif table.rows and numbered:
        raise FileError(path, f"is {table.format}, so --header does not apply")
    if labelled:
        table = only_gold(table, names, unfinished)
    if not table.rows:
        counts = ", ".join(f"{count:,} {reason}" for reason, count in table.left_out.items())
        raise FileError(path, f"has no finished annotations ({counts})" if counts else "has no rows of data")
    return table
