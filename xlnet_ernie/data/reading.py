"""What every task's reader hands back: the rows, and how they were found."""

import logging
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from xlnet_ernie.data.tables import Table
from xlnet_ernie.errors import UserError

log = logging.getLogger(__name__)

T = TypeVar("T")
Roles = dict[str, list[int | None]]  # the columns, from 0, that each part of a row came from


@dataclass(frozen=True)
class Reading(Generic[T]):
    rows: list[T]
    table: Table
    roles: Roles
    notes: dict[str, str | int] = field(default_factory=dict)  # what else was found, such as the tag scheme

    @property
    def columns(self) -> dict[str, str]:
        described = {
            role: ", ".join(self.table.describe(column) for column in columns if column is not None)
            for role, columns in self.roles.items()
        }
        return {role: names for role, names in described.items() if names}

    @property
    def left_out(self) -> str:
        """The rows of the file that are not among `rows`, counted by reason."""
        return ", ".join(f"{count:,} {reason}" for reason, count in self.table.left_out.items())

    def announced(self) -> list[T]:
        """The rows, after a line on standard error that says where they came from."""
        roles = ", ".join(f"{role} from {names}" for role, names in self.columns.items())
        kind = ", multi-label" if self.notes.get("multi_label") else ""
        left_out = f"; left out: {self.left_out}" if self.left_out else ""
        log.info("%s: %s rows%s; %s%s", self.table.path, f"{len(self.rows):,}", kind, roles, left_out)
        return self.rows


def first(rows: list[T], limit: int | None) -> list[T]:
    if limit is not None and limit < 1:
        raise UserError(f"The limit must be at least 1, not {limit}.")
    return rows[:limit]
