import json

import numpy as np
import pytest

import xlnet_ernie as xe
from tests.corpus.samples import random_documents, write_corpus
from tests.models import toy
from tests.samples import checkpoint, labelled
from xlnet_ernie.checkpoints.hugging_face.converting import write_hugging_face
from xlnet_ernie.runtime.graph_model import GraphModel
from xlnet_ernie.runtime.litert.stored import read_litert_model


def test_segments_change_nothing(rng):
    model, given = toy.backbone("distilbert"), toy.inputs(rng)
    toy.assert_close(model(given).hidden, model(given | {"segment_ids": given["segment_ids"] + 1}).hidden)


@pytest.mark.slow
def test_the_whole_path_from_hugging_face_layout_and_back(cli, tmp_path):
    start, run, tuned, back = (tmp_path / name for name in ("start", "run", "tuned", "back"))
    write_hugging_face(checkpoint("distilbert"), start)
    corpus = write_corpus(tmp_path / "corpus.jsonl", random_documents(80))
    tasks = ["knowledge_masking", "permutation_lm", "sentence_reordering"]
    options = ("--tasks", ",".join(tasks), "--steps", 6, "--batch-size", 2, "--json")
    assert (
        list(json.loads(cli("pretrain", corpus, "--from", start, "--out", run, *options))["tasks"]) == tasks
    )

    (texts, labels), pairs = labelled(16), labelled(16, seed=1)[0]
    rows = ["text\ttext_pair\tlabel", *map("\t".join, zip(texts, pairs, labels, strict=True))]
    (tmp_path / "pairs.tsv").write_text("\n".join(rows))
    cli(
        "finetune", tmp_path / "pairs.tsv", "--task", "classify", "--from", run, "--out", tuned, "--epochs", 1
    )
    model = xe.TextClassifier.from_pretrained(tuned)
    expected = model.classify(texts, pairs)["probabilities"]

    version = xe.export(model, tmp_path / "export")
    litert = read_litert_model(version)
    assert litert is not None
    served = GraphModel(version, litert).run("serving_default", {"text": texts, "text_pair": pairs})
    np.testing.assert_allclose(served["probabilities"], expected, atol=1e-5)

    cli("convert", tuned, "--out", back)
    model.save(tmp_path / "model.keras")
    for copy in (xe.TextClassifier.from_pretrained(back), xe.load_keras(tmp_path / "model.keras")):
        np.testing.assert_allclose(copy.classify(texts, pairs)["probabilities"], expected, atol=1e-5)
