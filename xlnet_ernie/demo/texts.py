"""The demo's data: Python's docstrings, labelled by the part of the library they are from."""

import ast
import json
import random
import sysconfig
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from xlnet_ernie.data.repeats import normalised
from xlnet_ernie.errors import UserError

AREAS = {
    "concurrency": "threading queue sched concurrent multiprocessing asyncio subprocess",
    "files": "os pathlib shutil glob tarfile zipfile tempfile gzip bz2 lzma fileinput posixpath _pyio",
    "internet": "http urllib email smtplib imaplib ftplib poplib xmlrpc wsgiref ipaddress",
    "numbers": "statistics fractions random numbers _pydecimal",
}
HELD_OUT_ONE_IN, LABELS_PER_AREA = 4, 25
MIN_WORDS, MAX_WORDS = 6, 24


class DemoFiles(NamedTuple):
    corpus: Path
    unlabelled: Path
    train: Path
    held_out: Path


def write_files(folder: Path) -> DemoFiles:
    """A corpus, texts to classify, and a few of those with labels. No held-out text is in the other files."""
    documents: list[dict[str, str]] = []
    train: list[dict[str, str]] = []
    held_out: list[dict[str, str]] = []
    seen: set[str] = set()
    rng = random.Random(0)
    for area, packages in AREAS.items():
        for module, docstrings in _modules(packages.split()):
            before = len(train)
            for words in map(str.split, docstrings):
                opening = " ".join(words[:MAX_WORDS])
                if len(words) >= MIN_WORDS and (key := normalised(opening)) not in seen:
                    seen.add(key)
                    side = held_out if rng.randrange(HELD_OUT_ONE_IN) == 0 else train
                    side.append({"text": opening, "label": area})
            documents.append({"title": module, "text": "\n".join(row["text"] for row in train[before:])})
    if {row["label"] for row in held_out} != set(AREAS):
        raise UserError("the demo reads the standard library's source files, and this Python has none")
    rng.shuffle(held_out)
    unlabelled = [{"text": row["text"]} for row in train]
    by_area = [[row for row in train if row["label"] == area] for area in AREAS]
    train = [row for rows in by_area for row in rng.sample(rows, min(LABELS_PER_AREA, len(rows)))]
    files = DemoFiles(*(folder / f"{name}.jsonl" for name in DemoFiles._fields))
    for path, records in zip(files, (documents, unlabelled, train, held_out), strict=True):
        path.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")
    return files


def _modules(packages: Iterable[str]) -> Iterator[tuple[str, list[str]]]:
    library = Path(sysconfig.get_path("stdlib"))
    for package in packages:
        for path in sorted([*library.glob(f"{package}.py"), *library.glob(f"{package}/**/*.py")]):
            if "test" in path.relative_to(library).parts:
                continue
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(path.read_bytes())
            owners = ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef
            found = [ast.get_docstring(node) for node in ast.walk(tree) if isinstance(node, owners)]
            if docstrings := [docstring for docstring in found if docstring]:
                yield ".".join(path.relative_to(library).with_suffix("").parts), docstrings
