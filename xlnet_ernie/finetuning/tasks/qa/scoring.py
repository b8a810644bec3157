"""Exact match and F1 of an answer, by the rules of SQuAD 2.0 in English and of CMRC 2018 in Chinese."""

import re
import string
from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

_HAN = "\u4e00-\u9fa5"
_ARTICLE = re.compile(r"\b(a|an|the)\b")
_ENGLISH_MARKS = str.maketrans("", "", string.punctuation)
_CHINESE_MARKS = str.maketrans("", "", "-:_*^/\\~`+=，。：？！“”；’《》·、「」（）－～『』")
# CMRC's script gives what lies between Chinese characters to NLTK. This splits it likewise: at spaces, and
# around brackets, quotes and other marks, but not at a point inside a word or a comma inside a number.
_MARKS = re.escape(',.;@#$%&?!()[]{}<>"')
_CHINESE_TOKEN = re.compile(rf"(?:[^\s{_HAN}{_MARKS}]|,(?=\d)|\.(?=[^\s{_HAN}]))+|\S")


class Agreement(NamedTuple):
    exact_match: float
    f1: float


def agreement(question: str, predicted: str, answers: Sequence[str]) -> Agreement:
    """Each figure is the best over `answers`. With none, only the empty answer is right.

    The question decides the language, since an answer may be a bare number and a context may quote anything.
    """
    compare = _chinese if re.search(f"[{_HAN}]", question) else _english
    # An answer of nothing but marks or articles would make silence right.
    meaningful = [answer for answer in answers if not compare("", answer).exact_match]
    if answers and not meaningful:
        same = float(predicted.lower() in map(str.lower, answers))
        return Agreement(same, same)
    results = (compare(predicted, answer) for answer in meaningful or [""])
    return Agreement(*map(max, zip(*results, strict=True)))


def _english(predicted: str, answer: str) -> Agreement:
    ours, theirs = (
        _ARTICLE.sub(" ", text.lower().translate(_ENGLISH_MARKS)).split() for text in (predicted, answer)
    )
    return Agreement(float(ours == theirs), _f1((Counter(ours) & Counter(theirs)).total(), ours, theirs))


def _chinese(predicted: str, answer: str) -> Agreement:
    texts = [text.lower().strip().translate(_CHINESE_MARKS) for text in (predicted, answer)]
    ours, theirs = map(_CHINESE_TOKEN.findall, texts)
    longest_run = SequenceMatcher(None, ours, theirs, autojunk=False).find_longest_match().size
    return Agreement(float(texts[0] == texts[1]), _f1(longest_run, ours, theirs))


def _f1(shared: int, ours: Sequence[str], theirs: Sequence[str]) -> float:
    return 2 * shared / (len(ours) + len(theirs)) if ours or theirs else 1.0
