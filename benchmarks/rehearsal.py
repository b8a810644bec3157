"""Should rehearsal follow measured forgetting? Neither paper tries it.

    python benchmarks/rehearsal.py CORPUS --out DIR [--seeds N...] [--steps N]

Both arms take the sequential plan over ERNIE 2.0's first four tasks, with the same rates and the same turns
for rehearsal. "fixed" gives each turn to the task that the plan names. "steered" gives it to an earlier task
in proportion to how much of its gain it has lost on the held-out documents. Both are judged on a tenth of
the documents, set aside before anything is trained. Results are kept in DIR, and only missing ones are made.
"""

import argparse
import json
import os
import time
import zlib
from pathlib import Path
from statistics import fmean, stdev
from types import SimpleNamespace

import numpy as np
from scipy import stats

from xlnet_ernie.cli.process import use_onednn
from xlnet_ernie.data.corpora.formats import read_documents
from xlnet_ernie.data.corpora.sources import find_files

TASKS = ("knowledge_masking", "capitalization", "token_document", "sentence_reordering")
ARMS = ("fixed", "steered")
MEASURES = 40  # of forgetting, in a run
FLOOR = 0.01  # of a task's gain: every earlier task counts as having lost this much more


def split_corpus(corpus, out):
    """A file to train and steer on, and one to judge on."""
    paths = out / "training.jsonl", out / "judging.jsonl"
    if not paths[1].exists():
        lines = [], []
        for document in (each for file in find_files([corpus]) for each in read_documents(file)):
            line = json.dumps({"title": document.title, "text": "\n".join(document.paragraphs)}) + "\n"
            lines[zlib.crc32(line.encode()) % 10 == 0].append(line)
        for path, own in zip(paths, lines, strict=True):
            path.write_text("".join(own))
    return paths


def baseline(scores):
    return scores.get("unigram_loss", scores.get("chance_loss"))


def train(runner, steered):
    """Takes all the steps of the runner's schedule, and returns how many each task had."""
    schedule, rng = runner.schedule, np.random.default_rng(runner.schedule.seed)
    had, best, lost = dict.fromkeys(schedule.tasks, 0), {}, {}
    for number, (first, stop) in enumerate(zip(schedule.starts, schedule.starts[1:], strict=False)):
        earlier = schedule.tasks[:number]
        for step in range(first, stop):
            if steered and earlier and (step - first) % max(schedule.steps // MEASURES, 1) == 0:
                for name, scores in runner.evaluator.scores(earlier).items():
                    best[name] = min(best.get(name, np.inf), scores["loss"])
                    lost[name] = (scores["loss"] - best[name]) / max(baseline(scores) - best[name], 0.01)
            name = schedule.turn(step).task
            if steered and name in earlier:
                odds = np.array([lost[each] + FLOOR for each in earlier])
                name = earlier[rng.choice(len(earlier), p=odds / odds.sum())]
            objective = runner.objectives[name]
            objective.train(objective.batch(had[name]))
            had[name] += 1
    return had


def measure(arm, seed, files, options):
    import keras

    import xlnet_ernie as xe
    from xlnet_ernie.pretraining.evaluator import Evaluator

    corpus = xe.Corpus(files[0]).prepared(folder=options.out / "training")
    judging = xe.Corpus(files[1]).prepared(corpus.tokenizer, folder=options.out / "judging")
    keras.utils.set_random_seed(seed)
    settings = {"size": "tiny", "length": 64, "mem_len": 0, "steps": options.steps, "seed": seed}
    trainer = xe.Pretrainer.from_scratch(
        xe.Corpus(corpus.folder), options.tasks, held_out_rows=128, **settings
    )
    started = time.monotonic()
    had = train(trainer.begin(corpus), arm == "steered")
    minutes = (time.monotonic() - started) / 60
    trainer.recipe = trainer.recipe.replace(held_out_rows=min(options.steps, 2048))
    judge = Evaluator(
        trainer, SimpleNamespace(train=corpus.train, held_out=judging.train, tokenizer=corpus.tokenizer)
    )
    return {"steps": had, "minutes": minutes, "tasks": judge.scores(options.tasks)}


def spread(values):
    return f"{fmean(values):.3f}" + (f" ± {stdev(values):.3f}" if len(values) > 1 else "")


def print_table(results, tasks):
    """Steering wins if its mean is lower by a one-sided t-test of the seeds' differences, at 5%."""
    print(f"| Loss (steps) | {' | '.join(tasks)} | Mean loss / baseline | Minutes |")
    print("|---" * (len(tasks) + 3) + "|")
    ratios = {}
    for arm, runs in results.items():
        ratios[arm] = [fmean(x["loss"] / baseline(x) for x in run["tasks"].values()) for run in runs]
        losses = [spread([run["tasks"][name]["loss"] for run in runs]) for name in tasks]
        steps = [fmean(run["steps"][name] for run in runs) for name in tasks]
        cells = " | ".join(f"{loss} ({count:,.0f})" for loss, count in zip(losses, steps, strict=True))
        print(f"| {arm} | {cells} | {spread(ratios[arm])} | {fmean(run['minutes'] for run in runs):.1f} |")
    gains = np.subtract(ratios["fixed"], ratios["steered"])
    if len(gains) > 1:
        error = stdev(gains) / len(gains) ** 0.5
        verdict = "wins" if gains.mean() > stats.t.ppf(0.95, len(gains) - 1) * error else "does not win"
        print(f"\nSteering {verdict}: it gains {gains.mean():.4f}, with a standard error of {error:.4f}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--steps", type=int, default=2400, help="of each run. A few make a smoke test")
    parser.add_argument("--tasks", nargs="+", default=TASKS)
    options = parser.parse_args()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    use_onednn()
    options.out.mkdir(parents=True, exist_ok=True)
    files, results = split_corpus(options.corpus, options.out), {arm: [] for arm in ARMS}
    for seed in options.seeds:
        for arm in ARMS:
            if not (path := options.out / f"{arm}.{options.steps}.{seed}.json").exists():
                path.write_text(json.dumps(measure(arm, seed, files, options)))
            results[arm].append(json.loads(path.read_text()))
    print_table(results, options.tasks)


if __name__ == "__main__":
    main()
