"""Does memory help, and does a stream cost only its new part? Tiny XLNets, from random weights.
distilling.py runs these.

facts   A light's colour and a gate's state lie among filler words, in different windows. Red and open, or
        green and shut, is a fault. The head is linear on the mean of the windows, so without memory its logit
        is a sum of a term for each fact, and is right in three of the four cases at most: about 0.75.
lm      Next-token loss on held-out articles, read in windows. One model learns with memory and one without.
stream  50 pieces through a server, against reading them at once. The last piece has the fifth's text.
"""

import sys
import tempfile
import time
from itertools import islice
from statistics import median

import keras
import numpy as np
import tensorflow as tf

import xlnet_ernie as xe
from xlnet_ernie.client import Client
from xlnet_ernie.data.corpora.formats import read_documents
from xlnet_ernie.data.corpora.sources import find_files
from xlnet_ernie.models.heads import VocabularyHead
from xlnet_ernie.server import Server
from xlnet_ernie.text.vocabulary import train_tokenizer

FACTS = np.array([["red", "green"], ["open", "shut"]])
FILLER = ["the", "a", "of", "and", "in", "to", "was", "is", "for", "on", "as", "with", "by", "at"]
FACT_WINDOW, FACT_WINDOWS, FACT_STEPS, FACT_BATCH = 16, 3, 1_200, 16
ARTICLES, HELD_OUT, ARTICLE_TOKENS = 200, 32, 1_024
LM_WINDOW, LM_STEPS = 16, 1_200
BATCH, PIECES, REPEATS = 32, 50, 41


def tiny(tokenizer, **changes):
    keras.utils.set_random_seed(0)
    return xe.XLNet(xe.EncoderConfig.of_size("xlnet", "tiny", tokenizer.vocab_size, **changes))


def fact_rows(count, second, rng):
    """Each fact has its `second` value in that share of the rows."""
    room, texts, cases = FACT_WINDOW - 2, [], (rng.random((count, 2)) < second).astype(int)
    for case in cases:
        words = rng.choice(FILLER, (FACT_WINDOWS, room)).astype(object)
        windows = rng.choice(FACT_WINDOWS, 2, replace=False)
        words[windows, rng.integers(room, size=2)] = FACTS[[0, 1], case]
        texts.append(" ".join(words.ravel()))
    return texts, ["fault" if light == gate else "fine" for light, gate in cases]


def facts(memory):
    rng = np.random.default_rng(0)
    # If neither fact said anything alone, random weights would sit at chance for a long time.
    training, (texts, labels) = fact_rows(FACT_STEPS * FACT_BATCH, 0.7, rng), fact_rows(1_000, 0.5, rng)
    tokenizer = train_tokenizer(training[0][:2_000], 100)
    assert {len(ids) for ids in tokenizer.encode(texts)} == {FACT_WINDOWS * (FACT_WINDOW - 2)}
    reading = {"max_length": FACT_WINDOW, "max_windows": FACT_WINDOWS, "mem_len": 2 * FACT_WINDOW * memory}
    model = xe.TextClassifier(tiny(tokenizer), tokenizer, labels=["fault", "fine"], pooling="mean", **reading)
    model.compile(optimizer=xe.optimizer(1e-3, FACT_STEPS))
    model.fit_as_given(model.dataset(*training, batch_size=FACT_BATCH), verbose=0)
    return float(np.mean(model.classify(texts)["label"] == labels))


def articles(corpus):
    """A tokenizer, and the text of long articles. It has not seen the first `HELD_OUT`."""
    documents = (each for path in find_files([corpus]) for each in read_documents(path))
    texts = (" ".join(document.paragraphs) for document in documents)
    texts = [text[:20_000] for text in islice((x for x in texts if len(x) > 6 * ARTICLE_TOKENS), ARTICLES)]
    if len(texts) < 2 * HELD_OUT:
        sys.exit(f"{corpus} has only {len(texts)} long articles.")
    return train_tokenizer([text[:3_000] for text in texts[HELD_OUT:]], 2_000), texts


def lm(memory, corpus):
    tokenizer, texts = articles(corpus)
    backbone = tiny(tokenizer, causal=True, mem_len=2 * LM_WINDOW * memory)
    backbone.start_untrained()
    head, adamw = VocabularyHead(backbone.config, transform=False), xe.optimizer(1e-3, LM_STEPS)
    weights = [*backbone.trainable_variables, *head.trainable_variables]
    adamw.build(weights)

    @tf.function(autograph=False)
    def step(ids, before, training):
        with tf.GradientTape() as tape:
            hidden, after = backbone({"token_ids": ids[:, :-1]}, memory=before)
            logits = head(hidden, backbone=backbone)
            losses = tf.reduce_mean(
                tf.nn.sparse_softmax_cross_entropy_with_logits(ids[:, 1:], logits), axis=1
            )
            loss = tf.reduce_mean(losses)
        if training:
            pairs = zip(tape.gradient(loss, weights), weights, strict=True)
            adamw.apply_gradients([(tf.convert_to_tensor(g), w) for g, w in pairs if g is not None])
        return losses, after

    def read(rows, training):
        """Each row's mean loss."""
        config, found = backbone.config, []
        state = backbone.recurrence.empty(len(rows), config.layers, config.width) if memory else None
        for start in range(0, rows.shape[1] - LM_WINDOW, LM_WINDOW):
            losses, state = step(tf.constant(rows[:, start : start + LM_WINDOW + 1]), state, training)
            found.append(losses)
        return np.mean(found, axis=0)

    ids = tokenizer.encode(texts)
    read(np.resize(np.concatenate(ids[HELD_OUT:]), (BATCH, LM_STEPS * LM_WINDOW + 1)), training=True)
    return read(np.stack([each[: ARTICLE_TOKENS + 1] for each in ids[:HELD_OUT]]), training=False)


def stream(corpus):
    tokenizer, texts = articles(corpus)
    pieces = [text[:300] for text in texts[:PIECES]]
    pieces[-1] = pieces[4]
    model = xe.TextEncoder(tiny(tokenizer), tokenizer, max_length=128)
    with tempfile.TemporaryDirectory() as folder:
        xe.export(model, folder)
        with Server(folder, "log") as server, Client(f"127.0.0.1:{server.port}", "log") as client:
            log, memories, seconds = client.stream(), [], {4: [], PIECES - 1: []}
            for piece in pieces:
                memories.append(log.memory)
                answer = log.send(piece)
            for place in [*seconds] * REPEATS:
                log.memory, started = memories[place], time.process_time()
                log.send(pieces[place])
                seconds[place].append(time.process_time() - started)
    fifth, last = (1_000 * median(each) for each in seconds.values())
    gap = float(np.abs(answer["embedding"] - model.read_pieces(pieces)["embedding"]).max())
    return gap, fifth, last
