"""A prepared corpus on disk: a manifest, a tokenizer, and the training and held-out splits."""

import os
import re
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from xlnet_ernie.config import Settings, check_version
from xlnet_ernie.corpus.split import Split, SplitLayout
from xlnet_ernie.data.stored import peek_json, read_json
from xlnet_ernie.errors import FileError
from xlnet_ernie.files import as_path, check_output_folder

if TYPE_CHECKING:
    from xlnet_ernie.text.tokenizer import Tokenizer

Source = str | os.PathLike[str]

MANIFEST = "prepared-corpus.json"
SET_ASIDE = "set-aside.json"  # the records that a Beam run could not read
FORMAT_VERSION = 2

_OF_A_SPLIT = r"(tokens-\d{5}|sentences|paragraphs|documents|titles|title-tokens|counts)\.bin"
_WRITTEN = {
    "train": _OF_A_SPLIT,
    "held-out": _OF_A_SPLIT,
    "tokenizer": r"tokenizer_config\.json|vocab\.txt|spiece\.model",
}
_LEFT_BY_THE_SYSTEM = (".DS_Store", "Thumbs.db")


class Origin(Settings):
    """What a corpus was prepared from, as fingerprints."""

    files: str
    lexicon: str | None
    tokenizer: str
    vocab_size: int | None  # the size that was asked for, if the vocabulary was trained on this corpus
    checksums: dict[str, str] | None = None  # of each file, by a short name. Version 1 has none


class Manifest(Settings):
    format_version: int
    fingerprint: str
    origin: Origin
    train: SplitLayout
    held_out: SplitLayout


def is_prepared(folder: Source) -> bool:
    return os.path.isfile(as_path(folder) / MANIFEST)  # noqa: PTH113 (Path's raises on a very long name)


class PreparedCorpus:
    """What `prepare` wrote. Opening it reads no tokens, and only `tokenizer` imports TensorFlow.

    Attributes:
        train, held_out: the two splits.
        fingerprint: a hash of the tokenizer and of all that both splits hold.
    """

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder, self.fingerprint, self.origin = folder, manifest.fingerprint, manifest.origin
        self.train = Split(folder / "train", manifest.train)
        self.held_out = Split(folder / "held-out", manifest.held_out)

    @classmethod
    def open(cls, folder: Source) -> Self:
        folder = as_path(folder)
        if not is_prepared(folder):
            raise FileError(folder, f"is not a prepared corpus: it has no {MANIFEST}")
        path = folder / MANIFEST
        values = check_version(read_json(path), FORMAT_VERSION, path)
        return cls(folder.absolute(), Manifest.parse(values, str(path)))

    @cached_property
    def tokenizer(self) -> "Tokenizer":
        from xlnet_ernie.text.loading import load_tokenizer

        tokenizer = load_tokenizer(self.folder / "tokenizer")
        if tokenizer.fingerprint != self.origin.tokenizer:
            raise FileError(
                self.folder / "tokenizer", "is not the tokenizer that this corpus was prepared with"
            )
        return tokenizer


def check_replaceable(out: Path, overwrite: bool) -> None:
    """Stop unless `out` can take a prepared corpus with nothing lost that we did not write."""
    check_output_folder(out, overwrite=overwrite, marker=MANIFEST)
    if not (out / MANIFEST).exists():
        return
    check_version(peek_json(out / MANIFEST), FORMAT_VERSION, out / MANIFEST)  # a damaged one may be replaced
    for name, written in _WRITTEN.items():
        folder = out / name
        for path in sorted(folder.iterdir()) if folder.is_dir() else [folder]:
            is_ours = path.is_file() and (
                re.fullmatch(written, path.name) or path.name in _LEFT_BY_THE_SYSTEM
            )
            if path.exists() and not is_ours:
                advice = "Move it, or choose another folder."
                raise FileError(path, f"is no part of the prepared corpus, and would go with it. {advice}")
