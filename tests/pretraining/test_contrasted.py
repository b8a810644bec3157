"""The contrastive loss, against a plain one on what `embed` serves."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import log_softmax

import xlnet_ernie as xe
from tests.checkpoints.samples import as_bits
from tests.pretraining.tasks.texts import english, vocabulary
from tests.samples import ENCODER
from xlnet_ernie.checkpoints.checkpoint import Checkpoint
from xlnet_ernie.checkpoints.embedding import Embedding, EmbeddingRecord
from xlnet_ernie.models.weights import build_backbone, get_weights
from xlnet_ernie.pretraining.evaluator import HeldOut
from xlnet_ernie.pretraining.recipe import Recipe
from xlnet_ernie.runtime.features import padded

ROWS = 6
TASK = xe.tasks.Contrastive(temperature=0.3, weight=2)


def objective(**settings):
    keras.utils.set_random_seed(0)
    sizes = ENCODER | {"layers": 1, "initializer_range": 0.3}
    config = xe.EncoderConfig.of_size("ernie", "tiny", vocabulary().vocab_size, **sizes)
    start = Checkpoint(config, vocabulary(), get_weights(build_backbone(config)))
    model = xe.Pretrainer(start, ["capitalization", TASK], Recipe(length=40, batch_size=ROWS, **settings))
    model.compile(keras.optimizers.SGD(0.5))
    return model.objective(TASK.name, english()[1], model.fitted)


def test_the_loss_is_over_other_documents_on_the_served_embeddings_however_the_batch_is_split(untraced):
    whole, split = objective(), objective(accumulate=3)
    batch = TASK.batch(english()[1], whole.model.shape, ROWS, 0, 0)
    encoder, documents = xe.TextEncoder(whole.model.backbone, vocabulary()), batch.inputs["documents"]
    assert 1 < len(set(documents)) < ROWS and whole.model.task_set.ids[TASK.name] == 0
    names = ("token_ids", "segment_ids", "padding_mask")
    sides = [np.asarray(encoder({x: batch.inputs[side + x] for x in names})) for side in ("query_", "")]
    queries, passages = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in sides)

    def losses(first, second):
        rivals = [[row, *np.flatnonzero(documents != documents[row])] for row in range(ROWS)]
        return np.array([-log_softmax(second[among] @ first[among[0]] / 0.3)[0] for among in rivals])

    score = whole.score(batch, None, training=False)[0][TASK.name]
    assert float(score.loss / score.count) == pytest.approx(losses(queries, passages).mean(), abs=1e-5)
    before, expected = (
        whole.model.get_weights(),
        (losses(queries, passages) + losses(passages, queries)).mean(),
    )
    for each in (whole, split):
        assert each.train(each.batch(0))["loss"] == pytest.approx(expected, abs=1e-5)
    for found, wanted in zip(split.model.get_weights(), whole.model.get_weights(), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5)
    assert max(np.abs(a - b).max() for a, b in zip(before, whole.model.get_weights(), strict=True)) > 1e-2


@pytest.mark.parametrize("backbone", ["ernie", "xlnet"])
def test_a_sentence_encoder_is_trained_probed_and_kept_with_its_own_embedding(backbone, untraced, tmp_path):
    prompts = {"query": "the river ", "document": "a "}
    record = EmbeddingRecord(pooling=("max",), dense=({"units": 5},), prompts=prompts, include_prompt=False)
    rng = np.random.default_rng(0)
    dense = {name: rng.normal(size=shape).astype("float32") for name, shape in record.shapes(16).items()}
    sizes = ENCODER | {"layers": 1, "initializer_range": 0.3}
    config = xe.EncoderConfig.of_size(backbone, "tiny", vocabulary().vocab_size, **sizes)
    start = Checkpoint(
        config, vocabulary(), get_weights(build_backbone(config)), embedding=Embedding(record, dense)
    )
    xe.Pretrainer(start, [TASK], Recipe(length=40)).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    kept = model.checkpoint([]).embedding
    assert (kept.settings, as_bits(kept.weights)) == (record, as_bits(dense))

    texts, encoder = ["the green stone", "winter", "a quiet market in the winter"], model.text_encoder()
    inputs = padded(encoder.view.features([tf.constant(texts)])[0], tf.range(3))
    inputs |= {f"query_{name}": x for name, x in inputs.items()}
    found = model.objective(TASK.name, english()[1], model.fitted)._embedded(inputs, False)
    expected = [xe.TextEncoder.from_pretrained(start).embed(texts, role) for role in prompts]
    np.testing.assert_allclose(found, np.stack(expected, axis=1), atol=1e-4)
    np.testing.assert_allclose(encoder.embed(texts, "query"), expected[0], atol=1e-5)


def test_the_baseline_guesses_among_the_passages_of_other_documents():
    held_out = HeldOut(TASK, english()[1], objective().model.shape, 16)
    [batch] = held_out.batches
    documents = batch.inputs["documents"]
    choices = [1 + (documents != x).sum() for x in documents[batch.labels[TASK.name][:, 0] == 0]]
    expected = {"chance_loss": np.log(choices).mean(), "majority_accuracy": np.mean(1 / np.array(choices))}
    assert held_out.baselines(english()[0]) == pytest.approx({"labels": len(choices), **expected})
