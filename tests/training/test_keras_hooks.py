"""What we rely on that Keras keeps private. A failure here means that keras_hooks.py must follow a change."""

import inspect
import re
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import xlnet_ernie
from xlnet_ernie.training import keras_hooks as hooks


@pytest.fixture
def model():
    made = keras.Sequential([keras.Input((2,)), keras.layers.Dense(3)])
    made.compile(keras.optimizers.Adam(), "mse")
    return made


def test_no_other_module_reaches_into_keras():
    package = Path(xlnet_ernie.__file__).parent
    owners = (keras.Model, keras.optimizers.AdamW)
    private = {name for owner in owners for name in dir(owner) if re.match("_[a-z]", name)}
    private |= {
        "_loss_tracker",
        "_distribute_strategy",
        "_trainable_variables",
        "_momentums",
        "_learning_rate",
    }
    for path in set(package.rglob("*.py")) - {Path(hooks.__file__)}:
        used = set(re.findall(r"[.\"](_\w+)", text := path.read_text(encoding="utf-8")))
        assert not (("keras" in text and used & private) or "keras.src" in text), (path, used & private)


def test_the_symbolic_build_still_hangs_on_the_attribute_that_we_clear(model, monkeypatch):
    monkeypatch.setattr(model, "_symbolic_build", lambda **_: built.append(True))
    built, model._distribute_strategy = [], tf.distribute.get_strategy()
    model._maybe_symbolic_build()
    hooks.skip_symbolic_build(model)
    model._maybe_symbolic_build()
    assert built == [True]


def test_fit_can_begin_in_the_middle_of_an_epoch(model):
    events = []
    watch = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda batch, logs: events.append("begin"),
        on_epoch_end=lambda epoch, _: events.append(epoch),
    )
    hooks.fit_steps(model, lambda: events.append("step") or {}, range(4, 9), 3, [watch], verbose=0)
    assert events == [*["begin", "step"] * 2, 1, *["begin", "step"] * 3, 2]


def test_a_tracked_loss_reaches_the_logs(model):
    hooks.track_loss(model, 1.0, 3)
    hooks.track_loss(model, 5.0, 1)
    assert float(model.metrics[0].result()) == 2 and model.metrics[0].name == "loss"


def test_a_schedule_is_told_from_a_rate():
    schedule = keras.optimizers.schedules.CosineDecay(1.0, 9)
    assert hooks.has_schedule(keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(schedule)))
    assert not hooks.has_schedule(keras.optimizers.SGD(1.0))


@pytest.mark.parametrize("kind", ["adam", "adamw", "sgd", "rmsprop", "adagrad", "lion", "nadam"])
@pytest.mark.parametrize("scaled", [False, True])
def test_every_variable_of_an_optimizer_has_its_own_name(model, kind, scaled):
    optimizer = keras.optimizers.get(kind)
    optimizer = keras.optimizers.LossScaleOptimizer(optimizer) if scaled else optimizer
    optimizer.build(model.weights)
    assert list(map(id, hooks.optimized_variables(optimizer))) == list(map(id, model.weights))
    names = hooks.state_names(optimizer, {id(weight): weight.name for weight in model.weights})
    named = {names[id(variable)]: variable for variable in optimizer.variables}
    assert len(named) == len({id(variable) for variable in optimizer.variables})
    for weight in model.weights:
        assert all(x.shape == weight.shape for name, x in named.items() if name.endswith(f"/{weight.name}"))


def test_keras_still_sums_over_replicas_in_the_method_that_we_replace():
    source = inspect.getsource(keras.optimizers.SGD._backend_update_step)
    assert "self._all_reduce_sum_gradients(" in source
    with hooks.summed_already(optimizer := keras.optimizers.SGD()):
        assert optimizer._all_reduce_sum_gradients("pairs") == "pairs"
    assert "_all_reduce_sum_gradients" not in vars(optimizer)


def test_the_fused_step_is_that_of_keras():
    def after_two_steps(kind):
        weight = keras.Variable(np.arange(6, dtype="float32").reshape(2, 3))
        optimizer = kind(0.1, weight_decay=0.5)
        for _ in range(2):
            optimizer.apply([tf.sin(weight)], [weight])
        return weight.numpy()

    np.testing.assert_allclose(*map(after_two_steps, (hooks.FusedAdamW, keras.optimizers.AdamW)), atol=1e-5)
