"""Students and new XLNets beside their teachers: accuracy, agreement and speed, and what memory adds.

    python benchmarks/distilling.py DATA --out DIR [NAME...] [--smoke]

Models and results are kept in DIR, and only missing ones are made. It prints a Markdown table, and draws
Banking77's accuracy against speed in DIR/distilling.svg. All rows take about three hours of one core.
Speeds are in texts a second, in requests of 32, on the cores that it is given, and need an idle machine.
The row `banking-speed` needs the extra `benchmarks`. `--smoke` only shows that a row runs.
"""

import argparse
import json
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from few_labels import CHINESE, MINILM, command, json_lines, minutes_of, once
from few_labels_data import Files, read
from finetuning_data import spread, table
from speed_turns import Race, apart, print_table

ROUNDS, TIMED_TEXTS, REQUEST, WINDOW = 5, 640, 32, 128
ARTICLES = ("wiki_00", "wiki_01", "wiki_02", "wiki_03")


class Bench:
    def __init__(self, data, out, smoke):
        self.data, self.out, self.smoke = data, out, smoke
        for name in ("data", "models", "exports"):
            (out / name).mkdir(parents=True, exist_ok=True)
        self.file = partial(Files(data, out / "data", 4000).path, seed=0)

    def kept(self, name, make):
        path = self.out / f"{name}.json"
        return json.loads(once(path, lambda: path.write_text(json.dumps(make()))).read_text())

    def written(self, name, make):
        path = self.out / "data" / name
        return once(path, lambda: path.write_text(make(), encoding="utf-8"))

    def rows_file(self, name, make):
        return self.written(f"{name}.jsonl", lambda: "".join(json.dumps(row) + "\n" for row in make()))

    def trained(self, name, *arguments):
        """The folder of a command's model. A command that was stopped resumes."""
        folder = self.out / "models" / name
        self.kept(f"minutes-{name}", lambda: minutes_of(*arguments, "--out", folder, "--overwrite"))
        return folder

    def tuned(self, name, start, train, *flags, task="classify"):
        less = ("--epochs", 1, "--limit", 16) if self.smoke else ()
        return self.trained(name, "finetune", train, "--task", task, "--from", start, *flags, *less)

    def distilled(self, name, teacher, *arguments):
        return self.trained(name, "distill", teacher, *arguments, *(("--steps", 4) if self.smoke else ()))

    def minutes(self, model):
        return f"{json.loads((self.out / f'minutes-{model.name}.json').read_text()):.0f} core-minutes"

    def score(self, model, test, metric="accuracy", *flags):
        name, less = "".join(map(str, (model.name, test.stem, *flags))), ("--limit", 8) * self.smoke
        scored = partial(command, "evaluate", model, test, "--json", *flags, *less)
        return self.kept(f"score-{name}", lambda: json.loads(scored())[metric])

    def predicted(self, model, path, *flags):
        file = self.rows_file(f"few-{path.stem}", lambda: read(path)[:8]) if self.smoke else path
        return json_lines(command("predict", model, file, *flags))

    def exported(self, model, *flags):
        folder = self.out / "exports" / "".join((model.name, *flags))
        if not (folder / "1").exists():
            command("export", model, "--out", folder, *flags)
        return folder

    def speeds(self, contenders, texts):
        texts = spread(texts, REQUEST if self.smoke else TIMED_TEXTS)
        case = [texts[start : start + REQUEST] for start in range(0, len(texts), REQUEST)]
        with Race(contenders) as race:
            seconds = race.seconds([case] * (1 + (1 if self.smoke else ROUNDS)))
        return {name: len(texts) / median(own[1:]) for name, own in seconds.items()}

    def beside(self, work, teacher, student, test, metric, texts, points, times):
        """A row for a student that may lose so many points, and must be so many times as fast."""
        theirs, ours = (self.score(model, test, metric) for model in (teacher, student))
        both = {"teacher": teacher, "student": student}
        speeds = self.speeds(
            {key: ("distilling_timed.Served", self.exported(x)) for key, x in both.items()}, texts
        )
        gain = speeds["student"] / speeds["teacher"]
        found = f"{ours:.3f} for {theirs:.3f}, at {gain:.1f}x, in {self.minutes(student)}"
        return [
            work,
            f"Within {points} points, at {times}x",
            found,
            theirs - ours <= points / 100 and gain >= times,
        ]

    # Models that several rows use

    def banking_teacher(self):
        pool = () if self.smoke else ("--unlabelled", self.file("banking_pool"))
        return self.tuned("banking", MINILM, self.file("banking10"), *pool)

    def banking_student(self):
        return self.distilled("banking-student", self.banking_teacher(), self.file("banking_pool"))

    def tnews_teacher(self):
        return self.tuned("tnews", CHINESE, self.file("tnews"))

    def tnews_student(self):
        return self.distilled("tnews-student", self.tnews_teacher(), self.file("tnews_pool"), "--steps", 560)

    def xlnet(self):
        articles = (self.data / "corpus/enwiki/AA" / name for name in ARTICLES)
        return self.distilled("xlnet", MINILM, *articles, "--backbone", "xlnet")


