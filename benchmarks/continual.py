"""Classes and tasks that join a fine-tuned model, beside models that were trained on their own.

    python benchmarks/continual.py DATA --out DIR [NAME...] [--xlnet MODEL] [--smoke]

Each run is `finetune` with no settings, scored on rows that chose nothing. Models and results are kept in
DIR, and only missing ones are made. All rows take about two hours of one core, and minutes are of CPU time.
The row `rounds-xlnet` needs --xlnet, a folder that `distill --backbone xlnet` made of the starting model.
"""

import argparse
import json
import os
import random
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from few_labels import MINILM, THREADS, command, minutes_of, once
from few_labels_data import read

ROUNDS, SST_ROWS, SAMPLE = 7, 4000, 500
SMOKE_CLASSES, SMOKE_ROWS = 4, 48
CALLS, ROWS_PER_CALL = 40, 16


class Bench:
    def __init__(self, options):
        self.data, self.out, self.smoke = options.data.resolve() / "en", options.out.resolve(), options.smoke
        self.start, self.xlnet = options.start, options.xlnet
        self.classes = sorted({row["label"] for row in read(self.data / "banking77/train_10.csv")})
        random.Random(0).shuffle(self.classes)
        self.classes, self.rounds = (
            (self.classes[:SMOKE_CLASSES], 2) if self.smoke else (self.classes, ROUNDS)
        )

    def written(self, name, rows):
        path = self.out / f"{name}.jsonl"
        return once(path, lambda: path.write_text("".join(json.dumps(row) + "\n" for row in rows)))

    def banking(self, split, part=None):
        """The rows of all classes, or of one round's."""
        size = len(self.classes) // self.rounds
        wanted = self.classes if part is None else self.classes[part * size :][:size]
        rows = [row for row in read(self.data / f"banking77/{split}.csv") if row["label"] in wanted]
        return self.written(f"{split}-{'all' if part is None else part}", rows)

    def task(self, name):
        """Its training file with its flags, its test file, and its metric."""
        limit = ["--limit", SMOKE_ROWS if self.smoke else SST_ROWS]
        if name == "sst":
            return (
                [self.data / "SST-2/train.tsv", "--task", "classify", *limit],
                self.data / "SST-2/dev.tsv",
                "accuracy",
            )
        if name == "wnut":
            train = [self.data / "wnut17/wnut17train.conll", "--task", "tag", *limit * self.smoke]
            return train, self.data / "wnut17/emerging.dev.conll", "f1"
        return [self.banking("train_10"), "--task", "classify"], self.banking("test"), "accuracy"

    def trained(self, name, start, *arguments):
        """The folder, and the minutes that it took."""
        folder, note = self.out / name, self.out / f"{name}.minutes"
        flags = ["--from", start, "--out", folder, "--overwrite", *["--epochs", 1] * self.smoke]
        once(note, lambda: note.write_text(str(minutes_of("finetune", *arguments, *flags))))
        return folder, float(note.read_text())

    def score(self, folder, task="classify"):
        (_, test, metric), note = self.task(task), self.out / f"{folder.name}.{task}.score"
        flags = [
            "--json",
            *["--head", task] * (task in _heads(folder)),
            *["--limit", SMOKE_ROWS] * self.smoke,
        ]
        once(note, lambda: note.write_text(command("evaluate", folder, test, *flags)))
        return json.loads(note.read_text())[metric]

    def alone(self, task):
        """The first head's model keeps a sample, which only `heads-sample` passes on."""
        return self.trained(f"{task}-alone", self.start, *self.task(task)[0], "--keep-sample", SAMPLE)

    def in_rounds(self, name, split, start):
        if (split, start) == ("train_10", self.start):
            joint = self.alone("classify")[0]
        else:
            joint = self.trained(f"{name}-joint", start, self.banking(split), "--task", "classify")[0]
        model = start
        for part in range(self.rounds):
            flags = ["--task", "classify", *["--add-classes"] * bool(part)]
            model = self.trained(f"{name}-{part}", model, self.banking(split, part), *flags)[0]
        return [("accuracy", self.score(model), self.score(joint))]

    def with_heads(self, name, sample):
        model = self.alone("classify")[0]
        if not sample:  # the same weights, without the rows
            bare = self.out / "classify-bare"
            ignored = shutil.ignore_patterns("rehearsal-sample.json")
            model = once(bare, lambda: shutil.copytree(self.alone("classify")[0], bare, ignore=ignored))
        for task in ("sst", "wnut"):
            flags = ["--add-head", task, *["--keep-sample", SAMPLE] * sample]
            model = self.trained(f"{name}-{task}", model, *self.task(task)[0], *flags)[0]
        return model

    def heads(self, name, sample):
        model, tasks = (
            self.with_heads(name, sample),
            {"classify": "Banking77", "sst": "SST-2", "wnut": "WNUT-17"},
        )
        return [(title, self.score(model, x), self.score(self.alone(x)[0], x)) for x, title in tasks.items()]

    def one_class(self):
        rows = [row | {"label": "film_review"} for row in read(self.data / "SST-2/dev.tsv")[:10]]
        model, again = self.alone("classify")
        flags = [self.written("one-class", rows), "--task", "classify", "--add-classes"]
        return [("minutes", self.trained("one-class", model, *flags)[1], again)]

    def one_call(self):
        """Each export is timed in a process of its own."""
        found, texts = [], self.banking("test")
        models = {"all_heads": self.with_heads("heads", False), "serving_default": self.alone("classify")[0]}
        for signature, model in models.items():
            if not (version := self.out / f"{model.name}-export/1").exists():
                command("export", model, "--out", version.parent)
            script = [sys.executable, __file__, "--time", version, signature, texts]
            found.append(json.loads(subprocess.run(script, check=True, stdout=subprocess.PIPE).stdout))
        return [(name, found[0][name], found[1][name]) for name in found[0]]


