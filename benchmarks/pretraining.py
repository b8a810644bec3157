"""Does pre-training pay? Few labels after it, beside the same model without it and beside TF-IDF.

    python benchmarks/pretraining.py DATA [TABLE...] --out DIR [--seeds N...] [--jobs N] [--smoke]

    scratch     a tiny XLNet on Banking77's and tnews's unlabelled texts, with no flags but size and time
    tasks       knowledge spans and ERNIE's tasks, against permutation LM alone in the same time
    continued   DistilBERT on Banking77's unlabelled texts
    ablations   spans or single tokens; permuting or masking; sequential, multi-task or no rehearsal
    learnt      every task's held-out scores beside its baseline, in English and Chinese

`scratch` and `continued` fine-tune on the sets' own few labels. On reviews that takes longer than
pre-training, so `tasks` and `ablations` fit a linear head on frozen embeddings, for 20 draws of 200 labels.
Runs are given in minutes, so keep the machine otherwise idle. With several jobs, each has one thread. Results
are kept in DIR, and only missing ones are made. It prints Markdown tables, and draws DIR/pretraining.svg.
"""

import argparse
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean, stdev
from typing import NamedTuple

import numpy as np
import yaml
from few_labels import THREADS, command, json_lines, once
from few_labels_data import read
from matplotlib.figure import Figure
from pretraining_data import files_of
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

NONE, TF_IDF = "no pre-training", "TF-IDF"
DRAWS, DRAWN = 20, 200
TINY = {"size": "tiny", "minutes": 5}
REVIEWS, CONTINUED = (
    yaml.safe_load((Path(__file__).parents[1] / f"train/{name}.yaml").read_text())
    for name in ("cpu", "continue")
)
SINGLE_TOKENS = {"name": "permutation_lm", "levels": ["token"], "max_words": 1}
RECIPES = {
    "pre-trained": TINY,
    "continued": CONTINUED,
    "permutation LM, single tokens": REVIEWS | {"tasks": [SINGLE_TOKENS]},
    "permutation LM, spans": REVIEWS | {"tasks": ["permutation_lm"]},
    "masking, spans": REVIEWS | {"tasks": ["knowledge_masking"]},
    "all tasks, sequential": REVIEWS,
    "all tasks, multi-task": REVIEWS | {"strategy": "multi-task"},
    "all tasks, no rehearsal": REVIEWS | {"strategy": "continual"},
}
UNTRAINED = """
import sys, keras, xlnet_ernie as xe
keras.utils.set_random_seed(int(sys.argv[2]))
xe.Pretrainer.from_scratch(xe.Corpus(sys.argv[1]), size="tiny").save_pretrained(sys.argv[3])
"""


class Table(NamedTuple):
    sets: tuple[str, ...]
    arms: tuple[str, ...]
    model: str = "tiny"
    rates: tuple[float | None, ...] = (None,)  # of fine-tuning, for every arm. Validation rows choose
    most_seeds: int | None = None
    frozen: bool = False


TABLES = {
    "scratch": Table(("banking77", "tnews"), ("pre-trained",), rates=(None, 1e-3)),
    "tasks": Table(
        ("aclImdb", "chnsenticorp"), ("permutation LM, single tokens", "all tasks, sequential"), frozen=True
    ),
    "continued": Table(("banking77",), ("continued",), CONTINUED["from"], most_seeds=1),
    "ablations": Table(("aclImdb",), tuple(RECIPES)[2:], frozen=True),
}


SHARES = {  # in English and in Chinese, which has no capitals and few discourse pairs
    "permutation_lm": (1.5, 2),
    "knowledge_masking": (1.5, 1),
    "capitalization": (0.3, 0),
    "token_document": (0.5, 0.5),
    "contrastive": (1, 1),
    "sentence_reordering": (3, 3),
    "sentence_distance": (2, 2),
    "ir_relevance": (2, 2),
    "discourse_relation": (3, 0.25),
}


def every_task(column):
    tasks = [{"name": name, "share": shares[column]} for name, shares in SHARES.items() if shares[column]]
    rows = {"length": 64, "mem_len": 32, "held_out_rows": 1024}
    return {"size": "tiny", "tasks": tasks, "minutes": 10, "evaluations": 1, **rows}


LEARNT = {"English": ("corpus/enwiki", every_task(0)), "Chinese": ("corpus/zhwiki-txt", every_task(1))}


