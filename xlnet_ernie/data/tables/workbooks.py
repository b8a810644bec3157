"""Excel workbooks. A row's line is its number in the sheet."""

import warnings
import zipfile
from pathlib import Path

from xlnet_ernie.data.tables.table import Hints, Row, Table, cell_text, row_of
from xlnet_ernie.errors import FileError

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
    return magic == b"PK\x03\x04"


def read_workbook(path: Path, hints: Hints) -> Table | None:
    if not is_workbook(path):
        return None
    try:
        sheets, visible = _read_sheets(path)
    except FileError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        problem = (
            "is a zip archive, but not a readable .xlsx workbook. Unpack it, or save it as .xlsx or CSV."
        )
        raise FileError(path, problem) from error
    name = _choose(path, sheets, visible, hints.columns.sheet)
    rows = sheets[name]
    width = max((len(row.cells) for row in rows), default=0)
    for row in rows:
        row.cells += ("",) * (width - len(row.cells))
    return Table(path, f"workbook, sheet {name!r}", rows)


def _choose(path: Path, sheets: dict[str, list[Row]], visible: list[str], choice: str | None) -> str:
    """By name, or by its number among the tabs. Unasked, the only visible sheet that holds anything."""
    filled = [name for name, rows in sheets.items() if rows]
    if not filled:
        raise FileError(path, "has no rows of data")
    if choice is None:
        found = [name for name in filled if name in visible]
        problem = "has several sheets" if found else "has nothing in a visible sheet"
    else:
        wanted = str(choice).strip().casefold()
        found = [name for name in sheets if name.strip().casefold() == wanted]
        found = found or [name for number, name in enumerate(visible, 1) if str(number) == wanted]
        problem = f"has nothing in the sheet {found[0]!r}" if found else f"has no sheet {choice!r}"
    if len(found) == 1 and found[0] in filled:
        return found[0]
    listed = " or ".join(repr(name) + " (hidden)" * (name not in visible) for name in filled[:20])
    raise FileError(path, f"{problem}. Choose with --sheet: {listed}.")


def _read_sheets(path: Path) -> tuple[dict[str, list[Row]], list[str]]:
    """Every sheet's rows, and the names of those that are not hidden."""
    from openpyxl import load_workbook  # slow to import
    from openpyxl.utils.escape import unescape

    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise FileError(path, f"unpacks to more than the limit of {MAX_UNPACKED_BYTES:,} bytes")
    sheets: dict[str, list[Row]] = {}
    visible = []
    # The warnings are about styles, which we don't read.
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        for sheet in load_workbook(file, read_only=True, data_only=True).worksheets:
            sheets[sheet.title] = []
            if sheet.sheet_state == "visible":
                visible.append(sheet.title)
            sheet.reset_dimensions()  # some writers state a wrong size, which would cut rows off
            for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
                texts = (value if isinstance(value, str) else cell_text(value) for value in values)
                cells = [unescape(text).replace("\r\n", "\n") for text in texts]
                while cells and not cells[-1].strip():
                    cells.pop()
                if cells:
                    sheets[sheet.title].append(row_of(line, cells))
    return sheets, visible
