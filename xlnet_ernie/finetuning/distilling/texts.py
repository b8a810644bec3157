"""The texts and pairs that a student learns from: reading them, holding some out, and making pairs."""

import logging
import random
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from xlnet_ernie.data.columns import Columns
from xlnet_ernie.data.corpora.formats import find_kind
from xlnet_ernie.data.corpora.pool import MAX_TEXT_CHARS, sample_texts
from xlnet_ernie.errors import FileError, UserError
from xlnet_ernie.files import as_path
from xlnet_ernie.finetuning.head import Head

log = logging.getLogger(__name__)

FEWEST_TEXTS, FEW_TEXTS, MOST_TEXTS = 50, 1_000, 50_000
HELD_OUT_SHARE, FEWEST_HELD_OUT, HELD_OUT_CHARACTERS = 0.05, 10, 60_000
ROWS_COMPARED, CHARACTERS_COMPARED = 1_500, 200_000
LARGEST_OF_PAIRS = 100_000_000  # bytes of a file, which a task's reader holds whole
SHORT_WORDS = 30
Pair = tuple[str, str]


class Texts(NamedTuple):
    singles: list[str]
    pairs: list[Pair]


def reads_pairs(head: Head) -> bool:
    return head.takes_either or len(head.signature().inputs) > 1


def read_corpus(sources: Sequence[str], heads: Sequence[Head], columns: Columns, seed: int) -> Texts:
    """A sample of bounded size. Where a head reads pairs, a file that it could predict gives them."""
    readers, pairs, plain = list(filter(reads_pairs, heads)), list[Pair](), []
    if columns.text_pair and not readers:
        raise UserError("--text-pair does not apply: the teacher has no head that reads pairs")
    for source in sources:
        if not (found := _pairs_in(source, readers, columns)):
            plain.append(source)
        pairs = sorted({*pairs, *found})
        pairs = random.Random(seed).sample(pairs, min(len(pairs), MOST_TEXTS))
    if pairs:
        log.info("Using %s pairs.", f"{len(pairs):,}")
    if not plain:
        return Texts([], pairs)
    pool = sample_texts(plain, MOST_TEXTS, seed=seed, text=columns.text, encoding=columns.encoding)
    log.info("Using %s of %s texts (%s repeated).", *(f"{x:,}" for x in (len(pool.texts), *pool[1:3])))
    return Texts(pool.texts, pairs)


def _pairs_in(source: str, heads: Sequence[Head], columns: Columns) -> list[Pair]:
    path = as_path(source)
    if not columns.text_pair:
        if columns.text or not heads or not path.is_file() or path.stat().st_size > LARGEST_OF_PAIRS:
            return []
        if find_kind(path, None, columns.encoding) != "table" and not {".json", ".jsonl"} & {*path.suffixes}:
            return []
    for head in heads:
        try:
            rows = head.read(path, columns, labelled=False)
        except FileError:
            if columns.text_pair and head is heads[-1]:
                raise
            continue
        texts = ([x[:MAX_TEXT_CHARS] for x in head.signature_for(row).texts_of(row)] for row in rows)
        if pairs := [(first, other) for first, *others in texts for other in others if other]:
            return pairs
    return []


def split(texts: Texts, seed: int) -> tuple[Texts, Texts]:
    """To learn from, and held out, each in random order and with both singles and pairs.

    Pairs that share their first text stay on one side.
    """
    singles, seconds = list(dict.fromkeys(filter(str.strip, texts.singles))), dict[str, list[str]]()
    for first, second in dict.fromkeys(texts.pairs):
        seconds.setdefault(first, []).append(second)
    firsts, rng = list(dict.fromkeys([*singles, *seconds])), random.Random(seed)
    if len(firsts) < FEWEST_TEXTS:
        advice = "Thousands are better, of the kind that the model will be asked about"
        raise UserError(
            f"{len(firsts)} different texts are too few: a student needs {FEWEST_TEXTS}. {advice}."
        )
    if len(firsts) < FEW_TEXTS:
        log.warning("A student learns little from %d texts. Give it thousands, if you can.", len(firsts))
    rng.shuffle(firsts)
    count = characters = 0
    while count < FEWEST_HELD_OUT or (
        count < HELD_OUT_SHARE * len(firsts) and characters < HELD_OUT_CHARACTERS
    ):
        first = firsts[count]
        count, characters = count + 1, characters + sum(len(first + x) for x in seconds.get(first, [""]))

    def side(own: list[str]) -> Texts:
        return Texts(own, [(first, second) for first in own for second in seconds.get(first, ())])

    return side(firsts[count:]), side(firsts[:count])


def some_rows(texts: Texts, of_pairs: bool, seed: int) -> list[dict[str, str]]:
    """The first texts or pairs as a head's rows, as many as are quickly read."""
    singles = texts.singles[:ROWS_COMPARED]
    found = (texts.pairs[:ROWS_COMPARED] or made_pairs(singles, seed)) if of_pairs else zip(singles)
    rows = [dict(zip(("text", "text_pair"), parts, strict=False)) for parts in found]
    ends = accumulate(sum(map(len, row.values())) for row in rows)
    return rows[: max(sum(end <= CHARACTERS_COMPARED for end in ends), FEWEST_HELD_OUT)]


def made_pairs(texts: Sequence[str], seed: int) -> list[Pair]:
    """One for each text. Random pairs alone would all get the same answer, so most are alike.

    A text follows a part of itself, as a context follows its question, or goes with a text that shares a rare
    word, or with any other.
    """
    rng = random.Random(seed)
    counts = Counter(word for text in texts for word in set(_words(text[:300])[0]))

    def rarest(text: str) -> tuple[int, str]:
        return min(((counts[x], x) for x in _words(text[:300])[0] if counts[x] > 1), default=(0, ""))

    ordered, pairs = sorted(texts, key=rarest), []
    for place, text in enumerate(ordered):
        kind, other = rng.random(), ordered[place - 1]
        words, space = _words(text)
        if rng.random() < 0.5:
            text = space.join(words := words[:SHORT_WORDS])
        if kind < 0.4:
            start = rng.randrange(max(len(words) - SHORT_WORDS // 2, 1))
            part = [word for word in words[start : start + SHORT_WORDS] if rng.random() < 0.75]
            other = space.join(part) or text
        elif kind > 0.8:
            other = rng.choice(ordered)
        words, space = _words(other)
        pairs.append((space.join(words[: max(SHORT_WORDS, len(_words(text)[0]) // 4)]), text))
    rng.shuffle(pairs)
    return pairs


def _words(text: str) -> tuple[list[str], str]:
    """And what stands between them. In text with hardly a space, they are its characters."""
    words = text.split()
    return (list(text), "") if len(text) > 12 * len(words) and not text.isascii() else (words, " ")
