"""The cost of turning 256 texts of 100,000 characters, or one short text, into rows of 128 tokens.

    python benchmarks/long_texts.py TOKENIZER_FOLDER

Prints CPU time, and how far the process's peak memory has risen so far.
"""

import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path

import tensorflow as tf

import xlnet_ernie as xe
from xlnet_ernie.checkpoints.checkpoint import Checkpoint
from xlnet_ernie.text.loading import load_tokenizer

SENTENCE = "The quiet river follows the green market in winter. "
UNITS = {"English": SENTENCE, "Chinese": "我们在北京大学学习。", "spaces": " ", "one word": "z"}


def seconds(run: Callable[[tf.Tensor], object], texts: tf.Tensor) -> float:
    start = time.process_time()
    run(texts)
    return time.process_time() - start


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def main(folder: Path) -> None:
    tokenizer = load_tokenizer(folder)
    config = xe.EncoderConfig.of_size("xlnet", "tiny", tokenizer.vocab_size)
    model = xe.TextEncoder.from_pretrained(Checkpoint(config, tokenizer, {}), max_length=128)
    run = tf.function(
        lambda texts: model.view.features([texts])[0]["token_ids"].values,
        input_signature=[tf.TensorSpec([None], tf.string)],
        autograph=False,
    )
    short = tf.constant([SENTENCE])
    print(f"one sentence: {sorted(seconds(run, short) for _ in range(1001))[500] * 1e3:.2f} ms")
    idle = peak_megabytes()
    for name, unit in UNITS.items():
        taken = seconds(run, tf.constant([unit * (100_000 // len(unit))] * 256))
        print(f"{name}: {taken:.2f} s, {peak_megabytes() - idle:.0f} MB", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
