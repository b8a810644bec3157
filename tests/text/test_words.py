import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xlnet_ernie.text.words import find_words, fold_case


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
