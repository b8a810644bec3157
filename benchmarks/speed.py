"""Our speed beside transformers and ONNX Runtime, on the same weights, inputs and cores.

    python benchmarks/speed.py DATA [PART...] [--work DIR]

It prints Markdown: each part's times in milliseconds, as a median and a range, and then the targets.
It needs Linux, the `benchmarks` extra, 12 GB of memory, and an otherwise idle machine.
"""

import argparse
import os
import re
import subprocess
import tempfile
from pathlib import Path
from statistics import median

import speed_commands
from speed_commands import MINILM, Target, command
from speed_turns import Race, apart, multiply_rate, print_table

from xlnet_ernie.config import SIZES
from xlnet_ernie.data.examples import read_examples

SHAPES = {(1, 32): 15, (1, 128): 9, (8, 128): 5, (1, 512): 5}  # (rows, tokens): rounds
STEPS = {"small": (16, 9), "base": (1, 5)}  # rows, rounds
ROUNDS, CLIENTS = 5, 16


class Bench:
    """Models are kept in `work`, and are made only if they are not there."""

    def __init__(self, data, work):
        self.data, self.work, self.rate = data, work, multiply_rate()
        self.sentences = [row.text for row in read_examples(data / "en/SST-2/dev.tsv")]

    def made(self, name, make):
        if not (folder := self.work / name).exists():
            make(partial := Path(tempfile.mkdtemp(dir=self.work), name))
            partial.rename(folder)
        return folder

    def corpus(self):
        first = min((self.data / "corpus/enwiki/AA").iterdir())
        return self.made("corpus", lambda out: command("prepare", first, "--vocab-size", 8000, "--out", out))

    def xlnet(self):
        return self.made("xlnet", lambda out: apart("speed_models.write_classifier", self.corpus(), out))

    def embedders(self):
        """Each model's export, what transformers loads, and how many sentences make a round."""
        minilm = self.made("minilm", lambda out: command("export", MINILM, "--out", out))
        return {
            "XLNet-base": (self.xlnet() / "exact", self.xlnet() / "peer", 32),
            "MiniLM": (minilm, MINILM, 128),
        }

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


def classify(bench):
    folder = bench.xlnet()
    onnx = bench.made("onnx", lambda out: apart("speed_peers.write_onnx", folder / "peer", out))
    cases = apart("speed_models.texts_of_shapes", bench.corpus(), bench.sentences, list(SHAPES))
    contenders = {
        "transformers": ("speed_peers.Classifier", folder / "peer"),
        "torch.compile": ("speed_peers.Classifier", folder / "peer", True),
        "ONNX Runtime": ("speed_peers.Onnx", onnx / "exact.onnx"),
        "ONNX Runtime, int8": ("speed_peers.Onnx", onnx / "int8.onnx"),
        "Ours": ("speed_ours.InProcess", folder / "exact", "serving_default"),
        "Ours, plain graph": ("speed_ours.InProcess", folder / "exact", "serving_default", True),
        "Ours, int8": ("speed_ours.InProcess", folder / "int8", "serving_default"),
    }
    with Race(contenders) as race:
        for ((rows, length), rounds), case in zip(SHAPES.items(), cases, strict=True):
            race.check(case)
            times, work = race.time(f"{rows} x {length}", [case] * rounds), f"Classify, {rows} x {length}"
            share = bench.share(forward_operations("base", rows, length, length, 1), times["Ours"])
            yield ratio(work, times, "Ours", "transformers", 1.6, share)
            yield ratio(work, times, "Ours", "ONNX Runtime", 1.4)
            if length == 32:
                yield ratio(f"{work}, int8", times, "Ours, int8", "transformers", 3)
    race.print_table("XLNet-base classifier, rows x tokens")
    own, whole = apart("speed_models.int8_shares", folder / "int8" / "1")
    found = f"{own:.2f}, or {whole:.2f} with the float32 rest"
    yield Target("Size of the int8 weights", "A third of float32", found, own <= 1 / 3)


def embed(bench):
    for model, (versions, peer, count) in bench.embedders().items():
        contenders = {
            "transformers": ("speed_peers.Embedder", peer),
            "transformers, sorted": ("speed_peers.Embedder", peer, 8),
            "Ours over gRPC": ("speed_ours.Served", versions),
            "Ours in process": ("speed_ours.InProcess", versions, "embed"),
        }

        def requests(rows, count=count):
            return {"requests": [bench.sentences[start : start + rows] for start in range(0, count, rows)]}

        served, own = ours = list(contenders)[2:]
        with Race(contenders) as race:
            race.check(requests(32, 32))
            times = race.time("One at a time", [requests(1)] * ROUNDS, ["transformers", *ours], count)
            yield ratio(f"{model}, one sentence at a time", times, served, "transformers", 1.4)

            times = race.time("Requests of 32", [requests(32)] * ROUNDS, per=count)
            note = f"{times['transformers, sorted'] / times[served]:.2f}x with sorted batches"
            yield ratio(f"{model}, requests of 32", times, served, "transformers", 2, note)

            crowd = requests(32, 3 * count) | {"clients": CLIENTS}
            times = race.time(f"{CLIENTS} clients, or requests of 32", [crowd] * ROUNDS, ours, 3 * count)
            share = times[own] / times[served]
            yield Target(f"{model}, {CLIENTS} clients", "90% of in process", f"{share:.0%}", share >= 0.9)

            singles = race.seconds([{"requests": [[text]]} for text in bench.sentences[:100]], ours)
            added = 1000 * median(a - b for a, b in zip(*singles.values(), strict=True))
            yield Target(f"{model}, idle server", "Under 2 ms added", f"{added:.1f} ms", added < 2)
        race.print_table(f"{model} embeddings, per sentence")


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
        classify,
        embed,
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
    options = parser.parse_intermixed_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part is named {min(unknown)}")

    with tempfile.TemporaryDirectory() as scratch:
        (work := options.work or Path(scratch)).mkdir(parents=True, exist_ok=True)
        bench = Bench(options.data, work)
        processor = re.search(r"Model name:\s*(.*)", subprocess.check_output("lscpu", text=True))[1]
        print(f"{processor}, {len(os.sched_getaffinity(0))} cores, {bench.rate:.0f} GFLOP/s\n")
        targets = [target for name in options.parts or PARTS for target in PARTS[name](bench)]
    print_table(
        ["Work", "Target", "Measured", "Met"], [[*row, "yes" if met else "**no**"] for *row, met in targets]
    )


if __name__ == "__main__":
    main()
