from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.corpus.samples import sentencepiece, spell, wordpiece
from xlnet_ernie.corpus.encoding import DocumentEncoder
from xlnet_ernie.corpus.split import CAPITALIZED, ENTITY, ENTITY_START, PHRASE, PHRASE_START, WORD_START
from xlnet_ernie.data.corpora import Document, Span
from xlnet_ernie.text.spans import Lexicon, WordStatistics


@pytest.fixture(params=[wordpiece, sentencepiece], scope="module")
def tokenizer(request):
    return request.param()


def encode(tokenizer, *documents, lexicon=None):
    return DocumentEncoder(tokenizer, WordStatistics.of([]), lexicon and Lexicon(lexicon)).encode(documents)


def units(tokenizer, batch, opening, inside=None):
    """The text from each token with the `opening` flag to the next, keeping those flagged `inside`."""
    edges = [*np.flatnonzero(batch.flags & opening), len(batch.ids)]
    keep = np.ones(len(batch.ids), bool) if inside is None else batch.flags & inside > 0
    return [spell(tokenizer, batch.ids[a:b][keep[a:b]]) for a, b in pairwise(edges)]


def test_words_capitals_and_names_in_mixed_text(tokenizer):
    batch = encode(tokenizer, Document(("The river in New Zyx, eBay. 我们在北京大学学习。",)))
    words = "the river in new zyx , ebay . 我们 在 北京大学 学习 。"
    assert units(tokenizer, batch, WORD_START) == words.split()
    assert list(filter(None, units(tokenizer, batch, WORD_START, CAPITALIZED))) == ["the", "new", "zyx"]
    assert units(tokenizer, batch, ENTITY_START, ENTITY) == ["newzyx", "北京大学"]


def test_a_lone_marker_belongs_to_the_word_after_it():
    batch = encode(sentencepiece(), Document(("river Zyx river",)))
    assert [sentencepiece().pieces[index] for index in batch.ids] == ["▁river", "▁", "z", "y", "x", "▁river"]
    name = CAPITALIZED | ENTITY
    assert batch.flags.tolist() == [
        WORD_START,
        name | WORD_START | ENTITY_START,
        name,
        name,
        name,
        WORD_START,
    ]


def test_annotations_beat_the_lexicon_which_beats_the_built_in_source(tokenizer):
    text = "see Red Hat Linux and Blue Sky Mining in Rome near deep sea fish"
    lexicon = {
        "red hat": "entity",
        "sky": "phrase",
        "deep": "entity",
        "deep sea": "entity",
        "sea fish": "entity",
    }
    documents = Document(("first",)), Document(("second", text), spans=(Span(1, 8, 15, "phrase"),))
    batch = encode(tokenizer, *documents, lexicon=lexicon)
    assert units(tokenizer, batch, PHRASE_START, PHRASE) == ["hatlinux", "sky"]
    assert units(tokenizer, batch, ENTITY_START, ENTITY) == ["rome", "deepsea"]


def test_the_lexicon_overrides_the_segmenter():
    batch = encode(wordpiece(), Document(("我们在北京大学学习。",)), lexicon={"大学学习": "phrase"})
    assert units(wordpiece(), batch, PHRASE_START, PHRASE) == ["大学学习"]
    assert units(wordpiece(), batch, ENTITY_START, ENTITY) == ["北京"]


def test_a_given_span_holds_its_sentence_together(tokenizer):
    document = Document(("We like Wham! Live a lot. It ends.",))
    assert len(encode(tokenizer, document).sentence_lengths) == 3
    batch = encode(tokenizer, document, lexicon={"wham! live": "entity"})
    assert len(batch.sentence_lengths) == 2
    assert units(tokenizer, batch, ENTITY_START, ENTITY) == ["wham!live"]


def test_what_has_no_tokens_is_left_out(tokenizer):
    blank = Document(("\u200b",), title="lost")
    batch = encode(
        tokenizer, blank, Document(("One. Two.", "\u200b", "Three."), "kept"), blank, Document(("x",))
    )
    assert batch.document_lengths.tolist() == [3, 1]
    assert batch.paragraph_lengths.tolist() == [2, 1, 1]
    assert spell(tokenizer, batch.title_ids) == "kept"
    assert batch.title_lengths.tolist() == [len(batch.title_ids), 0]
    assert not any(map(len, encode(tokenizer, blank)))


FRAGMENTS = [
    "river",
    "Zyx",
    "of",
    "A",
    " ",
    " ",
    ". ",
    "。",
    "北京",
    "大学",
    "·",
    "-",
    '"',
    "ﬁ",
    "…",
    "İ",
    "🙂",
]
FRAGMENTS += ["\u200b", "\u0301", "\x00", "\xad", "\n", "``", "1,", "▁", "\ufffd"]


@st.composite
def documents(draw):
    texts = st.lists(st.sampled_from(FRAGMENTS), min_size=1, max_size=14).map("".join)
    paragraphs = draw(st.lists(texts, min_size=1, max_size=3))
    spans = []
    for _ in range(draw(st.integers(0, 3))):
        number = draw(st.integers(0, len(paragraphs) - 1))
        start, end = sorted(draw(st.integers(0, len(paragraphs[number]))) for _ in range(2))
        spans.append(Span(number, start, end, draw(st.sampled_from(["phrase", "entity"]))))
    return Document(tuple(paragraphs), spans=tuple(spans))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(documents(), min_size=1, max_size=3))
def test_spans_cover_whole_words_inside_one_sentence_and_never_overlap(tokenizer, documents):
    batch = encode(tokenizer, *documents, lexicon={"of river": "phrase", "京大": "entity"})
    assert batch.sentence_lengths.sum() == len(batch.ids) == len(batch.flags)
    assert batch.paragraph_lengths.sum() == batch.document_lengths.sum() == len(batch.sentence_lengths)
    assert batch.sentence_lengths.all() and batch.paragraph_lengths.all() and batch.document_lengths.all()
    for a, b in pairwise([0, *np.cumsum(batch.sentence_lengths)]):
        flags = batch.flags[a:b].tolist()
        assert flags[0] & WORD_START
        for before, flag in pairwise([0, *flags]):
            assert not (flag & PHRASE and flag & ENTITY)
            if not flag & WORD_START:
                assert flag == before & (CAPITALIZED | PHRASE | ENTITY)
            for inside, opening in ((PHRASE, PHRASE_START), (ENTITY, ENTITY_START)):
                assert flag & inside or not flag & opening
                assert not flag & inside or flag & opening or before & inside
