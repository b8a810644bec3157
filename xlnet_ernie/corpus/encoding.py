"""Documents to token ids, flags and boundaries, a batch at a time."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from itertools import count, groupby, islice, pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xlnet_ernie.corpus.split import CAPITALIZED, SPAN_FLAGS, WORD_START, EncodedBatch
from xlnet_ernie.data.corpora import Document, SpanKind
from xlnet_ernie.text.spans import Lexicon, Mention, WordStatistics, find_mentions
from xlnet_ernie.text.words import CAPITAL, Words, find_words, sentence_starts

if TYPE_CHECKING:
    from xlnet_ernie.text.tokenizer import Tokenizer

FEW_MENTIONS = 200  # are placed faster one by one
REMEMBERED_CHARACTERS = 2_000_000  # of the stretches that a thread has tokenized


class DocumentEncoder:
    """Threads can share it."""

    def __init__(self, tokenizer: "Tokenizer", statistics: WordStatistics, lexicon: Lexicon | None) -> None:
        self.tokenizer, self.statistics, self.lexicon = tokenizer, statistics, lexicon
        self._pieces = BulkTokenizer(tokenizer)

    def encode(self, documents: Sequence[Document]) -> EncodedBatch:
        paragraphs = [paragraph for document in documents for paragraph in document.paragraphs]
        text = "\n".join(paragraphs)
        paragraph_at = np.cumsum([0, *(len(paragraph) + 1 for paragraph in paragraphs)])
        first_paragraphs = np.cumsum([0, *(len(document.paragraphs) for document in documents)])

        given = self._given_mentions(text, documents, paragraph_at, first_paragraphs)
        words = find_words(text, [edge for mention in given for edge in mention[:2]])
        sentence_at = _sentence_offsets(paragraphs, paragraph_at, given)
        ids, starts, ends, lengths = self._tokenize(text, sentence_at)
        runs = groupby(given, lambda mention: mention.kind)
        mentions = [(kind, np.array([mention[:2] for mention in run])) for kind, run in runs]
        mentions += find_mentions(words, sentence_at, self.statistics)
        flags = _flags(words, starts, ends, lengths, mentions)

        paragraph_of = np.searchsorted(paragraph_at, sentence_at[lengths > 0], side="right") - 1
        document_of = np.searchsorted(first_paragraphs, paragraph_of, side="right") - 1
        kept, document_lengths = np.unique(document_of, return_counts=True)
        titles = self._pieces([documents[number].title for number in kept])
        paragraph_lengths = np.unique(paragraph_of, return_counts=True)[1]
        return EncodedBatch(
            ids, flags, lengths[lengths > 0], paragraph_lengths, document_lengths, titles.ids, titles.lengths
        )

    def _given_mentions(
        self, text: str, documents: Sequence[Document], paragraph_at: np.ndarray, first_paragraphs: np.ndarray
    ) -> list[Mention]:
        """Annotated spans, then the lexicon's. Of two that overlap, the earlier or longer one stays."""
        annotated = [
            Mention(at + span.start, at + span.end, span.kind)
            for document, first in zip(documents, first_paragraphs, strict=False)
            for span in document.spans
            for at in [int(paragraph_at[first + span.paragraph])]
        ]
        taken, kept = bytearray(len(text)), []
        for source in (annotated, self.lexicon.find(text) if self.lexicon else []):
            for mention in sorted(source, key=lambda mention: (mention.start, -mention.end)):
                if _claim(taken, mention.start, mention.end):
                    kept.append(mention)
        return kept

    def _tokenize(self, text: str, sentence_at: np.ndarray) -> tuple[np.ndarray, ...]:
        """Ids, their first and past-the-last characters in `text`, and the tokens in each sentence.

        Sentences are tokenized alone, so that no piece tells where in its paragraph a sentence stood.
        """
        edges = [*sentence_at.tolist(), len(text)]
        sentences = [text[start:stop].rstrip() for start, stop in pairwise(edges)]
        ids, starts, ends, lengths = self._pieces(sentences)
        shift = np.repeat(sentence_at, lengths)
        return ids, starts + shift, ends + shift, lengths


def _sentence_offsets(paragraphs: list[str], paragraph_at: np.ndarray, given: list[Mention]) -> np.ndarray:
    """Where sentences begin. None begins inside a given span, such as "Yahoo! Japan"."""
    placed = zip(paragraphs, paragraph_at.tolist(), strict=False)
    offsets = np.array([at + start for text, at in placed for start in sentence_starts(text)], np.int64)
    opened = np.searchsorted(sorted(mention.start for mention in given), offsets, side="left")
    closed = np.searchsorted(sorted(mention.end for mention in given), offsets, side="right")
    return offsets[opened == closed]


