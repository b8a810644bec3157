import keras
import numpy as np
import pytest

from tests.models import toy
from tests.models.toy import SEGMENTS, TASKS, B, assert_close
from xlnet_ernie.config import EncoderConfig
from xlnet_ernie.errors import UserError
from xlnet_ernie.models.weights import build_backbone, get_weights, named_variables, set_weights

both = pytest.mark.parametrize("kind", toy.KINDS)


@both
def test_every_weight_has_the_name_that_model_folders_store(kind):
    def of(names, *parts):
        return {f"{name}.{part}" for name in names for part in parts}

    projections = ["query", "key", "value", "out"]
    if kind == "xlnet":
        attention = of([*projections, "position"], "kernel")
        attention |= {"content_bias", "position_bias", "segment_bias", "segments"}
        own = {"query_embeddings"}
    else:
        attention = of(projections, "kernel", "bias")
        own = {"position_embeddings", "segment_embeddings", "norm.gamma", "norm.beta"}
    block = of(["streams.attention"], *attention) | of(["expand", "contract"], "kernel", "bias")
    block |= of(["streams.norm", "norm"], "gamma", "beta")
    shared = {"word_embeddings", "task_embeddings", "pooler.kernel", "pooler.bias"}
    model = toy.backbone(kind)
    assert set(named_variables(model)) == shared | own | of(["blocks.0", "blocks.1"], *block)
    assert len(named_variables(model)) == len(model.weights)


def test_keras_own_layers_have_plain_names():
    layer = keras.layers.Dense(3)
    layer.build((None, 2))
    assert set(named_variables(layer)) == {"kernel", "bias"}


@both
def test_growing_the_task_and_segment_tables_changes_no_output(kind, rng):
    model, given = toy.backbone(kind), toy.inputs(rng)
    config = model.config.replace(task_types=TASKS + 3, segment_types=SEGMENTS + 2)
    grown = build_backbone(config, get_weights(model))
    assert_close(grown(given).hidden, model(given).hidden)

    def with_ids(task, segment):
        segments = np.where(given["segment_ids"] == 2, segment, given["segment_ids"])
        return {**given, "task_ids": np.full(B, task), "segment_ids": segments}

    assert_close(grown(with_ids(TASKS + 2, SEGMENTS + 1)).hidden, model(with_ids(0, SEGMENTS - 1)).hidden)


@both
def test_weights_start_small_and_all_different_with_the_task_table_at_zero(kind):
    weights = get_weights(build_backbone(toy.config(kind, initializer_range=0.05)))
    assert not weights.pop("task_embeddings").any()
    tilted = {f"blocks.0.streams.attention.{name}" for name in ("position.kernel", "position_bias")}
    drawn = [values for name, values in weights.items() if values.ndim > 1 and name not in tilted]
    assert len({values.flat[:8].tobytes() for values in drawn}) == len(drawn)
    assert all(0.025 < values.std() < 0.1 for values in drawn)


def test_a_new_xlnet_looks_at_its_neighbours_first():
    keras.utils.set_random_seed(0)
    model = build_backbone(EncoderConfig.of_size("xlnet", "tiny", 50, layers=1))
    ids = np.tile(np.arange(21), (22, 1))
    ids[np.arange(21), np.arange(21)] = 40  # each row but the last changes one token
    middle = np.asarray(model({"token_ids": ids}).hidden)[:, 10]
    assert set(np.argsort(np.abs(middle[:21] - middle[21]).sum(axis=1))[-3:]) == {9, 10, 11}


@pytest.mark.parametrize(
    ("kind", "vocabulary", "published", "ours"),
    [
        ("xlnet", 32_000, 116_718_336, 768 + 768 * 768 + 768),  # xlnet-base-cased; task table and pooler
        ("ernie", 30_522, 109_482_240, 768),  # bert-base-uncased; task table
    ],
)
def test_base_has_the_published_number_of_parameters(kind, vocabulary, published, ours):
    with keras.StatelessScope(initialize_variables=False):
        model = build_backbone(EncoderConfig.of_size(kind, "base", vocabulary))
    assert model.count_params() == published + ours


@pytest.mark.parametrize(
    ("name", "message"),
    [("pooler.scale", "no weight named pooler.scale"), ("pooler.bias", r"\(3,\).*\(48,\)")],
)
def test_a_wrong_weight_is_named(name, message):
    with pytest.raises(UserError, match=message):
        set_weights(toy.backbone("xlnet"), {name: np.zeros(3)})
