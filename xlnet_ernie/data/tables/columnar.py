"""Parquet and Arrow, read a batch of rows at a time, with the class names that `datasets` keeps in them."""

import json
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from xlnet_ernie.data.tables.folders import refuse_several_splits
from xlnet_ernie.data.tables.gold import rows_of_task
from xlnet_ernie.data.tables.records import with_keys_as_columns
from xlnet_ernie.data.tables.table import Hints, Table, forget_cells
from xlnet_ernie.data.walking import walk, warn_of_skipped
from xlnet_ernie.errors import FileError

log = logging.getLogger(__name__)

FORMAT, SUFFIXES = "Parquet or Arrow", (".parquet", ".arrow")
ROWS_AT_ONCE, BUFFER_BYTES = 256, 1 << 20
_PARQUET, _ARROW_FILE, _ARROW_STREAM = b"PAR1\x15", b"ARROW1\0\0", b"\xff" * 4
_SHARD = re.compile(r"-\d{5}-of-(\d{5})\b")
_ABOUT_THE_ROWS = ("dataset_info.json", "dataset_dict.json", "state.json", "README.md", "_SUCCESS")
Record = dict[str, Any]


class _Opened(NamedTuple):
    schema: Any
    batches: Callable[[list[str]], Iterator[Any]]  # of those columns
    share_read: Callable[[int], float]  # of the file, after so many rows


def is_columnar(path: Path) -> bool:
    return _magic(path).startswith((_PARQUET, _ARROW_FILE, _ARROW_STREAM))


def text_columns(path: Path) -> list[str]:
    """The names of those that hold strings, or lists of them."""
    with _opened(path) as file:
        return [x.name for x in file.schema if re.fullmatch(r"(\w*list<\w+: )?\w*string\w*>?", str(x.type))]


def read_columnar_records(
    path: Path, only: Callable[[str], bool] | None = None, on_bytes: Callable[[int], None] | None = None
) -> Iterator[Record]:
    """Each row as JSON would have it, with all the columns or `only` some. `on_bytes` add up to the size."""
    size, rows, counted = path.stat().st_size, 0, 0
    with _opened(path) as file:
        features, wanted = _features(file.schema), [x for x in file.schema if only is None or only(x.name)]
        binary = [x.name for x in wanted if _is_binary(x.type)]
        if binary:
            log.warning(
                "%s: leaving out %s, which is binary and not text", path, ", ".join(map(repr, binary))
            )
        names = [x.name for x in wanted if x.name not in binary and not x.name.startswith("__index_level_")]
        for batch in file.batches(names):
            for start in range(0, len(batch), ROWS_AT_ONCE):
                columns = map(_values, batch.slice(start, ROWS_AT_ONCE).columns)
                for values in zip(*columns, strict=True):
                    yield _plain(dict(zip(names, values, strict=True)), features)
            rows += len(batch)
            if on_bytes:
                on_bytes((now := int(size * file.share_read(rows))) - counted)
                counted = now
    if on_bytes:
        on_bytes(size - counted)


def read_columnar(path: Path, hints: Hints) -> Table | None:
    """A file, or a folder of one split's shards."""
    if not (files := _shards(path) if path.is_dir() else [path] * is_columnar(path)):
        return None
    if files == [path] and (shard := _SHARD.search(path.name)) and int(shard[1]) > 1:
        log.warning(
            "%s is one of %d shards. To read all, name a folder that holds them.", path, int(shard[1])
        )
    reshape = hints.reshape or (lambda one: [one])
    records = (record for file in files for record in read_columnar_records(file))
    return _table(path, (row for record in records for row in rows_of_task(record, hints.labelled, reshape)))


def columnar_pieces(path: Path, rows: int) -> Iterator[Table]:
    """The file as tables of so many rows. They lack inner records, whose keys could differ between them."""
    with _opened(path) as file:
        flat = {x.name for x in file.schema if not str(x.type).startswith("struct")}
    records, first = read_columnar_records(path, flat.__contains__), 1
    while piece := list(islice(records, rows)):
        yield _table(path, piece, first)
        first += rows
        forget_cells()
    if first == 1:
        raise FileError(path, "has no rows of data")


