"""What every tokenizer offers. One graph serves training, prediction and the exported model."""

import hashlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from xlnet_ernie.data.stored import write_json
from xlnet_ernie.errors import UserError
from xlnet_ernie.text.characters import Normalized, owners_of

CONFIG_FILE = "tokenizer_config.json"
MARKER = re.compile(r"<.+>|\[.+\]")  # the look of a piece that stands for no text
_SURROGATE = re.compile("[\ud800-\udfff]")
_SPACE = re.compile(r"[ \t\r\n]")
_CHARACTERS_PER_PART = 10_000
CHARACTERS_PER_CALL = 1 << 18  # bounds memory, and keeps the graph's arrays in the CPU's cache


class SpecialIds(NamedTuple):
    pad: int
    unk: int
    cls: int
    sep: int
    mask: int


class Tokens(NamedTuple):
    """The tokens of a batch, laid end to end. Ranges count its visible characters (see `Normalized`)."""

    ids: tf.Tensor
    starts: tf.Tensor
    ends: tf.Tensor
    row_splits: tf.Tensor


@dataclass(frozen=True)
class _Vocabulary:
    """Plain values, kept together where tf.Module does not wrap and search them."""

    pieces: tuple[str, ...]
    special: SpecialIds
    ordinary_ids: np.ndarray


