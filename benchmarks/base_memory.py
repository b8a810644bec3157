"""The peak memory of three steps of train/xlnet-base.yaml at batch 2, with a checkpoint and held-out scores.

    python benchmarks/base_memory.py CORPUS [--recompute]

The word table has the paper's 32,000 rows, whatever the corpus. It exits with 1 at 12 GB or more.
"""

import argparse
import os
import resource
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from xlnet_ernie.cli.process import use_onednn

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
use_onednn()

import keras

import xlnet_ernie as xe
from xlnet_ernie.pretraining.pretrainer import untrained
from xlnet_ernie.pretraining.recipe import Recipe

RECIPE = Path(__file__).parents[1] / "train" / "xlnet-base.yaml"


def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus")
    parser.add_argument("--recompute", action="store_true")
    options = parser.parse_args()

    recipe = Recipe.load(RECIPE, batch_size=2, steps=3, held_out_rows=16, recompute=options.recompute)
    corpus = xe.Corpus(options.corpus).prepared(vocab_size=recipe.vocabulary_limit)
    start = untrained(recipe, corpus.tokenizer)
    trainer = xe.Pretrainer(replace(start, config=start.config.replace(vocab_size=32_000)), (), recipe)
    print(f"{trainer.count_params():,} weights, {trainer.fitted}")
    show = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda _, logs: print(f"loss {logs['loss']:.3f}, peak {peak():.2f} GB", flush=True)
    )
    with tempfile.TemporaryDirectory() as folder:
        trainer.fit(corpus, callbacks=[show], verbose=0, checkpoints=xe.Checkpoints(folder))
    print(f"With the checkpoint: {peak():.2f} GB")
    return peak() < 12


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
