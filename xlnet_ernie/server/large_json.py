"""JSON that is too large to hand to the library whole: that would halt every thread, and fill the memory."""

import codecs
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from xlnet_ernie.server.limits import Limits
from xlnet_ernie.server.status import invalid

_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"', re.DOTALL)
_COLON = re.compile(rb"[ \t\r\n]{0,64}:")
BYTES_PER_CHARACTER = 12  # at the most: a pair of \u escapes
LONGEST_NUMBER = 400  # characters. The largest float64 has 309 digits.
PIECE_VALUES = 4096


def read_large(body: bytes | bytearray, limits: Limits) -> Any:
    """As `json.loads`, but values that are strings come as UTF-8. Nothing is built until it is counted."""
    if not (encoding := json.detect_encoding(body)).startswith("utf-8"):
        body = body.decode(encoding).encode()
    outline, strings = _without_strings(body, limits)
    if outline.count(b"[") + outline.count(b"{") > limits.parts:
        raise _too_many(limits.parts, "strings, lists and objects")
    if outline.count(b",") > limits.json_values:
        raise _too_many(limits.json_values, "values")

    def restore(pairs: list[tuple[str, Any]]) -> Any:
        if pairs and not pairs[0][0]:
            return strings[pairs[0][1]]
        return {strings[int(key)].decode(): value for key, value in pairs}

    def number(kind: type) -> Callable[[str], Any]:
        def read(digits: str) -> Any:
            if len(digits) > LONGEST_NUMBER:
                raise invalid(f"the body has a number of more than {LONGEST_NUMBER} characters")
            return kind(digits)

        return read

    try:  # The hooks are Python, so other threads get their turns.
        return json.loads(
            outline.decode("ascii"),
            object_pairs_hook=restore,
            parse_int=number(int),
            parse_float=number(float),
        )
    except json.JSONDecodeError as error:
        raise ValueError(error.msg) from None  # Its position is one in the outline.


def _without_strings(body: bytes | bytearray, limits: Limits) -> tuple[bytearray, list[bytes]]:
    """The body with "N" for a key and {"":N} for any other string, and the strings that N counts."""
    outline, view, strings = bytearray(), memoryview(body), list[bytes]()
    done = len(codecs.BOM_UTF8) if body.startswith(codecs.BOM_UTF8) else 0
    longest = BYTES_PER_CHARACTER * max(limits.text_characters, 1000) + 2
    while (start := body.find(b'"', done)) >= 0:
        if len(strings) == limits.parts:
            raise _too_many(limits.parts, "strings, lists and objects")
        if not (found := _STRING.match(body, start, start + longest)):
            if start + longest >= len(body):
                raise ValueError("Unterminated string")
            raise invalid(f"the body has a text over the limit of {limits.text_characters:,} characters")
        outline += view[done:start]
        done = found.end()
        outline += (b'"%d"' if _COLON.match(body, done) else b'{"":%d}') % len(strings)
        strings.append(json.loads(found[0].decode()).encode())
    outline += view[done:]
    return outline, strings


def _too_many(most: int, what: str) -> Exception:
    return invalid(f"the body has more than {most:,} {what}. Send fewer rows in a request.")


def in_pieces(value: Any, plain: Callable[[str, np.ndarray], np.ndarray], name: str = "") -> Iterator[str]:
    """The JSON of dictionaries, lists and arrays, a little at a time. `plain` takes an array and its key."""
    if isinstance(value, dict):
        yield "{"
        for number, (key, item) in enumerate(value.items()):
            yield f"{', ' if number else ''}{json.dumps(key, ensure_ascii=False)}: "
            yield from in_pieces(item, plain, key)
        yield "}"
    elif isinstance(value, np.ndarray) and value.size <= PIECE_VALUES:
        yield json.dumps(plain(name, value).tolist(), ensure_ascii=False)
    else:
        rows = PIECE_VALUES * len(value) // value.size if isinstance(value, np.ndarray) else 0
        yield "["
        for start in range(0, len(value), rows or 1):
            yield ", " if start else ""
            if rows:
                yield next(in_pieces(value[start : start + rows], plain, name))[1:-1]
            else:
                yield from in_pieces(value[start], plain, name)
        yield "]"
