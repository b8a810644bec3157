import random

import pytest

from xlnet_ernie.corpus import held_out
from xlnet_ernie.corpus.held_out import Census, characters, cut_into_passages, find_keys
from xlnet_ernie.data.corpora import Document, Span


def document_key(document):
    return find_keys(document).document


def census_of(documents):
    census = Census()
    for document in documents:
        census.add(find_keys(document))
    return census


def of_sizes(sizes):
    return [Document((f"{number} ".ljust(size, "x"),)) for number, size in enumerate(sizes)]


@pytest.mark.parametrize("seed", range(5))
def test_a_few_percent_of_the_text_is_held_out_whatever_the_order(seed):
    rng = random.Random(seed)
    documents = of_sizes(int(rng.lognormvariate(6, 1.3)) + 10 for _ in range(600))
    keys = census_of(documents).held_out()
    share = sum(characters(d) for d in documents if document_key(d) in keys) / sum(map(characters, documents))
    assert len(keys) >= 8
    assert 0.02 <= share <= 0.05
    rng.shuffle(documents)
    assert census_of(documents).held_out() == keys


def test_a_large_corpus_is_capped_and_forgets_most_documents(monkeypatch):
    monkeypatch.setattr(held_out, "CANDIDATES", 100)
    monkeypatch.setattr(held_out, "MOST_HELD_OUT_CHARACTERS", 1500)
    documents = of_sizes([100] * 3000)
    census = census_of(documents)
    assert len(census._candidates) < 200
    assert census.held_out() == set(sorted(map(document_key, documents))[:15])


def test_copies_share_a_key_despite_title_case_and_spacing():
    key = document_key(Document(("One two.", "Three."), "A"))
    assert key == document_key(Document(("ｏne\u00a0 two. three",), "B"))
    assert key != document_key(Document(("One two.", "Four."), "A"))


@pytest.mark.parametrize(
    ("sizes", "cut"),
    [([500] * 40, False), ([500] * 39, True), ([50] * 99 + [9000], True), ([60_000] * 50, True)],
)
def test_only_a_corpus_of_few_or_lopsided_documents_is_cut(sizes, cut):
    assert (census_of(of_sizes(sizes)).passage_size() is not None) == cut


@pytest.mark.parametrize("size", [1, 20, 70, 1000])
def test_passages_keep_all_text_and_spans_and_one_title(size):
    long = "It begins here. We like Wham! Live a lot. Then comes Rome. And so it ends."
    spans = (Span(1, 24, 34, "entity"), Span(1, 53, 57, "entity"), Span(2, 0, 4, "phrase"))
    document = Document(("Short one.", long, "Last words."), "Title", spans)
    passages = list(cut_into_passages(document, size))
    assert "".join(text for passage in passages for text in passage.paragraphs) == "".join(
        document.paragraphs
    )
    marked = [p.paragraphs[span.paragraph][span.start : span.end] for p in passages for span in p.spans]
    assert marked == ["Wham! Live", "Rome", "Last"]
    assert [passage.title for passage in passages] == ["Title"] + [""] * (len(passages) - 1)
    assert all(size <= characters(passage) < size + 60 for passage in passages[:-1])
    assert (len(passages) > 1) == (size < 1000)
