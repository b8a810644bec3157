"""ERNIE 2.0's comparison of sequential, multi-task and continual pre-training, at `tiny` size.

    python benchmarks/strategies.py CORPUS SST2_FOLDER --out DIR

Each strategy trains the paper's four tasks on equal budgets, and is then fine-tuned on 8,000 rows of SST-2,
as is a model with no pre-training. It prints two tables and draws DIR/strategies.svg. Run it again to go on.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from statistics import fmean, stdev

from matplotlib.figure import Figure

TASKS = ("knowledge_masking", "capitalization", "token_document", "sentence_reordering")
STRATEGIES = ("sequential", "multi-task", "continual")
# Twenty evaluations fall on the ends of all the stages, of both the sequential and the continual plan.
RECIPE = {"size": "tiny", "tasks": TASKS, "length": 64, "mem_len": 0, "evaluations": 20, "held_out_rows": 256}
UNTRAINED = """
import sys, keras, xlnet_ernie as xe
corpus, recipe, seed, out = sys.argv[1:]
keras.utils.set_random_seed(int(seed))
xe.Pretrainer.from_scratch(xe.Corpus(corpus), recipe=recipe).save_pretrained(out)
"""


def command(*arguments):
    line = [sys.executable, "-m", "xlnet_ernie", *map(str, arguments), "--json"]
    return json.loads(subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout)


def run(options, strategy, seed):
    """One strategy with one seed; None is no pre-training. The result is kept, and reused."""
    name = f"{strategy or 'none'}-{seed}"
    kept, model, recipe = (options.out / f"{name}{end}" for end in (".json", "", ".yaml"))
    if not kept.exists():
        print(f"\n== {name}", file=sys.stderr)
        recipe.write_text(
            json.dumps({**RECIPE, "strategy": strategy or "sequential", "steps": options.steps})
        )
        corpus, history = options.out / "corpus", []
        if strategy:
            command("pretrain", corpus, "--out", model, "--recipe", recipe, "--seed", seed)
            history = json.loads((model / "run.json").read_text())["history"]
        elif not model.exists():
            subprocess.run([sys.executable, "-c", UNTRAINED, corpus, recipe, str(seed), model], check=True)
        scores = command(
            *("finetune", options.sst2 / "train.tsv", "--task", "classify", "--from", model, "--overwrite"),
            *("--out", f"{model}-sst2", "--eval", options.sst2 / "dev.tsv", "--limit", 8000, "--seed", seed),
        )
        kept.write_text(json.dumps({"history": history, "accuracy": scores["accuracy"]}))
    return json.loads(kept.read_text())


def curve(result, task):
    """(step, held-out loss) from when the task began."""
    return [
        (entry["step"], entry["tasks"][task]["loss"]) for entry in result["history"] if task in entry["tasks"]
    ]


def spread(values):
    return f"{fmean(values):.3f} ± {stdev(values):.3f}" if len(values) > 1 else f"{values[0]:.3f}"


def baseline(results, task):
    scores = results[STRATEGIES[0]][0]["history"][-1]["tasks"][task]
    return scores.get("unigram_loss", scores.get("chance_loss"))


def print_tables(results):
    print(
        "| Final held-out loss (rise since its best) | " + " | ".join(TASKS) + " |\n|---" + "|---" * 4 + "|"
    )
    for strategy in STRATEGIES:
        cells = []
        for task in TASKS:
            losses = [[loss for _, loss in curve(result, task)] for result in results[strategy]]
            cells.append(f"{spread([x[-1] for x in losses])} (+{fmean(x[-1] - min(x) for x in losses):.3f})")
        print(f"| {strategy} | " + " | ".join(cells) + " |")
    print("| unigram or chance | " + " | ".join(f"{baseline(results, task):.3f}" for task in TASKS) + " |")
    print("\n| Pre-training | SST-2 dev accuracy | By seed |\n|---|---|---|")
    for strategy, runs in results.items():
        scores = [result["accuracy"] for result in runs]
        print(f"| {strategy or 'none'} | {spread(scores)} | {', '.join(f'{x:.3f}' for x in scores)} |")


def plot(results, path):
    figure = Figure(figsize=(9, 6), layout="constrained")
    for axes, task in zip(figure.subplots(2, 2, sharex=True).flat, TASKS, strict=True):
        for colour, strategy in enumerate(STRATEGIES):
            for seed, result in enumerate(results[strategy]):
                steps, losses = zip(*curve(result, task), strict=True)
                axes.plot(steps, losses, f"C{colour}", linewidth=1, label=None if seed else strategy)
        axes.axhline(baseline(results, task), color="grey", linestyle=":", label="unigram or chance")
        axes.set_title(task)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    figure.supxlabel("step")
    figure.supylabel("held-out loss, a line for each seed")
    figure.savefig(path, metadata={"Date": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus")
    parser.add_argument("sst2", type=Path, help="the folder with train.tsv and dev.tsv")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=1800, help="of each run, over its four tasks")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()

    if not (options.out / "corpus").exists():
        command("prepare", options.corpus, "--out", options.out / "corpus")
    results = {strategy: [] for strategy in (*STRATEGIES, None)}
    for seed in range(options.seeds):
        for strategy, runs in results.items():
            runs.append(run(options, strategy, seed))
    print_tables(results)
    plot(results, options.out / "strategies.svg")


if __name__ == "__main__":
    main()
