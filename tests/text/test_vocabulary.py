import random
from pydoc_data.topics import topics

import pytest

from tests.text.tokenizer_examples import awkward_texts, spelling_tokenizer
from xlnet_ernie.errors import UserError
from xlnet_ernie.text.unigram import ends_in_digit_comma
from xlnet_ernie.text.vocabulary import _sample, train_tokenizer

ENGLISH = "\n".join(topics.values()).splitlines()[:3000]
RARE = "臺灣龜鬱𠮷 がぱ 한글 việt café हिन्दी ไม้ ▅ 😀 ж"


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


def test_a_piece_ends_wherever_an_entity_can():
    text = "我们喜欢北京大学的(U.S.),東京タワーへ"
    tokenizer = train_tokenizer([text] * 200, 200)
    assert pieces_of(tokenizer, text) == ["▁", *text.lower()]


@pytest.mark.parametrize("size", [300, 1000])
def test_more_characters_than_pieces_keeps_the_commonest_and_spells_the_rest(size):
    rng = random.Random(0)
    characters = [chr(0x4E00 + rank) for rank in range(2000)]
    weights = [1 / (rank + 1) for rank in range(2000)]
    tokenizer = train_tokenizer(["".join(rng.choices(characters, weights, k=30)) for _ in range(500)], size)
    assert tokenizer.vocab_size == size
    assert set(characters[: size // 20]) <= set(tokenizer.pieces)
    text = "".join(characters * 3)
    assert tokenizer.decode(tokenizer.encode([text])[0]) == text


def test_characters_that_were_never_seen_come_back():
    tokenizer = spelling_tokenizer()
    assert tokenizer.decode(tokenizer.encode([RARE])[0]) == RARE
    assert all(tokenizer.special.unk not in ids for ids in tokenizer.encode(awkward_texts(500)))


def test_the_bytes_of_a_character_share_its_place():
    tokenizer, text = spelling_tokenizer(), "臺灣 😀<0x41>"
    ids, starts, ends = tokenizer.encode_with_offsets([text])[0]
    sources = [text[start:end] for start, end in zip(starts, ends, strict=True)]
    assert sources == ["", *"臺臺臺灣灣灣", "", *"😀😀😀😀<0x41>"]
    assert "".join(tokenizer.spellings[index] for index in ids) == "\ufffd" * 3 + "<0x41>"


def test_a_small_vocabulary_holds_every_character_that_it_is_shown(monkeypatch):
    monkeypatch.setattr("xlnet_ernie.text.vocabulary._SAMPLE_BYTES_PER_PIECE", 1)
    sentences = [*["the river follows the stone"] * 3000, *RARE[:20]]
    tokenizer = train_tokenizer(iter(sentences), 100, spell=[RARE[20:]])
    assert tokenizer.vocab_size <= 100
    assert tokenizer.decode(tokenizer.encode([RARE])[0]) == RARE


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
    assert train_tokenizer(["the river follows the stone under green water"] * 9, 32).vocab_size == 32


@pytest.mark.parametrize(
    ("sentences", "size", "message"),
    [
        (["a"], 31, "between 32"),
        (["a"], 10**9, "between 32"),
        (ENGLISH, 40, r"cannot spell the \d+ different characters .* --vocab-size to \d+"),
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
