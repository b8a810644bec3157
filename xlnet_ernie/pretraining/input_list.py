"""The list of a run's files, by which a refusal to resume names the one that differs."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

from xlnet_ernie.data.stored import read_json
from xlnet_ernie.errors import FileError
from xlnet_ernie.files import write_atomically

INPUTS_FILE = "inputs.json"
MOST_FILES = 100_000
_DIGITS = 12
_MOST_NAMED = 3


def write_inputs(folder: Path, checksums: Mapping[str, str], named: bool) -> None:
    """A file's name may say what is in it, so unless `named` the list has only digests of the names."""
    if not 0 < len(checksums) <= MOST_FILES:
        (folder / INPUTS_FILE).unlink(missing_ok=True)
        return
    files = {_digest(name): [checksum[:_DIGITS], name * named] for name, checksum in checksums.items()}
    write_atomically(folder / INPUTS_FILE, json.dumps(files) + "\n")


def changed_inputs(folder: Path, checksums: Mapping[str, str]) -> str:
    """Such as "a.txt has changed, b.txt is new". Empty if the list cannot tell."""
    try:
        before = {key: (checksum, name) for key, (checksum, name) in read_json(folder / INPUTS_FILE).items()}
    except (FileError, TypeError, ValueError):
        return ""
    now = {_digest(name): (checksum[:_DIGITS], name) for name, checksum in checksums.items()}
    # A short name shifts when a file is added beside the others' folder, so content is matched too.
    old, new = ({checksum for checksum, _ in files.values()} for files in (before, now))
    changes = [
        f"{name} has changed" if key in before else f"{name} is new"
        for key, (checksum, name) in now.items()
        if (
            before[key][0] != checksum
            if key in before
            else checksum not in old or before.keys() <= now.keys()
        )
    ]
    gone = [
        name
        for key, (checksum, name) in before.items()
        if key not in now and (checksum not in new or now.keys() <= before.keys())
    ]
    changes += [f"{name} is gone" for name in gone if name]
    if unnamed := gone.count(""):
        changes.append(f"{unnamed:,} of its {len(before):,} files {'is' if unnamed == 1 else 'are'} gone")
    more = len(changes) - _MOST_NAMED
    return ", ".join(changes[:_MOST_NAMED]) + f" and {more:,} more" * (more > 0)


def _digest(name: str) -> str:
    return hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:_DIGITS]
