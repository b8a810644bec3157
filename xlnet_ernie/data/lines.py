"""Standard input for `predict` and `query`: per line, a text or a JSON object of inputs."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, BinaryIO

from xlnet_ernie.data.decoding import BAD_MARK, CHUNK_BYTES, LINE_TOO_LONG, MAX_LINE_CHARS, Decoder, announce
from xlnet_ernie.data.json_records import parse_json
from xlnet_ernie.data.kept import KEPT
from xlnet_ernie.data.tables.records import flat_fields
from xlnet_ernie.errors import FileError, suggest

SOURCE = "standard input"
_OBJECT = re.compile(r'\s*\{\s*("(\\.|[^"\\])*"\s*:|\}\s*$)')


def read_input_lines(
    stream: BinaryIO,
    names: Sequence[str],
    lists: Collection[str] = (),
    encoding: str | None = None,
    keep: Sequence[str] = (),
) -> Iterator[dict[str, Any]]:
    """A row for each line as it arrives, blank lines included, with exactly the keys in `names`.

    Those in `lists` hold a list of texts. Other keys of a JSON object, such as an id or a label, are ignored,
    except that those to `keep` come under `KEPT`. The first line that is not blank must have them all.
    """
    checked = False
    decoder = Decoder(SOURCE, encoding, announce)
    for number, line in enumerate(_read_lines(stream, decoder), 1):
        line = line.rstrip("\r\n").lstrip("\ufeff")
        if len(line) > MAX_LINE_CHARS:
            raise FileError(SOURCE, LINE_TOO_LONG, number)
        if BAD_MARK in line:
            raise decoder.misfit(number)
        if (record := _record(line, names, number)) is not None:
            row = _inputs(dict(record), names, lists, number)
        elif len(names) == 1 or not line.strip():
            row = record = {name: [] if name in lists else line for name in names}
        else:
            raise FileError(
                SOURCE, f"the model has several inputs. Write each line as {_form(names, lists)}", number
            )
        if keep:
            fields = flat_fields(record) | record
            if not checked and line.strip():
                _check_keys(fields, keep, number)
                checked = True
            row = row | {KEPT: {name: fields.get(name) for name in keep}}
        yield row


def _check_keys(fields: dict[str, Any], keep: Sequence[str], number: int) -> None:
    for name in keep:
        if name not in fields:
            problem = f"has no key {name!r} for --keep, which here names keys of JSON objects."
            raise FileError(SOURCE, f"{problem} {suggest(name, fields)}", number)


def _record(line: str, names: Sequence[str], number: int) -> dict[str, Any] | None:
    """The object that a whole line is. Any other line is a text, unless it is a broken object of inputs."""
    if not _OBJECT.match(line):
        return None
    try:
        record: dict[str, Any] = parse_json(line, SOURCE, number)
    except FileError:
        if len(names) > 1 or (f'"{names[0]}"' in re.findall(r'("\w+")\s*:', line) and not _quotes_json(line)):
            raise
        return None
    return record


def _quotes_json(line: str) -> bool:
    """Whether words follow a sound object, and not more JSON."""
    try:
        _, end = json.JSONDecoder(strict=False).raw_decode(line := line.strip())
    except (ValueError, RecursionError):
        return False
    return bool(re.match(r'[^\w{"]*\w', line[end:]))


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


def _read_lines(stream: BinaryIO, decoder: Decoder) -> Iterator[str]:
    """Line by line, without waiting for more, so that a person or a program can hold a dialogue."""
    read = getattr(stream, "read1", stream.read)
    rest = ""
    for text in decoder.decode(iter(lambda: read(CHUNK_BYTES), b""), look_ahead=False):
        *lines, rest = (rest + text).split("\n")
        yield from lines
        if len(rest) > MAX_LINE_CHARS + 1:
            break
    if rest:
        yield rest
