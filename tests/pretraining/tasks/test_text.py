import numpy as np

from tests.pretraining.tasks.texts import english


def test_the_ring_wraps_as_often_as_it_must():
    text = english()[1]
    total = text.split.token_count
    ring = text.ring(-3, 2 * total + 5)
    np.testing.assert_array_equal(ring.source, np.arange(-3, 2 * total + 2) % total)
    np.testing.assert_array_equal(ring.ids, text.tokens(0, total).ids[ring.source])


def test_documents_are_drawn_by_their_sentences_and_never_the_excluded_one():
    text, rng = english()[1], np.random.default_rng(0)
    sizes = np.diff(text.split.document_starts)
    assert sizes.min() < 6 < sizes.max()
    for outside in range(len(sizes)):
        odds = np.where((sizes >= 6) & (np.arange(len(sizes)) != outside), sizes, 0)
        drawn = [text.random_document(rng, min_sentences=6, outside=outside) for _ in range(1_000)]
        shares = np.bincount(drawn, minlength=len(sizes)) / len(drawn)
        np.testing.assert_array_equal(shares > 0, odds > 0)
        np.testing.assert_allclose(shares, odds / odds.sum(), atol=0.05)
