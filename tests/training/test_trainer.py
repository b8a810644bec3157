"""Objectives of every kind on one model."""

import signal

import keras
import numpy as np
import pytest
import tensorflow as tf

import xlnet_ernie as xe
from tests.training.cases import assert_close, sgd
from tests.training.processes import TWO_DEVICES, run, succeeded
from xlnet_ernie.checkpoints.store import Store
from xlnet_ernie.training.batches import RowBatches
from xlnet_ernie.training.schedule import Schedule
from xlnet_ernie.training.supervised import Supervised, Taught
from xlnet_ernie.training.trainer import ReplicatedModel, Trainer

ROWS = np.random.default_rng(0).normal(size=(13, 5)).astype("float32")


def test_a_contrastive_loss_sees_the_rows_of_both_replicas():
    program = "from tests.training.test_trainer import on_two_replicas; on_two_replicas()"
    succeeded(run(before=TWO_DEVICES, code=program))


def on_two_replicas(strategy=None):
    strategy = strategy or xe.choose_strategy()
    assert strategy.num_replicas_in_sync == 2
    with strategy.scope():
        model = TwoHeads()
    objective = model.objective("a", labelled_batches(), contrastive, accumulate=2)
    assert_close(after_training(model, objective), contrastive_run())


@pytest.mark.slow
def test_a_classifier_and_permutation_lm_on_two_replicas_are_killed_and_resume_exactly(corpus_file, tmp_path):
    def part(name):
        program = "import sys; from tests.training.mixed import main; main(*sys.argv[1:])"
        return run(corpus_file, tmp_path, name, before=TWO_DEVICES, code=program)

    killed = part("begin")
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert Store(tmp_path / "broken").steps == [5]
    succeeded(part("resume"))
    whole, broken = (Store(tmp_path / name).newest() for name in ("whole", "broken"))
    assert whole[0] == 9 and whole[1]["trainer/memory_mask/permutation_lm"].any()
    np.testing.assert_equal(broken, whole)


class TwoHeads(ReplicatedModel):
    def __init__(self, dropout=0.0):
        keras.utils.set_random_seed(0)
        super().__init__()
        self.heads = {
            name: keras.Sequential([keras.Input((5,)), keras.layers.Dropout(dropout), keras.layers.Dense(3)])
            for name in ("a", "b")
        }
        self.built = True
        self.compile(sgd())

    def objective(self, name, batches, loss, **options):
        head = self.heads[name]
        predict = lambda x, training: head(x["token_ids"], training=training)  # noqa: E731
        return Supervised(self, name, batches, predict, loss, [head], **options)


def inputs(rows):
    return {"token_ids": tf.gather(ROWS, rows)}


def labelled_batches():
    return RowBatches(lambda rows: (inputs(rows), tf.gather(ROWS[:, 2:], rows)), range(13), 7, True)


def contrastive(targets, predicted):
    """Each row must pick its own target out of the batch's, and each target its own row."""
    scores, own = predicted @ tf.transpose(targets), tf.range(tf.shape(targets)[0])
    return sum(tf.nn.sparse_softmax_cross_entropy_with_logits(own, x) for x in (scores, tf.transpose(scores)))


def after_training(model, *objectives, steps=3):
    schedule = Schedule([{objective.name: steps for objective in objectives}])
    history = Trainer(model, objectives, schedule).fit(steps, verbose=0).history
    return dict(enumerate(model.get_weights())) | history


def contrastive_run(**options):
    model = TwoHeads()
    return after_training(model, model.objective("a", labelled_batches(), contrastive, **options))


def test_a_loss_that_compares_rows_is_the_same_when_the_batch_is_split():
    whole = contrastive_run()
    assert_close(contrastive_run(accumulate=3), whole)
    with pytest.raises(AssertionError):  # so the first pass is needed
        assert_close(contrastive_run(accumulate=3, compares_rows=False), whole)


def test_the_first_pass_draws_the_dropout_of_the_second():
    def run_with(compares_rows):
        model, loss = TwoHeads(dropout=0.4), keras.losses.MeanSquaredError()
        objective = model.objective("a", labelled_batches(), loss, accumulate=2, compares_rows=compares_rows)
        return after_training(model, objective)

    assert_close(run_with(True), run_with(False))


def test_one_head_teaches_another_and_is_not_moved():
    model = TwoHeads()
    teacher, student = model.heads["a"], model.heads["b"]
    before = teacher.get_weights()
    batches = Taught(RowBatches(inputs, range(13), 13), lambda x: teacher(x["token_ids"]))
    after_training(model, model.objective("b", batches, keras.losses.MeanSquaredError()), steps=200)
    np.testing.assert_allclose(student(ROWS), teacher(ROWS), atol=0.02)
    np.testing.assert_equal(teacher.get_weights(), before)


def test_a_schedule_needs_its_objectives():
    with pytest.raises(xe.UserError, match="steps for b, which is none of the objectives"):
        Trainer(TwoHeads(), [], Schedule([{"b": 1}]))
