"""Accumulation, recomputation and XLA change how a step is carried out, and not its result."""

import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf

import xlnet_ernie as xe
from tests.corpus.samples import random_documents, write_corpus
from tests.samples import checkpoint
from tests.training.cases import BATCH, MICRO, TASKS, assert_close, sgd, task_case
from xlnet_ernie.layers.randomness import random_states
from xlnet_ernie.models.weights import build_backbone
from xlnet_ernie.pretraining.recipe import Recipe
from xlnet_ernie.pretraining.tasks.catalog import BUILT_IN
from xlnet_ernie.training.update import Update


@pytest.fixture
def traces(monkeypatch):
    """For each time that a training step is traced: its inputs' shapes, and whether that is for XLA."""
    seen, gradients = [], Update._gradients

    def watched(self, *part):
        shapes = [tensor.shape for tensor in tf.nest.flatten(part)]
        if tf.inside_function():
            seen.append((shapes, tf.__internal__.get_enclosing_xla_context() is not None))
        return gradients(self, *part)

    monkeypatch.setattr(Update, "_gradients", watched)
    return seen


def assert_static_under_xla(traces):
    assert all(xla and all(shape.is_fully_defined() for shape in shapes) for shapes, xla in traces)


def test_a_micro_batchs_old_memory_is_let_go_before_the_step_ends(corpus_file, monkeypatch):
    read, held, step = [], [], Update.__call__

    def watched(parts):
        for part in parts:
            held.append(sum(each() is not None for each in read))
            read.append(weakref.ref(part[1].states))
            yield part

    monkeypatch.setattr(Update, "__call__", lambda self, parts, count: step(self, watched(parts), count))
    corpus, settings = xe.Corpus(corpus_file), MICRO | {"stages": [{"permutation_lm": 3}], "accumulate": 4}
    xe.Pretrainer.from_scratch(corpus, **settings).fit(corpus, verbose=0)
    assert held[-4:] == [0, 1, 1, 1]


def test_accumulation_weighs_tokens_rows_and_penalties_as_one_batch_does(traces):
    def train(**options):
        model, batches = task_case("tag", "ernie")
        model.head.out.kernel.regularizer = keras.regularizers.L2(0.1)
        model.compile(sgd(), **options)
        weighted = batches.map(lambda x, y: (x, y, tf.cast(x["token_ids"] % 3, tf.float32)))
        model.fit(weighted, verbose=0)
        return dict(enumerate(model.get_weights()))

    assert_close(train(accumulate=4), train(run_eagerly=True))
    assert len(traces) == 1


def test_recomputation_replays_dropout():
    start = checkpoint(dropout=0.3, attention_dropout=0.3)
    inputs = {"token_ids": np.arange(15).reshape(3, 5), "targets": np.array([[0, 3]] * 3)}

    def after_two_calls(recompute):
        keras.utils.set_random_seed(0)
        backbone = build_backbone(start.config, start.backbone)
        backbone.recompute, calls, block = recompute, [], backbone.blocks[0].expand
        block.call = lambda inputs, call=block.call: calls.append(1) or call(inputs)
        with tf.GradientTape() as tape:
            loss = sum(tf.reduce_mean(tf.sin(backbone(inputs, training=True).hidden)) for _ in range(2))
        gradients = [g for g in tape.gradient(loss, backbone.trainable_weights) if g is not None]
        assert len(calls) == 2 + 2 * recompute
        return dict(enumerate(map(tf.convert_to_tensor, [*gradients, *random_states(backbone)])))

    assert_close(after_two_calls(True), after_two_calls(False))


def test_what_cannot_work_is_refused():
    with pytest.raises(xe.UserError, match="16 cannot be split evenly among 3 micro-batches"):
        Recipe.parse({"accumulate": 3})
    model = xe.TextRegressor.from_pretrained(checkpoint(), max_windows=2)
    for option in ("jit_compile", "recompute"):
        with pytest.raises(xe.UserError, match="one window only"):
            model.compile(**{option: True})
    with pytest.raises(xe.UserError, match="steps_per_execution cannot be combined"):
        model.compile(accumulate=2, steps_per_execution=2)


@pytest.mark.slow
@pytest.mark.parametrize(("task", "backbone"), list(zip(TASKS, ["ernie", "ernie", "xlnet"] * 2, strict=True)))
def test_every_fine_tuning_task_compiles_and_padding_changes_nothing(task, backbone, traces):
    def train(**options):
        model, batches = task_case(task, backbone)
        model.compile(sgd(), **options)
        x, y = max(batches, key=lambda batch: len(batch[0]["token_ids"]))
        history = model.fit(tf.data.Dataset.from_tensors((x, y)), epochs=2, verbose=0).history
        return dict(enumerate(model.get_weights())) | history

    assert_close(train(jit_compile=True), train(run_eagerly=True))
    assert len(traces) == 1
    assert_static_under_xla(traces)


@pytest.mark.slow
def test_a_long_run_over_many_lengths_is_traced_once_for_each_bucket(traces):
    texts = ["a " * (1 + number // BATCH) for number in range(28 * BATCH)]
    model, batches = task_case("classify", "ernie", (texts, ["a", "b"] * (len(texts) // 2)))
    assert len({x["token_ids"].shape[1] for x, _ in batches}) > 20
    model.compile(sgd(), jit_compile=True)
    model.fit(batches, epochs=10, verbose=0)
    assert sorted(shapes[0][1] for shapes, _ in traces) == [16, 32]
    assert_static_under_xla(traces)


@pytest.mark.slow
def test_every_pretraining_task_compiles_once(traces, tmp_path):
    documents = random_documents(120)
    for number, document in enumerate(documents):
        document[0].append(f"{('However', 'Therefore')[number % 2]}, the river builds the stone.")
    corpus = xe.Corpus(
        write_corpus(tmp_path / "c.jsonl", documents, dict.fromkeys(range(120), "Green river"))
    )
    settings = MICRO | {"steps": 400, "xla": True}
    runner = xe.Pretrainer.from_scratch(corpus, **settings).begin(corpus.prepared())
    for _ in range(400):
        runner.advance()
    assert runner.begun == list(BUILT_IN) and len(traces) == len(BUILT_IN)
    assert_static_under_xla(traces)