ROWS = {
    "rounds-10": lambda bench: bench.in_rounds("rounds-10", "train_10", bench.start),
    "rounds-all": lambda bench: bench.in_rounds("rounds-all", "train", bench.start),
    "heads": lambda bench: bench.heads("heads", sample=False),
    "heads-sample": lambda bench: bench.heads("heads-sample", sample=True),
    "rounds-xlnet": lambda bench: bench.in_rounds("rounds-xlnet", "train_10", bench.xlnet),
    "one-class": Bench.one_class,
    "one-call": Bench.one_call,
}


def _heads(folder):
    return [head["name"] for head in json.loads((folder / "xlnet_ernie.json").read_text())["heads"]]


def time_calls(version, signature, file):
    """As our server runs it."""
    from xlnet_ernie.runtime.graph_model import GraphModel
    from xlnet_ernie.runtime.litert.stored import read_litert_model

    model, found = GraphModel(Path(version), read_litert_model(Path(version))), {}
    texts = [row["text"].encode() for row in read(Path(file))]
    for rows in (1, ROWS_PER_CALL):
        rng, times = random.Random(0), []
        for _ in range(CALLS):
            request, started = {"text": rng.sample(texts, rows)}, time.process_time()
            model.run(signature, request)
            times.append(time.process_time() - started)
        found[f"milliseconds for {rows}"] = 1000 * median(times)
    print(json.dumps(found | {"peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of public data sets")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(ROWS)}")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--from", dest="start", default=MINILM, metavar="MODEL")
    parser.add_argument("--xlnet", metavar="MODEL")
    parser.add_argument("--smoke", action="store_true", help="a few rows and one epoch, to see that it runs")
    options = parser.parse_intermixed_args()
    names = options.names or [name for name in ROWS if options.xlnet or name != "rounds-xlnet"]
    if unknown := set(names) - set(ROWS):
        parser.error(f"no row is named {min(unknown)}")
    if "rounds-xlnet" in names and not options.xlnet:
        parser.error("rounds-xlnet needs --xlnet")
    os.environ.update(dict.fromkeys(THREADS, "1"))
    options.out = options.out / "smoke" if options.smoke else options.out
    options.out.mkdir(parents=True, exist_ok=True)
    bench = Bench(options)
    for name in names:
        if not (path := bench.out / f"{name}.json").exists():
            path.write_text(json.dumps(ROWS[name](bench)))

    print("| Row | Figure | Added | On its own | Difference | Ratio |\n" + "|---" * 6 + "|")
    for name in ROWS:
        path = bench.out / f"{name}.json"
        for figure, added, own in json.loads(path.read_text()) if path.exists() else ():
            ratio = f"{added / own:.2f}" if own else ""
            print(f"| `{name}` | {figure} | {added:.3f} | {own:.3f} | {added - own:+.3f} | {ratio} |")


if __name__ == "__main__":
    time_calls(*sys.argv[2:]) if sys.argv[1:2] == ["--time"] else main()
