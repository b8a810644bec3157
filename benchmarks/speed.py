"""Our speed beside transformers, ONNX Runtime, OpenVINO and Infinity, on the same weights, inputs and cores.

    python benchmarks/speed.py DATA [PART...] [--work DIR] [--infinity PROGRAM]

It prints Markdown: each part's times in milliseconds, as a median and a range, and then the targets.
It needs Linux, the `benchmarks` extra, 16 GB of memory, and an otherwise idle machine. PROGRAM is the
`infinity_emb` of an environment of its own, with `infinity-emb[torch,server,logging,optimum]`.
"""

import argparse
import os
import re
import subprocess
import tempfile
from pathlib import Path

import speed_commands
import speed_serving
from speed_commands import Target, command
from speed_turns import Race, apart, multiply_rate, print_table

from xlnet_ernie.config import SIZES
from xlnet_ernie.data.examples import read_examples

STEPS = {"small": (16, 9), "base": (1, 5)}  # rows, rounds


class Bench:
    """Models are kept in `work`, and are made only if they are not there."""

    def __init__(self, data, work, infinity):
        self.data, self.work, self.infinity, self.rate = data, work, infinity, multiply_rate()
        self.sentences = [row.text for row in read_examples(data / "en/SST-2/dev.tsv")]

    def made(self, name, make):
        if not (folder := self.work / name).exists():
            make(partial := Path(tempfile.mkdtemp(dir=self.work), name))
            partial.rename(folder)
        return folder

    def articles(self):
        return min((self.data / "corpus/enwiki/AA").iterdir())

    def corpus(self):
        flags = "--vocab-size", 8000
        return self.made("corpus", lambda out: command("prepare", self.articles(), *flags, "--out", out))

    def share(self, operations, milliseconds):
        return f"{operations / milliseconds / 1e6 / self.rate:.0%} of the multiply rate"


def forward_operations(size, rows, queries, keys, last_queries):
    """Of the products that XLNet needs. A distance is scored once for each key, and its key is free."""
    layers, width = SIZES[size].layers, SIZES[size].width
    per_query = 20 * width**2 + 6 * keys * width
    return rows * (layers * 4 * width**2 * keys + ((layers - 1) * queries + last_queries) * per_query)


def ratio(work, times, ours, peer, least, note=""):
    found = times[peer] / times[ours]
    return Target(work, f"{least}x {peer}", f"{found:.2f}x{note and f', {note}'}", found >= least)


def pretrain(bench):
    for size, (rows, rounds) in STEPS.items():
        shape, corpus = SIZES[size], bench.corpus()
        settings = {"size": size, "batch_size": rows, "length": shape.length, "mem_len": shape.memory}
        folder = bench.made(
            size,
            lambda out, given=settings: apart(
                "speed_models.write_language_model", bench.corpus(), out, given
            ),
        )
        contenders = {
            "transformers": ("speed_peers.Pretraining", folder),
            "Ours": ("speed_ours.Pretraining", folder, corpus, settings),
        }
        with Race(contenders) as race:
            race.check("loss")
            race.seconds(["step"] * 2)  # to compile, and to fill the memory
            times = race.time(f"{rows} x {shape.length}, memory {shape.memory}", ["step"] * rounds)
        race.print_table(f"Permutation-LM step, {size}")
        targets = round(shape.length / 6)
        forward = forward_operations(size, rows, shape.length + targets, shape.length + shape.memory, targets)
        forward += rows * 2 * targets * shape.width * shape.vocabulary
        work, memory = f"Permutation LM, {size}", race.peaks["Ours"] / race.peaks["transformers"]
        yield ratio(work, times, "Ours", "transformers", 1.6, bench.share(3 * forward, times["Ours"]))
        yield Target(work, "No more peak memory", f"{memory:.2f}x", memory <= 1)


PARTS = {
    part.__name__: part
    for part in (
        speed_serving.minilm,
        speed_serving.xlnet,
        speed_serving.student,
        pretrain,
        speed_commands.finetune,
        speed_commands.int8,
        speed_commands.start,
    )
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of public data sets")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; all by default")
    parser.add_argument("--work", type=Path, help="keep the models here, for later runs")
    parser.add_argument("--infinity", type=Path, metavar="PROGRAM", help="the peer server's command")
    options = parser.parse_intermixed_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part is named {min(unknown)}")

    with tempfile.TemporaryDirectory() as scratch:
        (work := options.work or Path(scratch)).mkdir(parents=True, exist_ok=True)
        bench = Bench(options.data, work, options.infinity)
        processor = re.search(r"Model name:\s*(.*)", subprocess.check_output("lscpu", text=True))[1]
        print(f"{processor}, {len(os.sched_getaffinity(0))} cores, {bench.rate:.0f} GFLOP/s\n")
        targets = [target for name in options.parts or PARTS for target in PARTS[name](bench)]
    print_table(
        ["Work", "Target", "Measured", "Met"], [[*row, "yes" if met else "**no**"] for *row, met in targets]
    )


if __name__ == "__main__":
    main()
