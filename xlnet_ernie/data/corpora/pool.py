"""A seeded sample of a corpus's distinct texts, drawn in one pass and in bounded memory."""

from collections.abc import Iterable, Sequence
from hashlib import blake2b
from heapq import heappop, heappush
from typing import NamedTuple

from xlnet_ernie.data.corpora.texts import read_texts
from xlnet_ernie.data.repeats import normalised
from xlnet_ernie.errors import UserError

MAX_TEXT_CHARS = 10_000
REMEMBERED = 200_000  # distinct texts whose hashes are kept for counting repeats


class Pool(NamedTuple):
    texts: list[str]  # distinct and in random order, so any first part is a uniform sample too
    read: int  # all the texts of the corpus
    repeats: int  # copies of an earlier text; a lower bound where over `REMEMBERED` texts are distinct
    excluded: int  # texts that equal one in `without`, with their copies


def sample_texts(
    sources: Sequence[str],
    most: int,
    *,
    seed: int = 0,
    text: str | None = None,
    encoding: str | None = None,
    without: Iterable[str] = (),
) -> Pool:
    """Up to `most` distinct texts, each as likely as any other however often it is repeated.

    They are those with the lowest seeded hashes, so the order of files and rows changes nothing.
    A corpus with no text is an error. If `without` holds all of its texts, the pool is empty.
    """

    def rank(each: str) -> int:
        content = f"{seed} {normalised(each[:MAX_TEXT_CHARS])}".encode(errors="replace")
        return int.from_bytes(blake2b(content, digest_size=8).digest())

    unwanted = {rank(each.strip()) for each in without}
    seen: set[int] = set()
    kept: dict[int, str] = {}
    highest_first: list[int] = []  # a heap of the keys of `kept`, negated
    read = repeats = excluded = 0
    for each in read_texts(sources, text, encoding):
        read, key = read + 1, rank(each)
        if key in unwanted:
            excluded += 1
        elif key in seen or key in kept:
            repeats += 1
        else:
            if len(seen) < REMEMBERED:
                seen.add(key)
            kept[key] = each[:MAX_TEXT_CHARS]
            heappush(highest_first, -key)
            if len(kept) > most:
                del kept[-heappop(highest_first)]
    if not read:
        raise UserError(f"{', '.join(map(str, sources[:3]))}: holds no text")
    return Pool([kept[key] for key in sorted(kept)], read, repeats, excluded)
