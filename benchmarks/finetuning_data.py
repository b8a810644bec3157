"""Smaller files cut from the public sets, for finetuning.py. Each function returns a file's text."""

import json
import math
import random


def spread(items, count):
    """About `count` items from all over, since a file's first rows are often on one subject."""
    return items[:: max(len(items) // count, 1)][:count]


def lines_of(path):
    return path.read_text(encoding="utf-8").rstrip("\n").split("\n")


def table(path, count):
    header, *rows = lines_of(path)
    return "\n".join([header, *spread(rows, count)]) + "\n"


def articles(path):
    return json.loads(path.read_text(encoding="utf-8"))["data"]


def questions(path, count, unlike=None, longest=math.inf):
    """Answerable questions of a SQuAD file, from articles that the file `unlike` does not have."""
    shared = {article["title"] for article in articles(unlike)} if unlike else set()
    found = [
        {"title": article["title"], "paragraphs": [{"context": paragraph["context"], "qas": [question]}]}
        for article in articles(path)
        if article["title"] not in shared
        for paragraph in article["paragraphs"]
        if len(paragraph["context"]) <= longest
        for question in paragraph["qas"]
        if question["answers"] and question["question"]
    ]
    return json.dumps({"data": spread(found, count)}, ensure_ascii=False)


def short_questions(path, count):
    """A base-size model gets through more of these in the same time."""
    return questions(path, count, longest=330)


def c3(path, count):
    passages = json.loads(path.read_text(encoding="utf-8"))
    found = [[text, [question], name] for text, asked, name in passages for question in asked]
    return json.dumps(spread(found, count), ensure_ascii=False)


def answered_queries(path):
    """WikiQA's rows by question, for the questions that have both a right and a wrong sentence."""
    queries = {}
    for line in lines_of(path):
        question, sentence, label = line.split("\t")
        queries.setdefault(question, []).append((sentence, label))
    return [(query, rows) for query, rows in queries.items() if len({label for _, label in rows}) == 2]


def queries(path, count):
    chosen = spread(answered_queries(path), count)
    return "".join(f"{query}\t{sentence}\t{label}\n" for query, rows in chosen for sentence, label in rows)


def choices(path, count):
    """A WikiQA question with one right sentence and up to three wrong ones, shuffled."""
    rng, lines = random.Random(0), []
    for query, rows in spread(answered_queries(path), count):
        right, wrong = ([sentence for sentence, label in rows if label == wanted] for wanted in "10")
        options = [right[0], *rng.sample(wrong, min(len(wrong), 3))]
        rng.shuffle(options)
        lines.append(json.dumps({"text": query, "choices": options, "label": options.index(right[0])}) + "\n")
    return "".join(lines)
