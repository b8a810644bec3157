import random

import numpy as np
import pytest

from xlnet_ernie.text.spans import WordStatistics, find_mentions
from xlnet_ernie.text.words import find_words, sentence_starts


def mentions(text, kind, corpus=""):
    found = find_mentions(find_words(text), np.array(sentence_starts(text)), WordStatistics.of([corpus]))
    return [text[mention.start : mention.end] for mention in found if mention.kind == kind]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Then I saw John F. Kennedy in the Bank of England.", ["John F. Kennedy", "Bank of England"]),
        (
            "We read Jean-Paul Sartre's books and Ludwig van Beethoven.",
            ["Jean-Paul Sartre", "Ludwig van Beethoven"],
        ),
        ("They left Paris. Dogs barked, and she said: Stop it.", ["Paris"]),
        ("we got ONE TWO THREE FOUR FIVE SIX SEVEN EIGHT NINE TEN", []),
        ("哈利·波特去了北京大学，学习用 Google Cloud。", ["Google Cloud", "哈利·波特", "北京大学"]),
    ],
)
def test_names(text, expected):
    assert mentions(text, "entity") == expected


def test_the_corpus_decides_about_a_capital_that_opens_a_sentence():
    corpus = "We saw Turing in New York with a new hat, a new car and some dogs.\nDogs ran. Dogs sat."
    text = "Turing slept. Dogs slept. New York slept. New hats slept."
    assert mentions(text, "entity", corpus) == ["Turing", "New York"]
    assert mentions(text, "entity") == ["York"]


def test_collocations_are_words_that_keep_company_and_not_merely_frequent_ones():
    rng = random.Random(0)
    units = [*(f"word{letter}" for letter in "abcdefghij"), "carbon dioxide", "of the"]
    corpus = " ".join(rng.choices(units, k=3000))
    text = "worda wordb of the carbon dioxide wordc carbon, dioxide"
    assert mentions(text, "phrase", corpus) == ["carbon dioxide"]


def test_chinese_idioms_and_compound_terms_are_phrases():
    assert mentions("这是画蛇添足，他写了奇幻文学。", "phrase") == ["画蛇添足", "奇幻文学"]
