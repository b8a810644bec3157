import random
from pydoc_data.topics import topics

import pytest

from tests.text.tokenizer_examples import awkward_texts
from xlnet_ernie.errors import UserError
from xlnet_ernie.text.unigram import ends_in_digit_comma
from xlnet_ernie.text.vocabulary import _sample, train_tokenizer

ENGLISH = "\n".join(topics.values()).splitlines()[:3000]


def pieces_of(tokenizer, text):
    return [tokenizer.pieces[index] for index in tokenizer.encode([text])[0]]


def test_english_vocabulary(capfd):
    sentences = [*ENGLISH, *["In 2010, 2010, and 2010, too"] * 100]
    tokenizer = train_tokenizer(iter(sentences), 500)
    assert tokenizer.vocab_size == 500
    assert " ".join(tokenizer.pieces[:9]) == "<unk> <s> </s> <cls> <sep> <pad> <mask> <eod> <eop>"
    assert pieces_of(tokenizer, "The object") == ["▁the", "▁object"]
    assert not any(map(ends_in_digit_comma, tokenizer.pieces))
    assert train_tokenizer(sentences, 500).model == tokenizer.model
    assert "trainer" not in "".join(capfd.readouterr())


def test_case_can_be_kept():
    assert pieces_of(train_tokenizer(ENGLISH, 500, lowercase=False), "The the") == ["▁The", "▁the"]


def test_pieces_stay_inside_chinese_words():
    tokenizer = train_tokenizer(["我们喜欢北京。", "我们喜欢学习，也喜欢Python。"] * 200, 200)
    assert pieces_of(tokenizer, "我们喜欢北京") == ["▁", "我们", "喜欢", "北京"]


def test_more_characters_than_pieces_keeps_the_commonest():
    rng = random.Random(0)
    characters = [chr(0x4E00 + rank) for rank in range(2000)]
    weights = [1 / (rank + 1) for rank in range(2000)]
    tokenizer = train_tokenizer(["".join(rng.choices(characters, weights, k=30)) for _ in range(500)], 300)
    assert tokenizer.vocab_size <= 300
    assert set(characters[:50]) <= set(tokenizer.pieces)


@pytest.mark.parametrize(
    "sentences",
    [["a"], ["中"], ["x" * 50_000], ["\ud800 a\0b ▅ \t 1"], awkward_texts(300)],
    ids=["letter", "ideograph", "long word", "controls", "awkward"],
)
def test_any_corpus_gives_a_vocabulary_that_spells_ascii(sentences):
    tokenizer = train_tokenizer(sentences, 8000)
    assert tokenizer.vocab_size < 8000
    assert tokenizer.decode(tokenizer.encode(["Quiz #42?"])[0]) == "quiz #42?"


def test_the_smallest_size_works():
    assert train_tokenizer(ENGLISH[:200], 32).vocab_size == 32


@pytest.mark.parametrize(
    ("sentences", "size", "message"),
    [
        (["a"], 31, "between 32"),
        (["a"], 10**9, "between 32"),
        ([], 100, "no text"),
        ([" \x02"], 100, "no text"),
    ],
)
def test_impossible_requests(sentences, size, message):
    with pytest.raises(UserError, match=message):
        train_tokenizer(sentences, size)


def test_the_sample_is_bounded_and_even():
    numbers = [int(passage) for passage in _sample((f"{n:05}" for n in range(100_000)), budget=10_000)]
    assert 1400 < len(numbers) <= 2000
    assert sum(number < 50_000 for number in numbers) / len(numbers) == pytest.approx(0.5, abs=0.05)
