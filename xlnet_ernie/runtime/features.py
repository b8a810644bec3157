"""From raw strings to a backbone's inputs, inside the graph."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import tensorflow as tf

from xlnet_ernie.models.weights import BACKBONES
from xlnet_ernie.runtime.names import PACKED_PADDING, PADDING_NODE
from xlnet_ernie.text.characters import owners_of
from xlnet_ernie.text.conventions import Conventions
from xlnet_ernie.text.excerpts import first_tokens, last_tokens
from xlnet_ernie.text.tokenizer import SpecialIds, Tokenizer

TOKENS_PER_CHUNK = 2048
MAX_PADDING = 64  # tokens in a chunk
_padding: ContextVar[int | None] = ContextVar("padding", default=None)
Features = dict[str, tf.RaggedTensor]  # token_ids, segment_ids and perhaps window_ids, each [B, None]
Span = tuple[tf.Tensor, tf.Tensor]  # starts and lengths


def read_texts(
    texts: Sequence[tf.Tensor], tokenizer: Tokenizer, backbone: str, max_length: int, max_windows: int = 1
) -> tuple[Features, tf.Tensor]:
    """`lay_out` for one string tensor [B] or two, which are cut as their tokenizer's conventions say."""
    enough = max_length * max_windows  # more than is read, which shows that some is left
    read = last_tokens if tokenizer.conventions.truncation_side == "left" else first_tokens
    parts = [read(tokenizer, text, enough) for text in texts]
    return lay_out(
        parts, backbone, tokenizer.special, max_length, max_windows, conventions=tokenizer.conventions
    )


