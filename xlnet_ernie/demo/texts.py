"""The demo's data: Python's help topics and docstrings, labelled by the part of the library they are from."""

import ast
import json
import random
import sysconfig
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from pydoc_data.topics import topics
from typing import NamedTuple

from xlnet_ernie.errors import UserError

AREAS = {
    "concurrency": "threading queue sched concurrent multiprocessing asyncio subprocess",
    "files": "os pathlib shutil glob tarfile zipfile tempfile gzip bz2 lzma fileinput posixpath _pyio",
    "internet": "http urllib email smtplib imaplib ftplib poplib xmlrpc wsgiref ipaddress",
    "numbers": "statistics fractions random numbers _pydecimal",
}
UNLABELLED = (
    "argparse collections configparser difflib doctest importlib inspect json logging typing unittest"
)
HELD_OUT_ONE_IN, LABELS_PER_AREA = 4, 20
MIN_WORDS, MAX_WORDS = 6, 40


class DemoFiles(NamedTuple):
    corpus: Path
    unlabelled: Path
    train: Path
    held_out: Path


def write_files(folder: Path) -> DemoFiles:
    """A corpus, texts to classify, and a few of those with labels. No held-out text is in the other files."""
    documents = [{"title": title, "text": text} for title, text in topics.items()]
    train: list[dict[str, str]] = []
    held_out: list[dict[str, str]] = []
    seen: set[str] = set()
    rng = random.Random(0)
    for area, packages in [*AREAS.items(), ("", UNLABELLED)]:
        for module, docstrings in _modules(packages.split()):
            kept = []
            for docstring in docstrings:
                opening = " ".join(docstring.split()[:MAX_WORDS])
                if opening in seen:
                    continue
                seen.add(opening)
                labelled = area and len(opening.split()) >= MIN_WORDS
                side = held_out if labelled and rng.randrange(HELD_OUT_ONE_IN) == 0 else train
                if labelled:
                    side.append({"text": opening, "label": area})
                if side is train:
                    kept.append(" ".join(docstring.split()))
            documents.append({"title": module, "text": "\n".join(kept)})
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
