import random

import numpy as np
import pytest

from xlnet_ernie.errors import FileError
from xlnet_ernie.text.spans import Lexicon, WordStatistics, find_mentions
from xlnet_ernie.text.words import find_words, sentence_starts


def mentions(text, kind, corpus=""):
    found = find_mentions(find_words(text), np.array(sentence_starts(text)), WordStatistics.of([corpus]))
    return [text[start:end] for own, edges in found if own == kind for start, end in edges]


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


def found(lexicon, text):
    return sorted((text[mention.start : mention.end], mention.kind) for mention in lexicon.find(text))


def test_entries_match_whole_words_in_any_case():
    lexicon = Lexicon({"art": "phrase", "C++": "entity", "new  york": "entity", "京大": "entity"})
    text = "İ🙂 party, Art; artist NEW\xa0York 用C++在北京大学 new\nyork"
    expected = [("Art", "phrase"), ("C++", "entity"), ("NEW\xa0York", "entity"), ("京大", "entity")]
    assert found(lexicon, text) == expected
    assert lexicon.find("nothing here") == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gb18030"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding):
    path = tmp_path / "terms.txt"
    path.write_bytes("heart attack\tPhrase \r\n\r\n 阿司匹林肠溶片\t\r\nAspirin\tentity".encode(encoding))
    expected = [("aspirin", "entity"), ("heart attack", "phrase"), ("阿司匹林肠溶片", "entity")]
    named = encoding if encoding == "gb18030" else None  # seven characters are too few to detect it
    assert found(Lexicon.read(path, named), "aspirin 阿司匹林肠溶片 heart attack") == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\nb\tphrse\n", "line 2: unknown kind 'phrse'. Did you mean 'phrase'"),
        ("a\n\n" + "word, " * 50, "line 3: is longer than 200"),
        ("a\n\tb\n", "line 2: starts with a tab"),
        ("\n \n", "holds no entries"),
    ],
)
def test_mistakes_are_named(tmp_path, content, message):
    path = tmp_path / "terms.txt"
    path.write_text(content)
    with pytest.raises(FileError, match=message):
        Lexicon.read(path)


@pytest.mark.parametrize(
    "content",
    [
        'term,kind\nheart attack,phrase\n"Washington, D.C.",\n',
        '"Name";"Type"\n"heart attack";"Phrase"\n"Washington, D.C.";"entity"\n',
        'entry\tkind\nheart attack\tphrase\n"Washington, D.C."\n',
        "heart attack\tphrase\ta note\n\tentity\nWashington, D.C.\t\tanother\n",
        "heart attack    phrase\nWashington, D.C.\n",
    ],
)
def test_a_spreadsheet_or_an_editor_without_tabs_may_save_it(tmp_path, content):
    (tmp_path / "terms").write_text(content)
    matches = found(Lexicon.read(tmp_path / "terms"), "entity term,kind: heart attack, Washington, D.C.")
    assert matches == [("Washington, D.C.", "entity"), ("heart attack", "phrase")]


def test_an_entry_may_end_in_the_name_of_a_kind(tmp_path):
    (tmp_path / "terms").write_text("word type\nlegal entity\n")
    matches = found(Lexicon.read(tmp_path / "terms"), "a legal entity, a word type")
    assert matches == [("legal entity", "entity"), ("word type", "entity")]


@pytest.mark.parametrize("entry", ["caf\u00e9 noir", "cafe\u0301 noir"])
def test_accents_match_however_they_are_encoded(entry):
    matches = found(Lexicon({entry: "phrase"}), "caf\u00e9 noir, cafe\u0301 noir")
    assert matches == [("cafe\u0301 noir", "phrase"), ("caf\u00e9 noir", "phrase")]


def test_entries_match_in_either_letter_width():
    lexicon = Lexicon({"5G网络": "entity", "ＩＢＭ": "entity", "ガス": "phrase"})
    text = "🙂５Ｇ网络，ibm，ＩＢＭＸ，ｶﾞｽ"
    assert found(lexicon, text) == [("ibm", "entity"), ("５Ｇ网络", "entity"), ("ｶﾞｽ", "phrase")]


@pytest.mark.parametrize(
    "spellings",
    [
        ["北京大学", "北京大學"],
        ["头发", "頭髮"],
        ["台湾", "臺灣", "台灣"],
        ["借口", "藉口"],
        ["里面", "裡面", "裏面"],
    ],
)
def test_entries_match_in_either_chinese_script(spellings):
    text = "𠀀說" + "，".join(spellings) + "吧"
    for entry in spellings:
        assert found(Lexicon({entry: "entity"}), text) == sorted((x, "entity") for x in spellings)
