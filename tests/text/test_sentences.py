from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xlnet_ernie.text.words import LONGEST_SENTENCE, sentence_starts


def sentences(text):
    return [text[a:b].strip() for a, b in pairwise([*sentence_starts(text), len(text)])]


@pytest.mark.parametrize(
    "expected",
    [
        ["Dr. Smith met John F. Kennedy at 3.5 p.m. on a boat.", "Was it late?", "No!"],
        ["他说：“你好。再见！”", "然后走了。", "真的吗？"],
        ["Keras 🙂 很好用。", "It is naïve.", "我同意。"],
        ["all of this is lower case.", "it still has sentences .", "three of them."],
    ],
)
def test_sentences_are_found(expected):
    assert sentences(" ".join(expected)) == expected


def test_text_without_punctuation_is_cut_between_words():
    found = sentences("lorem ipsum " * 500)
    assert max(map(len, found)) <= LONGEST_SENTENCE
    assert " ".join(found).split() == ["lorem", "ipsum"] * 500
    assert [len(part) for part in sentences("字" * 2500)] == [1000, 1000, 500]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text(st.sampled_from('aB .!?"。”(\n\tİß🙂中'), min_size=1, max_size=40))
def test_starts_begin_at_zero_and_rise_inside_the_text(text):
    starts = sentence_starts(text)
    assert starts[0] == 0
    assert all(a < b for a, b in pairwise([*starts, len(text)]))
