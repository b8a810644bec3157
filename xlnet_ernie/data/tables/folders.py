"""A folder per class with a file per text, or a folder of JSON files."""

import logging
import re
from collections.abc import Iterable
from itertools import chain, zip_longest
from pathlib import Path

from xlnet_ernie.data.decoding import MAX_LINE_CHARS, announced_together, open_text
from xlnet_ernie.data.json_records import looks_like_json
from xlnet_ernie.data.tables.names import SPLITS
from xlnet_ernie.data.tables.records import Placed, read_json_rows, with_keys_as_columns
from xlnet_ernie.data.tables.table import Hints, Row, Table
from xlnet_ernie.data.walking import is_output, walk, without_binaries
from xlnet_ernie.errors import FileError

log = logging.getLogger(__name__)

UNLABELLED = {"unsup", "unlabeled", "unlabelled"}
TABLE_SUFFIXES = {".tsv", ".csv", ".json", ".jsonl", ".xlsx"}


def read_folder(folder: Path, hints: Hints) -> Table | None:
    if not folder.is_dir():
        return None
    if is_output(folder):
        raise FileError(folder, "is a model or another result, and not data")
    files = without_binaries(list(walk(folder)), hints.columns.encoding)
    if hints.reshape:  # the task's rows have more parts than a text and a class
        return _read_json_files(folder, files, hints)
    return _read_classes(folder, files, hints.labelled, hints.columns.encoding)


def refuse_several_splits(folder: Path, names: Iterable[str]) -> None:
    """`names` are of what it holds."""
    splits: dict[frozenset[str], str] = {}
    for name in names:
        if named := SPLITS & set(re.split(r"[\W_]", name.lower())):
            splits.setdefault(frozenset(named), name)
    if len(splits) > 1:
        choices = " or ".join(str(folder / name) for name in list(splits.values())[:5])
        raise FileError(folder, f"holds several splits. Name one: {choices}.")


def _read_classes(folder: Path, files: list[Path], labelled: bool, encoding: str | None) -> Table:
    """Classes take turns, so that the first rows hold some of each."""
    classes: dict[str, list[Path]] = {}
    for file in files:
        top, *below = file.relative_to(folder).parts
        classes.setdefault(top if below else "", []).append(file)
    _check_layout(folder, classes, labelled)
    for name in [name for name in classes if labelled and (not name or name.lower() in UNLABELLED)]:
        loose = classes.pop(name)
        log.warning("Skipping files that have no class (%d, such as %s)", len(loose), loose[0])
    turns = zip_longest(*([(file, name) for file in members] for name, members in classes.items()))
    order, rows = list(filter(None, chain.from_iterable(turns))), []
    with announced_together() as on_encoding:
        for number, (file, name) in enumerate(order, 1):
            with open_text(file, encoding=encoding, on_encoding=on_encoding) as text:
                rows.append(Row(number, (text.read(MAX_LINE_CHARS).strip(), name)))
    return Table(folder, "a folder per class", rows, ("text", "label"), files=[file for file, _ in order])


def _read_json_files(folder: Path, files: list[Path], hints: Hints) -> Table:
    """The rows of every file, as RACE keeps them: a file per passage."""
    refuse_several_splits(folder, [file.relative_to(folder).parts[0] for file in files])
    records: list[Placed] = []
    sources = []
    with announced_together() as on_encoding:
        for file in files:
            with open_text(file, encoding=hints.columns.encoding, on_encoding=on_encoding) as text:
                if looks_like_json(text.head):
                    for _, _, value in read_json_rows(text, hints)[1]:
                        records.append((len(records) + 1, 0, value))
                        sources.append(file)
                elif file.suffix.lower() in TABLE_SUFFIXES:
                    raise FileError(
                        file, "is not JSON, and only JSON is read in a folder. Mend it, or name one file."
                    )
                else:
                    log.warning("Skipping %s: it is not JSON", file)
    return with_keys_as_columns(Table(folder, "a folder of JSON files", [], files=sources), records)


def _check_layout(folder: Path, classes: dict[str, list[Path]], labelled: bool) -> None:
    if {name.lower() for name in classes} - {""} <= SPLITS and (splits := list(filter(None, classes))):
        choices = " or ".join(str(folder / name) for name in splits)
        raise FileError(folder, f"holds splits, not classes. Name one: {choices}.")
    if list(classes) == [""]:
        tables = [file for file in classes[""] if file.suffix.lower() in TABLE_SUFFIXES]
        if tables:
            raise FileError(folder, f"is a folder of tables. Name one, such as {tables[-1]}.")
        if labelled:
            raise FileError(folder, "has no subfolders. Give it a folder per class, with a file per text.")
