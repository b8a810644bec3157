"""Whether a file of a corpus holds prose, a table, or neither."""

import re
from pathlib import Path
from typing import Any, Literal

from xlnet_ernie.data.decoding import is_binary, open_text
from xlnet_ernie.data.json_records import check_not_python, looks_like_json, read_json_records
from xlnet_ernie.data.layouts.markdown import has_markdown_name
from xlnet_ernie.data.layouts.records import text_keys
from xlnet_ernie.data.tables.names import is_known

Kind = Literal["prose", "table", "other"]

_PROSE = {"", "txt", "text", "md", "markdown", "mdx", "rst", "raw", "tokens", "utf8", "en", "zh"}
_PROSE |= {"train", "dev", "valid", "test", "tok", "seg", "sents", "shuffled", "corpus"}
_JSON = {"json", "jsonl", "ndjson"}
_TABLES = {"csv", "tsv", "xlsx"}
_COMPRESSION = re.compile(r"\.(gz|bz2|xz)$")
_EXTENSION = re.compile(r"(?<=\.)[a-z][a-z0-9]{0,11}$")  # `part.001` has none
_WIKI_SHARD = re.compile(r"wiki_\d+\.bz2")
_MARKUP = re.compile(r"\s*(<!doctype\s|<(html|head|body|div)\b|<\?xml\s|\{\\rtf|%YAML\s|#!/)", re.IGNORECASE)


def find_kind(path: Path, text: str | None, encoding: str | None) -> Kind:
    """By its name, and then by its beginning. JSON is prose if its records have the text's key."""
    match = _EXTENSION.search(_COMPRESSION.sub("", path.name.lower()))
    extension = match[0] if match else ""
    if extension in _TABLES:
        return "table"
    if extension not in _PROSE | _JSON:
        return "other"
    if _WIKI_SHARD.fullmatch(path.name):  # a look inside would cost as much as reading it all
        return "prose"
    if is_binary(path, encoding):
        return "other"
    with open_text(path, encoding=encoding, on_encoding=None) as file:
        if has_markdown_name(path):
            return "prose"
        if looks_like_json(file.head):
            first = next((record for _, record in read_json_records(file)), "")
            return "prose" if _has_text(first, text) else "table"
        check_not_python(file)
        if extension in _JSON or _MARKUP.match(file.head):
            return "other"
        return "table" if _has_columns(file.head) else "prose"


def _has_text(record: Any, text: str | None) -> bool:
    if not isinstance(record, dict):
        return isinstance(record, str)
    keys = text_keys(text)
    return any(key.strip().lower() in keys and not isinstance(value, dict) for key, value in record.items())


def _has_columns(head: str) -> bool:
    """A table under another name has a header, or as many tabs in each line."""
    lines = [line.strip() for line in head.split("\n", 100)[:-1] if line.strip()]
    if len(lines) < 3:
        return False
    tabs = {line.count("\t") for line in lines}
    names = [name.strip('"') for name in re.split("[\t,;|]", lines[0])]
    is_header = len(names) > 1 and all(
        re.fullmatch(r"([\w.-]{1,30}( [\w.-]{1,30})?)?", name) for name in names
    )
    return (len(tabs) == 1 and tabs != {0}) or (is_header and any(map(is_known, names)))