class Tokenizer(tf.Module, ABC):
    """Turns raw strings into ids. It adds no special token, and never reads one from the text."""

    lowercase: bool
    strip_accents: bool

    def __init__(self, pieces: Sequence[str], special_tokens: Mapping[str, str], reserved: set[int]) -> None:
        super().__init__(name="tokenizer")
        ids = {piece: index for index, piece in enumerate(pieces)}
        for role in SpecialIds._fields:
            if special_tokens[role] not in ids:
                raise UserError(f"the vocabulary lacks its {role} token, {special_tokens[role]!r}")
        special = SpecialIds(*(ids[special_tokens[role]] for role in SpecialIds._fields))
        ordinary_ids = np.delete(np.arange(len(pieces), dtype=np.int32), [*reserved, *special])
        self._vocabulary = _Vocabulary(tuple(pieces), special, ordinary_ids)
        self._graph = tf.function(
            self._tokenize, input_signature=[tf.TensorSpec([None], tf.string)], autograph=False
        )

    @property
    def pieces(self) -> Sequence[str]:
        return self._vocabulary.pieces

    @property
    def vocab_size(self) -> int:
        return len(self.pieces)

    @property
    def special(self) -> SpecialIds:
        return self._vocabulary.special

    @property
    def special_tokens(self) -> dict[str, str]:
        """The spelling of each special token, by its name in `SpecialIds`."""
        return {role: self.pieces[index] for role, index in self.special._asdict().items()}

    @property
    def ordinary_ids(self) -> np.ndarray:
        """The ids that stand for text: not special, control or unused ones."""
        return self._vocabulary.ordinary_ids

    @property
    def fingerprint(self) -> str:
        """Equal for tokenizers with the same vocabulary and settings."""
        return hashlib.sha256(json.dumps(self.get_config(), sort_keys=True).encode()).hexdigest()[:16]

    def tokenize(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """Strings [B] to int32 ids [B, None]."""
        return self.tokenize_with_offsets(texts)[0]

    def tokenize_with_offsets(
        self, texts: tf.Tensor
    ) -> tuple[tf.RaggedTensor, tf.RaggedTensor, tf.RaggedTensor]:
        """Ids, starts and ends, each int32 [B, None]. A token came from `text[start:end]`.

        Offsets count characters and never decrease. A token's range leaves out the spaces around it,
        so SentencePiece's bare word marker has an empty range, at the start of its word.
        """
        ids, starts, ends, row_splits = self._graph(tf.convert_to_tensor(texts, tf.string))
        ragged = tf.RaggedTensor.from_row_splits(ids, row_splits, validate=False)
        return ragged, ragged.with_values(starts), ragged.with_values(ends)

    def encode(self, texts: Sequence[str]) -> list[np.ndarray]:
        """The int32 ids [T] of each text."""
        return [ids for ids, _, _ in self.encode_with_offsets(texts)]

    def encode_long(self, text: str) -> np.ndarray:
        """The ids of one text, read in parts that end at spaces, so that memory does not grow with it."""
        cuts = [0]
        while space := _SPACE.search(text, cuts[-1] + _CHARACTERS_PER_PART):
            cuts.append(space.start())
        return np.concatenate([self.encode([text[a:b]])[0] for a, b in pairwise([*cuts, len(text)])])

    def encode_with_offsets(self, texts: Sequence[str]) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """The ids, starts and ends of each text."""
        if isinstance(texts, str):
            raise UserError("Pass a list of texts, not one string.")
        rows = []
        for batch in _batches(texts):
            ids, starts, ends, splits = (part.numpy() for part in self._graph(tf.constant(batch, tf.string)))
            rows += [(ids[a:b], starts[a:b], ends[a:b]) for a, b in pairwise(splits.tolist())]
        return rows

    @abstractmethod
    def seams(self, ids: tf.Tensor) -> tf.Tensor:
        """For each of a text's ids [T], whether a token starts there however the text begins and ends."""

    @property
    @abstractmethod
    def spellings(self) -> list[str]:
        """The characters that each id adds to a text, spaces aside."""

    @abstractmethod
    def decode(self, ids: Iterable[int]) -> str:
        """The normalised text of some ids, with special tokens spelled out."""

    def save(self, folder: Path) -> None:
        """Write the files that `load_tokenizer` reads: the vocabulary, and the settings beside it."""
        folder.mkdir(parents=True, exist_ok=True)
        self._save_vocabulary(folder)
        write_json(folder / CONFIG_FILE, self.saved_settings())

    def saved_settings(self) -> dict[str, Any]:
        """The content of tokenizer_config.json, under the names that transformers uses."""
        names = {f"{role}_token": name for role, name in self.special_tokens.items()}
        return {"do_lower_case": self.lowercase, **names}

    def get_config(self) -> dict[str, Any]:
        """Everything that `tokenizer_from_config` needs, the vocabulary included, as JSON values."""
        return {
            "lowercase": self.lowercase,
            "strip_accents": self.strip_accents,
            "special_tokens": self.special_tokens,
        }

    @classmethod
    @abstractmethod
    def from_config(cls, config: Mapping[str, Any]) -> "Tokenizer":
        """The inverse of `get_config`, less its "kind"."""

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_config, ({key: value for key, value in self.get_config().items() if key != "kind"},)

    def _tokenize(self, texts: tf.Tensor) -> tuple[tf.Tensor, ...]:
        normalized = self._normalize(texts)
        tokens = self._split(normalized)
        starts, ends = normalized.original_offsets(tokens.starts, tokens.ends, owners_of(tokens.row_splits))
        return tokens.ids, starts, ends, tf.cast(tokens.row_splits, tf.int64)

    @abstractmethod
    def _normalize(self, texts: tf.Tensor) -> Normalized: ...

    @abstractmethod
    def _split(self, normalized: Normalized) -> Tokens: ...

    @abstractmethod
    def _save_vocabulary(self, folder: Path) -> None: ...


def to_utf8(text: str) -> bytes:
    """Encode any string. A lone surrogate becomes U+FFFD, so that offsets still hold."""
    try:
        return text.encode()
    except UnicodeEncodeError:
        return _SURROGATE.sub("\ufffd", text).encode()


def _batches(texts: Iterable[str]) -> Iterable[list[bytes]]:
    batch, size = [], 0
    for text in texts:
        batch.append(to_utf8(text))
        size += len(text) + 1
        if size >= CHARACTERS_PER_CALL:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
