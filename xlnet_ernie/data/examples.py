"""Examples for classification, of one text or a pair, from any table."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from xlnet_ernie.data.column_finder import ColumnFinder
from xlnet_ernie.data.columns import Columns
from xlnet_ernie.data.label_cells import LabelCells, MarkCells
from xlnet_ernie.data.labels import settle_spellings
from xlnet_ernie.data.reading import Reading, Roles, first
from xlnet_ernie.data.skipping import refuse_blank, without_skipped
from xlnet_ernie.data.stray_labels import refuse_stray_labels, refuse_total
from xlnet_ernie.data.tables import Row, Table, read_table
from xlnet_ernie.data.tables.prefixed import read_prefixed
from xlnet_ernie.errors import FileError
from xlnet_ernie.files import as_path

__all__ = ["Columns", "Example", "open_examples", "read_examples"]


@dataclass(frozen=True, slots=True)
class Example:
    text: str
    text_pair: str | None
    label: str | tuple[str, ...] | None  # in a multi-label file, a tuple in every row
    line: int  # where its row starts, from 1; in a folder, its place in the order
    row: int = field(default=0, compare=False)  # its number, as a spreadsheet or an editor shows it


def read_examples(
    path: str | Path,
    columns: Columns = Columns(),  # noqa: B008 (it is frozen)
    *,
    labelled: bool = True,
    pair: bool | None = None,
    known_labels: Sequence[str] | None = None,
    multi_label: bool | None = None,
    limit: int | None = None,
) -> list[Example]:
    """Every row of a table or a folder per class, in order, or the first `limit`.

    With `labelled=False`, labels are not needed and not read. `pair` says whether a trained model
    takes two texts, and `multi_label` whether it gives several labels; None leaves each to the file.
    A label outside `known_labels` is an error.
    """
    return open_examples(
        path,
        columns,
        labelled=labelled,
        pair=pair,
        known_labels=known_labels,
        multi_label=multi_label,
        limit=limit,
    ).announced()


def open_examples(
    path: str | Path,
    columns: Columns,
    *,
    labelled: bool = True,
    pair: bool | None = None,
    known_labels: Sequence[str] | None = None,
    multi_label: bool | None = None,
    limit: int | None = None,
) -> Reading[Example]:
    columns.refuse(path, "classify", "offsets")
    known = set(known_labels or ())
    table = table_of_texts(path, columns, labelled, pair, known)
    finder = ColumnFinder(table, columns, several_labels=True)
    marks = finder.class_marks(known) if labelled else []
    label = finder.class_label(known) if labelled and not marks else None
    text, text_pair = finder.texts(pair)
    roles: Roles = {"text": [text], "text_pair": [text_pair], "label": [*marks, label]}
    labels: Sequence[str | tuple[str, ...] | None] = [None] * len(first(table.rows, limit))
    if labelled:
        cells = MarkCells(table, marks, known) if label is None else LabelCells(table, label, columns)
        table = without_skipped(table, cells.written, columns)
        if label is not None and not {*known, *columns.keep_labels} & {table.rows[-1].cell(label)}:
            refuse_total(table, text, label)
        labels = _labels(table, cells, columns, known_labels, multi_label, limit)
    rows = first(table.rows, limit)
    if labelled and pair is None and text_pair is None:
        finder.refuse_second_text(text, rows, labels)
    examples = [
        Example(*texts, name, row.line, row.number)
        for row, texts, name in zip(rows, texts_of(table, rows, text, text_pair), labels, strict=True)
    ]
    return Reading(examples, table, roles, {"multi_label": True} if isinstance(labels[0], tuple) else {})


def table_of_texts(
    path: str | Path, columns: Columns, labelled: bool, pair: bool | None, known: Collection[str] = ()
) -> Table:
    has_columns = labelled or bool(pair) or any((columns.text, columns.text_pair, columns.label))
    prefixed = partial(read_prefixed, labelled=labelled, asked=str(columns.label) == "1", known=known)
    options: dict[str, Any] = {"labelled": labelled, "has_columns": has_columns, "names": columns.names}
    table = read_table(
        as_path(path),
        values=known,
        own_format=prefixed,
        sheet=columns.sheet,
        header=columns.header,
        encoding=columns.encoding,
        unfinished=columns.unfinished,
        **options,
    )
    return replace(table, names=("source", "label", "mark", "sentence")) if _is_cola(table) else table


def _is_cola(table: Table) -> bool:
    """GLUE's one file without a header. Its column of sources would pass for classes."""
    return not table.names and all(
        len(row.cells) == 4 and row.cells[1] in ("0", "1") and re.fullmatch(r"\W{0,3}", row.cells[2])
        for row in table.rows
    )


def texts_of(table: Table, rows: list[Row], text: int, pair: int | None) -> list[tuple[str, str | None]]:
    texts = [(table.text(row, text), None if pair is None else table.text(row, pair)) for row in rows]
    table.warn([row for row, found in zip(rows, texts, strict=True) if "" in found], "the text is empty")
    return texts


def _labels(
    table: Table,
    cells: LabelCells | MarkCells,
    columns: Columns,
    known: Sequence[str] | None,
    multi_label: bool | None,
    limit: int | None,
) -> list[str] | list[tuple[str, ...]]:
    if multi_label is False and columns.label_separator:
        raise FileError(table.path, "one label is needed for each row, so --label-separator does not apply")
    one = multi_label is False or columns.single_label
    rows = first(table.rows, limit)
    if columns.blank_labels != "none":
        refuse_blank(table, rows, cells.written, cells.what, "" if one else "having no class")
    # A limit must not change the kind of file, nor what a label means.
    labelled = [row for row in table.rows if columns.blank_labels == "none" or cells.written(row) is not None]
    every = cells.labels(labelled)
    lists = every[: len(rows)]
    for row, names in zip(rows, lists, strict=True):
        if one and len(set(names)) != 1:
            raise table.error(row, f"has {len(names)} labels, and one is needed for each row")
    written = [(row, label) for row, names in zip(rows, lists, strict=True) for label in names]
    spellings = settle_spellings(table, written, known, columns, can_skip=True)
    if known is None and isinstance(cells, LabelCells):
        counts = Counter(spellings.get(label, label) for names in every for label in names)
        found = {spellings[label]: row for row, label in reversed(written)}
        refuse_stray_labels(table, found, counts, columns, cells.listed)
    one_each = all(len(names) == 1 for names in every)
    if not multi_label and (one or (one_each and not cells.listed and not columns.label_separator)):
        return [spellings[names[0]] for names in lists]
    if multi_label is None and one_each and cells.listed:
        advice = "For a model that picks exactly one class, give --single-label."
        table.warn(rows[:1], f"each list has one label, and lists make a file multi-label. {advice}")
    return [tuple(dict.fromkeys(spellings[label] for label in names)) for names in lists]
