"""transformers gives the logits of our taggers, rankers and choosers, from raw text."""

import numpy as np
import pytest

import xlnet_ernie as xe
from tests.checkpoints.samples import fine_tuned
from tests.peers.model_peer import assert_agrees, run_jobs
from xlnet_ernie.checkpoints.hugging_face.converting import write_hugging_face

pytestmark = pytest.mark.peers

TEXTS, PAIRS = ["a b 好 c", "a b 好 c", "E f", "E f"], ["g h", "i j k l m", "n", "o p"]
CLASSES = {
    "tag": "ForTokenClassification",
    "rank": "ForSequenceClassification",
    "choice": "ForMultipleChoice",
}
CASES = [(kind, task) for kind in ("XLNet", "Ernie", "Bert", "DistilBert") for task in CLASSES]


def our_model(kind, task):
    model = fine_tuned(
        "ernie" if kind == "Bert" else kind.lower(), task, task_types=1 if kind == "Bert" else 3
    )
    model.backbone["task_embeddings"] *= kind != "Bert"
    return model


@pytest.fixture(scope="module")
def peer(tmp_path_factory):
    root, jobs = tmp_path_factory.mktemp("heads"), {}
    for kind, task in CASES:
        write_hugging_face(our_model(kind, task), root / kind / task)
        job = {"job": "auto", "name": str(root / kind / task), "auto_class": f"AutoModel{CLASSES[task]}"}
        jobs[kind + task] = job | {"texts": TEXTS, "pairs": None if task == "tag" else PAIRS}
    return run_jobs(root, jobs)


@pytest.mark.parametrize(("kind", "task"), CASES)
def test_auto_classes_give_our_logits(peer, kind, task):
    checkpoint, results = our_model(kind, task), peer[kind + task]
    assert (results["class"], list(results["missing"])) == (kind + CLASSES[task], [])
    theirs = results["output"]
    if task == "tag":
        model = xe.Tagger.from_pretrained(checkpoint)
        [(inputs, _)] = model.dataset(TEXTS, [[]] * 4, shuffle=False)
        ours, theirs = model(inputs)[inputs["padding_mask"]], theirs[results["attention_mask"] > 0]
        assert list(results["labels"]) == ["O", "B-PER", "I-PER", "B-地名", "I-地名"]
    elif task == "rank":
        ours = xe.Ranker.from_pretrained(checkpoint).rank(TEXTS, PAIRS)["score"][:, None]
    else:
        model = xe.MultipleChoice.from_pretrained(checkpoint)
        ours = np.concatenate([model(x) for x in model.dataset(TEXTS[::2], [PAIRS[:2], PAIRS[2:]])])
    assert_agrees(f"{task} logits", ours, theirs)
