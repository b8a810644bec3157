import itertools
import random

import numpy as np
import pytest
import tensorflow as tf

from tests.corpus.samples import sentencepiece, wordpiece
from xlnet_ernie.errors import UserError
from xlnet_ernie.finetuning.tasks.tag.entities import (
    checked_spans,
    decode_entities,
    entity_confusion,
    entity_metrics,
    entity_mistake,
    piece_tags,
)
from xlnet_ernie.runtime.sliding import find_pieces

LABELS = ["PER", "地名", "ORG"]
WORDS = ["river", "Zebra", "Zoë", "cafe\u0301", "x2", "soft\u00adly", "北", "京", "🙂", ",", "½"]
tokenizers = pytest.mark.parametrize("make", [sentencepiece, wordpiece])


def random_texts(rng):
    """Texts, each with the places of its words. Only Chinese and commas go without a space before them."""
    for count in [0, 1, *rng.choices(range(12), k=20)]:
        text, places = "", []
        for word in rng.choices(WORDS, k=count):
            text += rng.choice(["", " "] if word in "北京," else [" ", "  ", "\n"])
            places.append((len(text), len(text := text + word)))
        yield text, places


def listed(outputs, *names):
    columns = [outputs[name].numpy().tolist() for name in ("starts", "ends", "labels", *names)]
    return [
        [(start, end, label.decode(), *rest) for start, end, label, *rest in zip(*row, strict=True)][:count]
        for count, *row in zip(outputs["count"].numpy(), *columns, strict=True)
    ]


def plain_entities(places, starts, ends, probabilities):
    entities, last_type = [], 0
    for start, end in places:
        own = probabilities[(starts >= start) & (ends <= end) & (ends > starts)]
        means = [own[:, 0].mean(), *(own[:, tag : tag + 2].sum(1).mean() for tag in (1, 3, 5))]
        kind = int(np.argmax(means))
        if kind and (kind != last_type or own[0, 2 * kind - 1] > own[0, 2 * kind]):
            entities.append([start, end, LABELS[kind - 1], []])
        if kind:
            entities[-1][1] = end
            entities[-1][3].append(means[kind])
        last_type = kind
    return [(start, end, label, pytest.approx(np.mean(scores))) for start, end, label, scores in entities]


@tokenizers
def test_any_tags_decode_to_whole_words_as_in_a_plain_loop(make):
    texts, places = zip(*random_texts(random.Random(0)), strict=True)
    pieces = find_pieces(make(), tf.constant(texts))
    probabilities = np.random.default_rng(0).dirichlet([0.3] * 7, len(pieces.starts)).astype(np.float32)
    by_row = (
        np.split(np.asarray(values), pieces.ids.row_splits[1:-1].numpy())
        for values in (pieces.starts, pieces.ends, probabilities)
    )
    expected = list(map(plain_entities, places, *by_row))
    assert listed(decode_entities(pieces, tf.constant(probabilities), LABELS), "scores") == expected


@tokenizers
def test_training_tags_decode_to_the_entities_that_made_them(make):
    rng = random.Random(1)
    texts, places = zip(*random_texts(rng), strict=True)
    entities = []
    for words in places:
        cuts = sorted({0, len(words), *rng.choices(range(len(words) + 1), k=4)})
        spans = [(words[a][0], words[b - 1][1], rng.choice(LABELS)) for a, b in itertools.pairwise(cuts)]
        entities.append([span for span in spans if rng.random() < 0.7])
    pieces = find_pieces(make(), tf.constant(texts))
    tags = piece_tags(pieces, entities, LABELS)
    assert listed(decode_entities(pieces, tf.one_hot(tags, 7), LABELS)) == entities


def test_every_piece_of_an_entity_is_tagged_and_a_word_marker_like_the_next():
    pieces = find_pieces(sentencepiece(), tf.constant(["the 北京 river"]))
    assert [sentencepiece().pieces[index] for index in pieces.ids.values] == [
        "▁the",
        "▁",
        "北",
        "京",
        "▁river",
    ]
    assert piece_tags(pieces, [[(4, 6, "地名")]], LABELS).tolist() == [0, 3, 3, 4, 0]


def test_an_entity_is_right_only_in_both_ends_and_its_type():
    gold = [[(0, 3, "PER"), (4, 7, "PER"), (8, 11, "ORG")], [(0, 1, "ORG")], []]
    found = [[(0, 3, "PER"), (4, 6, "PER"), (8, 11, "PER")], [], []]
    assert entity_metrics(gold, found) == pytest.approx({"precision": 1 / 3, "recall": 1 / 4, "f1": 2 / 7})
    assert entity_metrics([[]], [[]]) == {"precision": 0, "recall": 0, "f1": 0}
    pairs = [("PER", "PER"), ("PER", "(none)"), ("ORG", "PER"), ("(none)", "PER")]
    assert entity_confusion(gold[0], found[0]) == pairs
    two_types = [(0, 3, "ORG"), (0, 3, "PER")]
    assert entity_confusion(two_types, two_types[1:]) == [("ORG", "(none)"), ("PER", "PER")]
    text = "Ann Bob IBM"
    assert entity_mistake(text, gold[0], found[0])[:4] == (
        text,
        "Bob (PER), IBM (ORG)",
        "Bo (PER), IBM (PER)",
        4,
    )
    assert entity_mistake(text, gold[0], gold[0]) is None


@pytest.mark.parametrize(
    ("entities", "message"),
    [
        ([["B-PER", "O"]], r"\(start, end, type\)"),
        ([[], []], "1 texts and 2 lists"),
        ([[(0, 3, "PRE")]], "unknown entity type 'PRE'"),
        ([[(4, 8, "PER")]], "7 characters, and no entity 4:8"),
    ],
)
def test_entities_that_cannot_be_learnt_are_refused(entities, message):
    with pytest.raises(UserError, match=message):
        checked_spans(["Ann Bob"], entities, LABELS)
