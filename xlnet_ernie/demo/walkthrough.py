"""Pre-train, fine-tune, export, serve and ask, as the commands would."""

import logging
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from xlnet_ernie.client import Client
from xlnet_ernie.corpus.source import Corpus
from xlnet_ernie.data.examples import read_examples
from xlnet_ernie.demo.texts import write_files
from xlnet_ernie.exporting.saved_model import export
from xlnet_ernie.finetuning.model import load_model
from xlnet_ernie.finetuning.run import FineTuningRun, finetune
from xlnet_ernie.pretraining.recipe import Recipe
from xlnet_ernie.pretraining.run import pretrain
from xlnet_ernie.pretraining.run_folder import RunFolder
from xlnet_ernie.server import Server

log = logging.getLogger(__name__)

RECIPE = Recipe(
    size="tiny",
    vocab_size=2_000,
    length=64,
    mem_len=32,
    tasks=(
        "permutation_lm",
        {"name": "knowledge_masking", "share": 0.5},
        {"name": "capitalization", "share": 0.25},
    ),
    steps=1_400,
    evaluations=2,
)


class Answer(NamedTuple):
    text: str
    true_label: str
    label: str
    probability: float


class Outcome(NamedTuple):
    pretraining: dict[str, Any]
    answers: list[Answer]  # from the server, for every held-out docstring
    majority_label: str  # in the training file


def run_demo(folder: Path, recipe: Recipe = RECIPE, epochs: int = 4) -> Outcome:
    log.info("1/4  Pre-training a tiny XLNet on Python's help topics and docstrings")
    files = write_files(folder)
    corpus = Corpus(files.corpus)
    run = RunFolder(folder / "pretrained", recipe, corpus.fingerprint)
    with run.opened():
        pretraining = pretrain(corpus, run, recipe)

    log.info("\n2/4  Fine-tuning it to tell which part of the library a docstring is from")
    finetune(FineTuningRun("classify", str(run.path), files.train, folder / "classifier", epochs=epochs))

    log.info("\n3/4  Exporting a SavedModel that takes raw text")
    versions = export(load_model(folder / "classifier"), folder / "docstrings").parent

    log.info("\n4/4  Serving it, and asking over gRPC")
    held_out = read_examples(files.held_out)
    with Server(versions) as server, Client(f"127.0.0.1:{server.port}", versions.name) as client:
        served = client.predict({"text": [example.text for example in held_out]})
    answers = [
        Answer(example.text, str(example.label), label, float(probabilities.max()))
        for example, label, probabilities in zip(
            held_out, served["label"], served["probabilities"], strict=True
        )
    ]
    majority = Counter(str(example.label) for example in read_examples(files.train)).most_common(1)[0][0]
    return Outcome(pretraining, answers, majority)
