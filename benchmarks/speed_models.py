"""The models and inputs of speed.py, written for us and for the peers. XLNet's weights are random."""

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

BATCHES = 4


def _start(corpus, size):
    """The word table has the size's full number of rows, whatever the corpus."""
    keras.utils.set_random_seed(0)
    start = untrained(Recipe(size=size), xe.Corpus(corpus).prepared().tokenizer)
    return replace(start, config=start.config.replace(vocab_size=SIZES[size].vocabulary))


def write_xlnet(corpus, folder):
    checkpoint = xe.TextEncoder.from_pretrained(_start(corpus, "base")).checkpoint()
    write_hugging_face(checkpoint, folder / "peer")
    save_model(checkpoint, folder / "ours")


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
