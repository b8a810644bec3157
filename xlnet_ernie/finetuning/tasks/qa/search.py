"""From the head's logits to answers, inside the graph: the best span of a window, then the best window."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from xlnet_ernie.finetuning.tasks.qa.head import EXCLUDED, following
from xlnet_ernie.finetuning.tasks.qa.targets import Reading

BEAM = 5  # starts
_INSIDE_A_WORD = -1e3  # loses to any span of whole words, and still beats having no span


class Spans(NamedTuple):
    """The best span of each window. All are float32 [W], so that they can be stacked."""

    rank: tf.Tensor  # comparable between windows
    log_probability: tf.Tensor
    first: tf.Tensor  # positions
    last: tf.Tensor


def best_spans(
    start_logits: tf.Tensor,
    length_logits: Callable[[tf.Tensor], tf.Tensor],
    passage: tf.Tensor,
    opens: tf.Tensor,
    closes: tf.Tensor,
) -> Spans:
    """Beam search: the likeliest starts, each with all its ends. A span cuts a word only if all do."""
    by_start = tf.nn.log_softmax(start_logits)
    start_ranks = tf.where(passage, by_start + tf.where(opens, 0.0, _INSIDE_A_WORD), EXCLUDED)
    start_ranks, starts = tf.math.top_k(start_ranks, tf.minimum(BEAM, tf.shape(passage)[1]))
    by_length = tf.nn.log_softmax(length_logits(starts))
    ranks = start_ranks[:, :, None] + by_length + tf.where(following(closes, starts), 0.0, _INSIDE_A_WORD)

    windows, _, reach = tf.unstack(tf.shape(ranks))
    best = tf.argmax(tf.reshape(ranks, [windows, -1]), axis=1, output_type=tf.int32)
    at = tf.stack([tf.range(windows), best // reach, best % reach], 1)
    first = tf.gather_nd(starts, at[:, :2])
    log_probability = tf.gather(by_start, first, batch_dims=1) + tf.gather_nd(by_length, at)
    positions = (tf.cast(position, tf.float32) for position in (first, first + at[:, 2]))
    return Spans(tf.gather_nd(ranks, at), log_probability, *positions)


def best_answers(
    reading: Reading, context: tf.Tensor, spans: Spans, none_logits: tf.Tensor | None
) -> dict[str, tf.Tensor]:
    """The signature's outputs. With `none_logits` [W], there is no answer if every window says so."""
    windows, pieces, count = reading.windows, reading.pieces, tf.size(context)
    top = tf.math.unsorted_segment_max(spans.rank, windows.rows, count)
    beaten = spans.rank < tf.gather(top, windows.rows)
    numbers = tf.where(beaten, tf.size(beaten), tf.range(tf.size(beaten)))
    best = tf.math.unsorted_segment_min(numbers, windows.rows, count)
    chosen = Spans(*(tf.gather(values, best) for values in spans))

    empty = chosen.rank < EXCLUDED / 2  # the context has no piece
    score = tf.where(empty, 1.0, tf.exp(chosen.log_probability))
    if none_logits is not None:
        doubt = tf.math.unsorted_segment_min(none_logits, windows.rows, count)
        score, empty = tf.where((doubt > 0) & ~empty, tf.sigmoid(doubt), score), empty | (doubt > 0)

    def character(offsets: tf.Tensor, position: tf.Tensor) -> tf.Tensor:
        at = tf.gather(windows.sources.row_starts(), best) + tf.cast(tf.where(empty, 0.0, position), tf.int64)
        return tf.where(empty, 0, tf.gather(windows.spread(offsets, 0).values, at))

    start, end = character(pieces.starts, chosen.first), character(pieces.ends, chosen.last)
    valid = tf.strings.unicode_transcode(context, "UTF-8", "UTF-8", errors="replace")
    answer = tf.strings.substr(valid, start, end - start, unit="UTF8_CHAR")
    return {"answer": answer, "start": start, "end": end, "score": score, "truncated": reading.truncated}
