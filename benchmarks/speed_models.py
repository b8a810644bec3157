"""The models and inputs of speed.py, written for us and for the peers. XLNet's weights are random."""

import math
import pickle
from dataclasses import replace

import keras
import numpy as np

import xlnet_ernie as xe
from xlnet_ernie.checkpoints.folder import save_model
from xlnet_ernie.checkpoints.hugging_face.converting import write_hugging_face
from xlnet_ernie.config import SIZES
from xlnet_ernie.layers.masks import permutation_mask
from xlnet_ernie.pretraining.pretrainer import untrained
from xlnet_ernie.pretraining.recipe import Recipe
from xlnet_ernie.pretraining.tasks.rows import IGNORE
from xlnet_ernie.runtime.graph_model import read_meta_graph
from xlnet_ernie.runtime.litert.stored import read_litert_model

BATCHES = 4


def _start(corpus, size):
    """The word table has the size's full number of rows, whatever the corpus."""
    keras.utils.set_random_seed(0)
    start = untrained(Recipe(size=size), xe.Corpus(corpus).prepared().tokenizer)
    return replace(start, config=start.config.replace(vocab_size=SIZES[size].vocabulary))


def write_classifier(corpus, folder):
    model = xe.TextClassifier.from_pretrained(_start(corpus, "base"), labels=["a", "b"], pooling="cls")
    write_hugging_face(model.checkpoint(), folder / "peer")
    xe.export(model, folder / "exact")
    xe.export(model, folder / "int8", int8=True)


def int8_shares(version):
    """The int8 file against the weights that it replaces, and all that the int8 model reads against all."""
    litert, nodes = read_litert_model(version), read_meta_graph(version).graph_def.node
    sizes = {
        x.name: 4 * math.prod(d.size for d in x.attr["shape"].shape.dim)
        for x in nodes
        if x.op == "VarHandleOp"
    }
    own, replaced, whole = len(litert.content), sum(map(sizes.get, litert.replaced)), sum(sizes.values())
    return own / replaced, (own + whole - replaced) / whole


def texts_of_shapes(corpus, sentences, shapes):
    """For each (rows, tokens), texts of words that are one token each, and the same as ids."""
    tokenizer, rng = xe.Corpus(corpus).prepared().tokenizer, np.random.default_rng(0)
    words = sorted({word for sentence in sentences for word in sentence.split() if word.isalpha()})
    ids = {word: int(x[0]) for word, x in zip(words, tokenizer.encode(words), strict=True) if len(x) == 1}
    cases = []
    for rows, length in shapes:
        chosen = rng.choice(list(ids), (rows, length - 2))
        tokens = np.array(
            [[*map(ids.get, row), tokenizer.special.sep, tokenizer.special.cls] for row in chosen]
        )
        segments = 2 * (tokens == tokenizer.special.cls)
        cases.append({"requests": [[" ".join(row) for row in chosen]], "ids": tokens, "segments": segments})
    return cases


def write_language_model(corpus, folder, settings):
    trainer = xe.Pretrainer(_start(corpus, settings["size"]), ["permutation_lm"], Recipe(**settings))
    runner, task = trainer.begin(xe.Corpus(corpus).prepared()), trainer.task_set.tasks["permutation_lm"]
    checkpoint, shape = trainer.checkpoint([task.name]), trainer.shape
    write_hugging_face(checkpoint, folder / "peer")
    save_model(checkpoint, folder / "ours")
    batches = [task.batch(runner.text, shape, settings["batch_size"], 0, step) for step in range(BATCHES)]
    theirs = [_for_transformers(inputs, labels[task.name], shape) for inputs, labels in batches]
    (folder / "batches.pickle").write_bytes(pickle.dumps((theirs, shape.reuse_len)))


def _for_transformers(inputs, labels, shape):
    return {
        "input_ids": inputs["token_ids"].astype("int64"),
        "token_type_ids": inputs["segment_ids"].astype("int64"),
        "perm_mask": 1 - np.asarray(permutation_mask(inputs["ranks"], shape.reuse_len), "float32"),
        "target_mapping": np.eye(shape.length, dtype="float32")[inputs["targets"]]
        * (labels != IGNORE)[..., None],
        "labels": np.where(labels == IGNORE, -100, labels).astype("int64"),
    }