def _table(path: Path, records: Iterable[Any], first: int = 1) -> Table:
    placed = ((number, 0, record) for number, record in enumerate(records, first))
    return with_keys_as_columns(Table(path, FORMAT, [], by_line=False), placed)


def _shards(folder: Path) -> Sequence[Path]:
    """`datasets` keeps what `map` made of the rows beside them, in files named `cache-`."""
    if not any(next(folder.rglob(f"*{suffix}"), None) for suffix in SUFFIXES):
        return []
    every = [x for x in walk(folder) if x.name not in _ABOUT_THE_ROWS and not x.name.startswith("cache-")]
    files = [x for x in every if x.suffix in SUFFIXES]
    if 2 * len(files) <= len(every):  # strays, as in a folder per class
        return []
    warn_of_skipped([x for x in every if x.suffix not in SUFFIXES], FORMAT)
    refuse_several_splits(folder, [x.relative_to(folder).parts[0] for x in files])
    if len(places := list(dict.fromkeys(x.parent for x in files))) > 1:  # A folder's name may be the label.
        raise FileError(folder, f"has {FORMAT} files in several folders. Name one, such as {places[0]}.")
    refuse_several_splits(places[0], [x.name for x in files])
    return files


def _magic(path: Path) -> bytes:
    try:
        if not path.is_file():  # a pipe can be read only once
            return b""
        with path.open("rb") as file:
            return file.read(len(_ARROW_FILE))
    except OSError:
        return b""  # the text reader says what is wrong


@contextmanager
def _opened(path: Path) -> Iterator[_Opened]:
    import pyarrow as pa  # slow to import
    import pyarrow.parquet as pq

    magic, size = _magic(path), path.stat().st_size
    try:
        with path.open("rb") as file:
            if not magic.startswith((_ARROW_FILE, _ARROW_STREAM)):
                parquet = pq.ParquetFile(file, buffer_size=BUFFER_BYTES, pre_buffer=False)
                yield _Opened(
                    parquet.schema_arrow,
                    lambda names: parquet.iter_batches(ROWS_AT_ONCE, columns=names, use_threads=False),
                    lambda rows: rows / parquet.metadata.num_rows,
                )
                return
            if magic == _ARROW_FILE:
                reader = pa.ipc.open_file(file)
                batches = map(reader.get_batch, range(reader.num_record_batches))
            else:
                batches = reader = pa.ipc.open_stream(file)
            yield _Opened(
                reader.schema, lambda names: (x.select(names) for x in batches), lambda _: file.tell() / size
            )
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise FileError(path, f"cannot be read as {FORMAT}, and may be cut short: {error}") from None


def _features(schema: Any) -> Any:
    try:
        return json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
    except (KeyError, TypeError, ValueError):
        return {}


def _is_binary(kind: Any) -> bool:
    """Such as an image or a sound, at any depth."""
    inner = [kind.field(at).type for at in range(kind.num_fields)]
    return any(map(_is_binary, inner)) if inner else "binary" in str(kind)


def _values(column: Any) -> list[Any]:
    """Python's times have no nanoseconds."""
    is_time = str(column.type).startswith(("timestamp", "time", "duration"))
    return list((column.cast("string") if is_time else column).to_pylist())


def _plain(value: Any, feature: Any) -> Any:
    """Of JSON's types, with each class's name for its number. `datasets` writes -1 for no label."""
    feature = feature[0] if isinstance(feature, list) and feature else feature
    feature = feature if isinstance(feature, dict) else {}
    if feature.get("_type") in ("Sequence", "List", "LargeList"):
        return _plain(value, feature.get("feature"))
    if isinstance(value, list | tuple):
        return [_plain(item, feature) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item, feature.get(key)) for key, item in value.items()}
    if feature.get("_type") == "ClassLabel" and type(value) is int:
        names = feature.get("names") or ()
        return None if value < 0 else names[value] if value < len(names) else value
    return value if isinstance(value, str | int | float | None) else str(value)
