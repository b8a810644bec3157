"""Columns found by name, for the tasks whose rows have more parts than texts and a label."""

from collections.abc import Sequence
from typing import Any

from xlnet_ernie.data.columns import Columns, TableColumns
from xlnet_ernie.data.tables import Table
from xlnet_ernie.data.tables.column import Column
from xlnet_ernie.data.tables.names import is_identifier, normal


class Fields(TableColumns):
    """Hands out each column once. `text`, `pair` and `label` are the user's choices."""

    def __init__(self, table: Table, columns: Columns) -> None:
        super().__init__(table, columns)
        self.text, self.pair, self.label = (
            column.index if column else None for column in (self._text, self._pair, self._label)
        )
        self.unused = [c for c in self._all if c.index not in (self.text, self.pair, self.label)]

    @property
    def free(self) -> list[Column]:
        """The unused columns that hold something, other than ids."""
        return [column for column in self.unused if column.values and not is_identifier(column.name)]

    def take(self, column: Column) -> int:
        self.unused.remove(column)
        return column.index

    def named(self, names: Sequence[str], chosen: int | None = None) -> int | None:
        """The user's choice, or else the column with the earliest of `names`."""
        if chosen is not None:
            return chosen
        found = (column for name in names for column in self.unused if normal(column.name) == name)
        column = next(found, None)
        return self.take(column) if column else None

    def only(self, candidates: Sequence[Column], role: str, flag: str) -> int:
        if not candidates:
            raise self.error(f"has no column for the {role}", f"If it does, name it with {flag}.")
        if len(candidates) > 1:
            raise self.error(f"the {role} could be in", f"Choose with {flag}.", candidates)
        return self.take(candidates[0])


def pick(record: dict[str, Any], names: Sequence[str]) -> Any:
    """The value under the earliest of `names`, however the key is capitalised or punctuated."""
    values = {normal(key): value for key, value in record.items()}
    return next((values[name] for name in names if name in values), None)
