"""JSON and JSON Lines as numbered records, told apart by their content."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from xlnet_ernie.data.decoding import TextFile
from xlnet_ernie.data.rejects import reject
from xlnet_ernie.errors import FileError

MAX_NESTING = 32
MAX_JSON_CHARS = 1_000_000_000  # for one JSON value, which is held whole; JSON Lines has no limit

_START = re.compile(r'\s*(\{\s*("(\\.|[^"\\\n])*"\s*:|\}\s*(\n|\Z))|\[\s*(\{\s*["}]|\[\s*["\[\d]|\]\s*\Z))')
_LIST_OF_SCALARS = re.compile(r'\s*\[\s*("(\\.|[^"\\\n])*"\s*(,|\]\s*(\n|\Z))|\d+\s*,\s*")')
_SPACE = re.compile(r"\s*(?:(?<![^\n])(?://|#).*\s*)*")  # and lines that are comments
_SURROGATE = re.compile("[\ud800-\udfff]")
_DECODER = json.JSONDecoder(strict=False)  # a raw tab inside a string is plain enough


def looks_like_json(head: str) -> bool:
    start = _skip_space(head, 0)
    return bool(_START.match(head, start) or _LIST_OF_SCALARS.match(head, start))


def is_one_list(head: str) -> bool:
    return head.startswith("[", _skip_space(head, 0)) and not has_a_record_per_line(head)


def check_not_python(file: TextFile) -> None:
    """Records written with `print` or `str` look like JSON, and would pass for comma-separated text."""
    if re.match(r"\s*(\[\s*)?\{\s*'[^'\n]*'\s*:", file.head):
        raise FileError(file.path, "holds Python dictionaries, not JSON. Write it with json.dumps.")


def read_json_records(file: TextFile) -> Iterator[tuple[int, Any]]:
    """Each record with its line: the lines of JSON Lines, the items of one list, or values in a row."""
    if has_a_record_per_line(file.head):
        for number, line in enumerate(file.lines(), 1):
            if _skip_space(line, 0) < len(line):
                try:
                    yield number, parse_json(line, file.path, number)
                except FileError as error:
                    reject(error)
    else:
        yield from _read_whole(file.path, file.read(MAX_JSON_CHARS))


def parse_json(text: str, path: str | Path, line: int) -> Any:
    """The one JSON value on a line."""
    value, end = _parse_at(text, _skip_space(text, 0), path, line)
    if text[end:].strip():
        raise FileError(path, f"is not valid JSON: more follows the value at column {end + 1}", line)
    return value


def has_a_record_per_line(head: str) -> bool:
    first, _, rest = head[_skip_space(head, 0) :].partition("\n")
    if rest := rest[_skip_space(rest, 0) :]:
        return first.rstrip()[-1] in "}]" and rest[0] == first[0]
    # Only one line is in sight. If it opens with a list or an object, or holds records as SQuAD's
    # does after its version, it may be a whole data set.
    opens_flat = re.match(r'\{\s*"[^"]*"\s*:\s*[^\s\[{]', first)
    return bool(opens_flat) and not re.search(r'"\s*:\s*\[\s*\{', first)


def _read_whole(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    start, counted, line = _skip_space(text, 0), 0, 1
    in_list = text.startswith("[", start)
    start = _skip_space(text, start + in_list)
    while start < len(text) and not (in_list and text[start] == "]"):
        line, counted = line + text.count("\n", counted, start), start
        value, end = _parse_at(text, start, path, line)
        yield line, value
        start = _skip_space(text, end)
        if text.startswith(",", start):
            start = _skip_space(text, start + 1)
    if in_list and text[start:].strip() != "]":
        problem = "more follows the list" if start < len(text) else "the list is never closed"
        raise FileError(path, f"is not valid JSON: {problem}", line + text.count("\n", counted, start))


def _parse_at(text: str, start: int, path: str | Path, line: int) -> tuple[Any, int]:
    try:
        value, end = _DECODER.raw_decode(text, start)
        return _checked(value, 1), end
    except json.JSONDecodeError as error:
        problem = f"is not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}"
        raise FileError(path, problem, line + text.count("\n", start, error.pos)) from None
    except RecursionError:
        raise FileError(path, f"is nested deeper than the limit of {MAX_NESTING} levels", line) from None
    except ValueError:
        raise FileError(path, "holds a number with too many digits", line) from None


def _checked(value: Any, depth: int) -> Any:
    """Hold the nesting limit, and replace halves of emoji, which no encoding can write."""
    if isinstance(value, str):
        return value if value.isascii() else _SURROGATE.sub("\ufffd", value)
    if not isinstance(value, list | dict):
        return value
    if depth > MAX_NESTING:
        raise RecursionError
    if isinstance(value, list):
        return [_checked(item, depth + 1) for item in value]
    return {_checked(key, depth): _checked(item, depth + 1) for key, item in value.items()}


def _skip_space(text: str, start: int) -> int:
    match = _SPACE.match(text, start)
    return match.end() if match else start
