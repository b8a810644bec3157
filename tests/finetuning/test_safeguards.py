"""Fine-tuning's stops and promises on less usual paths."""

import json
import signal

import keras
import numpy as np
import pytest

import xlnet_ernie as xe
from tests import samples
from xlnet_ernie.checkpoints.store import Store
from xlnet_ernie.data.columns import Columns
from xlnet_ernie.errors import UserError
from xlnet_ernie.finetuning import run as finetuning
from xlnet_ernie.finetuning.rows import Rows
from xlnet_ernie.finetuning.settings import FineTuningRun
from xlnet_ernie.finetuning.sides import sides_of
from xlnet_ernie.training import resuming

CLASSES = ["water", "other", "season", "岩石"]


@pytest.fixture(scope="module")
def start():
    return samples.checkpoint("ernie")


def test_predict_on_what_is_made_from_a_shuffled_dataset_is_in_order_or_stops(start):
    model, (texts, labels) = xe.TextClassifier.from_pretrained(start, CLASSES), samples.labelled(12)
    model.run_eagerly = True
    shuffled, plain = (model.dataset(texts, labels, batch_size=4, shuffle=each) for each in (True, False))
    expected = model.predict(plain.map(lambda inputs, _: inputs), verbose=0)
    np.testing.assert_array_equal(model.predict(shuffled.cache().prefetch(1), verbose=0), expected)
    np.testing.assert_array_equal(model.predict(shuffled.take(2), verbose=0), expected[:8])
    with pytest.raises(UserError, match="shuffle=False"):
        model.predict(shuffled.map(lambda inputs, _: inputs).prefetch(1), verbose=0)


def test_a_dataset_of_no_texts_is_refused(start):
    with pytest.raises(UserError, match="needs texts"):
        xe.Tagger.from_pretrained(start, ["ORG"]).dataset([], [])
    with pytest.raises(UserError, match="needs texts"):
        xe.QuestionAnswerer.from_pretrained(start).dataset([], [], [])


def test_going_back_to_the_best_epoch_does_not_excuse_a_collapsed_model(start):
    model = xe.TextClassifier.from_pretrained(start, CLASSES)
    for weight in model.backbone.weights:
        weight.assign(np.full(weight.shape, 0.1))
    model.compile(keras.optimizers.SGD(1e-9), run_eagerly=True)
    going_back = keras.callbacks.EarlyStopping("loss", restore_best_weights=True)
    with pytest.raises(UserError, match="every text the same answer"):
        model.fit(model.dataset(*samples.labelled(4)), callbacks=[going_back], verbose=0)


def test_a_file_with_nothing_relevant_is_not_scored_as_zero(start, tmp_path):
    (path := tmp_path / "pairs.csv").write_text("query,passage,label\nthe river,a stone,0\nwinter,green,0\n")
    with pytest.raises(UserError, match="no row is relevant"):
        xe.Ranker.from_pretrained(start).read(path, Columns())


def test_copies_of_a_context_stay_on_one_side(start, tmp_path):
    rows = [
        {"question": f"which {way}", "context": f"The river {number}{ending}", "answers": [{"text": "river"}]}
        for number in range(100)
        for way, ending in enumerate(("", " ."))
    ]
    run = FineTuningRun("qa", "", tmp_path, tmp_path)
    sides = sides_of(xe.QuestionAnswerer.from_pretrained(start), Rows(rows), run)
    training, validation = ({row["context"].rstrip(" .") for row in side} for side in sides[:2])
    assert len(validation) == 20
    assert not training & validation


def test_a_run_of_version_1_resumes_with_the_head_that_it_began_with(start, tmp_path, monkeypatch, eagerly):
    xe.TextClassifier.from_pretrained(start, CLASSES, max_length=32).save_pretrained(tmp_path / "start")
    rows = [json.dumps({"text": x, "label": y}) for x, y in zip(*samples.labelled(12), strict=True)]
    (path := tmp_path / "rows.jsonl").write_text("\n".join(rows))
    out, keep = tmp_path / "run", resuming._Keeper._keep

    def stop_at_once(keeper, ended):
        keeper._signal = signal.SIGTERM
        keep(keeper, ended)

    def run(**given):
        finetuning.finetune(FineTuningRun("classify", str(tmp_path / "start"), path, out, epochs=2, **given))

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(resuming._Keeper, "_keep", stop_at_once)
        run(
            new_head=True, max_length=32, max_windows=1, pooling="cls", batch_size=32, learning_rate=0.01
        )  # as version 1 did unasked
    step, state = (store := Store(out / "unfinished")).newest()
    del state["settings"]["new_head"], state["settings"]["first batch for classify"]
    store.save(step, state)
    run(learning_rate=0.01)
    model = xe.TextClassifier.from_pretrained(out)
    assert (list(model.labels), model.max_length) == (["season", "water", "岩石"], 32)
