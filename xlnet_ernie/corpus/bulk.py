"""Tokenizing many texts quickly: each different stretch between two spaces is tokenized only once."""

from collections import defaultdict
from itertools import count
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from xlnet_ernie.text.tokenizer import Tokenizer


class Pieces(NamedTuple):
    """The tokens of some texts, end to end. Offsets count characters from the start of a token's text."""

    ids: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    lengths: np.ndarray  # tokens in each text


class BulkTokenizer:
    """Gives what the tokenizer would, apart from the choice between two spellings of equal score."""

    def __init__(self, tokenizer: "Tokenizer") -> None:
        self._tokenizer = tokenizer
        self._spans_spaces = any("▁" in piece[1:] for piece in tokenizer.pieces)

    def __call__(self, texts: list[str]) -> Pieces:
        if not any(texts):
            nothing = np.empty(0, np.int64)
            return Pieces(nothing, nothing, nothing, np.zeros(len(texts), np.int64))
        if self._spans_spaces:
            return self._tokenize(texts)
        numbers: dict[str, int] = defaultdict(count().__next__)
        stretches = np.fromiter(map(numbers.__getitem__, " ".join(texts).split(" ")), np.int64)
        distinct = self._tokenize(list(numbers))

        per_text = np.array([text.count(" ") + 1 for text in texts])
        firsts = _before(per_text)
        offsets = _before(np.fromiter(map(len, numbers), np.int64)[stretches] + 1)
        offsets -= np.repeat(offsets[firsts], per_text)

        lengths = distinct.lengths[stretches]
        picks = np.repeat(_before(distinct.lengths)[stretches] - _before(lengths), lengths)
        picks += np.arange(len(picks))
        shift = np.repeat(offsets, lengths)
        starts, ends = distinct.starts[picks] + shift, distinct.ends[picks] + shift
        return Pieces(distinct.ids[picks], starts, ends, np.add.reduceat(lengths, firsts))

    def _tokenize(self, texts: list[str]) -> Pieces:
        # TensorFlow would look at each item of a list, in Python.
        ragged = self._tokenizer.tokenize_with_offsets(np.array(texts, object))
        ids, starts, ends = (part.flat_values.numpy() for part in ragged)
        return Pieces(ids, starts, ends, np.diff(ragged[0].row_splits.numpy()))


def _before(lengths: np.ndarray) -> np.ndarray:
    return np.cumsum(lengths) - lengths
