"""The line of Python that `convert` prints gives our answers, in sentence-transformers or transformers."""

import numpy as np
import pytest

import xlnet_ernie as xe
from tests.checkpoints.samples import assert_same_model, pooled
from tests.peers.model_peer import assert_agrees, run_jobs
from xlnet_ernie.checkpoints.hugging_face.converting import write_hugging_face
from xlnet_ernie.checkpoints.hugging_face.usage import usage_line
from xlnet_ernie.checkpoints.loading import load_checkpoint

pytestmark = pytest.mark.peers

TEXTS = ["a b 好 c", "E", " ".join("abcdefghijklmnopqrstuvwxyz"), "k ? m n o p q"]  # one is past the window
PAIRS = ["g h", "i j k l m", "n", "o p"]
CASES = {
    "xlnet": ("xlnet", "classify", "normalized", {}),
    "ernie": ("ernie", "classify", "normalized", {"options": {"multi_label": True}}),
    "distilbert": ("distilbert", "classify", "normalized", {}),
    "xlnet-pairs": ("xlnet", "classify", "mean", {"pair": True}),
    "ernie-rank": ("ernie", "rank", "normalized", {}),
    "ernie-regress": ("ernie", "regress", "mean", {"pair": False, "options": {"scale": [3.0, 2.5]}}),
    "xlnet-cls": ("xlnet", "classify", "cls", {}),
    "ernie-cls": ("ernie", "regress", "cls", {"options": {"scale": [3.0, 2.5]}}),
}


def our_model(name):
    *kind, record = CASES[name]
    return pooled(*kind, **record)


def answers(checkpoint):
    [head] = checkpoint.fine_tuned
    kind = {"classify": xe.TextClassifier, "regress": xe.TextRegressor, "rank": xe.Ranker}[head.task]
    rows = {"text": TEXTS} | ({"text_pair": PAIRS} if head.pair else {})
    outputs = kind.from_pretrained(checkpoint).answer("serving_default", **rows)
    return outputs["probabilities" if head.task == "classify" else "score"]


@pytest.fixture(scope="module")
def peer(tmp_path_factory):
    root, jobs = tmp_path_factory.mktemp("lines"), {}
    for name in CASES:
        model, folder = our_model(name), root / name / "it's converted"
        write_hugging_face(model, folder)
        [head] = model.fine_tuned
        jobs[name] = {"job": "line", "code": usage_line(folder, head), "texts": TEXTS, "text_pairs": PAIRS}
        jobs[name]["save_again"] = head.pooling != "cls" and str(folder)
    return root, run_jobs(root, jobs)


@pytest.mark.parametrize("name", CASES)
def test_the_line_gives_our_answers(peer, name):
    [theirs] = peer[1][name].values()
    assert np.ptp(theirs, axis=0).max() > 0.01, "the answers should depend on the text"
    assert_agrees(name, answers(our_model(name)), theirs)


def test_a_regressor_that_is_read_back_keeps_its_scale(peer):
    found = load_checkpoint(peer[0] / "ernie-regress/it's converted")
    assert_agrees("scores", answers(found), peer[1]["ernie-regress"]["scores"])


@pytest.mark.parametrize("name", ["ernie", "ernie-rank", "ernie-regress"])
def test_a_copy_that_sentence_transformers_saved_keeps_its_head(peer, name):
    assert_same_model(*(load_checkpoint(peer[0] / name / part) for part in ("again", "it's converted")))