def lay_out(
    parts: Sequence[tf.RaggedTensor],
    backbone: str,
    special: SpecialIds,
    max_length: int,
    max_windows: int = 1,
    *,
    first_rows: tf.Tensor | None = None,
    ending: tf.Tensor | None = None,
    conventions: Conventions | None = None,
) -> tuple[Features, tf.Tensor]:
    """One text or a pair as windows of at most `max_length` tokens, and [B] whether any text was left out.

    A row holds its windows end to end. If it may have several, `window_ids` tells them apart. Of a pair, the
    longer text gives way, and the second one on a tie. A text is spread evenly over as many windows as it
    needs, and is repeated if the other needs more. `conventions` may have texts lose their starts and not
    their ends, and may give a pair's odd token to the longer text.

    `first_rows` [B] picks the first text of each row, where rows share them. `ending` [B] is a number of
    tokens at the end of the first text that every window keeps: the rest of that text then gives way first.
    """
    room, conventions = BACKBONES[backbone].room(max_length, len(parts)), conventions or Conventions()
    starts, lengths = [part.row_starts() for part in parts], [part.row_lengths() for part in parts]
    if first_rows is not None:
        starts[0], lengths[0] = tf.gather(starts[0], first_rows), tf.gather(lengths[0], first_rows)
    truncated = tf.zeros_like(lengths[0], tf.bool)

    claim = lengths[0] if ending is None else tf.minimum(lengths[0], ending + 1)
    half = room // 2
    if len(parts) == 2 and room % 2 and conventions.as_transformers:
        # An excerpt shows a text's length only as far as it can be read.
        half += tf.cast(tf.minimum(claim, max_length * max_windows) <= lengths[1], tf.int64)
    second = 0 if len(parts) == 1 else tf.minimum(lengths[1], tf.maximum(room - claim, half))
    shares = [tf.minimum(lengths[0], room - second), second]
    if ending is not None:
        ending = tf.minimum(ending, tf.nn.relu(shares[0] - 1))
        lengths[0], shares[0] = lengths[0] - ending, shares[0] - ending

    pieces, reads = [], []
    for length, share in zip(lengths, shares, strict=False):
        pieces.append(tf.clip_by_value(_divide_up(length, tf.maximum(share, 1)), 1, max_windows))
        reads.append(tf.minimum(length, pieces[-1] * share))
        truncated |= reads[-1] < length
    window_splits = tf.concat([[0], tf.cumsum(tf.maximum(pieces[0], pieces[-1]))], 0)
    row = owners_of(window_splits)
    window = tf.range(window_splits[-1]) - tf.gather(window_splits, row)

    # Every window is a few spans of one long list: the texts' tokens, then the special ones.
    order = BACKBONES[backbone].layout(len(parts))
    special_ids = [getattr(special, piece.holds) if isinstance(piece.holds, str) else 0 for piece in order]
    tokens = [*(part.values for part in parts), tf.constant(special_ids)]
    offsets = tf.cumsum(tf.stack([tf.size(some, tf.int64) for some in tokens]), exclusive=True)
    spans, segments = [], []
    for place, piece in enumerate(order):
        if isinstance(part := piece.holds, str):
            own = [(tf.fill(tf.shape(row), offsets[-1] + place), tf.ones_like(row))]
        else:
            start, read, count = (tf.gather(x[part], row) for x in (starts, reads, pieces))
            start, size = start + offsets[part], _divide_up(read, count)
            skipped = window % count * size
            first = start + skipped
            if conventions.truncation_side == "left":
                first += tf.gather(lengths[part], row) - read
            own = [(first, tf.minimum(size, read - skipped))]
            if part == 0 and ending is not None:
                own.append((start + tf.gather(lengths[0], row), tf.gather(ending, row)))
        spans += own
        segments += [piece.segment] * len(own)

    at, span, splits = _unroll(spans)
    values = {
        "token_ids": tf.gather(tf.concat(tokens, 0), at),
        "segment_ids": tf.gather(segments, span % len(spans)),
    }
    if max_windows > 1:
        values["window_ids"] = tf.gather(tf.cast(window, tf.int32), span // len(spans))
    splits = tf.gather(splits, window_splits * len(spans))
    ragged = {name: tf.RaggedTensor.from_row_splits(x, splits, validate=False) for name, x in values.items()}
    return ragged, truncated


def _divide_up(length: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    return (length + size - 1) // size


def _unroll(spans: Sequence[Span]) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Window by window and span by span: every position, the span that it lies in, and the spans' splits."""
    starts, lengths = (tf.reshape(tf.stack(side, axis=1), [-1]) for side in zip(*spans, strict=True))
    splits = tf.concat([[0], tf.cumsum(lengths)], 0)
    span = owners_of(splits)
    return tf.range(splits[-1]) + tf.gather(starts - splits[:-1], span), span, splits


def padded(features: Mapping[str, tf.RaggedTensor], rows: tf.Tensor) -> dict[str, tf.Tensor]:
    """Some rows as a backbone's inputs, padded on the right to the longest of them."""
    token_ids = features["token_ids"]
    starts, lengths = tf.gather(token_ids.row_starts(), rows), tf.gather(token_ids.row_lengths(), rows)
    mask = tf.sequence_mask(lengths)
    at = tf.where(mask, starts[:, None] + tf.range(tf.shape(mask, tf.int64)[1]), tf.constant(0, tf.int64))
    return {name: tf.gather(values.values, at) for name, values in features.items()} | {"padding_mask": mask}


@contextmanager
def cheap_padding() -> Iterator[None]:
    """For tracing `by_length` around LiteRT."""
    before = _padding.set(PACKED_PADDING)
    try:
        yield
    finally:
        _padding.reset(before)


def by_length(run: Callable[[dict[str, tf.Tensor]], Any], features: Features, width: int) -> tf.Tensor:
    """`run`, which gives [rows, width], over chunks of rows of like length. The result is in the rows' order.

    Little goes to padding, and memory is bounded however many rows a request has.
    """
    lengths = tf.cast(features["token_ids"].row_lengths(), tf.int32)
    order = tf.argsort(lengths, direction="DESCENDING")
    ordered = tf.gather(lengths, order)

    def run_chunk(done: tf.Tensor, results: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        longest = ordered[done]
        count = tf.maximum(TOKENS_PER_CHUNK // longest, 1)
        # A chunk also ends where the padding would cost more than starting another.
        waste = tf.cumsum(longest - ordered[done : done + count])
        most = tf.constant(_padding.get() or MAX_PADDING, name=PADDING_NODE)
        rows = order[done : done + tf.reduce_sum(tf.cast(waste <= most, tf.int32))]
        values = tf.cast(run(padded(features, rows)), tf.float32)
        return done + tf.size(rows), tf.tensor_scatter_nd_update(results, rows[:, None], values)

    start = (tf.constant(0), tf.zeros([tf.size(order), width]))
    return tf.while_loop(lambda done, _: done < tf.size(order), run_chunk, start, parallel_iterations=1)[1]
