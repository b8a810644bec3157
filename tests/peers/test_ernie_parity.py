"""Our backbones against transformers' ERNIE, BERT and DistilBERT, on random weights and published ones."""

import numpy as np
import pytest
import tensorflow as tf

from tests.checkpoints.samples import tokenizer
from tests.peers.model_peer import (
    BERT_SIZES,
    DISTILBERT_SIZES,
    assert_agrees,
    assert_gradients_agree,
    build_head,
    our_inputs,
    run_jobs,
)
from xlnet_ernie.checkpoints.loading import load_checkpoint, load_model_tokenizer
from xlnet_ernie.models.weights import build_backbone

pytestmark = pytest.mark.peers

WITH_TASKS = {"use_task_id": True, "task_type_vocab_size": 5, "type_vocab_size": 4}
RANDOM = {
    "ernie-with-task-ids": ("ErnieForPreTraining", WITH_TASKS),
    "ernie-1.0": ("ErnieForPreTraining", {"hidden_act": "relu", "layer_norm_eps": 1e-2}),
    "bert": ("BertForPreTraining", {}),
    "bert-gelu_new": ("BertForPreTraining", {"hidden_act": "gelu_new"}),
    "distilbert": ("DistilBertForMaskedLM", {}),
    "distilbert-sinusoidal": ("DistilBertForMaskedLM", {"activation": "relu", "sinusoidal_pos_embds": True}),
}
ENGLISH = [("Paris is the capital of France.", "capital"), ("She drank a cup of tea.", "cup")]
PUBLISHED = {  # texts, each with a word to mask
    "google-bert/bert-base-uncased": ENGLISH,
    "distilbert/distilbert-base-uncased": ENGLISH,
    "google-bert/bert-base-chinese": [("北京是中国的首都。", "首"), ("今天天气很好，我们去公园散步。", "园")],
}
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def random_inputs(settings):
    rng = np.random.default_rng(0)
    real = np.arange(11) < np.array([11, 8, 6, 9])[:, None]
    inputs = {
        "input_ids": rng.integers(1, 37, size=real.shape),  # torch gives the padding id no gradient
        "attention_mask": real.astype("int64"),
        "token_type_ids": rng.integers(settings.get("type_vocab_size", 2), size=real.shape),
        "labels": np.where(real & (rng.random(real.shape) < 0.4), rng.integers(37, size=real.shape), -100),
    }
    if settings.get("use_task_id"):
        inputs["task_type_ids"] = np.tile([[3], [0], [4], [1]], 11)
    return inputs


def masked_inputs(name):
    words = load_model_tokenizer(name)
    texts, hidden_words = zip(*PUBLISHED[name], strict=True)
    rows = [[words.special.cls, *ids, words.special.sep] for ids in words.encode(texts)]
    ids = np.array([row + [words.special.pad] * (20 - len(row)) for row in rows], "int64")
    masked = ids == np.array(words.encode(hidden_words))
    return {
        "input_ids": np.where(masked, words.special.mask, ids),
        "attention_mask": (ids != words.special.pad).astype("int64"),
        "labels": np.where(masked, ids, -100),
    }


@pytest.fixture(scope="module")
def peer(tmp_path_factory):
    root, jobs = tmp_path_factory.mktemp("ernie"), {}
    for name, (class_name, settings) in RANDOM.items():
        tokenizer().save(root / name)
        np.savez(root / name / "inputs.npz", **random_inputs(settings))
        sizes = DISTILBERT_SIZES if class_name.startswith("DistilBert") else BERT_SIZES
        jobs[name] = {"job": "ernie", "class_name": class_name, "settings": sizes | settings}
    for name in PUBLISHED:
        (root / name).mkdir(parents=True)
        np.savez(root / name / "inputs.npz", **masked_inputs(name))
        jobs[name] = {"job": "published", "name": name}
    texts = ["A short text.", "And a rather longer one, with a comma."]
    jobs["minilm"] = {"job": "auto", "name": MINILM, "auto_class": "AutoModel", "texts": texts, "pairs": None}
    return root, run_jobs(root, jobs)


def compare(model, theirs, results):
    """Returns our predictions for the masked tokens."""
    checkpoint = load_checkpoint(model)
    backbone = build_backbone(checkpoint.config, checkpoint.backbone)
    head = build_head(checkpoint, "knowledge_masking")
    inputs, masked = our_inputs(theirs), theirs["labels"] >= 0
    if "task_type_ids" in theirs:
        inputs["task_ids"] = theirs["task_type_ids"][:, 0]
    with tf.GradientTape() as tape:
        hidden = backbone(inputs).hidden
        logits = head(hidden[masked][None], backbone=backbone)[0]
        loss = tf.reduce_mean(
            tf.nn.sparse_softmax_cross_entropy_with_logits(theirs["labels"][masked], logits)
        )
    real = inputs["padding_mask"]
    assert_agrees("hidden states", hidden[real], results["hidden"][real])
    if backbone.kind != "distilbert":  # there the pooler belongs to a classifier: see test_interchange.py
        assert_agrees("pooled", backbone.pool(hidden[:, 0]), results["pooled"])
    assert_agrees("logits", logits, results["logits"])
    assert_gradients_agree(tape, loss, backbone, head, results)
    return np.argmax(logits, axis=-1)


@pytest.mark.parametrize("name", RANDOM)
def test_random_weights_agree(peer, name):
    root, results = peer
    compare(root / name, np.load(root / name / "inputs.npz"), results[name])


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_weights_agree_and_fill_in_the_masked_words(peer, name):
    root, results = peer
    theirs = np.load(root / name / "inputs.npz")
    predicted = compare(name, theirs, results[name])
    assert list(predicted) == list(theirs["labels"][theirs["labels"] >= 0])


def test_a_bare_encoder_from_the_hub_agrees(peer):
    results, checkpoint = peer[1]["minilm"], load_checkpoint(MINILM)
    inputs = our_inputs(results)
    hidden = build_backbone(checkpoint.config, checkpoint.backbone)(inputs).hidden
    assert_agrees("hidden states", hidden[inputs["padding_mask"]], results["output"][inputs["padding_mask"]])
    assert not checkpoint.heads
