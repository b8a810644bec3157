"""Stopping `fit` and `finetune`, and going on."""

import json
import math
import signal
from dataclasses import replace

import keras
import numpy as np
import pytest
import tensorflow as tf

import xlnet_ernie as xe
from tests.finetuning.small import untrained
from tests.samples import labelled
from tests.training.cases import MICRO, assert_close
from xlnet_ernie.checkpoints.record import read_record
from xlnet_ernie.checkpoints.tensor_files import read_tensors
from xlnet_ernie.files import locked
from xlnet_ernie.finetuning.review import Review
from xlnet_ernie.finetuning.run import finetune
from xlnet_ernie.finetuning.settings import FineTuningRun
from xlnet_ernie.training.batches import RowBatches
from xlnet_ernie.training.callbacks import ShowProgress
from xlnet_ernie.training.fitting import FittedModel


class Line(FittedModel):
    """One weight behind dropout, whose runner depends on the order of the batches."""

    task = "line"

    def __init__(self):
        keras.utils.set_random_seed(0)
        super().__init__()
        self.backbone = keras.layers.Dropout(0.3)
        self.backbone.config = xe.EncoderConfig.of_size("xlnet", "tiny", 9)
        self.weight = self.add_weight(shape=(), initializer="zeros")
        self.compile(keras.optimizers.SGD(0.01, momentum=0.5), loss="mse")

    def call(self, inputs, training=False):
        return self.backbone(inputs["token_ids"], training=training) * self.weight

    def train(self, epochs=3, seed=0, **options):
        def batch(rows):
            x = tf.cast(rows, tf.float32)[:, None]
            return {"token_ids": x}, x

        data = RowBatches(batch, range(7), 2, True, seed).dataset()
        return self.fit(data, epochs=epochs, verbose=0, **options)


def at_step(step, action):
    steps = iter(range(1, 1000))
    return keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda *_, **__: next(steps) == step and action()
    )


def stop_at(step, number=signal.SIGINT):
    return at_step(step, lambda: signal.raise_signal(number))


@pytest.fixture(scope="module")
def unbroken():
    (model := Line()).train()
    return model.weight.numpy()


@pytest.mark.parametrize(
    ("step", "number", "ending"), [(4, signal.SIGTERM, SystemExit), (6, signal.SIGINT, KeyboardInterrupt)]
)
def test_a_signal_leaves_a_checkpoint_from_which_fit_goes_on(step, number, ending, unbroken, tmp_path):
    handler, checkpoints = signal.getsignal(number), xe.Checkpoints(tmp_path)
    with pytest.raises(ending):
        Line().train(checkpoints=checkpoints, callbacks=[stop_at(step, number)])
    assert signal.getsignal(number) is handler
    model = Line()
    assert model.train(checkpoints=checkpoints).epoch == [1, 2]
    assert (checkpoints.resumed_from, checkpoints.store.steps) == (step, [12, step])
    assert model.weight.numpy() == unbroken


def test_keras_callbacks_go_on_as_if_unbroken_and_an_early_stop_is_final(tmp_path):
    def train(name, *more):
        def score(epoch, logs):
            logs["score"] = [2.0, 1.0, 5.0, 4.0, 0.0][epoch]

        stopping = keras.callbacks.EarlyStopping("score", patience=2, mode="min", restore_best_weights=True)
        log = keras.callbacks.CSVLogger(tmp_path / f"{name}.csv")
        callbacks = [keras.callbacks.LambdaCallback(on_epoch_end=score), stopping, log, *more]
        (model := Line()).train(5, checkpoints=xe.Checkpoints(tmp_path / name), callbacks=callbacks)
        return model.weight.numpy(), (tmp_path / f"{name}.csv").read_text()

    expected = train("whole")
    assert len(expected[1].splitlines()) == 1 + 4
    with pytest.raises(KeyboardInterrupt):
        train("broken", stop_at(12))
    assert train("broken") == expected == train("broken")


def test_weights_that_the_last_step_ruins_are_not_handed_back(tmp_path):
    model = Line()
    ruin = at_step(4, lambda: model.weight.assign(math.nan))
    with pytest.raises(xe.UserError, match="not finite after line at step 4"):
        model.train(1, checkpoints=xe.Checkpoints(tmp_path, at_end=False), callbacks=[ruin])


