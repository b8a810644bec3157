import json
from itertools import combinations

import keras
import numpy as np
import pytest

import xlnet_ernie as xe
from tests.finetuning.small import train, untrained
from tests.samples import TEXTS, checkpoint, labelled
from xlnet_ernie.checkpoints.hugging_face.converting import write_hugging_face
from xlnet_ernie.client.rows import json_rows
from xlnet_ernie.finetuning.model import model_for
from xlnet_ernie.finetuning.tasks.classify.scoring import calibration_error

LABELS = ["water", "岩石", "season"]


@pytest.fixture(scope="module")
def trained():
    keras.utils.set_random_seed(0)
    model = xe.TextClassifier.from_pretrained(
        checkpoint("xlnet", large_weights=False, initializer_range=0.2), LABELS, max_length=24
    )
    model.compile(optimizer=xe.optimizer(1e-2, steps=100))
    model.fit(model.dataset(*labelled(160), batch_size=8), epochs=5, verbose=0)
    return model


def test_fit_learns_and_keras_agrees_with_the_served_outputs(trained):
    texts, labels = labelled(37, seed=1)
    outputs = trained.classify(texts)
    assert outputs["label"].tolist() == labels
    for given in ({}, {"labels": labels}, {"shuffle": True}):
        logits = trained.predict(trained.dataset(texts, batch_size=8, **given), verbose=0)
        np.testing.assert_allclose(keras.ops.softmax(logits), outputs["probabilities"], atol=1e-5)


def test_metrics_equal_their_definitions(trained):
    texts = ["river", "river", "river", "stone", "stone " * 30]
    true = ["water", "water", "岩石", "岩石", "岩石"]
    scores = trained.score([{"text": text, "label": label} for text, label in zip(texts, true, strict=True)])
    expected = {"accuracy": 4 / 5, "balanced_accuracy": 5 / 6, "f1": 4 / 5, "mcc": 4 / 6}
    expected["ece"] = calibration_error(trained.classify(texts)["confidence"], np.array([1, 1, 0, 1, 1]))
    assert scores == pytest.approx(expected | {"rows": 5, "truncated": 1})


def test_folders_and_keras_files_keep_the_model(trained, tmp_path):
    expected = trained.classify(TEXTS)
    trained.save_pretrained(tmp_path / "model")
    trained.save(tmp_path / "model.keras")
    for loaded in (
        xe.TextClassifier.from_pretrained(tmp_path / "model"),
        keras.models.load_model(tmp_path / "model.keras"),
    ):
        np.testing.assert_equal(loaded.classify(TEXTS), expected)
    assert int(loaded.optimizer.iterations) == 100
    with pytest.raises(xe.UserError, match="already holds"):
        trained.save_pretrained(tmp_path / "model")


def test_a_head_follows_its_labels_into_another_order(trained):
    again = xe.TextClassifier.from_pretrained(trained.checkpoint(), labels=LABELS[::-1])
    np.testing.assert_array_equal(again.head.out.kernel, np.asarray(trained.head.out.kernel)[:, ::-1])


@pytest.mark.parametrize(
    ("found", "labels"),
    [
        (["season", "water"], LABELS),
        (["a new one", "season", "water"], [*LABELS, "a new one"]),
        (["no", "yes"], ["no", "yes"]),
    ],
)
def test_training_further_keeps_every_class_in_its_place(trained, found, labels):
    rows = [{"text": "", "text_pair": None, "label": label} for label in found]
    model = model_for(xe.TextClassifier.head_type, trained.checkpoint(), rows)
    assert list(model.labels) == labels
    kept = np.array_equal(np.asarray(model.head.out.kernel)[:, :3], trained.head.out.kernel)
    assert kept == ("water" in found)


def test_a_class_that_the_new_rows_lack_is_named(trained, caplog):
    with caplog.at_level("INFO", "xlnet_ernie"):
        model_for(type(trained.head), trained.checkpoint(), [{"text": "", "label": "water"}])
    assert "keeps its 3 classes (not in this file: '岩石', 'season') and gains 0" in caplog.text


