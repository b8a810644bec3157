"""Reading excerpts of long texts gives the rows that tokenizing them whole would."""

import random

import pytest
import tensorflow as tf

import xlnet_ernie as xe
from tests.corpus.samples import CHINESE, WORDS
from tests.finetuning.small import untrained
from xlnet_ernie.runtime.features import lay_out

MODELS = [("xlnet", 1), ("ernie", 3)]


def texts_of(count, seed):
    rng = random.Random(seed)
    parts = [*(f"{word} " for word in WORDS), CHINESE, "\n", " " * 700]
    sizes = [0, 1, 2, 3, 5, 8, 12, 20, 40, 600]
    lines = ("".join(rng.choices(parts, k=rng.choice(sizes))) for _ in range(count))
    return tf.constant([line.replace("\n", rng.choice("\n ")) for line in lines])


def as_lists(features, truncated):
    return {name: rows.to_list() for name, rows in features.items()}, truncated.numpy().tolist()


@pytest.mark.parametrize(("backbone", "windows"), MODELS)
@pytest.mark.parametrize("parts", [1, 2])
def test_texts_and_pairs(backbone, windows, parts):
    model = xe.TextEncoder.from_pretrained(untrained(backbone), max_length=16, max_windows=windows)
    texts = [texts_of(200, seed) for seed in range(parts)]
    whole = [model.tokenizer.tokenize(text) for text in texts]
    expected = lay_out(whole, backbone, model.tokenizer.special, 16, windows)
    assert as_lists(*model.view.features(texts)) == as_lists(*expected)


@pytest.mark.parametrize(("backbone", "windows"), MODELS)
def test_choices_keep_the_end_of_the_question(backbone, windows):
    model = xe.MultipleChoice.from_pretrained(untrained(backbone), max_length=16, max_windows=windows)
    texts, options = texts_of(200, 0), texts_of(200, 1) + "a"
    lines = tf.strings.split(tf.strings.strip(texts), "\n")
    tokens = lines.with_values(model.tokenizer.tokenize(lines.values))
    ending = tf.minimum(tokens[:, -1:].values.row_lengths(), 8)
    whole = [tokens.merge_dims(1, 2), model.tokenizer.tokenize(options)]
    expected = lay_out(whole, backbone, model.tokenizer.special, 16, windows, ending=ending)
    features, _, truncated = model.head._options(texts, options[:, None])
    assert as_lists(features, truncated) == as_lists(*expected)


def test_no_long_text_is_tokenized_whole(monkeypatch):
    start, text = untrained("xlnet"), tf.constant(["the quiet river " * 10_000])
    sizes, tokenize = [], start.tokenizer.tokenize

    def counting(_, texts):
        sizes.extend(map(len, texts.numpy()))
        return tokenize(texts)

    monkeypatch.setattr(type(start.tokenizer), "tokenize", counting)
    xe.TextEncoder.from_pretrained(start, max_length=16).view.features([text, text])
    xe.MultipleChoice.from_pretrained(start, max_length=16).head._options(text + "\n" + text, text[:, None])
    assert 0 < sum(sizes) < 10_000