class Bench:
    def __init__(self, data, out, smoke):
        self._data, self._out, self._smoke = data, out, smoke
        for name in ("data", "models", "results"):
            (out / name).mkdir(parents=True, exist_ok=True)

    def path(self, *names):
        name = ".".join(str(each).rpartition("/")[2].replace(",", "").replace(" ", "-") for each in names)
        return self._out / "results" / f"{name}.json"

    def accuracy(self, table, name, arm, seed):
        """On the test rows, which choose nothing."""
        path, files = self.path(name, table.model, arm, seed), self._files(name)

        def measure():
            folder, steps = self._out / "models" / path.stem, 0
            train, test = columns(files.train), columns(files.test)
            if arm == TF_IDF:
                return over_draws(tf_idf(*next(draws(train, table.frozen))), train, test, table.frozen)
            if arm != NONE:
                steps = self._pretrain(files.pool, RECIPES[arm] | {"seed": seed}, folder)["steps"]
            elif table.model != "tiny":
                folder = table.model
            elif not folder.exists():
                subprocess.run([sys.executable, "-c", UNTRAINED, files.pool, str(seed), folder], check=True)
            if table.frozen:
                train, test = (
                    (embeddings(folder, path), y)
                    for path, y in ((files.train, train[1]), (files.test, test[1]))
                )
                head = make_pipeline(StandardScaler(), LogisticRegressionCV(Cs=np.logspace(-3, 0, 4), cv=3))
                return over_draws(head, train, test, True) | {"steps": steps}
            tuned = [self._finetune(folder, files, rate, seed, path.stem) for rate in table.rates]
            best = max(tuned, key=validation_score)
            return {
                "accuracy": json.loads(command("evaluate", best, files.test, "--json"))["accuracy"],
                "steps": steps,
            }

        once(path, lambda: path.write_text(json.dumps(measure())))

    def learn(self, language):
        path, (corpus, recipe) = self.path(language), LEARNT[language]
        folder = self._out / "models" / language
        once(path, lambda: path.write_text(json.dumps(self._pretrain(self._data / corpus, recipe, folder))))

    def results(self, table, name, arm):
        first = self.path(name, table.model, arm, "*")
        return [json.loads(path.read_text()) for path in sorted(first.parent.glob(first.name))]

    def _files(self, name):
        return files_of(name, self._data, self._out / "data", self._smoke)

    def _pretrain(self, corpus, recipe, folder):
        if self._smoke:
            recipe = recipe | {
                "minutes": None,
                "steps": 12,
                "batch_size": 4,
                "held_out_rows": 16,
                "evaluations": 1,
            }
        (file := folder.with_name(f"{folder.name}.yaml")).write_text(json.dumps(recipe))
        return json.loads(command("pretrain", corpus, "--recipe", file, "--out", folder, "--json"))

    def _finetune(self, start, files, rate, seed, name):
        folder = self._out / "models" / f"{name}.tuned-{rate or 'default'}"
        flags = ["--seed", seed, *["--learning-rate", rate] * bool(rate)]
        if not (folder / "finetuning.json").exists():
            flags += ["--epochs", 1] * self._smoke
            command("finetune", files.train, "--task", "classify", "--from", start, "--out", folder, *flags)
        return folder


def validation_score(folder):
    candidates = json.loads((folder / "finetuning.json").read_text())["candidates"]
    return next((each["score"] for each in candidates if each["kept"]), 0)


def columns(path):
    rows = read(path)
    return tuple(np.array([row[key] for row in rows], dtype=object) for key in ("text", "label"))


def embeddings(model, path):
    """Of up to 256 tokens, in the windows that the model was trained on."""
    lines = command("predict", model, path, "--text", "text", "--max-length", 64, "--max-windows", 4)
    return np.array([line["embedding"] for line in json_lines(lines)])


def draws(train, several):
    for seed in range(DRAWS if several else 1):
        rows = np.random.default_rng(seed).permutation(len(train[1]))[:DRAWN] if several else slice(None)
        yield train[0][rows], train[1][rows]


def over_draws(model, train, test, several):
    scores = [model.fit(*drawn).score(*test) for drawn in draws(train, several)]
    return {"accuracy": fmean(scores), "spread": stdev(scores) if several else None}


def tf_idf(texts, labels):
    """Logistic regression on words or runs of characters. Cross-validation chooses, and the penalty."""
    kinds = [("word", (1, 1)), ("char_wb", (1, 2)), ("char_wb", (2, 5))]
    vectorizers = [
        TfidfVectorizer(analyzer=kind, ngram_range=sizes, sublinear_tf=True) for kind, sizes in kinds
    ]
    grid = {"tfidfvectorizer": vectorizers, "logisticregression__C": [1, 10, 100]}
    search = GridSearchCV(make_pipeline(TfidfVectorizer(), LogisticRegression(max_iter=300)), grid, cv=3)
    return search.fit(texts, labels).best_estimator_