def within(work, theirs, ours, points, note=""):
    return [
        work,
        f"Within {points} point{'s' * (points > 1)}",
        f"{ours:.3f} for {theirs:.3f}{note}",
        theirs - ours <= points / 100,
    ]


def texts_in(path):
    return [row["text"] for row in read(path)]


def banking(bench):
    teacher, student, test = bench.banking_teacher(), bench.banking_student(), bench.file("banking_test")
    theirs, ours = (bench.score(model, test) for model in (teacher, student))
    yield within("Banking77 student", theirs, ours, 1.5, f", in {bench.minutes(student)}")
    for name, path in (("its test texts", test), ("film reviews", bench.file("sst_test"))):
        known = [[x["known"] for x in bench.predicted(m, path)] for m in (teacher, student)]
        shares = f"{np.mean(known[1]):.3f} for {np.mean(known[0]):.3f}"
        yield [f"Its `known`, on {name}", "", f"{shares}; the same on {np.equal(*known).mean():.3f}", None]


def banking_speed(bench):
    """ONNX Runtime gets the teacher's weights, in process, and each request padded to its longest text."""
    teacher, student, test = bench.banking_teacher(), bench.banking_student(), bench.file("banking_test")
    layout, onnx = bench.out / "exports/converted", bench.out / "exports/onnx"
    command("convert", teacher, "--out", layout, "--overwrite")
    apart("distilling_peers.write_onnx", layout, onnx)
    contenders = {
        "Teacher, transformers": ("distilling_peers.Transformers", layout),
        "Teacher, ONNX Runtime": ("distilling_peers.OnnxRuntime", layout, onnx / "exact.onnx"),
        "Teacher, ONNX Runtime, int8": ("distilling_peers.OnnxRuntime", layout, onnx / "int8.onnx"),
    }
    for name, model in (("Teacher", teacher), ("Student", student)):
        contenders[f"{name}, ours"] = ("distilling_timed.Served", bench.exported(model))
        contenders[f"{name}, ours, int8"] = ("distilling_timed.Served", bench.exported(model, "--int8"))
    speeds, rows = bench.speeds(contenders, texts_in(test)), read(test)[:: 100 if bench.smoke else 1]
    requests = [[row["text"] for row in rows[at : at + REQUEST]] for at in range(0, len(rows), REQUEST)]
    labels = json.loads((teacher / "xlnet_ernie.json").read_text())["heads"][0]["labels"]
    gold = [labels.index(row["label"]) if row["label"] in labels else -1 for row in rows]
    points = {
        name: (speeds[name], float(np.mean(apart("distilling_timed.classes", requests, *contender) == gold)))
        for name, contender in contenders.items()
    }
    draw(points, bench.out / "distilling.svg")
    for name, (speed, accuracy) in points.items():
        yield [name, "", f"{accuracy:.3f}, at {speed:,.0f} texts a second", None]
    gain = speeds["Student, ours, int8"] / speeds["Teacher, ONNX Runtime"]
    yield ["Banking77 student, int8 over gRPC", "8x the teacher in ONNX Runtime", f"{gain:.1f}x", gain >= 8]


