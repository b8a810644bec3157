"""Pre-train, fine-tune, export, serve and ask, as the commands would."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from xlnet_ernie.checkpoints.loading import load_checkpoint
from xlnet_ernie.client import Client
from xlnet_ernie.corpus.source import Corpus
from xlnet_ernie.data.examples import read_examples
from xlnet_ernie.demo.texts import write_files
from xlnet_ernie.exporting.saved_model import export
from xlnet_ernie.finetuning.model import load_model
from xlnet_ernie.finetuning.run import finetune
from xlnet_ernie.finetuning.settings import FineTuningRun
from xlnet_ernie.pretraining.recipe import Recipe
from xlnet_ernie.pretraining.run import pretrain
from xlnet_ernie.pretraining.run_folder import RunFolder
from xlnet_ernie.runtime.encoder import TextEncoder
from xlnet_ernie.server import Server

log = logging.getLogger(__name__)

RECIPE = Recipe(
    size="tiny",
    vocab_size=2_000,
    length=64,
    mem_len=32,
    tasks=("permutation_lm", {"name": "knowledge_masking", "share": 0.5}),
    steps=1_500,
    evaluations=2,
)


class Answer(NamedTuple):
    text: str
    true_label: str
    label: str
    confidence: float


class Outcome(NamedTuple):
    pretraining: dict[str, Any]
    labels: int
    unlabelled: int
    labels_alone: float  # the accuracy of the same model without the unlabelled text
    answers: list[Answer]  # from the server, for every held-out docstring


def run_demo(folder: Path) -> Outcome:
    log.info("1/5  Pre-training a tiny XLNet on Python's docstrings")
    files = write_files(folder)
    corpus = Corpus(files.corpus)
    run = RunFolder(folder / "pretrained", RECIPE, corpus.fingerprint)
    with run.opened():
        pretraining = pretrain(corpus, run, RECIPE)

    log.info("\n2/5  Teaching it where a docstring is from, with a few labels and the unlabelled ones")
    tuning = FineTuningRun("classify", str(run.path), files.train, folder / "classifier")
    finetune(replace(tuning, unlabelled=[str(files.unlabelled)]))

    log.info("\n3/5  The same model with those labels alone, to compare")
    untrained = replace(load_checkpoint(run.path), backbone={})
    TextEncoder.from_pretrained(untrained).save_pretrained(start := folder / "untrained")
    alone = finetune(
        replace(tuning, start_from=str(start), out=folder / "labels-alone", held_out=files.held_out)
    )

    log.info("\n4/5  Exporting a SavedModel that takes raw text")
    versions = export(load_model(tuning.out), folder / "docstrings").parent

    log.info("\n5/5  Serving it, and asking over gRPC")
    held_out = read_examples(files.held_out)
    with Server(versions) as server, Client(f"127.0.0.1:{server.port}", versions.name) as client:
        served = client.predict({"text": [example.text for example in held_out]})
    answers = [
        Answer(example.text, str(example.label), label, float(confidence))
        for example, label, confidence in zip(held_out, served["label"], served["confidence"], strict=True)
    ]
    labels, unlabelled = (len(path.read_bytes().splitlines()) for path in (files.train, files.unlabelled))
    return Outcome(pretraining, labels, unlabelled, alone.metrics["accuracy"], answers)
