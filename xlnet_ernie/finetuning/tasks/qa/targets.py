"""Questions as windows over their contexts, and what each window should answer."""

import logging
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from xlnet_ernie.data.offsets import whole_matches
from xlnet_ernie.errors import UserError
from xlnet_ernie.finetuning.tasks.qa.head import LONGEST_ANSWER
from xlnet_ernie.runtime.features import Features
from xlnet_ernie.runtime.signature import rows_agree
from xlnet_ernie.runtime.sliding import Pieces, Places, Windows, find_pieces, slide
from xlnet_ernie.text.excerpts import first_tokens
from xlnet_ernie.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

LONGEST_QUESTION = 64  # pieces, or half a window if that is less
Place = tuple[int, int] | None  # an answer's start and end, in characters


class Reading(NamedTuple):
    pieces: Pieces  # of the contexts
    windows: Windows
    truncated: tf.Tensor  # [B] whether the question lost its end

    @property
    def features(self) -> Features:
        """The backbone's inputs, and `passage`: whether a position covers characters of the context."""
        passage = self.windows.spread(self.pieces.ends > self.pieces.starts, False)
        return self.windows.features | {"passage": passage}


def read_contexts(
    question: tf.Tensor, context: tf.Tensor, tokenizer: Tokenizer, backbone: str, max_length: int
) -> Reading:
    question, context = rows_agree([question, context], "question and context")
    longest = min(LONGEST_QUESTION, (max_length - 3) // 2)
    asked, pieces = first_tokens(tokenizer, question, longest + 1), find_pieces(tokenizer, context)
    windows = slide(pieces.ids, backbone, tokenizer.special, max_length, asked[:, :longest])
    return Reading(pieces, windows, asked.row_lengths() > longest)


def locate(
    contexts: Sequence[str], answers: Iterable[str | None], starts: Iterable[int | None] | None
) -> list[Place]:
    """Where each answer lies. Without a start, that is its first occurrence as whole words."""
    texts = list(answers)
    given = [None] * len(texts) if starts is None else list(starts)
    for name, values in (("answers", texts), ("starts", given)):
        if len(values) != len(contexts):
            raise UserError(f"there are {len(contexts):,} questions and {len(values):,} {name}")
    places: list[Place] = []
    for number, (context, text, start) in enumerate(zip(contexts, texts, given, strict=True)):
        if not isinstance(text, str | None):
            raise UserError(f"answer {number} is {text!r}, not a string or None")
        if not text:
            places.append(None)
            continue
        at = start
        if at is None:
            at = next((match.start() for match in whole_matches(re.escape(text), context)), -1)
        if not isinstance(at, int | np.integer) or at < 0 or not context.startswith(text, at):
            where = "in" if start is None else f"at character {start!r} of"
            raise UserError(f"answer {number}, {text!r}, is not {where} its context")
        places.append((at, at + len(text)))
    return places


def window_targets(reading: Reading, places: Sequence[Place], cls_id: int) -> dict[str, tf.Tensor]:
    """For each window, the position `start`, the `length` from there to the end, and `none`.

    A window that lacks the whole answer has none, and points at CLS. An answer that is too long for the head,
    or for every window, teaches its beginning.
    """
    pieces, windows = Places(reading.pieces), reading.windows
    sources, splits = windows.sources.values.numpy(), windows.sources.row_splits.numpy()
    start = np.flatnonzero(windows.features["token_ids"].values.numpy() == cls_id) - splits[:-1]
    length, none = np.zeros_like(start), np.ones((len(start), 1), np.float32)
    first_windows = np.searchsorted(windows.rows.numpy(), np.arange(len(places) + 1))
    shortened = 0
    for row, place in enumerate(places):
        if place is None:
            continue
        answer = pieces.covering(row, *place)
        answer = answer[pieces.ends[answer] > pieces.starts[answer]]
        held = {}  # for each window with the answer's first piece, the positions of the pieces that it has
        for window in range(*first_windows[row : row + 2]):
            own = sources[splits[window] : splits[window + 1]]
            at = np.flatnonzero(np.isin(own, answer))
            if len(at) and own[at[0]] == answer[0]:
                held[window] = at[at < at[0] + LONGEST_ANSWER]
        most = max(map(len, held.values()), default=0)
        shortened += not 0 < most == len(answer)
        for window, at in held.items():
            if len(at) == most:
                start[window], length[window], none[window] = at[0], at[-1] - at[0], 0
    if shortened:
        log.warning(
            "%s answers cannot be learnt whole: they are blank, over %d tokens, or in no one window.",
            *(f"{shortened:,}", LONGEST_ANSWER),
        )
    return {
        "start": tf.constant(start, tf.int32),
        "length": tf.constant(length, tf.int32),
        "none": tf.constant(none),
    }