def draw(points, path):
    from matplotlib import rcParams
    from matplotlib.figure import Figure

    rcParams["svg.fonttype"] = "none"
    axes = (figure := Figure(figsize=(7.5, 3.4), layout="constrained")).add_subplot()
    for number, (name, point) in enumerate(points.items()):
        shape = "s" if "ours" not in name else "o" if "Teacher" in name else "*"
        axes.plot(*point, shape, color=f"C{number}", markersize=13 if shape == "*" else 7, label=name)
    accuracies = [accuracy for _, accuracy in points.values()]
    axes.set(xscale="log", xlabel="Texts a second, in requests of 32", ylabel="Accuracy on Banking77")
    axes.set_ylim(min(accuracies) - 0.04, max(accuracies) + 0.01)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, metadata={"Date": None})


def chinese(bench):
    models, test = (bench.tnews_teacher(), bench.tnews_student()), bench.file("tnews_test")
    yield bench.beside(
        "Student of bert-base-chinese, tnews", *models, test, "accuracy", texts_in(test)[:96], 2, 4
    )


def tagger(bench):
    train, test = (bench.data / "en/wnut17" / name for name in ("wnut17train.conll", "emerging.dev.conll"))
    teacher, pool = bench.tuned("wnut", MINILM, train, task="tag"), bench.file("wnut_pool")
    student = bench.distilled("wnut-student", teacher, pool)
    yield bench.beside("A tagger's student, WNUT-17", teacher, student, test, "f1", texts_in(pool), 3, 2)


def long_reviews(bench, side, count):
    """Reviews with more words than a window has tokens."""
    paths = sorted((bench.data / "en/aclImdb" / side).glob("*/*.txt"), key=lambda x: (x.name, x.parent.name))
    rows = [
        {"text": x.read_text(encoding="utf-8").replace("<br />", " "), "label": x.parent.name} for x in paths
    ]
    return bench.rows_file(
        f"imdb-{side}", lambda: spread([x for x in rows if len(x["text"].split()) > WINDOW], count)
    )


def xlnet(bench):
    def embeddings(model, path, *flags):
        lines = bench.predicted(model, path, *flags)
        return (found := np.array([x["embedding"] for x in lines])) / np.linalg.norm(found, axis=1)[:, None]

    model, reviews = bench.xlnet(), long_reviews(bench, "test", 400)
    cases = [
        ("Banking77's sentences", 0.99, bench.file("banking10")),
        ("SST-2's sentences", 0.99, bench.file("sst_test")),
        ("128 tokens", 0.98, reviews, "--max-length", WINDOW),
    ]
    for what, least, *arguments in cases:
        cosine = float(np.sum(embeddings(MINILM, *arguments) * embeddings(model, *arguments), axis=1).mean())
        yield [f"XLNet from MiniLM, {what}", f"Cosine {least}", f"{cosine:.4f}", cosine >= least]
    minutes = bench.minutes(model)
    yield ["XLNet from MiniLM", "60 core-minutes", minutes, int(minutes.split()[0]) <= 60]


def xlnet_tuned(bench):
    english = bench.data / "en"
    for name, train, test, *flags in [
        ("SST-2", english / "SST-2/train.tsv", english / "SST-2/dev.tsv", "--limit", 4000, "--epochs", 1),
        ("MRPC", english / "MRPC/train.tsv", english / "MRPC/dev.tsv", "--epochs", 1),
        ("Banking77", bench.file("banking10"), bench.file("banking_test")),
    ]:
        starts = {"minilm": MINILM, "xlnet": bench.xlnet()}
        scores = [
            bench.score(bench.tuned(f"{name}-{key}", x, train, *flags), test) for key, x in starts.items()
        ]
        yield within(f"XLNet, fine-tuned on {name}", *scores, 1)


