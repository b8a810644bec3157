"""Whether a folder may take a prepared corpus, with nothing lost that we did not write."""

import re
from pathlib import Path

from xlnet_ernie.config import check_version
from xlnet_ernie.corpus.prepared import FORMAT_VERSION, MANIFEST
from xlnet_ernie.data.stored import read_json
from xlnet_ernie.errors import FileError
from xlnet_ernie.files import check_output_folder

_OF_A_SPLIT = r"(tokens-\d{5}|sentences|paragraphs|documents|titles|title-tokens|counts)\.bin"
_WRITTEN = {
    "train": _OF_A_SPLIT,
    "held-out": _OF_A_SPLIT,
    "tokenizer": r"tokenizer_config\.json|vocab\.txt|spiece\.model",
}
_LEFT_BY_THE_SYSTEM = (".DS_Store", "Thumbs.db")


def check_replaceable(out: Path, overwrite: bool) -> None:
    check_output_folder(out, overwrite=overwrite, marker=MANIFEST)
    if not (out / MANIFEST).exists():
        return
    try:
        manifest = read_json(out / MANIFEST)
    except FileError:
        manifest = {}  # a damaged corpus is one to prepare again
    check_version(manifest, FORMAT_VERSION, out / MANIFEST)
    for name, written in _WRITTEN.items():
        folder = out / name
        for path in sorted(folder.iterdir()) if folder.is_dir() else [folder]:
            is_ours = path.is_file() and (
                re.fullmatch(written, path.name) or path.name in _LEFT_BY_THE_SYSTEM
            )
            if path.exists() and not is_ours:
                advice = "Move it, or choose another folder."
                raise FileError(path, f"is no part of the prepared corpus, and would go with it. {advice}")
