import random
from collections import Counter
from dataclasses import asdict
from typing import NamedTuple

import pytest

from xlnet_ernie.data.questions import Answer, Question
from xlnet_ernie.finetuning.rows import Rows, set_aside


class Row(NamedTuple):
    number: int
    group: int | None = None
    labels: tuple[str, ...] = ()


def split(rows, seed=0):
    aside = set_aside(rows, lambda row: row.group, lambda row: row.labels, seed)
    return tuple([row for row in rows if aside[row.number] == side] for side in (False, True))


def test_packed_rows_read_as_the_dictionaries_of_their_records():
    records = [Question(f"which {n}?", "河 \ud800", (Answer("河", 0),) * n, n, n) for n in range(5)]
    rows, plain = Rows(records), list(map(asdict, records))
    assert (list(rows), rows[-1], rows[1::2]) == (plain, plain[-1], plain[1::2])
    assert list(rows.only([3, 1]).only([1])) == [plain[1]]


@pytest.mark.parametrize("seed", range(20))
def test_no_row_or_label_is_lost_and_no_group_is_parted(seed):
    rng = random.Random(seed)
    names = ["common"] * 300 + [f"rare {n}" for n in range(60)]
    rows = [
        Row(n, rng.choice([None, rng.randrange(40)]), tuple(rng.choices(names, k=rng.randrange(3))))
        for n in range(rng.randrange(150, 400))
    ]
    training, validation = split(rows, seed)
    assert sorted(training + validation) == rows and training == sorted(training)
    assert len(rows) // 10 <= len(validation) <= len(rows) // 5
    assert {row.group for row in training} & {row.group for row in validation} <= {None}
    kept, held = (Counter(x for row in side for x in set(row.labels)) for side in (training, validation))
    assert held <= kept


def test_the_seed_decides_and_a_sorted_file_is_sampled_throughout():
    rows = [Row(n, labels=("ab"[n >= 200],)) for n in range(400)]
    assert split(rows, 1) == split(rows, 1) != split(rows, 2)
    assert {row.labels for row in split(rows)[1]} == {("a",), ("b",)}


@pytest.mark.parametrize(("count", "held"), [(1, 0), (99, 0), (100, 10), (12_000, 1_000)])
def test_the_size_is_bounded(count, held):
    assert len(split([Row(n) for n in range(count)])[1]) == held


@pytest.mark.parametrize(
    "rows", [[Row(n, n % 2) for n in range(200)], [Row(n, None, (str(n),)) for n in range(200)]]
)
def test_nothing_is_set_aside_if_nothing_can_be_spared(rows):
    assert split(rows) == (rows, [])
