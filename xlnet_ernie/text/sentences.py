"""Where sentences begin, in English, Chinese or a mixture of the two."""

import re

import sentencex

LONGEST_SENTENCE = 1_000  # characters; lists and text without punctuation are cut at this length
_AFTER_A_STOP = re.compile(r"[.!?] +[a-z]")
_LAST_PAUSE = re.compile(r".*[\s,;，；、]", re.DOTALL)


def sentence_starts(paragraph: str) -> list[int]:
    """The character at which each sentence begins. The first is 0, so no text falls between two."""
    if paragraph.islower():
        # The splitter reads a small letter after a full stop as the sign of an abbreviation.
        paragraph = _AFTER_A_STOP.sub(lambda match: match[0].upper(), paragraph)
    found = sentencex.get_sentence_boundaries("en", paragraph)  # its English rules cover 。！？ too
    starts = [0]
    for end in [*(sentence["start_index"] for sentence in found[1:]), len(paragraph)]:
        while end - starts[-1] > LONGEST_SENTENCE:
            limit = starts[-1] + LONGEST_SENTENCE
            pause = _LAST_PAUSE.match(paragraph, limit - LONGEST_SENTENCE // 2, limit)
            starts.append(pause.end() if pause else limit)
        if starts[-1] < end < len(paragraph):
            starts.append(end)
    return starts
