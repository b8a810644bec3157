"""CSV for a person to open in a spreadsheet."""

import csv
import io
import json
from collections.abc import Iterable
from typing import Any

from xlnet_ernie.data.tables.formulas import defused

BOM = "\ufeff"  # without it, Excel reads the file in the system's code page


def csv_lines(rows: Iterable[Iterable[Any]]) -> str:
    """Every text is quoted, so that no semicolon or tab in it starts a cell. Lists are JSON."""
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _cell(value: Any) -> str | float:
    if isinstance(value, bool | list | tuple | dict):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, int | float):
        return value
    return "" if value is None else defused(value)
