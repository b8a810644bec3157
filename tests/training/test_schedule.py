import random
from collections import Counter

import pytest

from xlnet_ernie.errors import UserError
from xlnet_ernie.training.schedule import Schedule, plan_stages

STRATEGIES = ["sequential", "multi-task", "continual"]
FOUR = dict.fromkeys("abcd", 1.0)


def test_the_papers_table():
    assert plan_stages(FOUR, 200_000) == [
        {"a": 20_000},
        {"a": 10_000, "b": 30_000},
        {"a": 10_000, "b": 10_000, "c": 40_000},
        {"a": 10_000, "b": 10_000, "c": 10_000, "d": 50_000},
    ]
    assert plan_stages(FOUR, 200_000, "multi-task") == [dict.fromkeys("abcd", 50_000)]
    assert plan_stages(FOUR, 200_000, "continual") == [{task: 50_000} for task in "abcd"]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_equal_shares_give_equal_budgets_for_any_number_of_tasks(strategy):
    for count in range(1, 50):
        for budget in (1, 2, count + 1, 997):
            shares = {f"t{n}": 1.0 for n in range(count)}
            schedule = Schedule(plan_stages(shares, count * budget, strategy))
            assert schedule.steps_by_task() == dict.fromkeys(shares, budget)
            if strategy == "sequential" and budget > count:
                assert [list(stage) for stage in schedule.stages] == [
                    list(shares)[: n + 1] for n in range(count)
                ]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_any_plan_adds_up_and_gives_each_new_task_its_share(strategy):
    rng = random.Random(0)
    for _ in range(400):
        shares = {f"t{n}": rng.choice([0.1, 1, 1, 2.5, 7]) for n in range(rng.randint(1, 12))}
        rehearsed = list(shares)[: rng.randrange(len(shares))]
        new, steps = list(shares)[len(rehearsed) :], len(shares) + rng.choice([0, 3, 40, 100_003])
        stages = plan_stages(shares, steps, strategy, rehearsed, rng.choice([None, 0.05]))
        budgets = Schedule(stages).steps_by_task()
        assert sum(budgets.values()) == steps
        assert min(count for stage in stages for count in stage.values()) >= 0
        assert set(budgets) == set(new if strategy == "continual" else shares)
        if strategy != "multi-task":
            assert [next(n for n, stage in enumerate(stages) if stage.get(task)) for task in new] == list(
                range(len(new))
            )
        if steps > 100_000:
            unit = sum(budgets[task] for task in new) / sum(shares[task] for task in new)
            assert all(abs(budgets[task] - unit * shares[task]) < 2 for task in new)


def test_a_rehearsed_task_gets_what_it_would_in_the_papers_later_stages():
    assert plan_stages(FOUR, 140_000, rehearsed="ab") == [
        {"a": 10_000, "b": 10_000, "c": 40_000},
        {"a": 10_000, "b": 10_000, "c": 10_000, "d": 50_000},
    ]


def test_impossible_plans_are_refused():
    with pytest.raises(UserError, match="3 steps cannot cover 4 tasks"):
        plan_stages(FOUR, 3)
    with pytest.raises(UserError, match="leaves a no stage"):
        plan_stages(FOUR, 1_000, replay=0.34)


def test_turns_follow_stages_written_by_hand_in_any_order_of_asking():
    stages = [{"a": 7}, {"b": 30, "a": 10, "c": 0}, {"c": 3, "a": 1}, {"b": 2}]
    schedule, had = Schedule(stages, seed=3), Counter()
    turns = [schedule.turn(step) for step in range(53)]
    for step, (task, task_step) in enumerate(turns):
        assert +Counter(schedule.steps_by_task(step)) == had
        assert task_step == had[task]
        had = had + Counter([task])
    assert schedule.starts == [0, 7, 47, 51, 53]
    for stage, start, stop in zip(stages, schedule.starts, schedule.starts[1:], strict=False):
        assert Counter(task for task, _ in turns[start:stop]) == +Counter(stage)
    again = Schedule(stages, seed=3)
    assert [again.turn(step) for step in reversed(range(53))] == turns[::-1]


def test_tasks_take_turns_evenly_in_an_order_set_by_the_seed():
    stage, orders = {"a": 30, "b": 70, "c": 200}, set()
    for seed in range(5):
        schedule = Schedule([stage], seed)
        orders.add(tuple(map(schedule.turn, range(300))))
        for step in range(300):
            had = schedule.steps_by_task(step)
            assert all(abs(had[task] - step * count / 300) < 2 for task, count in stage.items())
    assert len(orders) > 1


def test_the_printed_plan():
    lines = str(Schedule([{"a": 2_000}, {"a": 5, "b": 10}])).splitlines()
    assert [line.split() for line in lines[1:]] == [["a", "2,000", "5", "2,005"], ["b", "-", "10", "10"]]
