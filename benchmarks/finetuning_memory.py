"""The peak memory of `finetune` on a file of short rows, above that of the same run on a few hundred.

    python benchmarks/finetuning_memory.py [ROWS...]

Each run is a process of its own, with a tiny model, and ends after a few steps. The words come from Python's
help topics. Memory is sampled every 10 ms, on Linux, without the libraries' pages, which come and go.
It exits with 1 if a run takes over ten times the size of its file.
"""

import argparse
import csv
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

IDLE_ROWS = 355  # 320 are trained on. A short last batch would be traced anew, which takes memory.
WORDS_IN_A_ROW, STEPS, LIMIT = 10, 5, 10
WORDS = re.findall("[a-z]{2,}", " ".join(topics.values()))
RUN = f"""
import os, re, threading, time

peak = 0

def watch():
    global peak
    while True:
        with open("/proc/self/status") as status:
            peak = max(peak, sum(map(int, re.findall("(?:RssAnon|VmSwap):[^0-9]*([0-9]+)", status.read()))))
        time.sleep(0.01)

threading.Thread(target=watch, daemon=True).start()
from xlnet_ernie.cli.process import use_onednn
use_onednn()  # as the command does before it imports TensorFlow
from xlnet_ernie.cli.main import main
from xlnet_ernie.training.callbacks import ShowProgress

def stop(self, step, logs=None):
    if step == {STEPS - 1}:
        print(peak * 1024, flush=True)
        os._exit(0)

ShowProgress.on_train_batch_end = stop
main()
"""
SAVE = """
import sys
import xlnet_ernie as xe
from xlnet_ernie.text.wordpiece import WordPieceTokenizer

tokenizer = WordPieceTokenizer(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sys.stdin.read().split()])
backbone = xe.XLNet(xe.EncoderConfig.of_size("xlnet", "tiny", tokenizer.vocab_size))
xe.TextEncoder(backbone, tokenizer).save_pretrained(sys.argv[1])
"""


def python(script: str, *arguments: object, stdin: str = "") -> str:
    command = [sys.executable, "-c", script, *map(str, arguments)]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def measure(folder: Path, rows: int) -> tuple[int, int]:
    """The bytes of the file, and of the run at its peak."""
    rng, path = random.Random(0), folder / f"{rows}.csv"
    with path.open("w", newline="") as file:
        (writer := csv.writer(file)).writerow(["text", "label"])
        for _ in range(rows):
            writer.writerow(
                [" ".join(rng.choices(WORDS, k=WORDS_IN_A_ROW)), rng.choice(["negative", "positive"])]
            )
    options = ("--task", "classify", "--from", folder / "model", "--out", folder / str(rows))
    return path.stat().st_size, int(python(RUN, "finetune", path, *options))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, default=[50_000, 500_000])
    counts, ratios = parser.parse_args().rows, []
    with tempfile.TemporaryDirectory() as name:
        python(SAVE, Path(name, "model"), stdin=" ".join(sorted(set(WORDS))))
        _, idle = measure(Path(name), IDLE_ROWS)
        print(f"Idle: {idle / 1e6:.0f} MB\n")
        print("| Rows | File, MB | Above idle, MB | Times the file |\n|---|---|---|---|")
        for rows in counts:
            size, peak = measure(Path(name), rows)
            ratios.append((peak - idle) / size)
            print(
                f"| {rows:,} | {size / 1e6:.1f} | {(peak - idle) / 1e6:.0f} | {ratios[-1]:.1f} |", flush=True
            )
    return int(max(ratios) > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