def test_fit_refuses_to_end_on_an_encoder_that_has_collapsed(trained):
    model = xe.TextClassifier.from_pretrained(trained.checkpoint())
    for weight in model.backbone.blocks[-1].weights:
        weight.assign(np.ones(weight.shape) * (weight.name == "beta"))
    model.compile(keras.optimizers.SGD(0.0), run_eagerly=True)
    with pytest.raises(xe.UserError, match="every text the same answer"):
        model.fit(model.dataset(*labelled(4)), verbose=0)


def test_a_label_is_its_name_or_else_its_index():
    def classes(names, labels):
        model = xe.TextClassifier.from_pretrained(start, labels=names)
        return next(iter(model.dataset(["a"] * len(labels), labels, shuffle=False)))[1].numpy().tolist()

    start = checkpoint("ernie")
    assert classes(["neg", "pos"], ["pos", 0, np.int64(1)]) == [1, 0, 1]
    assert classes([1, 2, 3], [1, "3"]) == [0, 2]
    with pytest.raises(xe.UserError, match="unknown label 0"):
        classes([1, 2, 3], [0])
    with pytest.raises(xe.UserError, match="Did you mean 'pos'"):
        classes(["neg", "pos"], ["poss"])


def test_mistakes_are_named(trained):
    for attempt, message in (
        (lambda: trained.dataset(["a", "b"], ["water"]), "2 texts and 1 labels"),
        (lambda: trained("a"), "such as `classify`"),
        (lambda: trained.predict(["a"]), "such as `classify`"),
        (lambda: trained.predict(keras.ops.convert_to_tensor(["a"])), "such as `classify`"),
        (lambda: trained.evaluate(np.array(["a"]), ["water"]), "batches that `dataset"),
        (lambda: trained.fit(["a"], ["water"]), "batches that `dataset"),
        (lambda: trained.classify(["a"], ["b"]), "pair=True"),
        (lambda: xe.TextClassifier.from_pretrained(checkpoint()), "give its `labels`"),
        (lambda: xe.TextClassifier.from_pretrained(checkpoint(), labels=["a", "a"]), "two or more different"),
    ):
        with pytest.raises(xe.UserError, match=message):
            attempt()


def test_any_number_of_labels(tmp_path):
    words = {"water": "海", "岩石": "京", "season": "天"}
    sets = [some for size in range(4) for some in combinations(LABELS, size)]
    texts = [" ".join(["我", *map(words.get, some)]) for some in sets]
    model = xe.TextClassifier.from_pretrained(untrained("ernie"), LABELS, max_length=24, multi_label=True)
    train(model, model.dataset(texts, sets, batch_size=8), epochs=300)
    outputs = model.classify(texts)
    assert outputs["selected"].tolist() == [[label in some for label in LABELS] for some in sets]
    assert [set(json.loads(line)["labels"]) for line in json_rows(outputs)] == list(map(set, sets))
    assert outputs["label"][1:4].tolist() == LABELS

    review = model.review([{"text": "我 海", "label": some} for some in (["water"], ["water", "岩石"])])
    expected = {"accuracy": 1 / 2, "f1": 1 / 2, "micro_f1": 4 / 5, "mcc": 0.5**0.5, "rows": 2, "truncated": 0}
    assert review.metrics == pytest.approx(
        expected | {"ece": 1 - model.classify(["我 海"])["confidence"][0]}, abs=1e-6
    )
    assert [mistake[:3] for mistake in review.mistakes] == [("我 海", "water, 岩石", "water")]
    with pytest.raises(xe.UserError, match="not zeros and ones"):
        model.dataset(["a"], [[0, 1, 1]])

    write_hugging_face(model.checkpoint(), tmp_path)
    loaded = xe.TextClassifier.from_pretrained(tmp_path)
    assert loaded.head.multi_label
    np.testing.assert_array_equal(loaded.head.out.kernel, model.head.out.kernel)