def scores_by_set(bench, table):
    """The results that there are, by data set and then by arm."""
    arms = (TF_IDF, NONE, *table.arms)
    found = {name: {arm: bench.results(table, name, arm) for arm in arms} for name in table.sets}
    return {
        name: {arm: runs for arm, runs in each.items() if runs}
        for name, each in found.items()
        if any(each.values())
    }


def print_accuracies(title, found):
    print(f"\n| `{title}` | | Accuracy | Gain | By seed | Steps |\n" + "|---" * 6 + "|")
    for name, arms in found.items():
        means = {arm: fmean(run["accuracy"] for run in runs) for arm, runs in arms.items()}
        for arm, runs in arms.items():
            scores, steps = [run["accuracy"] for run in runs], fmean(run.get("steps", 0) for run in runs)
            mean = f"{means[arm]:.3f}" + (f" ± {stdev(scores):.3f}" if len(scores) > 1 else "")
            gain = f"{means[arm] - means[NONE]:+.3f}" if steps and NONE in means else ""
            each = ", ".join(
                f"{x['accuracy']:.3f}" + (f" ± {x['spread']:.3f}" if x.get("spread") else "") for x in runs
            )
            print(f"| {name} | {arm} | {mean} | {gain} | {each} | {f'{steps:,.0f}' if steps else ''} |")


def print_learnt(language, summary):
    print(f"\n| {language} | Steps | Loss | Baseline | Accuracy | Majority | Labels |\n" + "|---" * 7 + "|")
    for name, task in summary["tasks"].items():
        baseline = task.get("unigram_loss", task.get("chance_loss"))
        scores = " | ".join(
            f"{x:.3f}" for x in (task["loss"], baseline, task["accuracy"], task["majority_accuracy"])
        )
        print(f"| `{name}` | {task['steps']:,} | {scores} | {task['labels']:,} |")


def plot(panels, path):
    """A bar for each arm's mean, and a dot for each seed."""
    heights = [len(arms) + 1 for arms in panels.values()]
    figure = Figure(figsize=(7, 0.3 * sum(heights) + 0.8), layout="constrained")
    grid = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)
    for axes, (title, arms) in zip(grid.flat, panels.items(), strict=True):
        for arm, runs in arms.items():
            scores = [run["accuracy"] for run in runs]
            axes.barh(arm, fmean(scores), color="#aab3bf" if arm in (NONE, TF_IDF) else "#2563c9")
            axes.plot(scores, [arm] * len(scores), "k.", markersize=4)
            axes.text(max(scores) + 0.015, arm, f"{fmean(scores):.3f}", va="center", fontsize=9)
        axes.set(xlim=(0, 1))
        axes.set_title(title, loc="left", fontsize=10)
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    grid.flat[-1].set_xlabel("test accuracy from few labels")
    figure.savefig(path, metadata={"Date": None})


def report(bench, out):
    panels = {}
    for title, table in TABLES.items():
        if found := scores_by_set(bench, table):
            print_accuracies(title, found)
        if not table.frozen:
            model = "a tiny XLNet from scratch" if table.model == "tiny" else "DistilBERT"
            panels |= {f"{name}, {model}": arms for name, arms in found.items() if NONE in arms}
    for language in LEARNT:
        if (path := bench.path(language)).exists():
            print_learnt(language, json.loads(path.read_text()))
    if panels:
        plot(panels, out / "pretraining.svg")


def main():
    names = [*TABLES, "learnt"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of public data sets")
    parser.add_argument("names", nargs="*", metavar="TABLE", help=f"of {', '.join(names)}")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1, 2], help="none only prints the tables")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--smoke", action="store_true", help="a few steps on a few rows, kept in DIR/smoke")
    options = parser.parse_intermixed_args()
    if unknown := set(options.names) - set(names):
        parser.error(f"no table is named {min(unknown)}")
    if options.jobs > 1:
        os.environ.update(dict.fromkeys(THREADS, "1"))
    out, wanted = options.out.resolve() / ("smoke" * options.smoke), options.names or names
    bench, jobs = Bench(options.data.resolve(), out, options.smoke), {}
    for number, seed in enumerate(options.seeds[: 1 if options.smoke else None]):
        for table in (table for title, table in TABLES.items() if title in wanted):
            arms = (TF_IDF,) * (number == 0) + (NONE, *table.arms)
            for name in table.sets if number < (table.most_seeds or number + 1) else ():
                for arm in arms:
                    own = 0 if arm == TF_IDF else seed
                    jobs[name, table.model, arm, own] = bench.accuracy, table, name, arm, own
        if "learnt" in wanted:
            jobs |= {language: (bench.learn, language) for language in LEARNT}

    with ThreadPoolExecutor(options.jobs) as workers:
        started = [workers.submit(*job) for job in jobs.values()]
    report(bench, out)
    for each in started:
        each.result()


if __name__ == "__main__":
    main()
