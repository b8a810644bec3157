"""The files and models that the manual's examples take for granted, at a tiny size."""

import shutil
from pathlib import Path

import openpyxl
import trustme

import xlnet_ernie as xe
from tests.corpus.samples import random_documents, write_corpus
from tests.data.forms import write_beir
from tests.finetuning.small import untrained
from tests.samples import labelled

REPOSITORY = Path(__file__).parents[2]
# A folder of such a name is taken in place of the hub's model.
HUB_NAMES = (
    "sentence-transformers/all-MiniLM-L6-v2",
    "google-bert/bert-base-chinese",
    "dslim/bert-base-NER",
)
TEXTS = labelled(130)[0]
LABELS = ["pos" if "river" in text else "neg" for text in TEXTS]


def write_texts(root):
    documents = random_documents(60)
    titles = {number: document[0][0].split()[0] for number, document in enumerate(documents)}
    for name in ("wiki", "notes"):
        write_corpus(root / name / "documents.jsonl", documents, titles)


def write_tables(root):
    rows = list(zip(TEXTS, LABELS, strict=True))
    for name in ("train.csv", "test.csv", "new.csv"):
        (root / name).write_text("text,label\n" + "".join(f"{text},{label}\n" for text, label in rows))
    refunds = "".join(f"{'海' * size},refund\n" for size in range(4, 12))  # unlike the earlier classes
    (root / "refunds.csv").write_text("text,label\n" + refunds)
    (root / "messages.csv").write_text("text\n" + "".join(f"{text} again\n" for text in TEXTS))
    counts = "".join(f"{text},{text.count('river')}\n" for text in TEXTS)
    (root / "counts.csv").write_text("text,label\n" + counts)
    sheet = (book := openpyxl.Workbook()).active
    for row in [("text", "label"), *rows, ("not yet labelled", None)]:
        sheet.append(row)
    book.save(root / "half-labelled.xlsx")

    clicks = [(f"query {number}", text, str(number % 3)) for number, text in enumerate(TEXTS)]
    (root / "clicks.tsv").write_text(
        "".join("\t".join(x) + "\n" for x in [("query", "title", "grade"), *clicks])
    )

    found = [(f"{text}{' a' * number}", text) for number, text in enumerate(TEXTS[:40])]
    write_beir(root / "papers", found)

    (root / "train.conll").write_text("the O\nriver B-LOC\n\nquiet O\nstone O\n")


def write_certificates(root):
    (authority := trustme.CA()).cert_pem.write_to_path(root / "ca.pem")
    issued = authority.issue_cert("localhost")
    issued.cert_chain_pems[0].write_to_path(root / "server.pem")
    issued.private_key_pem.write_to_path(root / "server.key")
    (root / "key.txt").write_text("only-for-this-test\n")


def write_models(root):
    for name in HUB_NAMES:
        xe.TextEncoder.from_pretrained(untrained("ernie")).save_pretrained(root / name)
    start = untrained("xlnet")
    models = {
        "base": xe.TextEncoder.from_pretrained(start),
        "sentiment": xe.TextClassifier.from_pretrained(start, ["neg", "pos"]),
    }
    for name, model in models.items():
        model.save_pretrained(root / "runs" / name)
    xe.export(models["sentiment"], root / "models/sentiment")
    shutil.copytree(root / "models/sentiment", root / "models/intents")
    (root / "models/batching.config").symlink_to(REPOSITORY / "serving/configs/batching.config")
    config = 'model_config_list { config { name: "sentiment" base_path: "%s" model_platform: "tensorflow" } }'
    (root / "models/models.config").write_text(config % (root / "models/sentiment"))
