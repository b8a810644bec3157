"""Lists and objects inside a cell, as JSON or as pandas prints them."""

import ast
import json
import re
import warnings
from typing import Any

_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_NUMPY_CALL = re.compile(rf"({_STRING})|array\(|,\s*dtype=[^)]{{1,20}}\)|(?<=\])\)")
_NUMPY_GAP = re.compile(rf"({_STRING}|\d+)(\s+(?=['\"\d-]))?")  # NumPy prints no commas


def parse_literal(cell: str) -> Any:
    """The list or object that a cell spells, or else the cell."""
    if cell[:1] + cell[-1:] not in ("[]", "{}"):
        return cell
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        plain = _NUMPY_CALL.sub(lambda match: match[1] or "", cell)
        plain = _NUMPY_GAP.sub(lambda match: match[1] + ("," if match[2] else ""), plain)
    try:
        with warnings.catch_warnings(action="ignore"):  # about backslashes
            return json.loads(json.dumps(ast.literal_eval(plain)))  # tuples become lists
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return cell
