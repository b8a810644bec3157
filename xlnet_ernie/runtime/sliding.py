"""Overlapping windows that cover every piece of every text, inside the graph."""

from typing import NamedTuple

import tensorflow as tf

from xlnet_ernie.runtime.features import Features, lay_out
from xlnet_ernie.text.tokenizer import SpecialIds

OVERLAP = 128  # pieces, or half a window's room if that is less
_NO_PIECE = SpecialIds(*[-1] * len(SpecialIds._fields))


class Windows(NamedTuple):
    """A text has at least one window, and its windows are adjacent and in order."""

    features: Features  # [W, None]
    rows: tf.Tensor  # [W] the text that each window reads
    sources: tf.RaggedTensor  # [W, None] each position's piece, numbered through the batch; -1 if not text
    central: tf.RaggedTensor  # [W, None] true once for each piece: in the window that best surrounds it

    def spread(self, values: tf.Tensor, elsewhere: int | bool) -> tf.RaggedTensor:
        """A value for each piece [N] as one for each position [W, None]."""
        table = tf.concat([tf.constant([elsewhere], values.dtype), values], 0)
        return self.sources.with_values(tf.gather(table, self.sources.values + 1))


def slide(
    texts: tf.RaggedTensor,
    backbone: str,
    special: SpecialIds,
    max_length: int,
    questions: tf.RaggedTensor | None = None,
) -> Windows:
    """Windows over token ids [B, None]. Each repeats its text's question, which must leave room for text.

    As in the papers, xlnet reads the question after the text, and ernie before it.
    """
    lengths = texts.row_lengths()
    taken = 2 + tf.zeros_like(lengths) if questions is None else 3 + questions.row_lengths()
    room = max_length - taken
    step = room - tf.minimum(room // 2, OVERLAP)
    counts = 1 + (tf.maximum(lengths - room, 0) + step - 1) // step
    numbers = tf.ragged.range(counts)
    rows, number = numbers.value_rowids(), numbers.values
    origin, limit, room, step = (
        tf.gather(values, rows) for values in (texts.row_starts(), texts.row_limits(), room, step)
    )
    first = origin + number * step
    stop = tf.minimum(first + room, limit)
    held = tf.ragged.range(tf.cast(first, tf.int32), tf.cast(stop, tf.int32))

    ids, numbered = [held.with_values(tf.gather(texts.values, held.values))], [held]
    if questions is not None:
        asked, place = tf.gather(questions, rows), 1 if backbone == "xlnet" else 0
        ids.insert(place, asked)
        numbered.insert(place, asked.with_values(-tf.ones_like(asked.values)))
    features = lay_out(ids, backbone, special, max_length)[0]
    sources = lay_out(numbered, backbone, _NO_PIECE, max_length)[0]["token_ids"]

    margin = (room - step) // 2  # neighbours meet in the middle of their overlap
    bounds = tf.where(number > 0, first + margin, first), tf.where(stop < limit, first + step + margin, stop)
    lowest, beyond = (tf.gather(tf.cast(bound, tf.int32), sources.value_rowids()) for bound in bounds)
    central = sources.with_values((sources.values >= lowest) & (sources.values < beyond))
    return Windows(features, rows, sources, central)
