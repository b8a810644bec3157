"""What is done with the stored examples: once when they are made, and then by every later release."""

import json

import numpy as np

import xlnet_ernie as xe
from xlnet_ernie.corpus.prepared import PreparedCorpus
from xlnet_ernie.finetuning.catalog import load_model

PROBES = ["One encoder goes the whole way.", "学新任务时复习旧任务。"]
PRETRAIN = "pretrain corpus --recipe recipe.yaml --out pretraining --json"
FINETUNE = (
    "finetune lines.jsonl --task classify --from models/xlnet --out finetuning --json --epochs 2 "
    "--batch-size 16 --max-length 24 --learning-rate 1e-2 --checkpoint-every 2 --keep-checkpoints 1 "
    "--seed 3"
)


def answers(model):
    """Every output of every signature."""
    found = {}
    for name, signature in model.signatures().items():
        lists = {key: [PROBES, PROBES[::-1]] for key in signature.lists}
        outputs = model.answer(name, **dict.fromkeys(signature.inputs, PROBES) | lists)
        found |= {f"{name} {key}": values.tolist() for key, values in outputs.items()}
    return found


def of_model(path):
    return answers(xe.load_keras(path) if path.suffix == ".keras" else load_model(path))


def of_corpus(path):
    corpus, found = PreparedCorpus.open(path), {}
    for side, split in {"train": corpus.train, "held out": corpus.held_out}.items():
        ids, flags = split.tokens(0, 60)
        counts = [
            split.token_count,
            *map(len, (split.sentence_starts, split.paragraph_starts, split.document_starts)),
        ]
        found |= {f"{side} text": corpus.tokenizer.decode(ids), f"{side} flags": flags.tolist(), side: counts}
    return found


def of_run(printed, folder):
    """What a command printed on finishing a run, and what the model that it wrote answers."""
    summary = json.loads(printed)
    tasks = summary.pop("tasks", {})
    summary.pop("resumed_from", None)
    scores = {f"{task} {name}": value for task, own in tasks.items() for name, value in own.items()}
    if (record := folder / "finetuning.json").exists():
        scores["losses"] = json.loads(record.read_text(encoding="utf-8"))["losses"]
    return summary | scores | of_model(folder)


def assert_reproduced(found, expected):
    """Later releases may give more."""
    for name, value in expected.items():
        if np.asarray(value).dtype.kind == "f":
            np.testing.assert_allclose(found[name], value, atol=1e-4, rtol=1e-4, err_msg=name)
        else:
            assert found[name] == value, name