def _flags(
    words: Words,
    starts: np.ndarray,
    ends: np.ndarray,
    sentence_lengths: np.ndarray,
    mentions: list[tuple[SpanKind, np.ndarray]],
) -> np.ndarray:
    """Carry words and spans over from characters to tokens. Earlier mentions win over later ones."""
    if not len(starts):
        return np.empty(0, np.uint8)
    lasts = np.maximum(ends - 1, starts)  # a lone "▁" may have an empty range, at the start of its word

    # A piece that straddles two words joins them.
    word_at = np.zeros(len(words.codes) + 1, np.int32)
    word_at[words.starts] = 1
    word_at = word_at.cumsum(dtype=np.int32)
    opens = word_at[starts] > np.append(-1, word_at[lasts[:-1]])
    sentence_opens = np.zeros(len(starts), bool)
    sentence_opens[(np.cumsum(sentence_lengths) - sentence_lengths)[sentence_lengths > 0]] = True
    opens |= sentence_opens
    word_of, word_starts = opens.cumsum() - 1, np.append(np.flatnonzero(opens), len(opens))

    capitalized = words.kinds.take(starts[opens], mode="clip")[word_of] == CAPITAL
    flags = (opens * WORD_START + capitalized * CAPITALIZED).astype(np.uint8)

    sentence_of = sentence_opens.cumsum()
    span_flags = bytearray(len(flags))
    marks = np.frombuffer(span_flags, np.uint8)
    for kind, edges in mentions:
        inside, opening = SPAN_FLAGS[kind]
        first, last = np.searchsorted(lasts, edges[:, 0]), np.searchsorted(starts, edges[:, 1]) - 1
        usable = (first <= last) & (sentence_of.take(first, mode="clip") == sentence_of[last])
        begins, stops = word_starts[word_of[first[usable]]], word_starts[word_of[last[usable]] + 1]
        if len(begins) > FEW_MENTIONS and (begins[1:] >= stops[:-1]).all():  # all at once
            taken = np.append(0, np.cumsum(marks > 0))
            free = taken[stops] == taken[begins]
            begins, sizes = begins[free], (stops - begins)[free]
            marks[np.repeat(begins - _before(sizes), sizes) + np.arange(sizes.sum())] = inside
            marks[begins] |= opening
            continue
        for begin, stop in zip(begins.tolist(), stops.tolist(), strict=True):
            if _claim(span_flags, begin, stop, inside):
                span_flags[begin] |= opening
    return flags | marks


def _claim(taken: bytearray, start: int, stop: int, mark: int = 1) -> bool:
    """Mark a range, unless it is empty or part of it is marked already."""
    free = start < stop and taken.count(0, start, stop) == stop - start
    if free:
        taken[start:stop] = bytes([mark]) * (stop - start)
    return free


class Pieces(NamedTuple):
    """The tokens of some texts, end to end. Offsets count characters from the start of a token's text."""

    ids: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    lengths: np.ndarray  # tokens in each text


class _Known(threading.local):
    """Stretches of text by number, with their lengths and their tokens."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.numbers: dict[str, int] = defaultdict(count().__next__)
        self.sizes = np.empty(0, np.int64)
        self.pieces = Pieces(*[np.empty(0, np.int32)] * 4)


class BulkTokenizer:
    """Tokenizes each different stretch between two spaces only once.

    It gives what the tokenizer would, apart from the choice between two spellings of equal score. No
    special token is read from the text, since pre-training gives those their meaning.
    """

    def __init__(self, tokenizer: "Tokenizer") -> None:
        self._tokenizer, self._known = tokenizer.plain(), _Known()
        self._spans_spaces = any("▁" in piece[1:] for piece in tokenizer.pieces) or any(
            len(token.content.split()) > 1 for token in tokenizer.conventions.added_tokens
        )

    def __call__(self, texts: list[str]) -> Pieces:
        if not any(texts):
            nothing = np.empty(0, np.int64)
            return Pieces(nothing, nothing, nothing, np.zeros(len(texts), np.int64))
        if self._spans_spaces:
            return self._tokenize(texts)
        known = self._known
        if known.sizes.sum() > REMEMBERED_CHARACTERS or len(known.sizes) != len(known.numbers):
            known.clear()  # It is full, or the last call failed.
        split = pc.split_pattern(pa.array(texts, pa.large_string()), " ")
        coded = split.values.dictionary_encode()  # Arrow finds repeats faster, and lets other threads run.
        numbers = np.fromiter(map(known.numbers.__getitem__, coded.dictionary.to_numpy(False)), np.int64)
        stretches = numbers[coded.indices.to_numpy()]
        if new := [*islice(reversed(known.numbers), len(known.numbers) - len(known.sizes))][::-1]:
            known.pieces = Pieces(*map(np.concatenate, zip(known.pieces, self._tokenize(new), strict=True)))
            known.sizes = np.append(known.sizes, np.fromiter(map(len, new), np.int64))
        distinct = known.pieces

        per_text = np.diff(split.offsets.to_numpy())
        firsts = _before(per_text)
        offsets = _before(known.sizes[stretches] + 1)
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
