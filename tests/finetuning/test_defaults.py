import numpy as np
import pytest

from tests.corpus.samples import wordpiece
from xlnet_ernie.finetuning.defaults import default_epochs, default_window
from xlnet_ernie.finetuning.rows import set_aside
from xlnet_ernie.finetuning.tasks.classify.priors import class_weights, name_texts, names_fit
from xlnet_ernie.training.batches import RowBatches


def test_few_rows_and_narrow_models_get_more_epochs():
    assert [default_epochs(batches, 384) for batches in (4, 25, 10_000)] == [10, 6, 3]
    assert [default_epochs(25, width) for width in (128, 768)] == [18, 3]


@pytest.mark.parametrize(
    ("words", "limit", "window"), [(9, 512, 128), (99, None, 256), (199, 512, None), (9, 64, None)]
)
def test_the_window_holds_twice_the_longest_row(words, limit, window):
    rows = [{"text": "river"}] * 99 + [{"text": "海" * (words - 4), "text_pair": "海" * 4}]
    assert default_window(rows, wordpiece(), limit) == window


@pytest.mark.parametrize("seed", range(3))
def test_each_class_gives_its_share_of_the_validation_rows(seed):
    labels = np.repeat(np.arange(13), [1, *[10] * 12])
    aside = set_aside(labels, lambda _: None, lambda label: [label], seed, share=0.2)
    assert list(np.bincount(labels[aside])) == [0, *[2] * 12]


def test_thirty_rows_are_enough_to_validate_on():
    sizes = [set_aside(range(rows), lambda _: None, lambda x: [x % 2], 0, 0.2).sum() for rows in (29, 30, 32)]
    assert sizes == [0, 10, 10]


def test_only_small_classes_are_balanced():
    assert list(class_weights(np.array([60, 3, 0]))) == [1, 20, 1]
    assert list(class_weights(np.array([5000, 900, 25]))) == [1, 1, 4]
    assert list(class_weights(np.array([9, 8]))) == [1, 1]


def test_a_sample_reaches_the_rarest_class():
    targets = np.repeat([0, 1, 2], [5000, 2, 700])
    places = RowBatches(lambda rows: rows, np.ones(5702), 8, targets=targets).sample(30, evenly=True)
    assert list(np.bincount(targets[places])) == [14, 2, 14]
    several = RowBatches(lambda rows: rows, np.ones(5702), 8, targets=np.eye(3)[targets])
    assert np.bincount(targets[several.sample(30, evenly=True)])[1] == 2


def test_names_are_used_only_if_they_say_something():
    assert name_texts(["card_arrival", "LostCard", "好评"]) == ["card arrival", "Lost Card", "好评"]
    assert not name_texts(["0", "1"]) and not name_texts(["LABEL_0", "LABEL_1", "LABEL_2"])
    rng, members = np.random.default_rng(0), np.eye(30)[np.arange(90) % 30]
    means = rng.normal(size=(30, 17))
    states = members @ means + rng.normal(size=(90, 17))
    assert names_fit(means, states, members) and not names_fit(rng.normal(size=(30, 17)), states, members)
