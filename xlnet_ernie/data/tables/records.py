"""JSON as a table: a record per row, or the column-wise shapes that pandas and `datasets` write."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

from xlnet_ernie.data.decoding import TextFile
from xlnet_ernie.data.json_records import (
    check_not_python,
    has_a_record_per_line,
    is_one_list,
    looks_like_json,
    read_json_records,
)
from xlnet_ernie.data.rejects import reject
from xlnet_ernie.data.tables.gold import LeftOut, rows_of_task
from xlnet_ernie.data.tables.names import SPLITS, is_known
from xlnet_ernie.data.tables.table import ABSENT, MAX_COLUMNS, Hints, Row, Table, row_of_values
from xlnet_ernie.errors import FileError

Placed = tuple[int, int, Any]  # a row's line, its place in a JSON list or else 0, and its value

_NESTED_ROWS = ("data", "paragraphs", "qas", "questions")


def read_json_table(file: TextFile, hints: Hints) -> Table | None:
    check_not_python(file)
    if not looks_like_json(file.head):
        return None
    by_line, rows = read_json_rows(file, hints)
    table = Table(file.path, "JSON", [], by_line=by_line)
    start = list(islice(rows, 1))
    if start and isinstance(start[0][2], list):
        start += rows
        if all(isinstance(value, list) for _, _, value in start):
            return replace(table, rows=[row_of_values(line, cells, place) for line, place, cells in start])
    return with_keys_as_columns(table, chain(start, rows))


def read_json_rows(file: TextFile, hints: Hints) -> tuple[bool, Iterator[Placed]]:
    """Whether lines tell the rows apart, and the rows. Those of JSON Lines are parsed as they are needed."""
    flatten = partial(rows_of_task, labelled=hints.labelled, reshape=hints.reshape or (lambda one: [one]))
    rest = read_json_records(file)
    records = list(islice(rest, 2 if has_a_record_per_line(file.head) else None))
    by_line = len({line for line, _ in records}) == len(records)
    if len(records) == 1:
        whole = records[0][1]
        is_flat = isinstance(whole, dict) and flatten(whole) == [whole]
        if inner := _unwrap(file, whole) if is_flat else []:
            records = [(1, value) for value in inner]
        by_line = is_flat and not inner
    rows = ((line, row) for line, value in chain(records, rest) for row in flatten(value))
    counted = is_one_list(file.head)
    return by_line, (
        (line if by_line else n, n if counted else 0, row) for n, (line, row) in enumerate(rows, 1)
    )


def unnest(record: Any) -> list[Any]:
    """A row for each innermost record of a file like SQuAD's, with the keys of the records around it."""
    for key in _NESTED_ROWS if isinstance(record, dict) else ():
        inner = record.get(key)
        if isinstance(inner, list) and all(isinstance(item, dict) for item in inner):
            shared = {name: value for name, value in record.items() if name != key}
            return [row for item in inner for row in unnest(shared | item)]
    return [record]


def with_keys_as_columns(table: Table, records: Iterable[Placed]) -> Table:
    names: dict[str, int] = {}
    rows, nested, left_out = [], set(), Counter[str]()
    for line, place, record in records:
        if isinstance(record, LeftOut):
            left_out[record.reason] += 1
            continue
        if not isinstance(record, dict | str):
            reject(table.error(Row(line, ()), 'must be a JSON object, like {"text": ..., "label": ...}'))
            continue
        fields = flat_fields(record) if isinstance(record, dict) else {"text": record}
        for name, value in fields.items():
            column = names.setdefault(name, len(names))
            if isinstance(value, list):
                nested.add(column)
        if len(names) > MAX_COLUMNS:
            raise table.error(Row(line, ()), f"brings more than the limit of {MAX_COLUMNS:,} different keys")
        rows.append(row_of_values(line, [fields.get(name, ABSENT) for name in names], place))
    for row in rows:
        row.cells += (ABSENT,) * (len(names) - len(row.cells))
    return replace(table, rows=rows, names=tuple(names), nested=frozenset(nested), left_out=dict(left_out))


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


def flat_fields(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """With the keys of inner objects under names such as `meta.id`."""
    fields: dict[str, Any] = {}
    for key, value in record.items():
        fields |= flat_fields(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return fields