def chinese_xlnet(bench):
    """Its teacher is the student of `chinese`, and it learns from reviews of other goods."""
    teacher, folder = bench.tnews_student(), bench.data / "zh/chnsenticorp"
    texts = bench.file("eprstmt_pool"), bench.file("tnews_pool")
    model = bench.distilled("chinese-xlnet", teacher, *texts, "--backbone", "xlnet", "--steps", 400)
    train = bench.written("chnsenticorp.tsv", lambda: table(folder / "train.tsv", 1000))
    flags, starts = ("--new-head", "--epochs", 1, "--max-length", 64, "--max-windows", 1), (teacher, model)
    tuned = [bench.tuned(f"chnsenticorp-{x.name}", x, train, *flags) for x in starts]
    yield within("Chinese XLNet, ChnSentiCorp", *(bench.score(x, folder / "test.tsv") for x in tuned), 2)


def imdb(bench):
    """The last two rows score the same models, read in another way than they were trained."""
    train, test = long_reviews(bench, "train", 600), long_reviews(bench, "test", 400)
    flags = ("--max-length", WINDOW, "--epochs", 1, "--batch-size", 8, "--max-windows")
    teacher = bench.tuned("imdb-cut", MINILM, train, *flags, 1)
    model = bench.tuned("imdb-xlnet", bench.xlnet(), train, *flags, 4)
    cut, ours = (bench.score(x, test) for x in (teacher, model))
    target = "3 points over the teacher's one window"
    yield ["XLNet on long reviews, 4 windows", target, f"{ours:.3f} for {cut:.3f}", ours - cut >= 0.03]
    yield ["With memory off", "", f"{bench.score(model, test, 'accuracy', '--mem-len', 0):.3f}", None]
    averaged = bench.score(teacher, test, "accuracy", "--max-windows", 4)
    yield ["The teacher's averaged windows", "", f"{averaged:.3f}", None]


def memory(bench):
    on, off = (apart("long_memory.facts", has_memory) for has_memory in (True, False))
    yield ["Two facts in different windows", "Better with memory", f"{on:.3f} for {off:.3f}", on - off > 0.1]
    on, off = (apart("long_memory.lm", x, bench.data / "corpus/enwiki") for x in (True, False))
    gain, error = np.mean(off - on), 2 * np.std(off - on, ddof=1) / len(on) ** 0.5
    found = f"{on.mean():.3f} for {off.mean():.3f}, a gain of {gain:.3f} ± {error:.3f}"
    yield ["LM loss on long articles", "Lower with memory", found, bool(gain > error)]


def stream(bench):
    gap, fifth, last = apart("long_memory.stream", bench.data / "corpus/enwiki")
    yield ["50 streamed pieces", "As when read at once", f"{gap:.1e} apart", gap < 1e-4]
    found = f"{last:.1f} ms of CPU for {fifth:.1f}"
    yield ["The last piece", "The fifth's cost, within 5% of noise", found, last <= 1.05 * fifth]


ROWS = {
    row.__name__.replace("_", "-"): row
    for row in (
        banking,
        banking_speed,
        chinese,
        tagger,
        xlnet,
        xlnet_tuned,
        chinese_xlnet,
        imdb,
        memory,
        stream,
    )
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of public data sets")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(ROWS)}")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--smoke", action="store_true", help="a few steps and rows, in DIR/smoke")
    options = parser.parse_intermixed_args()
    if unknown := set(options.names) - set(ROWS):
        parser.error(f"no row is named {min(unknown)}")
    bench = Bench(options.data.resolve(), options.out.resolve() / ("smoke" * options.smoke), options.smoke)
    for name in options.names or ROWS:
        bench.kept(f"row-{name}", lambda name=name: list(ROWS[name](bench)))
    kept = (path for name in ROWS if (path := bench.out / f"row-{name}.json").exists())
    rows = [row for path in kept for row in json.loads(path.read_text())]
    words = {True: "yes", False: "no", None: ""}
    print_table(["Work", "Target", "Found", "Met"], [[*cells, words[met]] for *cells, met in rows])


if __name__ == "__main__":
    main()
