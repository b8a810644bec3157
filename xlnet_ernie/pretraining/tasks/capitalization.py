"""ERNIE 2.0's capitalization task: which words began with a capital?"""

import numpy as np

from xlnet_ernie.corpus.split import CAPITALIZED, ENTITY_START, PHRASE_START, WORD_START
from xlnet_ernie.pretraining.tasks.rows import IGNORE, Row
from xlnet_ernie.pretraining.tasks.task import Targets, TokenTask
from xlnet_ernie.pretraining.tasks.text import Passage, Random, Text

MIN_CASED_SHARE = 0.25
MIN_CAPITALIZED_SHARE = 0.005


class Capitalization(TokenTask):
    """Labels each piece with a cased letter: 1 if its word was capitalised. The input is in lower case."""

    name = "capitalization"
    classes = 2

    def unmet_need(self, text: Text) -> str | None:
        total = text.split.token_count
        cased = text.split.counts[_has_case(text, np.arange(len(text.spellings)))].sum() / total
        if cased < MIN_CASED_SHARE:
            return f"only {cased:.0%} of its tokens are in a script that has capitals"
        if text.split.flag_counts[CAPITALIZED] < MIN_CAPITALIZED_SHARE * total:
            return "it has almost no capitalised words"
        return None

    def rewrite(self, part: Passage, text: Text) -> Passage:
        """A cased vocabulary spells the answer out, so the passage is tokenized again in lower case."""
        if text.tokenizer.lowercase:
            return part
        # The text of an unknown token is lost, and a word that lost its start cannot be spelt again.
        words = np.cumsum(part.flags & WORD_START)
        kept = (words > 0) & ~np.isin(words, words[part.ids == text.tokenizer.special.unk])
        if not kept.any():
            return part[:0]
        return _lowered(Passage(part.ids[kept], part.flags[kept], part.source[kept]), text)

    def targets(self, row: Row, text: Text, rng: Random) -> Targets:
        known = (row.source >= 0) & _has_case(text, row.ids)
        return Targets(np.where(known, row.flags & CAPITALIZED > 0, IGNORE))


def _has_case(text: Text, ids: np.ndarray) -> np.ndarray:
    spellings, unknown = text.spellings, text.tokenizer.special.unk
    return np.array(
        [token != unknown and spellings[token] != spellings[token].upper() for token in ids.tolist()]
    )


def _lowered(part: Passage, text: Text) -> Passage:
    """Each new token takes the flags and source of the old one that held its first character."""
    lowered = text.tokenizer.decode(part.ids).lower()
    [(ids, starts, _)] = text.tokenizer.encode_with_offsets([lowered])
    new_starts = np.cumsum([0, *(character != " " for character in lowered)])[starts]  # not counting spaces
    old_ends = np.cumsum([len(text.spellings[token]) for token in part.ids.tolist()])
    old = np.minimum(np.searchsorted(old_ends, new_starts, side="right"), len(part) - 1)

    # A word's first token has the flags that open it and its span, even if that is a lone "▁".
    words = np.cumsum(part.flags & WORD_START, dtype=int)[old] - 1
    flags = part.flags[part.flags & WORD_START > 0][words]
    flags[np.diff(words, prepend=-1) == 0] &= ~np.uint8(WORD_START | PHRASE_START | ENTITY_START)
    return Passage(ids, flags, part.source[old])
