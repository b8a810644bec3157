import numpy as np
import pytest

import xlnet_ernie as xe
from tests.samples import TEXTS, checkpoint

DOCUMENT = " ".join(np.random.default_rng(0).choice(["river", "stone", "market", "winter", "the"], 45))


def whole(encoder, text):
    """The last layer from one plain pass."""
    ids, special = encoder.tokenizer.encode([text])[0].tolist(), encoder.tokenizer.special
    if encoder.backbone.kind == "xlnet":
        row = {"token_ids": [*ids, special.sep, special.cls], "segment_ids": [0] * (len(ids) + 1) + [2]}
    else:
        row = {"token_ids": [special.cls, *ids, special.sep]}
    return np.asarray(encoder.backbone({key: np.array([x]) for key, x in row.items()}).hidden[0])


@pytest.mark.parametrize("backbone", ["xlnet", "ernie"])
def test_an_embedding_is_the_mean_over_a_texts_own_tokens(backbone):
    encoder = xe.TextEncoder.from_pretrained(checkpoint(backbone))
    expected = [whole(encoder, text).mean(axis=0) for text in TEXTS]
    np.testing.assert_allclose(encoder.embed(TEXTS), expected, atol=1e-5)
    assert encoder.embed([]).shape == (0, 16)


def test_a_causal_document_in_segments_equals_one_pass():
    encoder = xe.TextEncoder.from_pretrained(checkpoint(causal=True, mem_len=0), max_length=7)
    expected = whole(encoder, DOCUMENT)
    assert len(expected) > 5 * 7
    np.testing.assert_allclose(encoder.encode_document(DOCUMENT, mem_len=len(expected)), expected, atol=1e-5)


def test_a_document_is_read_through_memory_of_bounded_reach():
    encoder = xe.TextEncoder.from_pretrained(checkpoint(mem_len=5), max_length=5)
    before, after = (encoder.encode_document(f"{word} {DOCUMENT}") for word in ("river", "stone"))
    # Each of the two layers carries the first segment one segment further.
    assert np.flatnonzero(np.abs(before - after).max(axis=1) > 0).tolist() == list(range(15))
    np.testing.assert_allclose(encoder.encode_document("the river"), whole(encoder, "the river"), atol=1e-5)
    assert encoder.encode_document("").shape == (2, 16)


def test_mistakes_are_named():
    start = checkpoint("ernie", max_positions=40)
    encoder = xe.TextEncoder.from_pretrained(start)
    assert encoder.max_length == 40
    for attempt, message in (
        (lambda: xe.TextEncoder.from_pretrained(start, max_length=41), "40 positions"),
        (lambda: encoder.embed("one string"), "list of texts"),
        (lambda: encoder.embed(["a", float("nan")]), "text 1 is nan"),
        (lambda: encoder.encode_document("a"), "only xlnet"),
    ):
        with pytest.raises(xe.UserError, match=message):
            attempt()
