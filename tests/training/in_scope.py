"""A user's program: it trains under the machine's strategy, and compares with one device."""

import keras
import numpy as np
import pytest

import xlnet_ernie as xe
from tests.training.cases import MICRO, assert_close, outcome, sgd, task_case
from tests.training.test_trainer import on_two_replicas as contrastive_on_two_replicas
from xlnet_ernie.layers.basic import precision
from xlnet_ernie.training.replicas import Replicas
from xlnet_ernie.training.update import Update


def task_models(strategy, tasks):
    for task in tasks:
        model, batches = task_case(task, "ernie")
        model.compile(sgd(), run_eagerly=True)
        expected = outcome(model, batches)
        with strategy.scope():
            model, batches = task_case(task, "ernie")
            model.compile(sgd())
        assert_close(outcome(model, batches), expected)
        assert len(keras.tree.flatten(model.predict(batches.take(1), verbose=0))[0]) > 0


def every_option_at_once(strategy, corpus_file):
    """Half precision with loss scaling, XLA, recomputation and accumulation, against none of them."""
    corpus, settings = xe.Corpus(corpus_file), MICRO | {"stages": [{"permutation_lm": 3}]}
    keras.utils.set_random_seed(0)
    plain = xe.Pretrainer.from_scratch(corpus, **settings)
    options = {"precision": "mixed_float16", "xla": True, "recompute": True, "accumulate": 2}
    keras.utils.set_random_seed(0)
    with strategy.scope():
        trainer = xe.Pretrainer.from_scratch(corpus, **settings, **options)
        trainer.compile(keras.optimizers.LossScaleOptimizer(sgd(), initial_scale=128.0))
    plain.compile(sgd())
    start = plain.get_weights()
    losses = [each.fit(corpus, verbose=0).history["loss"] for each in (trainer, plain)]
    np.testing.assert_allclose(*losses, atol=0.01)
    found, expected = (
        np.concatenate([(new - old).ravel() for new, old in zip(each.get_weights(), start, strict=True)])
        for each in (trainer, plain)
    )
    assert np.linalg.norm(found - expected) < 0.02 * np.linalg.norm(expected)


def an_overflow_is_skipped_everywhere(strategy):
    with strategy.scope(), precision("mixed_float16"):
        model, batches = task_case("classify", "ernie")
        model.compile(keras.optimizers.LossScaleOptimizer(sgd(), initial_scale=2.0**40), recompute=True)
    before = model.get_weights()
    model.fit(batches, verbose=0)
    assert float(model.optimizer.dynamic_scale.numpy()) == 2.0 ** (40 - len(batches))
    assert all(map(np.array_equal, before, model.get_weights()))


def replicas_draw_their_own_dropout(strategy):
    with strategy.scope():
        replicas, optimizer = Replicas(), sgd()
        layer = keras.Sequential([keras.Input((64,)), keras.layers.Dropout(0.5), keras.layers.PReLU()])
        optimizer.build(layer.trainable_variables)

    def loss_of(inputs):
        outputs = layer(inputs, training=True)
        return keras.ops.sum(outputs), outputs

    update, rows = Update(replicas, optimizer, [layer], loss_of, static=True, xla=False), replicas.rows(2, 1)
    ones = replicas.spread([np.ones((1, 64), np.float32)] * len(replicas.local))
    masks = np.concatenate([replicas.gather(update([(ones,)], 1), rows) for _ in range(2)])
    assert len(np.unique(masks, axis=0)) == 4


def values_lie_on_their_replicas(strategy):
    with strategy.scope():
        replicas = Replicas()
    spread = replicas.spread([{"memory": np.full((3, 5), at, np.float32)} for at in replicas.local])
    found = strategy.experimental_local_results(spread["memory"])
    assert [x.backing_device[-5:] for x in found] == [x[-5:] for x in strategy.extended.worker_devices]
    assert [x.numpy().max() for x in found] == replicas.local


def what_cannot_work_is_refused(strategy, corpus_file):
    outside, optimizer = task_case("regress"), sgd()
    outside[0].compile(sgd())
    with strategy.scope():
        model, _ = task_case("regress")
        for message, attempt in {
            "optimizer was made outside": lambda: model.compile(optimizer),
            "model was made outside": lambda: outside[0].fit(outside[1]),
            "use `accumulate`": lambda: model.compile(keras.optimizers.SGD(gradient_accumulation_steps=2)),
            "not a mean": lambda: model.compile(sgd(), keras.losses.MeanSquaredError(reduction="sum")),
            "among 2 replicas": lambda: xe.Pretrainer.from_scratch(xe.Corpus(corpus_file), batch_size=3),
        }.items():
            with pytest.raises(xe.UserError, match=message):
                attempt()


def main(corpus_file, *tasks):
    strategy = xe.choose_strategy()
    assert strategy.num_replicas_in_sync == 2
    values_lie_on_their_replicas(strategy)
    what_cannot_work_is_refused(strategy, corpus_file)
    replicas_draw_their_own_dropout(strategy)
    contrastive_on_two_replicas(strategy)
    task_models(strategy, tasks)
    an_overflow_is_skipped_everywhere(strategy)
    every_option_at_once(strategy, corpus_file)
