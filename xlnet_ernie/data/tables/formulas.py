"""Keeping a spreadsheet from running a CSV cell as a formula, in a way that reading can undo."""

import re

FIRST_COLUMN = "row"  # of every table that we write, and so how one is known when it comes back

# An apostrophe that is already there gets another, so that taking one off always gives the text back.
_FORMULA = re.compile(r"'*[\t\r\n]|['\s]*[-=+@－＝＋＠]")
_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?", re.ASCII)


def defused(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def restored(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and defused(cell[1:]) == cell else cell
