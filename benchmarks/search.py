"""nDCG@10 from all-MiniLM-L6-v2, and the CPU time that it took.

    python benchmarks/search.py DATA [NAME...] --out DIR [--seeds N...] [--jobs N] [--smoke]

    untouched   the model as it is published
    documents   after `pretrain` on the documents alone
    pairs       after `finetune --task embed` on the training queries, with no other flags
    peer        after sentence-transformers on the same file, at the epochs, batch and rate that `pairs` chose

The first three are on SciFact. With `wikiqa-` before it, a run is on WikiQA's answered questions and their
sentences, which cost a fifth as much.
`evaluate` scores them all, on test queries that chose nothing. Minutes are of the whole training process, on
one thread: loading and mining count on both sides, and on ours validation too. The peer also trains on the
queries that we validate on. Results are kept in DIR, and only missing ones are made. The peer needs the
extra `benchmarks`, here or in the environment of PEER_PYTHON.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path
from statistics import fmean

from few_labels import MINILM, THREADS, command, json_lines, minutes_of, once
from finetuning_data import answered_queries, lines_of

NAMES = ("untouched", "documents", "pairs", "wikiqa-untouched", "wikiqa-pairs", "wikiqa-peer")
STEPS = 60  # of pre-training


def wikiqa(source, folder):
    """In BEIR's layout. A question seeks among the sentences of all questions."""
    (folder / "qrels").mkdir(parents=True)
    numbers = {"queries": {}, "corpus": {}}
    splits = {"train": answered_queries(source / "WikiQA-train.txt")}
    _, *lines = (line.split("\t") for line in lines_of(source / "WikiQA-test.tsv"))
    asked = ([*rows] for _, rows in groupby(lines, lambda cells: cells[1]))
    splits["test"] = [(x[0][1], [cells[5:] for cells in x]) for x in asked if any(y[6] == "1" for y in x)]
    for split, queries in splits.items():
        lines = ["query-id\tcorpus-id\tscore"]
        for query, rows in queries:
            own = numbers["queries"].setdefault(query, len(numbers["queries"]))
            for sentence, label in dict(rows).items():
                found = numbers["corpus"].setdefault(sentence, len(numbers["corpus"]))
                lines += [f"q{own}\tc{found}\t1"] * int(label)
        (folder / f"qrels/{split}.tsv").write_text("\n".join(lines))
    for name, texts in numbers.items():
        records = ({"_id": f"{name[0]}{number}", "text": text} for text, number in texts.items())
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))


def small_copy(source, folder):
    """A few queries, and the openings of their documents."""
    (folder / "qrels").mkdir(parents=True)
    wanted = set()
    for split, count in {"train": 48, "test": 12}.items():
        lines = (source / f"qrels/{split}.tsv").read_text().splitlines()[: count + 1]
        (folder / f"qrels/{split}.tsv").write_text("\n".join(lines))
        wanted |= {cell for line in lines for cell in line.split("\t")[:2]}
    for name in ("corpus.jsonl", "queries.jsonl"):
        records = [x for x in json_lines((source / name).read_text()) if x["_id"] in wanted]
        cut = [
            x | {key: " ".join(x[key].split()[:6]) for key in ("title", "text") if key in x} for x in records
        ]
        (folder / name).write_text("".join(json.dumps(record) + "\n" for record in cut))


class Bench:
    def __init__(self, data, out, smoke):
        self._data, self._out, self._smoke = data, out, smoke
        (out / "models").mkdir(parents=True, exist_ok=True)

    def _folder(self, name):
        whole, made = self._data / "scifact", self._out / name
        if name == "wikiqa":
            whole = once(made, lambda: wikiqa(self._data / "WikiQA", made))
        small = made.with_suffix(".small")
        return once(small, lambda: small_copy(whole, small)) if self._smoke else whole

    def result(self, name, seed):
        path = self._out / f"{name}.{seed}.json"
        once(path, lambda: path.write_text(json.dumps(self._measure(name, seed))))
        return json.loads(path.read_text())

    def _measure(self, name, seed):
        model, result = self._out / "models" / f"{name}.{seed}", {}
        shutil.rmtree(model, ignore_errors=True)  # A resumed run would count only its last minutes.
        flags = ["--from", MINILM, "--out", model, "--seed", seed]
        prefix, _, run = name.rpartition("-")
        data = self._folder(prefix or "scifact")
        if run == "documents":
            flags += (
                ["--steps", 2, "--batch-size", 4, "--held-out-rows", 16]
                if self._smoke
                else ["--steps", STEPS]
            )
            result["minutes"] = minutes_of("pretrain", data / "corpus.jsonl", *flags)
        elif run == "pairs":
            flags += ["--task", "embed", "--overwrite", *["--epochs", 1] * self._smoke]
            result["minutes"] = minutes_of("finetune", data, *flags)
            record = json.loads((model / "finetuning.json").read_text())
            result |= {key: record["settings"][key] for key in ("epochs", "batch_size", "learning_rate")}
            result["kept"] = next((each["name"] for each in record["candidates"] if each["kept"]), "")
        elif run == "peer":
            ours, python = (
                self.result(name.replace("peer", "pairs"), seed),
                os.environ.get("PEER_PYTHON", sys.executable),
            )
            settings = [str(seed), ours["epochs"], ours["batch_size"], ours["learning_rate"]]
            script = [
                python,
                Path(__file__).with_name("search_peer.py"),
                MINILM,
                data,
                model,
                *settings,
            ]
            result = json.loads(
                subprocess.run(script, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1]
            )
        return result | json.loads(
            command("evaluate", MINILM if run == "untouched" else model, data, "--json")
        )


def print_table(out):
    found = {name: [json.loads(x.read_text()) for x in sorted(out.glob(f"{name}.*.json"))] for name in NAMES}
    print("| Run | nDCG@10 | Gain | Recall@100 | MRR | Minutes | By seed | Kept |\n" + "|---" * 8 + "|")
    for name, runs in found.items():
        if runs:
            ndcg, recall, mrr, minutes = (
                fmean(x.get(key, 0) for x in runs) for key in ("ndcg", "recall", "mrr", "minutes")
            )
            start = found["wikiqa-" * name.startswith("wikiqa") + "untouched"]
            gain = f"{ndcg - start[0]['ndcg']:+.3f}" if minutes and start else ""
            cells = [f"{ndcg:.3f}", gain, f"{recall:.3f}", f"{mrr:.3f}", f"{minutes:.1f}" if minutes else ""]
            cells += [
                ", ".join(f"{x['ndcg']:.3f}" for x in runs),
                ", ".join({x.get("kept", ""): 0 for x in runs}),
            ]
            print(f"| `{name}` | {' | '.join(cells)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of public data sets")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)}")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="*", default=[0], help="none only prints the table")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--smoke", action="store_true", help="a few steps on a few rows, kept in DIR/smoke")
    options = parser.parse_intermixed_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"no run is named {min(unknown)}")
    os.environ.update(dict.fromkeys(THREADS, "1"))
    out = options.out.resolve() / ("smoke" * options.smoke)
    bench = Bench(options.data.resolve() / "en", out, options.smoke)
    wanted = {
        (name, seed * ("untouched" not in name)): 0
        for seed in options.seeds
        for name in options.names or NAMES
    }
    with ThreadPoolExecutor(options.jobs) as workers:
        jobs = [workers.submit(bench.result, *each) for each in wanted]
    print_table(out)
    for each in jobs:
        each.result()


if __name__ == "__main__":
    main()