def test_variables_are_stored_by_name_whatever_order_they_were_made_in(tmp_path):
    def model(*names):
        made = Line()
        for name in names:
            setattr(made, name, made.add_weight(shape=(), initializer="zeros"))
        return made

    first, second, checkpoints = model("a", "b"), model("b", "a"), xe.Checkpoints(tmp_path)
    first.a.assign(1.0)
    first.train(1, checkpoints=checkpoints)
    second.train(1, checkpoints=checkpoints)
    assert (second.a.numpy(), second.b.numpy(), second.weight.numpy()) == (1, 0, first.weight.numpy())
    assert {key for key in checkpoints.store.newest()[1] if "/" in key} == {
        *(f"{part}/{name}" for part in ("model", "optimizer/momentums") for name in ("weight", "a", "b")),
        *("model/backbone.seed_generator.state", "optimizer/iterations", "optimizer/learning_rate"),
    }
    with pytest.raises(xe.UserError, match="whose model does not fit"):
        model("a", "c").train(1, checkpoints=checkpoints)


def test_another_run_is_refused(tmp_path):
    checkpoints = xe.Checkpoints(tmp_path)
    Line().train(1, checkpoints=checkpoints)
    for message, changes in {
        "epochs 1, not 2": {"epochs": 2},
        "first batch.*make it anew": {"epochs": 1, "seed": 1},
    }.items():
        with pytest.raises(xe.UserError, match=message):
            Line().train(checkpoints=checkpoints, **changes)
    with locked(tmp_path), pytest.raises(xe.UserError, match="in use by another run"):
        Line().train(1, checkpoints=checkpoints)


@pytest.mark.parametrize(("every", "message"), [(2, "loss of line is nan at step 4"), (1, "line at step 3")])
def test_what_is_not_finite_never_reaches_a_checkpoint(every, message, tmp_path):
    model, checkpoints = Line(), xe.Checkpoints(tmp_path, every=every, keep=1)
    with pytest.raises(xe.UserError, match=message):
        model.train(checkpoints=checkpoints, callbacks=[at_step(3, lambda: model.weight.assign(math.nan))])
    assert checkpoints.store.steps == [2]


def test_a_pretrainer_resumes_with_its_memory_split_anew_and_scores_at_the_same_steps(tmp_path, corpus):
    def trainer(**changes):
        keras.utils.set_random_seed(0)
        settings = MICRO | {"stages": [{"permutation_lm": 7}], "evaluations": 3}
        return xe.Pretrainer.from_scratch(corpus, **settings | changes)

    first, second, checkpoints = trainer(), trainer(accumulate=2), xe.Checkpoints(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        first.fit(corpus, callbacks=[stop_at(4)], verbose=0, checkpoints=checkpoints)
    first.fit(corpus, verbose=0)
    assert second.fit(corpus, verbose=0, checkpoints=checkpoints).epoch == [1, 2]
    assert [entry["step"] for entry in second.runner.history] == [3, 6, 7]
    assert_close(*(dict(enumerate(each.get_weights())) for each in (second, first)))


def test_finetune_resumes_with_its_scores(tmp_path, monkeypatch, eagerly):
    xe.TextEncoder.from_pretrained(untrained("ernie", dropout=0.2)).save_pretrained(tmp_path / "base")
    rows = [json.dumps({"text": text, "label": label}) for text, label in zip(*labelled(8), strict=True)]
    (table := tmp_path / "rows.jsonl").write_text("\n".join(rows))
    run = FineTuningRun(
        "classify", str(tmp_path / "base"), table, tmp_path / "whole", table, epochs=3, batch_size=4
    )

    def review(model, rows, seen):
        return Review({"accuracy": -float(np.abs(model.head.out.bias.numpy()).sum())}, [("a", "b")], [])

    monkeypatch.setattr(xe.TextClassifier, "review", review)
    scores, broken = finetune(run), replace(run, out=tmp_path / "broken")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ShowProgress, "on_train_batch_end", stop_at(3).on_train_batch_end)
        finetune(broken)
    with pytest.raises(xe.UserError, match=r"with seed 0, not 1\."):
        finetune(replace(broken, seed=1))

    assert finetune(broken) == scores
    assert read_record(broken.out) == read_record(run.out) and len(read_record(run.out).scores) == 1
    assert_close(*(read_tensors(each.out / "weights.safetensors") for each in (broken, run)), tolerance=0)
    assert {path.name for path in broken.out.iterdir()} == {path.name for path in run.out.iterdir()}
    assert not (run.out / "unfinished").exists()
