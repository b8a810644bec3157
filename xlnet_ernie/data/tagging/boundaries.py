"""Where words begin and end, for judging offsets and for finding quoted text."""

import re
import unicodedata

# Scripts that put spaces between words, as in tasks/finetuning/pieces.py, and full-width letters and digits.
_SPACED = re.compile("[\0-\u0dff\u10a0-\u10ff\u1d00-\u1fff\uff10-\uff5a]{2}")
_ONE_NUMBER = re.compile(r"(?<=[0-9])[.,][0-9]|(?<=[0-9][.,])[0-9]")


def splits_word(text: str, at: int) -> bool:
    """Whether `at` lies between two letters or digits of a script that uses spaces."""
    around = text[max(at - 1, 0) : at + 1]
    return bool(_SPACED.fullmatch(around)) and all(unicodedata.category(c)[0] in "LMN" for c in around)


def whole_matches(pattern: str, text: str) -> list[re.Match[str]]:
    """The matches that cut no word or number: "one" is not in "stone", nor "5" in "2.5"."""
    found, compiled, at = [], re.compile(pattern), 0
    while at < len(text) and (match := compiled.search(text, at)):
        if not any(splits_word(text, edge) or _ONE_NUMBER.match(text, edge) for edge in match.span()):
            found.append(match)
        at = match.start() + 1
    return found


def inside_chinese_words(text: str) -> set[int]:
    """The places between two characters of one Chinese word, by a segmenter that is sometimes wrong."""
    if not re.search("[\u4e00-\u9fff]{2}", text):
        return set()
    import rjieba  # importing it loads the dictionary, which English text never needs

    words = rjieba.tokenize(text.encode(errors="replace").decode())
    return {at for word, start, end in words if not word.isascii() for at in range(start + 1, end)}
