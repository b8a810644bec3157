"""The first four runs of finetuning.py in plain transformers and torch, with the same weights and settings.

    python benchmarks/finetuning_peer.py DATA [NAME...] [--seed N...]

It prints a Markdown table with the score on the development set after each epoch. `finetune` keeps the last.
"""

import argparse
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import transformers

RATE, BATCH_SIZE, WARMUP, WEIGHT_DECAY, EPSILON = 1e-4, 32, 0.1, 0.01, 1e-6
IGNORED = -100


class Run(NamedTuple):
    files: tuple[str, str]
    metric: str
    epochs: int
    columns: tuple[int, ...] = ()  # the texts, then the label; none for CoNLL
    limit: int | None = None


RUNS = {
    "sst2": Run(("SST-2/train.tsv", "SST-2/dev.tsv"), "accuracy", 1, (0, 1), limit=8000),
    "mrpc": Run(("MRPC/train.tsv", "MRPC/dev.tsv"), "accuracy", 2, (3, 4, 0)),
    "stsb": Run(("STS-B/train.tsv", "STS-B/dev.tsv"), "pearson", 2, (7, 8, 9)),
    "wnut17": Run(("wnut17/wnut17train.conll", "wnut17/emerging.dev.conll"), "f1", 2),
}


def read(path, run):
    """Rows of (texts, label), or of (words, tags)."""
    lines = [line.split("\t") for line in path.read_text(encoding="utf-8-sig").rstrip("\n").split("\n")]
    if run.columns:
        return [([cells[n] for n in run.columns[:-1]], cells[run.columns[-1]]) for cells in lines[1:]]
    sentences = [[]]
    for cells in lines:
        if cells[0].strip():
            sentences[-1].append(cells)
        else:
            sentences.append([])
    return [([word for word, _ in pairs], [tag for _, tag in pairs]) for pairs in sentences if pairs]


def sentence_features(tokenizer, row, run):
    label = float(row[1]) if run.metric == "pearson" else int(row[1])
    return {**tokenizer(*row[0], truncation=True), "labels": label}


def word_features(tokenizer, row, tags):
    """A word's tag goes on its first piece. A word with no piece at all is read as the unknown token."""
    words = [word if tokenizer.tokenize(word) else tokenizer.unk_token for word in row[0]]
    encoded = tokenizer(words, is_split_into_words=True)
    ids = encoded.word_ids()
    firsts = [None if word == before else word for before, word in zip([None, *ids], ids, strict=False)]
    return {**encoded, "labels": [IGNORED if word is None else tags.index(row[1][word]) for word in firsts]}


def entities(sentences):
    """(sentence, first word, last word, type), read as the CoNLL scorer reads BIO."""
    found = []
    for number, tags in enumerate(sentences):
        for place, tag in enumerate(tags):
            if tag.startswith("I-") and place and tags[place - 1][2:] == tag[2:]:
                found[-1][2] = place
            elif tag != "O":
                found.append([number, place, place, tag[2:]])
    return set(map(tuple, found))


@torch.no_grad()
def score(model, batches, rows, metric, tags):
    model.eval()
    outputs = [pair for batch in batches for pair in zip(model(**batch).logits, batch["labels"], strict=True)]
    if metric == "accuracy":
        return np.mean([int(logits.argmax()) == int(label) for logits, label in outputs])
    if metric == "pearson":
        return np.corrcoef([(float(logits), float(label)) for logits, label in outputs], rowvar=False)[0, 1]
    true = entities(row[1] for row in rows)
    found = entities([tags[n] for n in logits.argmax(-1)[labels != IGNORED]] for logits, labels in outputs)
    return 2 * len(true & found) / (len(true) + len(found))


def train(run, options, seed):
    """The score after each epoch."""
    transformers.set_seed(seed)
    rows, held_out = (read(options.data / "en" / name, run)[: options.rows] for name in run.files)
    rows = rows[: run.limit]
    tokenizer, tags = transformers.AutoTokenizer.from_pretrained(options.model), []
    if run.columns:
        kind, classes = transformers.AutoModelForSequenceClassification, 1 if run.metric == "pearson" else 2
        collate = transformers.DataCollatorWithPadding(tokenizer)
        features = [[sentence_features(tokenizer, row, run) for row in side] for side in (rows, held_out)]
    else:
        tags = sorted({tag for row in rows + held_out for tag in row[1]})
        kind, classes = transformers.AutoModelForTokenClassification, len(tags)
        collate = transformers.DataCollatorForTokenClassification(tokenizer)
        features = [[word_features(tokenizer, row, tags) for row in side] for side in (rows, held_out)]
    model = kind.from_pretrained(options.model, num_labels=classes)
    batches, held_out_batches = (
        torch.utils.data.DataLoader(side, BATCH_SIZE, shuffle=side is features[0], collate_fn=collate)
        for side in features
    )

    groups = [
        {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": WEIGHT_DECAY},
        {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0.0},
    ]
    optimizer, steps = torch.optim.AdamW(groups, RATE, eps=EPSILON), len(batches) * run.epochs
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, round(WARMUP * steps), steps)
    for _ in range(run.epochs):
        model.train()
        for batch in batches:
            model(**batch).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
        yield score(model, held_out_batches, held_out, run.metric, tags)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of public data sets")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(RUNS)}; all by default")
    parser.add_argument("--seed", type=int, nargs="+", default=[0])
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--rows", type=int, help="read only so many rows of each file, to try the script")
    options = parser.parse_intermixed_args()
    if unknown := set(options.names) - set(RUNS):
        parser.error(f"no run is named {min(unknown)}")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    print("| Run | Seed | Metric | Last epoch | By epoch | CPU minutes |\n|---|---|---|---|---|---|")
    for name in options.names or RUNS:
        for seed in options.seed:
            started, scores = time.process_time(), list(train(RUNS[name], options, seed))
            cells = [name, str(seed), RUNS[name].metric, f"{scores[-1]:.4f}"]
            cells += [", ".join(f"{x:.4f}" for x in scores), f"{(time.process_time() - started) / 60:.1f}"]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
