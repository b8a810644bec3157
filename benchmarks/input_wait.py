"""How long a `small` model waits for its batches, with every task that the corpus can feed.

    python benchmarks/input_wait.py CORPUS

CORPUS may be a URL. It exits with 1 unless that is under 2% of the training time.
"""

import argparse
import os
import sys
import time

from xlnet_ernie.cli.process import use_onednn

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
use_onednn()

import xlnet_ernie as xe


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus")
    parser.add_argument("--steps", type=int, default=80)
    options = parser.parse_args()

    corpus = xe.Corpus(options.corpus)
    trainer = xe.Pretrainer.from_scratch(corpus, size="small", strategy="multi-task", steps=10_000)
    runner = trainer.begin(corpus.prepared())
    while len(runner.begun) < len(runner.schedule.tasks):  # each task's first step compiles it
        runner.advance()

    waited, started = runner.seconds_waited, time.perf_counter()
    for _ in range(options.steps):
        runner.advance()
    seconds = time.perf_counter() - started
    share = (runner.seconds_waited - waited) / seconds
    print(f"{len(runner.begun)} tasks, {seconds / options.steps * 1000:.0f} ms a step, {share:.2%} waiting")
    return share < 0.02


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
