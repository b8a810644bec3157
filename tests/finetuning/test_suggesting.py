import numpy as np

from xlnet_ernie.finetuning.suggesting import most_doubtful, most_typical

GROUPS = np.repeat(range(5), [8, 30, 1, 20, 14])
# All share a large offset, as an encoder's means do.
VECTORS = 9 + np.eye(7)[GROUPS] + np.random.default_rng(0).normal(0, 0.02, (len(GROUPS), 7))


def test_each_group_gets_a_pick_before_any_gets_two_and_the_largest_comes_first():
    assert GROUPS[most_typical(VECTORS, 5, VECTORS[:0])].tolist() == [1, 3, 4, 0, 2]


def test_a_group_with_a_labelled_text_waits():
    assert GROUPS[most_typical(VECTORS, 3, VECTORS[GROUPS == 1][:1])].tolist() == [3, 4, 0]


def test_equal_vectors_are_each_picked_once():
    assert sorted(most_typical(np.ones((3, 4)), 9, np.ones((0, 4)))) == [0, 1, 2]


def test_doubt_is_a_close_second_class_or_a_label_near_even():
    probabilities = np.array(
        [[0.9, 0.05, 0.05]] * 37 + [[0.4, 0.3, 0.3], [0.52, 0.46, 0.02], [0.2, 0.5, 0.3]]
    )
    assert most_doubtful(probabilities, 1)[:3].tolist() == [38, 37, 39]
    assert most_doubtful(probabilities, 1, multi_label=True)[:3].tolist() == [39, 38, 37]
    assert [len(most_doubtful(probabilities, count)) for count in (1, 3, 20)] == [10, 15, 40]
