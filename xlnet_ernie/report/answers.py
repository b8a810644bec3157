"""What `predict` prints: each row's number, its kept cells and its outputs, as JSON lines or as CSV."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from xlnet_ernie.client.rows import json_line
from xlnet_ernie.data.kept import KEPT
from xlnet_ernie.data.tables.formulas import FIRST_COLUMN
from xlnet_ernie.data.tables.names import normal
from xlnet_ernie.data.tables.table import MAX_COLUMNS
from xlnet_ernie.report.spreadsheet import BOM, csv_lines

if TYPE_CHECKING:
    from xlnet_ernie.runtime.encoder import TextEncoder

log = logging.getLogger(__name__)

Row = Mapping[str, Any]
MOST_CLASS_COLUMNS = MAX_COLUMNS - 100  # a wider table could not be read back
_ENTITY = {"texts": "text", "labels": "label", "starts": "start", "ends": "end", "scores": "score"}
_LEADING = ("label", "labels", "entities", "answer", "confidence", "known", "familiarity", "top_labels")


class JsonAnswers:
    def __init__(self) -> None:
        self._names: dict[str, str] | None = None

    def text(self, rows: Sequence[Row], answers: Sequence[Row]) -> str:
        """For one batch. A row has its number as `row`, and any cells under `KEPT`."""
        if self._names is None:
            self._names = _free_names(rows[0].get(KEPT, {}), ["row", *answers[0]], str)
        return "".join(
            json_line({"row": row["row"], **_kept(row, self._names), **answer}) + "\n"
            for row, answer in zip(rows, answers, strict=True)
        )


class CsvAnswers:
    """With the model's `inputs` too, and under names that the task's reader knows, to be trained on later."""

    def __init__(self, inputs: Sequence[str], labels: Sequence[str]) -> None:
        self._inputs, self._labels = inputs, labels
        self._names: dict[str, str] | None = None

    def text(self, rows: Sequence[Row], answers: Sequence[Row]) -> str:
        """As `JsonAnswers.text`. The first batch brings the header."""
        cells = [_cells(row, answer, self._labels) for row, answer in zip(rows, answers, strict=True)]
        header = ""
        if self._names is None:
            self._inputs = [name for name in self._inputs if not _is_kept(name, rows)]
            taken = [FIRST_COLUMN, *self._inputs, *answers[0], *cells[0]]
            self._names = _free_names(rows[0].get(KEPT, {}), taken, normal)
            header = BOM + csv_lines([[FIRST_COLUMN, *self._names.values(), *self._inputs, *cells[0]]])
        return header + csv_lines(
            [row["row"], *_kept(row, self._names).values(), *(row[x] for x in self._inputs), *own.values()]
            for row, own in zip(rows, cells, strict=True)
        )


def writer_for(model: "TextEncoder", signature: str, as_csv: bool) -> JsonAnswers | CsvAnswers:
    about = model.description()
    labels = about.get("heads", {}).get(signature, about).get("labels", ())
    return CsvAnswers(model.signatures()[signature].inputs, labels) if as_csv else JsonAnswers()


def _cells(row: Row, answer: Row, labels: Sequence[str]) -> dict[str, Any]:
    """The outputs as columns. Those that only repeat the answer go, so that it is corrected in one place."""
    cells = dict(answer)
    if {"labels", "starts", "ends"} <= cells.keys():
        parts = {key: cells.pop(name) for name, key in _ENTITY.items() if name in cells}
        cells["entities"] = [dict(zip(parts, x, strict=True)) for x in zip(*parts.values(), strict=True)]
        cells.pop("count", None)
    if {"labels", "selected"} <= cells.keys():
        cells = {name: value for name, value in cells.items() if name not in ("label", "selected", "count")}
    if "choice" in cells and "choices" in row:
        cells["label"] = row["choices"][cells["choice"]] if cells["choice"] >= 0 else ""
    if "top_labels" in cells:
        cells["top_labels"] = "; ".join(cells["top_labels"])
    cells = {name: cells[name] for name in _LEADING if name in cells} | cells
    if 0 < len(labels) <= MOST_CLASS_COLUMNS and _length(cells.get("probabilities")) == len(labels):
        cells.pop("top_probabilities", None)
        cells |= {f"probability_{x}": p for x, p in zip(labels, cells.pop("probabilities"), strict=True)}
    if _length(cells.get("embedding")):
        cells |= {f"embedding_{place}": x for place, x in enumerate(cells.pop("embedding"), 1)}
    return cells


def _length(value: Any) -> int:
    return len(value) if isinstance(value, list) else 0


def _is_kept(name: str, rows: Sequence[Row]) -> bool:
    """Whether a kept column is this input, and has its name."""
    return any(
        all(_plain(row[KEPT][kept]) == _plain(row[name]) for row in rows)
        for kept in rows[0].get(KEPT, ())
        if normal(kept) == normal(name)
    )


def _plain(value: Any) -> Any:
    return value.strip() if isinstance(value, str) else value


def _kept(row: Row, names: Mapping[str, str]) -> dict[str, Any]:
    return {shown: row[KEPT][name] for name, shown in names.items()}


def _free_names(kept: Collection[str], taken: Sequence[str], key: Callable[[str], str]) -> dict[str, str]:
    """A name for each kept column that is not `taken`. Two names are the same if they have one `key`."""
    names, used = {name: name for name in kept}, set(map(key, taken))
    for name in kept:
        if key(name) in used:
            others = used | set(map(key, names.values()))
            while key(names[name]) in others:
                names[name] = f"input_{names[name]}"
            log.info("The column %r is kept as %r, since the answers use that name.", name, names[name])
    return names
