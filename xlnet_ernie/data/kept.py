"""`--keep`: cells of the user's table that travel with each row to its answer."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from xlnet_ernie.data.column_finder import TableColumns
from xlnet_ernie.data.columns import AUTO, Columns
from xlnet_ernie.data.tables.table import Table
from xlnet_ernie.errors import FileError

KEPT = "kept cells"  # in a row, the key of its kept values by name


@dataclass(frozen=True)
class Keeping(Columns):
    """Choices that also take the `keep` columns out of the table as it is read: a pipe is read only once."""

    keep: tuple[str, ...] = ()
    _headers: list[str] = field(default_factory=list, compare=False)
    _cells: list[tuple[int, list[Any]]] = field(default_factory=list, compare=False)  # with the row's number

    @property
    def names(self) -> list[str]:
        return super().names + [name for name in self.keep if not name.strip().isdecimal()]

    def on_read(self, table: Table) -> None:
        found = TableColumns(table, AUTO)
        places = list(dict.fromkeys(found.index_of(choice, "--keep") for choice in self.keep))
        self._headers.clear()
        for place in places:
            name = (table.names[place] if table.names else "") or f"column_{place + 1}"
            while name in self._headers:
                name += f"_{place + 1}"
            self._headers.append(name)
        self._cells[:] = [(row.number, [row.original(place) for place in places]) for row in table.rows]

    def beside(self, rows: Sequence[Mapping[str, Any]], path: Path) -> Iterator[dict[str, Any]]:
        """The `rows` that were read with these choices, each with its cells under `KEPT`."""
        by_number = dict(self._cells)
        if len(by_number) == len(self._cells) and all(row.get("row") in by_number for row in rows):
            cells = (by_number[row["row"]] for row in rows)
        elif len(self._cells) == len(rows):  # questions that share a line of JSON
            cells = (values for _, values in self._cells)
        else:
            raise FileError(path, "--keep does not apply, since this task's rows are not those of a table")
        for row, values in zip(rows, cells, strict=True):
            yield {**row, KEPT: dict(zip(self._headers, values, strict=True))}
