"""A batch's pieces with their places in the text, and the words that they form."""

import unicodedata
from functools import cache
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from xlnet_ernie.text.characters import constant
from xlnet_ernie.text.tokenizer import Tokenizer

# Scripts that put spaces between words: Latin to Sinhala, Georgian, and the extensions of Latin and Greek.
_SPACED_SCRIPTS = (range(0xE00), range(0x10A0, 0x1100), range(0x1D00, 0x2000))


class Pieces(NamedTuple):
    """All but `ids` are [N]: the pieces of every text, laid end to end.

    A word is a run of letters and digits in a spaced script, and otherwise one piece. SentencePiece's bare
    word marker covers no character, and is part of no word.
    """

    ids: tf.RaggedTensor  # [B, None]
    starts: tf.Tensor  # in characters of the piece's own text
    ends: tf.Tensor
    opens: tf.Tensor  # true for the first piece of a word
    closes: tf.Tensor  # true for the last


def find_pieces(tokenizer: Tokenizer, texts: tf.Tensor) -> Pieces:
    ids, starts, ends = tokenizer.tokenize_with_offsets(texts)
    # The added space keeps the last word of a text from running into the next text.
    text_splits, codes = tf.raw_ops.UnicodeDecode(
        input=texts + " ", input_encoding="UTF-8", errors="replace", Tsplits=tf.int32
    )
    table = _word_characters()
    in_word = tf.gather(table, tf.minimum(codes, table.shape[0] - 1))
    continues_word = in_word & previous(in_word, False)

    visible = tf.where(ends.values > starts.values)
    origins = tf.gather(text_splits, ids.value_rowids())
    first, stop = (tf.gather_nd(origins + offsets.values, visible) for offsets in (starts, ends))
    reached = previous(stop, -1)  # beyond `first` where one character became several pieces
    opens = (first > reached) | (tf.equal(first, reached) & ~tf.gather(continues_word, first))
    closes = tf.concat([opens, [True]], 0)[1:]
    none = tf.zeros_like(ids.values, tf.bool)
    opens, closes = (tf.tensor_scatter_nd_update(none, visible, flags) for flags in (opens, closes))
    return Pieces(ids, starts.values, ends.values, opens, closes)


def previous(values: tf.Tensor, first: int | bool) -> tf.Tensor:
    """For each value, the one before it."""
    return tf.concat([tf.constant([first], values.dtype), values], 0)[:-1]


class Places:
    """Finds the pieces that lie at given characters, outside a graph."""

    def __init__(self, pieces: Pieces) -> None:
        self.starts, self.ends = pieces.starts.numpy(), pieces.ends.numpy()
        self._splits = pieces.ids.row_splits.numpy()

    def covering(self, row: int, start: int, end: int) -> np.ndarray:
        """The numbers of the pieces that touch characters `start:end` of a text, their word markers too."""
        first, stop = self._splits[row : row + 2]
        starts, ends = self.starts[first:stop], self.ends[first:stop]
        return first + np.flatnonzero((starts < end) & (np.maximum(ends, starts + 1) > start))


@cache
def _word_characters() -> tf.Tensor:
    """Whether each code point belongs inside a word. The last entry stands for all higher ones."""
    table = np.zeros(_SPACED_SCRIPTS[-1].stop + 1, bool)
    for script in _SPACED_SCRIPTS:
        table[script] = [unicodedata.category(chr(code)).startswith(("L", "M", "N", "Cf")) for code in script]
    return constant(table, tf.bool)
