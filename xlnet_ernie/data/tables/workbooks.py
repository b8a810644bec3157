"""Excel workbooks. A row's line is its number in the sheet."""

import logging
import warnings
import zipfile
from pathlib import Path

from xlnet_ernie.data.tables.table import Row, Table, cell_text
from xlnet_ernie.errors import FileError

log = logging.getLogger(__name__)

MAX_UNPACKED_BYTES = 1_000_000_000


def is_workbook(path: Path) -> bool:
    try:
        if not path.is_file():  # a pipe can be read only once
            return False
        with path.open("rb") as file:
            magic = file.read(4)
    except OSError:
        return False  # the text reader says what is wrong
    if magic == b"\xd0\xcf\x11\xe0":
        raise FileError(path, "is an old or password-protected Office file. Save it as .xlsx or CSV.")
    if magic in (b"PAR1", b"\xff" * 4) or (magic == b"ARRO" and path.suffix in (".arrow", ".feather")):
        raise FileError(path, "is a Parquet or Arrow file. Save it as JSON Lines, as `to_json` does.")
    return magic == b"PK\x03\x04"


def read_workbook(path: Path) -> Table:
    try:
        sheets = _read_sheets(path)
    except FileError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        problem = (
            "is a zip archive, but not a readable .xlsx workbook. Unpack it, or save it as .xlsx or CSV."
        )
        raise FileError(path, problem) from error
    name = max(sheets, key=lambda name: len(sheets[name]), default="")
    if len(sheets) > 1:
        others = ", ".join(repr(other) for other in sheets if other != name)
        log.warning("%s: reading the longest sheet, %r, and not %s", path, name, others)
    rows = sheets.get(name, [])
    width = max((len(row.cells) for row in rows), default=0)
    rows = [Row(row.line, row.cells + [""] * (width - len(row.cells))) for row in rows]
    return Table(path, f"workbook, sheet {name!r}", rows)


def _read_sheets(path: Path) -> dict[str, list[Row]]:
    from openpyxl import load_workbook  # slow to import
    from openpyxl.utils.escape import unescape

    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise FileError(path, f"unpacks to more than the limit of {MAX_UNPACKED_BYTES:,} bytes")
    sheets: dict[str, list[Row]] = {}
    with (
        path.open("rb") as file,
        warnings.catch_warnings(action="ignore"),
    ):  # about styles, which we don't read
        for sheet in load_workbook(file, read_only=True, data_only=True).worksheets:
            if sheet.sheet_state != "visible":
                continue
            sheet.reset_dimensions()  # some writers state a wrong size, which would cut rows off
            for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
                cells = [unescape(cell_text(value)).replace("\r\n", "\n").strip() for value in values]
                while cells and not cells[-1]:
                    cells.pop()
                if cells:
                    sheets.setdefault(sheet.title, []).append(Row(line, cells))
    return sheets
