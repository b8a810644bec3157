"""Kills a pre-training run with SIGKILL at random moments, resuming it each time, with dropout on.

    python benchmarks/kills.py PREPARED_CORPUS

The moments fall in start-up, in training, and in saves. It exits with 1 unless every start goes on from the
newest checkpoint and the run ends on exactly the weights of an unbroken one.
"""

import argparse
import json
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from xlnet_ernie.checkpoints.store import Store
from xlnet_ernie.storage import PARTIAL

STEPS_PER_KILL = 30
RECIPE = {
    "size": "tiny",
    "encoder": {"layers": 1, "width": 16, "feed_forward": 24, "dropout": 0.1, "attention_dropout": 0.1},
    "tasks": ["permutation_lm", "sentence_distance"],
    "length": 20,
    "mem_len": 15,
    "batch_size": 4,
    "held_out_rows": 16,
    "evaluations": 1,
    "checkpoint_every": 7,
    "xla": False,
}


def kill(command, store, moment, step, rng):
    """Start `command`, and kill it at `moment` once it is past `step`. True if a save was cut short."""

    def partials():
        return set(store.folder.glob(f"{PARTIAL}*"))

    def wait_until(condition):
        while not condition() and process.poll() is None:
            time.sleep(0.002)

    earlier, newest = partials(), max(store.steps, default=0)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        if moment == "start-up":
            time.sleep(rng.uniform(0, 8))
        else:
            wait_until(lambda: max(store.steps, default=0) > max(step, newest))
            time.sleep(rng.uniform(0, 0.1))
        if moment == "save":
            wait_until(partials)
        process.kill()
        messages = process.stderr.read()
    resumed = moment == "start-up" or not newest or f"Resuming at step {newest:,}." in messages
    if process.returncode != -signal.SIGKILL or not resumed or "warning" in messages:
        sys.exit(f"The start from step {newest} went wrong:\n{messages}")
    return bool(partials() - earlier)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus")
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, span = random.Random(options.seed), STEPS_PER_KILL * options.kills

    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        (root / "recipe.yaml").write_text(json.dumps(RECIPE | {"steps": span + 100}))
        command = [sys.executable, "-m", "xlnet_ernie", "pretrain", options.corpus, "--recipe"]
        unbroken, broken = ([*command, root / "recipe.yaml", "--out", root / name] for name in ("a", "b"))
        store, in_saves = Store(root / "b" / "checkpoints"), 0
        for step in sorted(rng.sample(range(span), options.kills)):
            (moment,) = rng.choices(["start-up", "training", "save"], [1, 2, 2])
            in_saves += (cut := kill(broken, store, moment, step, rng))
            print(f"{moment}: checkpoints {store.steps}{', and a save cut short' * cut}", flush=True)
        for each in (broken, unbroken):
            subprocess.run(each, check=True, capture_output=True)
        expected, found = (load_file(root / name / "weights.safetensors") for name in ("a", "b"))
    gap = max(np.abs(found[name] - expected[name]).max() for name in expected)
    print(f"{options.kills} kills, {in_saves} during a save. The weights differ by at most {gap:g}.")
    return gap == 0 and in_saves > 0


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
