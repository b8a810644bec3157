"""Made-up rows in the layouts of well-known sets. Each case is a task, a file, and the rows that it holds."""

import json
import random
from typing import Any, NamedTuple

from tests.data.forms import as_csv, as_json_lines
from xlnet_ernie.data.columns import Columns

WORDS = ("the", "a", "river", "stone", "market", "builds", "under", "green", "quiet", "never", "was", "of")
HAN = "我们在北京大学习酒店服务很好差天气手机价格问题怎么样可以"
NLI = ("entailment", "neutral", "contradiction")


class Case(NamedTuple):
    task: str
    name: str
    content: Any  # text, bytes, or for a folder a dictionary of its files
    rows: list[tuple]
    asks: str = ""  # without `flags`, the error or warning must match this
    flags: Columns | None = None


def prose(seed, count, longest=12, end="."):
    rng = random.Random(seed)

    def sentence():
        words = rng.choices(WORDS, k=rng.randint(5, longest))
        words[2] += rng.choice(["", ","])
        return " ".join(words).capitalize() + end

    return [sentence() for _ in range(count)]


def chinese(seed, count, longest=16):
    rng = random.Random(seed)
    return ["".join(rng.choices(HAN, k=rng.randint(6, longest))) for _ in range(count)]


def tsv(header, rows):
    return "".join("\t".join(map(str, row)) + "\n" for row in [*filter(None, [header.split()]), *rows])


def csv(header, rows, **dialect):
    return as_csv([*([header.split(",")] if header else []), *rows], **dialect)


def jsonl(header, rows):
    return as_json_lines(dict(zip(header.split(), row, strict=True)) for row in rows)


def cycle(values, count):
    return [values[n % len(values)] for n in range(count)]


