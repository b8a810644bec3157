"""Standard input for `predict` and `query`: per line, a text or a JSON object of inputs."""

import codecs
import json
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from typing import Any, BinaryIO

from xlnet_ernie.data.decoding import LINE_TOO_LONG, MAX_LINE_CHARS
from xlnet_ernie.data.encodings import narrow_encoding, wide_encoding
from xlnet_ernie.data.json_records import parse_json
from xlnet_ernie.errors import FileError

SOURCE = "standard input"
_OBJECT = re.compile(r'\s*\{\s*("(\\.|[^"\\])*"\s*:|\}\s*$)')


def read_input_lines(
    stream: BinaryIO, names: Sequence[str], lists: Collection[str] = (), encoding: str | None = None
) -> Iterator[dict[str, Any]]:
    """A row for each line as it arrives, blank lines included, with exactly the keys in `names`.

    Those in `lists` hold a list of texts. Other keys of a JSON object, such as an id or a label, are ignored.
    """
    for number, line in enumerate(_decode(stream), 1):
        line = line.rstrip("\r\n").lstrip("\ufeff")
        if len(line) > MAX_LINE_CHARS:
            raise FileError(SOURCE, LINE_TOO_LONG, number)
        if _OBJECT.match(line):
            yield _inputs(parse_json(line, SOURCE, number), names, lists, number)
        elif len(names) == 1 or not line.strip():
            yield {name: [] if name in lists else line for name in names}
        else:
            raise FileError(
                SOURCE, f"the model has several inputs. Write each line as {_form(names, lists)}", number
            )


def _inputs(
    record: dict[str, Any], names: Sequence[str], lists: Collection[str], number: int
) -> dict[str, Any]:
    for name in names:
        if name not in record:
            raise FileError(SOURCE, f'has no "{name}". Write each line as {_form(names, lists)}', number)
        if name in lists:
            items = record[name]
            if not isinstance(items, list) or any(isinstance(item, list | dict | None) for item in items):
                raise FileError(SOURCE, f'"{name}" must be a list of strings', number)
            record[name] = list(map(str, items))
        elif not isinstance(record[name], str):
            raise FileError(SOURCE, f'"{name}" must be a string', number)
    if record.get("text_pair") and "text_pair" not in names:
        raise FileError(SOURCE, 'has a "text_pair", and the model reads one text', number)
    return {name: record[name] for name in names}


def _form(names: Sequence[str], lists: Collection[str]) -> str:
    return json.dumps({name: ["...", "..."] if name in lists else "..." for name in names})


def _decode(stream: BinaryIO) -> Iterator[str]:
    """Line by line, without waiting for more, so that a person or a program can hold a dialogue."""
    lines = iter(lambda: stream.readline(4 * MAX_LINE_CHARS + 4), b"")  # a character is 4 bytes at most
    first = next(lines, b"")
    if not first:
        return
    if wide := wide_encoding(first):
        yield from _decode_wide(chain([first], lines), wide)
        return
    for number, line in enumerate(chain([first], lines), 1):
        try:
            yield line.decode("utf-8")
        except UnicodeDecodeError:
            try:
                yield line.decode(narrow_encoding(line) or "utf-8")
            except UnicodeDecodeError:
                raise FileError(SOURCE, "is not readable text. Send it as UTF-8.", number) from None


def _decode_wide(pieces: Iterator[bytes], encoding: str) -> Iterator[str]:
    """In UTF-16, as PowerShell writes it, the byte of a line feed may be half of any character."""
    rest = ""
    for text in codecs.iterdecode(pieces, encoding, "replace"):
        *lines, rest = (rest + text).split("\n")
        yield from lines
        if len(rest) > MAX_LINE_CHARS:
            break
    if rest:
        yield rest
