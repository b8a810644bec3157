"""Grouping a stream of input rows into requests of bounded size."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from xlnet_ernie.errors import UserError

Row = Mapping[str, str]
MAX_CHARACTERS = 500_000


def batches(rows: Iterable[Row], max_rows: int) -> Iterator[list[Row]]:
    """A batch ends at `max_rows` or once it holds `MAX_CHARACTERS`. Rows before a bad one still come out."""
    batch: list[Row] = []
    characters = 0
    try:
        for row in rows:
            batch.append(row)
            characters += sum(map(len, row.values()))
            if len(batch) >= max_rows or characters >= MAX_CHARACTERS:
                yield batch
                batch, characters = [], 0
    except UserError:
        if batch:
            yield batch
        raise
    if batch:
        yield batch


def columns(batch: Sequence[Row]) -> dict[str, list[str]]:
    return {name: [row[name] for row in batch] for name in batch[0]}
