"""What is done with the stored examples: once when they are made, and then by every later release."""

import zlib
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np

import xlnet_ernie as xe
from xlnet_ernie.corpus.prepared import PreparedCorpus
from xlnet_ernie.finetuning.model import load_model
from xlnet_ernie.models.weights import named_variables
from xlnet_ernie.training.trainer import Trainer

PROBES = ["One encoder goes the whole way.", "学新任务时复习旧任务。"]
PRETRAIN = "pretrain corpus --recipe recipe.yaml --out pretraining --json"
FINETUNE = (
    "finetune lines.jsonl --task classify --from models/xlnet --out finetuning --json --epochs 2 "
    "--batch-size 16 --max-length 24 --learning-rate 1e-2 --checkpoint-every 2 --keep-checkpoints 1 "
    "--seed 3"
)


def answer(model, name):
    signature = model.signatures()[name]
    lists = {key: [PROBES, PROBES[::-1]] for key in signature.lists}
    return model.answer(name, **dict.fromkeys(signature.inputs, PROBES) | lists)


def of_model(path):
    """Every output of every signature."""
    model = xe.load_keras(path) if path.suffix == ".keras" else load_model(path)
    return {
        f"{name} {key}": x.tolist() for name in model.signatures() for key, x in answer(model, name).items()
    }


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


def _checksums(*arrays):
    return " ".join(f"{zlib.crc32(np.asarray(values, np.float32).tobytes()):08x}" for values in arrays)


def of_trainer(trainer):
    """The step, the memory, and each weight with its two moments, under its name in a model folder.

    They are read from the live objects, so no checkpoint's own naming or order has a say.
    """
    model, optimizer = trainer.model, trainer.model.optimizer
    found = {"step": trainer.step, "iterations": int(optimizer.iterations)}
    layers = {"backbone": model.backbone} | {f"heads/{name}": head for name, head in model.heads.items()}
    for place, layer in layers.items():
        for name, weight in named_variables(layer).items():
            slots = (optimizer._momentums, optimizer._velocities) if weight.trainable else ()
            moments = [slot[optimizer._get_variable_index(weight)] for slot in slots]
            found[f"{place}/{name}"] = _checksums(weight, *moments)
    return found | {key: _checksums(x) for key, x in trainer.get_state().items() if key.startswith("memory")}


@contextmanager
def state_after(step):
    """Fills a dictionary with what the trainer holds as it goes on from `step`."""
    found, advance = {}, Trainer.advance

    def watched(trainer):
        if trainer.step == step and not found:  # a later stage counts its steps anew
            found.update(of_trainer(trainer))
        return advance(trainer)

    with patch.object(Trainer, "advance", watched):
        yield found


def assert_reproduced(found, expected):
    """Later releases may give more."""
    for name, value in expected.items():
        if np.asarray(value).dtype.kind == "f":
            np.testing.assert_allclose(found[name], value, atol=1e-4, rtol=1e-4, err_msg=name)
        else:
            assert found[name] == value, name
