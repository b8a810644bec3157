"""The parts of speed.py that time whole commands."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

from served import serving
from speed_turns import print_table

from xlnet_ernie.client import Client
from xlnet_ernie.data.examples import read_examples

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SETTINGS = ("--task", "classify", "--from", MINILM, "--learning-rate", "1e-4", "--batch-size", 32, "--json")
ACCURACY_MARGIN = 0.015


class Target(NamedTuple):
    work: str
    target: str
    measured: str
    met: bool


class Ran(NamedTuple):
    output: str
    seconds: float
    megabytes: float


def python(*arguments):
    started = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, text=True
    ) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This failed: {' '.join(process.args)}")
    return Ran(output, time.perf_counter() - started, usage.ru_maxrss / 1024)


def command(*arguments):
    return python("-m", "xlnet_ernie", *arguments)


def finetune(bench):
    files, rows = bench.data / "en/MRPC", []
    with tempfile.TemporaryDirectory() as out:
        ours = command(
            "finetune",
            files / "train.tsv",
            "--eval",
            files / "dev.tsv",
            "--epochs",
            2,
            "--out",
            out,
            *SETTINGS,
        )
    peer = python(Path(__file__).with_name("finetuning_peer.py"), bench.data, "mrpc")
    scores = json.loads(ours.output)["accuracy"], float(peer.output.splitlines()[-1].split("|")[4])
    for name, ran, score in zip(("Ours", "transformers"), (ours, peer), scores, strict=True):
        rows.append([name, f"{ran.seconds:.0f}", f"{ran.megabytes:,.0f}", f"{score:.3f}"])
    print_table(["Fine-tuning MRPC, one run each", "Seconds", "Peak memory, MB", "Accuracy"], rows)
    found, gap = peer.seconds / ours.seconds, scores[0] - scores[1]
    yield Target("Fine-tuning MRPC", "1.5x transformers", f"{found:.2f}x", found >= 1.5)
    yield Target("Fine-tuning MRPC", "At most 1.5 points lower", f"{100 * gap:+.1f}", gap >= -ACCURACY_MARGIN)


def int8(bench):
    files = bench.data / "en/SST-2"
    arguments = files / "train.tsv", "--eval", files / "dev.tsv", "--limit", 8000, "--epochs", 1, *SETTINGS
    model = bench.made("sst2", lambda out: command("finetune", *arguments, "--out", out))
    rows, scores = read_examples(files / "dev.tsv"), []
    for flags in ((), ("--int8",)):
        with tempfile.TemporaryDirectory() as out:
            command("export", model, "--out", out, *flags)
            with serving(out) as server, Client(server.target, timeout=600) as client:
                labels = client.predict({"text": [row.text for row in rows]})["label"]
        scores.append(fmean(label == row.label for label, row in zip(labels, rows, strict=True)))
    found = f"{scores[1]:.4f} against {scores[0]:.4f}"
    yield Target("int8 accuracy, SST-2 dev", "Within 1 point", found, abs(scores[1] - scores[0]) <= 0.01)


def start(bench):
    inspect = "inspect", bench.data / "en/SST-2/dev.tsv", "--task", "classify"
    for arguments, most in ((["--help"], 0.5), (inspect, 1)):
        seconds = median(command(*arguments).seconds for _ in range(9))
        yield Target(f"`{arguments[0]}`", f"Under {most} s", f"{seconds:.2f} s", seconds < most)
