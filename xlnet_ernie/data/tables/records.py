"""JSON as a table: a record per row, or the column-wise shapes that pandas and `datasets` write."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from xlnet_ernie.data.decoding import TextFile
from xlnet_ernie.data.json_records import is_one_list, read_json_records
from xlnet_ernie.data.tables.names import SPLITS, is_known
from xlnet_ernie.data.tables.table import MAX_COLUMNS, LeftOut, Row, Table, cell_text
from xlnet_ernie.errors import FileError

Reshape = Callable[[Any], list[Any]]  # from one JSON record to the flat rows that it holds

_NESTED_ROWS = ("data", "paragraphs", "qas", "questions")


def read_json_table(file: TextFile, reshape: Reshape | None = None) -> Table:
    by_line, records = read_json_rows(file, reshape)
    table = Table(file.path, "JSON", [], by_line=by_line)
    if records and all(isinstance(value, list) for _, value in records):
        rows = [place._replace(cells=list(map(cell_text, cells)), values=cells) for place, cells in records]
        return replace(table, rows=rows)
    return with_keys_as_columns(table, records)


def read_json_rows(file: TextFile, reshape: Reshape | None) -> tuple[bool, list[tuple[Row, Any]]]:
    """Whether lines tell the rows apart, and each row's place and value."""
    records = list(read_json_records(file))
    by_line = len({line for line, _ in records}) == len(records)
    if len(records) == 1:
        whole = records[0][1]
        is_flat = isinstance(whole, dict) and (reshape is None or reshape(whole) == [whole])
        if inner := _unwrap(file, whole) if is_flat else []:
            records = [(1, value) for value in inner]
        by_line = is_flat and not inner
    if reshape:
        records = [(line, row) for line, value in records for row in reshape(value)]
    counted = is_one_list(file.head)
    return by_line, [
        (Row(line if by_line else n, [], place=n if counted else 0), value)
        for n, (line, value) in enumerate(records, 1)
    ]


def unnest(record: Any) -> list[Any]:
    """A row for each innermost record of a file like SQuAD's, with the keys of the records around it."""
    for key in _NESTED_ROWS if isinstance(record, dict) else ():
        inner = record.get(key)
        if isinstance(inner, list) and all(isinstance(item, dict) for item in inner):
            shared = {name: value for name, value in record.items() if name != key}
            return [row for item in inner for row in unnest(shared | item)]
    return [record]


def with_keys_as_columns(table: Table, records: list[tuple[Row, Any]]) -> Table:
    names: dict[str, None] = {}
    flat = []
    left_out = Counter(record.reason for _, record in records if isinstance(record, LeftOut))
    for place, record in records:
        if isinstance(record, LeftOut):
            continue
        if not isinstance(record, dict | str):
            raise table.error(place, 'must be a JSON object, like {"text": ..., "label": ...}')
        fields = _flatten(record) if isinstance(record, dict) else {"text": record}
        names.update(dict.fromkeys(fields))
        if len(names) > MAX_COLUMNS:
            raise table.error(place, f"brings more than the limit of {MAX_COLUMNS:,} different keys")
        flat.append((place, fields))
    rows = [
        place._replace(
            cells=[cell_text(fields.get(name)) for name in names],
            values=[fields.get(name) for name in names],
            absent=tuple(column for column, name in enumerate(names) if name not in fields),
        )
        for place, fields in flat
    ]
    lists = {name for _, fields in flat for name, value in fields.items() if isinstance(value, list)}
    nested = frozenset(column for column, name in enumerate(names) if name in lists)
    return replace(table, rows=rows, names=tuple(names), nested=nested, left_out=dict(left_out))


def _unwrap(file: TextFile, whole: dict[str, Any]) -> list[Any]:
    """The rows inside one object, or none if the object is itself a row."""
    values = list(whole.values())
    if isinstance(whole.get("columns"), list) and isinstance(whole.get("data"), list):
        return [whole["columns"], *whole["data"]]
    lists = [
        key
        for key, value in whole.items()
        if value and isinstance(value, list) and (type(value[0]) is dict or key.lower() in SPLITS)
    ]
    if any(isinstance(value, str) and is_known(key) for key, value in whole.items()) and "data" not in lists:
        return []
    if len(lists) > 1:
        problem = f"holds several lists of rows ({', '.join(lists[:10])}). Save each in a file of its own."
        raise FileError(file.path, problem)
    if lists:
        return whole[lists[0]]
    if values and all(isinstance(value, list) for value in values):
        if len(set(map(len, values))) > 1:
            raise FileError(file.path, "holds a list per column, and the lists differ in length")
        return [dict(zip(whole, cells, strict=True)) for cells in zip(*values, strict=True)]
    if values and all(isinstance(value, dict) for value in values):
        keys = dict.fromkeys(key for value in values for key in value)
        if not all(map(str.isdigit, keys)):
            return values  # keyed by id
        return [{name: column.get(key) for name, column in whole.items()} for key in keys]
    return []


def _flatten(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in record.items():
        fields |= _flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return fields
