import re
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xlnet_ernie.text.words import LONGEST_SENTENCE, find_words, fold_case, sentence_starts


def words_of(text, breaks=()):
    words = find_words(text, breaks)
    return [text[start:end] for start, end in zip(words.starts, words.ends, strict=True)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Well-known B52s, (naïve)!", "Well - known B52s , ( naïve ) !"),
        ("cafe\u0301 co\xadoperate\xa0now", "cafe\u0301 co\xadoperate now"),
        ("我在北京大学学习Python语言。", "我 在 北京大学 学习 Python 语言 。"),
        (" \t", ""),
        ("", ""),
    ],
)
def test_words(text, expected):
    assert words_of(text) == expected.split()


def test_a_break_overrides_the_segmenter_and_leaves_english_whole():
    assert words_of("北京大学 Oxford", breaks=[2, 7, 11]) == ["北京", "大学", "Oxford"]


def test_keys_ignore_case_and_place_but_not_order():
    keys = find_words("Stop spot STOP stop").keys
    assert keys[0] == keys[2] == keys[3] != keys[1]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text(st.sampled_from("aZé9 \n.-🙂"), max_size=30))
def test_english_words_match_a_regular_expression(text):
    assert words_of(text) == re.findall(r"\w+|\S", text)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text(st.sampled_from("中国人民银行𠀀々〇豈a ，\n"), max_size=30))
def test_chinese_words_cover_the_text(text):
    assert "".join(words_of(text)) == "".join(text.split())


def test_folding_keeps_offsets():
    assert fold_case("İstanbul’s\xa0ÉTÉ\n中\U0010ffff") == "istanbul's été\n中\U0010ffff"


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