def runs(values, count):
    return [values[n * len(values) // count] for n in range(count)]


def single_texts(count):
    texts, bits = prose(0, count), cycle("011", count)
    rows = list(enumerate(zip(texts, bits, strict=True)))

    def case(name, content, labels=bits, texts=texts, **more):
        return Case("classify", name, content, list(zip(texts, labels, strict=True)), **more)

    sources = runs(["gj04", "cj99", "bc01"], count)
    yield case("cola.tsv", tsv("", ((sources[n], y, "*" * (y == "0"), x) for n, (x, y) in rows)))
    quoted = [f'{x} "So" it goes.' for x in texts]
    yield case("yelp.csv", csv("", zip(bits, quoted, strict=True), quoting=1), texts=quoted)
    escaped = ((f'"{n}_8"', y, f'"{x} \\"So\\" it goes."') for n, (x, y) in rows)
    yield case("imdb-kaggle.tsv", tsv("id sentiment review", escaped), texts=quoted)
    yield case("imdb.csv", csv("review,sentiment", zip(texts, bits, strict=True)))
    kinds = cycle(["ham", "ham", "spam"], count)
    yield case("sms", tsv("", zip(kinds, texts, strict=True)), kinds)
    yield case("sms.csv", csv("v1,v2,,,", ((kinds[n], x, "", "", "") for n, (x, _) in rows)), kinds)
    intents = [f"card_arrival_{n // 3}" for n in range(count)]
    yield case("banking77.csv", csv("text,category", zip(texts, intents, strict=True)), intents)
    tweets = (
        (y, 1467810369 + n, f"Mon Apr 06 22:19:{n:02} PDT 2009", "NO_QUERY", f"u{n}", x) for n, (x, y) in rows
    )
    yield case("sentiment140.csv", csv("", tweets, quoting=1))
    yield case("fasttext.txt", "".join(f"__label__{y} {x}\n" for _, (x, y) in rows))
    yield case("fasttext-comma.txt", "".join(f"__label__{y} , {x}\n" for _, (x, y) in rows))
    yield case("fasttext-last.txt", "".join(f"{x}\t__label__{y}\n" for _, (x, y) in rows))
    commas = [f"Well , {x}" for x in texts]
    yield case("stsa.binary.train", "".join(f"{bits[n]} {x}\n" for n, x in enumerate(commas)), texts=commas)
    fine = cycle(["DESC:manner", "ENTY:animal", "DESC:def"], count)
    trec = "".join(f"{fine[n]} {x}\n" for n, (x, _) in rows)
    yield case(
        "trec.label",
        trec,
        [y[:4] for y in fine],
        asks="'coarse' or 'fine'.*--label",
        flags=Columns(label="coarse"),
    )
    phrases = ((n + 1, n // 3 + 1, x, y) for n, (x, y) in rows)
    yield case("rotten.tsv", tsv("PhraseId SentenceId Phrase Sentiment", phrases))
    groups = cycle(["alt.atheism", "sci.med"], count)
    posts = [f"From: José\nSubject: {x}\n\n{x}" for x in texts]
    files = {f"{groups[n]}/{50000 + n}": post.encode("latin-1") for n, post in enumerate(posts)}
    yield case("20news", files, groups, posts)

    texts = chinese(0, count)
    rows = list(enumerate(zip(texts, bits, strict=True)))
    news = ((y, f"news_{y}", x, "大学,酒店,手机") for _, (x, y) in rows)
    yield case("tnews.json", jsonl("label label_desc sentence keywords", news), texts=texts)
    yield case(
        "iflytek.json", jsonl("label label_des sentence", ((y, "打车", x) for _, (x, y) in rows)), texts=texts
    )
    raw = "".join(f"655{n}_!_{y}_!_news_{y}_!_{x}_!_\n" for n, (x, y) in rows)
    yield case("toutiao.txt", raw, texts=texts, asks="--label", flags=Columns(label="2"))
    topics = runs(["体育", "娱乐"], count)
    yield case("cnews.txt", tsv("", zip(topics, texts, strict=True)), topics, texts)
    yield case("thucnews.txt", tsv("", zip(texts, bits, strict=True)), texts=texts)
    shops = ((topics[n], y, x) for n, (x, y) in rows)
    yield case("shopping.csv", csv("cat,label,review", shops), texts=texts)


def several_labels(count):
    texts = prose(0, count)

    def case(name, content, labels, **more):
        return Case("classify", name, content, list(zip(texts, labels, strict=True)), **more)

    sets = cycle([(), ("toxic", "insult"), ("toxic",), ("threat",)], count)
    marks = [[int(name in some) for name in ("toxic", "threat", "insult")] for some in sets]
    comments = ((f"{n * 7919:08x}f", x, *marks[n]) for n, x in enumerate(texts))
    yield case("jigsaw.csv", csv("id,comment_text,toxic,threat,insult", comments), sets)
    rated = ((x, f"forum{n % 2}", *marks[n]) for n, x in enumerate(texts))
    full = csv("text,subreddit,toxic,threat,insult", rated)
    yield case("goemotions.csv", full, sets, asks="--label 3-5", flags=Columns(label="3-5"))
    sets = [(str(n % 27), "27")[: 1 + (n % 4 == 0)] for n in range(count)]
    comments = ((x, ",".join(sets[n]), f"ee{n * 7919:x}") for n, x in enumerate(texts))
    yield case(
        "goemotions.tsv",
        tsv("", comments),
        sets,
        asks="--label",
        flags=Columns(label_separator=","),
    )
    sets = cycle([("sauce", "cheese"), ("food-safety",), ("sauce",)], count)
    lines = (" ".join([*(f"__label__{y}" for y in sets[n]), x]) for n, x in enumerate(texts))
    yield case("cooking.txt", "\n".join(lines), sets)


def pairs(count):
    first, second, bits, nli = prose(1, count), prose(2, count), cycle("011", count), cycle(NLI, count)
    rows = list(enumerate(zip(first, second, strict=True)))

    def case(name, content, labels=bits, task="classify", **more):
        return Case(task, name, content, list(zip(first, second, labels, strict=True)), **more)

    parses = "sentence1_binary_parse sentence2_binary_parse sentence1 sentence2"
    mnli = (
        (n, n // 3, f"{n}e", "fiction", f"( {a} )", f"( {b} )", a, b, NLI[0], nli[n]) for n, (a, b) in rows
    )
    yield case("mnli.tsv", tsv(f"index promptID pairID genre {parses} label1 gold_label", mnli), nli)
    qqp = ((n, 2 * n, 2 * n + 1, a, b, bits[n]) for n, (a, b) in rows)
    yield case("qqp.tsv", tsv("id qid1 qid2 question1 question2 is_duplicate", qqp))
    plain = [(n, a, b, bits[n]) for n, (a, b) in rows]
    yield case("qnli.tsv", tsv("index question sentence label", plain))
    yield case("rte.tsv", tsv("index sentence1 sentence2 label", plain))
    yield case("xnli.tsv", tsv("premise hypo label", (row[1:] for row in plain)))
    boolq = ((a, f"Title {n}", bits[n] == "1", b) for n, (a, b) in rows)
    yield case("boolq.jsonl", jsonl("question title answer passage", boolq), [str(y == "1") for y in bits])
    yield case("ag-news.csv", csv("", ((y, a, b) for _, a, b, y in plain), quoting=1))
    sorted_bits = runs("12", count)
    yield case(
        "dbpedia.csv",
        csv("", ((int(sorted_bits[n]), a, f" {b}") for n, (a, b) in rows), quoting=2),
        sorted_bits,
    )
    snli = [([nli[n]], f"{n}.jpg#4", nli[n], f"( {a} )", f"( {b} )", a, b) for n, (a, b) in rows]
    snli.append((["neutral"], "0.jpg#1", "-", "( a )", "( b )", "No one agreed.", "On this."))
    unsure = jsonl(f"annotator_labels captionID gold_label {parses}", snli)
    yield case("snli.jsonl", unsure, nli, asks="--skip-label", flags=Columns(skip_labels=("-",)))
    numbered = jsonl(
        "premise hypothesis label", [*((a, b, n % 3) for n, (a, b) in rows), ("A b.", "C d.", -1)]
    )
    yield case(
        "snli-dump.jsonl",
        numbered,
        cycle("012", count),
        asks="--skip-label",
        flags=Columns(skip_labels=("-1",)),
    )

    scores = [round(1 + n * 37 % 40 / 10, 1) for n in range(count)]
    sick = tsv(
        "pair_ID sentence_A sentence_B relatedness_score entailment_judgment",
        ((n, a, b, scores[n], nli[n]) for n, (a, b) in rows),
    )
    yield case("sick.txt", sick, nli)
    yield case("sick-scores.txt", sick, scores, "regress")
    credits = [("europe-media-monitor", "StackExchange Network: http://example.com/1"), (), (), (), (), ()]
    sts = (
        (
            "main-news",
            "headlines",
            2013 + n // 50,
            f"{n * 3 % 50:04}",
            f"{scores[n]:.3f}",
            a,
            b,
            *credits[(n + 1) % 6],
        )
        for n, (a, b) in rows
    )
    yield case("sts-train.csv", tsv("", sts), scores, "regress")

    first, second = chinese(1, count), chinese(2, count)
    plain = list(zip(first, second, bits, strict=True))
    yield case("lcqmc.txt", tsv("", plain))
    yield case("afqmc.json", jsonl("sentence1 sentence2 label", plain))
    ocnli = (("easy", a, b, y, None, None, "news", f"news_{n}", n) for n, (a, b, y) in enumerate(plain))
    yield case("ocnli.json", jsonl("level sentence1 sentence2 label label0 label1 genre prem_id id", ocnli))
    first, second = runs(chinese(1, max(count // 6, 2)), count), chinese(2, count, 60)
    plain, grades = list(zip(first, second, bits, strict=True)), list(map(float, bits))
    yield case("dbqa.txt", tsv("", plain), grades, "rank")
    backwards = tsv("", (row[::-1] for row in plain))
    yield case("query-last.txt", backwards, grades, "rank", asks="query.*--text", flags=Columns(text="3"))
    yield case(
        "dbqa.tsv", tsv("qid text_a text_b label", ((first.index(r[0]), *r) for r in plain)), grades, "rank"
    )


def triplets(count):
    found = list(zip(prose(3, count, 6, "?"), prose(4, count, 40), prose(5, count, 40), strict=True))
    rows = [row for query, good, bad in found for row in ((query, good, 1), (query, bad, 0))]
    yield Case("rank", "triples.tsv", tsv("", found), rows)
    yield Case("rank", "triples.jsonl", jsonl("query positive negative", found), rows)
    yield Case(
        "rank", "anchors.csv", csv("negative_1,anchor,positive", ((c, a, b) for a, b, c in found)), rows
    )
    yield Case("rank", "lists.jsonl", jsonl("query pos neg", ((a, [b], [c]) for a, b, c in found)), rows)
    dpr = [
        {"question": a, "answers": ["x"], "positive_ctxs": [{"title": "T", "text": b}], "negative_ctxs": []}
        | {"hard_negative_ctxs": [{"title": "T", "text": c}]}
        for a, b, c in found
    ]
    yield Case("rank", "dpr.json", json.dumps(dpr, indent=1), rows)
    marco = (
        (["x"], {"is_selected": [1, 0], "passage_text": [b, c], "url": ["u", "v"]}, a, 7) for a, b, c in found
    )
    yield Case("rank", "ms-marco.jsonl", jsonl("answers passages query query_id", marco), rows)


def tagged(count):
    names = cycle(["Ada", "Grace", "Alan"], count)
    sentences = [[name, "Smith", "left", "Rome", ",", "sadly"] for name in names]
    rows = [(" ".join(words), [(f"{words[0]} Smith", "PER"), ("Rome", "LOC")]) for words in sentences]
    bio, parts = ["B-PER", "I-PER", "O", "B-LOC", "O", "O"], ["NNP", "NNP", "VBD", "NNP", ",", "RB"]

    def down(line, sentences=sentences, above=""):
        return "".join(above + "".join(line(n, w) + "\n" for n, w in enumerate(s)) + "\n" for s in sentences)

    chunks = ["B-NP", "I-NP", "B-VP", "B-NP", "O", "B-ADVP"]
    conll = down(lambda n, word: f"{word} {parts[n]} {chunks[n]} {bio[n]}")
    yield Case("tag", "conll2003.txt", "-DOCSTART- -X- -X- O\n\n" + conll, rows)
    yield Case("tag", "eng.train", "-DOCSTART- -X- O O\n\n" + conll.replace("B-", "I-"), rows)
    yield Case("tag", "mit.bio", down(lambda n, word: f"{bio[n]}\t{word}"), rows)
    yield Case("tag", "wikiann", down(lambda n, word: f"en:{word}\t{bio[n]}"), rows)
    yield Case(
        "tag", "uner.iob2", down(lambda n, w: f"{n + 1}\t{w}\t{bio[n]}\t-\t-", above="# sent_id = 1\n"), rows
    )
    universal = ["PROPN", "PROPN", "VERB", "PROPN", "PUNCT", "ADV"]
    treebank = down(
        lambda n, w: f"{n + 1}\t{w}\t{w.lower()}\t{universal[n]}\t{parts[n]}\t_\t{n % 3}\tdep\t_\t_",
        above="# text = Some words, here\n",
    )
    by_token = [(" ".join(words), list(zip(words, universal, strict=True))) for words in sentences]
    yield Case("tag", "ewt.conllu", treebank, by_token, "--label", Columns(label="4"))
    dump = jsonl("id tokens pos_tags ner_tags", ((str(n), s, parts, bio) for n, s in enumerate(sentences)))
    yield Case("tag", "dump.jsonl", dump, rows)
    slashed = "\n".join(" ".join(map("/".join, zip(words, bio, strict=True))) for words in sentences)
    yield Case("tag", "slashed.txt", slashed, rows)
    kaggle = (
        (f"Sentence: {k}" * (n == 0), w, parts[n], bio[n])
        for k, s in enumerate(sentences)
        for n, w in enumerate(s)
    )
    yield Case("tag", "ner_dataset.csv", csv("Sentence #,Word,POS,Tag", kaggle), rows)

    texts = [f"{name}在北京市工作" for name in cycle(["张三", "李四"], count)]
    rows = [(text, [(text[:2], "NAME"), ("北京市", "LOC")]) for text in texts]
    bmes = ["B-NAME", "E-NAME", "O", "B-LOC", "M-LOC", "E-LOC", "O", "O"]
    yield Case("tag", "resume.char.bmes", down(lambda n, char: f"{char} {bmes[n]}", texts), rows)
    yield Case("tag", "weibo.conll", down(lambda n, char: f"{char}{n % 2}\t{bmes[n]}", texts), rows)
    yield Case("tag", "msra.txt", "".join(f"{x[:2]}/NAME 在/o 北京市/LOC 工作/o\n" for x in texts), rows)
    cluener = ((text, {"NAME": {text[:2]: [[0, 1]]}, "LOC": {"北京市": [[3, 5]]}}) for text in texts)
    yield Case("tag", "cluener.json", jsonl("text label", cluener), rows)


def questions(count):
    asked, answers = prose(6, count, 8, "?"), [f"item {n}" for n in range(count)]
    contexts = [
        f"It was {answer} then. {rest}" for answer, rest in zip(answers, prose(7, count, 40), strict=True)
    ]
    found = list(zip(asked, contexts, answers, strict=True))
    rows = [(q, c, [(a, 7)]) for q, c, a in found]
    dump = (("5a7", "Title", c, q, {"text": [a], "answer_start": [7]}) for q, c, a in found)
    yield Case("qa", "squad-dump.jsonl", jsonl("id title context question answers", dump), rows)
    paragraphs = [
        {
            "context": c,
            "id": "1-1",
            "qas": [{"id": "1", "question": q, "answers": [{"id": "1", "text": a, "answer_start": 7}]}],
        }
        for q, c, a in found
    ]
    drcd = {"version": "1.3", "data": [{"title": "T", "id": "1", "paragraphs": paragraphs}]}
    yield Case("qa", "drcd.json", json.dumps(drcd, indent=2), rows)
    yield Case(
        "qa", "dureader-robust.json", json.dumps({"data": [{"title": "", "paragraphs": paragraphs}]}), rows
    )
    simple = [{"context": c, "qas": p["qas"]} for (_, c, _), p in zip(found, paragraphs, strict=True)]
    yield Case("qa", "paragraphs.json", json.dumps(simple), rows)


def choices(count):
    asked, passages, right = prose(8, count, 8, "?"), prose(9, count, 60), cycle([2, 0, 1, 3], count)
    options = [prose(n, 4, 6) for n in range(100, 100 + count)]
    found = list(zip(passages, asked, options, right, strict=True))
    with_passage = [(f"{p}\n{q}", tuple(o), y) for p, q, o, y in found]
    alone = [(q, tuple(o), y) for _, q, o, y in found]
    race = [
        {"answers": ["ABCD"[y]], "options": [o], "questions": [q], "article": p, "id": "1.txt"}
        for p, q, o, y in found
    ]
    yield Case(
        "choice", "race", {f"high/{n:03}.txt": json.dumps(r) for n, r in enumerate(race)}, with_passage
    )
    flat = (("high1.txt", p, "ABCD"[y], q, o) for p, q, o, y in found)
    yield Case(
        "choice", "race.jsonl", jsonl("example_id article answer question options", flat), with_passage
    )
    dream = [[[p], [{"question": q, "choice": o, "answer": o[y]}], "5-510"] for p, q, o, y in found]
    yield Case("choice", "dream.json", json.dumps(dream, indent=2), with_passage)
    cosmos = (("3Q9", p, q, *o, y) for p, q, o, y in found)
    yield Case(
        "choice",
        "cosmos.csv",
        csv("id,context,question,answer0,answer1,answer2,answer3,label", cosmos),
        with_passage,
    )
    swag = ((n, "anetv_x", 3416, q, q[:9], q[9:], "gold", *o, y) for n, (q, o, y) in enumerate(alone))
    header = ",video-id,fold-ind,startphrase,sent1,sent2,gold-source,ending0,ending1,ending2,ending3,label"
    yield Case("choice", "swag.csv", csv(header, swag), alone)
    hellaswag = ((4, "Roofing", q[:9], q[9:], q, o, "train", y) for q, o, y in alone)
    yield Case(
        "choice",
        "hellaswag.jsonl",
        jsonl("ind activity_label ctx_a ctx_b ctx endings split label", hellaswag),
        alone,
    )
    keys = cycle(["ABCD", "ABCD", "1234"], count)
    arc = (
        (
            "M1",
            {"stem": q, "choices": [{"text": x, "label": k} for x, k in zip(o, keys[n], strict=True)]},
            keys[n][y],
        )
        for n, (q, o, y) in enumerate(alone)
    )
    yield Case("choice", "arc.jsonl", jsonl("id question answerKey", arc), alone)
    dump = (("07", q, "people", {"label": list("ABCD"), "text": o}, "ABCD"[y]) for q, o, y in alone)
    yield Case(
        "choice", "commonsense.jsonl", jsonl("id question question_concept choices answerKey", dump), alone
    )
    yield Case("choice", "mmlu.csv", csv("", ((q, *o, "ABCD"[y]) for q, o, y in alone)), alone)


def cases(count):
    makers = (single_texts, several_labels, pairs, triplets, tagged, questions, choices)
    return {case.name: case for make in makers for case in make(count)}
