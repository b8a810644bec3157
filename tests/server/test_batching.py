import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from grpc import StatusCode
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.server.toys import PATIENCE, wait_until
from xlnet_ernie.errors import UserError
from xlnet_ernie.server.batching import Size, choose, size_of
from xlnet_ernie.server.model import Model
from xlnet_ernie.server.scheduler import BatchScheduler
from xlnet_ernie.server.settings import Batching, Limits
from xlnet_ernie.server.status import RequestError

ALL = Batching(enabled=True)


def texts(*values):
    return {"text": np.array([value.encode() for value in values], object)}


class Gated(Model):
    """Records each run's inputs, and holds runs until the gate opens."""

    def __init__(self, folder):
        super().__init__(folder, 1)
        self.runs, self.gate = [], threading.Event()

    def run(self, signature, inputs, *rest):
        self.runs.append(next(iter(inputs.values())).tolist())
        self.gate.wait(PATIENCE)
        return super().run(signature, inputs, *rest)


@pytest.fixture(scope="module")
def loaded(toys):
    return Gated(toys / "2")


@pytest.fixture
def model(loaded):
    loaded.runs.clear()
    loaded.gate.clear()
    yield loaded
    loaded.gate.set()


def busy(model, batching=ALL, observe=None, **limits):
    """A queue whose only worker is held, so that what comes next must wait."""
    queue = BatchScheduler(Limits(workers=1, **limits), batching, observe)
    queue.submit(model, "serving_default", texts("first"))
    wait_until(lambda: model.runs)
    return queue


def finish(queue, model):
    """The runs after the first."""
    model.gate.set()
    queue.close()
    return model.runs[1:]


def test_a_lone_short_call_runs_in_its_own_thread_and_counts_as_a_worker(model, monkeypatch):
    monkeypatch.setattr(model, "is_ours", True)
    threads = []
    queue = BatchScheduler(Limits(workers=1), ALL, lambda *_: threads.append(threading.current_thread().name))
    with ThreadPoolExecutor(2, "caller") as callers:
        first = callers.submit(queue.submit, model, "serving_default", texts("A"), may_block=True)
        wait_until(lambda: model.runs)
        second = queue.submit(model, "serving_default", texts("B"), may_block=True)
        assert not queue.close(0.05) and model.runs == [[b"A"]]
        assert finish(queue, model) == [[b"B"]]
    assert [x.result()["label"].tolist() for x in (first.result(), second)] == [[b"a"], [b"b"]]
    assert threads == ["caller_0", "model_0"]


def test_waiting_calls_run_as_one_and_each_gets_its_own_rows_and_outputs(model):
    seen = []
    queue = busy(model, observe=lambda _, rows, requests, *times: seen.append((rows, requests)))
    one = queue.submit(model, "serving_default", texts("A", "BB"))
    two = queue.submit(model, "serving_default", texts("CCC"), ["score"])
    assert queue.depth == 2
    assert finish(queue, model) == [[b"A", b"BB", b"CCC"]]
    assert {name: x.tolist() for name, x in one.result().items()} == {"label": [b"a", b"bb"], "score": [2, 4]}
    assert {name: x.tolist() for name, x in two.result().items()} == {"score": [6]}
    assert seen == [(1, 1), (3, 2)]


@pytest.mark.parametrize(
    ("enabled", "is_ours", "runs"), [(None, False, 2), (None, True, 1), (False, True, 2), (True, False, 1)]
)
def test_only_our_own_exports_are_batched_unasked(model, monkeypatch, enabled, is_ours, runs):
    monkeypatch.setattr(model, "is_ours", is_ours)
    queue = busy(model, Batching(enabled=enabled))
    for text in "ab":
        queue.submit(model, "serving_default", texts(text))
    assert len(finish(queue, model)) == runs


def test_other_signatures_shapes_and_outputs_without_rows_are_kept_apart(model):
    queue = busy(model)
    queue.submit(model, "serving_default", texts("1"))
    queue.submit(model, "parse", texts("2"))
    queue.submit(model, "serving_default", texts())
    for width in (2, 3, 2):
        queue.submit(model, "choose", texts("a") | {"choices": np.full((1, width), b"a", object)})
    for _ in range(2):
        queue.submit(model, "count", {"ids": np.ones((1, 1), np.int32)})
    assert finish(queue, model) == [[b"1"], [b"2"], [], [b"a", b"a"], [b"a"], [[1]], [[1]]]


def test_outputs_that_turn_out_not_to_have_a_row_each_are_never_shared(model, monkeypatch):
    monkeypatch.setattr(Model, "run", lambda self, signature, inputs, *_: {"set": np.unique(inputs["text"])})
    queue = busy(model)
    calls = [queue.submit(model, "serving_default", texts(*pair)) for pair in ("aa", "bc")]
    finish(queue, model)
    assert [call.result()["set"].tolist() for call in calls] == [[b"a"], [b"b", b"c"]]


@pytest.mark.parametrize("bad", range(5))
def test_a_call_that_fails_does_not_fail_its_neighbours(model, bad):
    queue = busy(model)
    calls = [
        queue.submit(model, "parse", texts("x" if number == bad else str(number))) for number in range(5)
    ]
    assert len(finish(queue, model)[0]) == 5
    assert calls.pop(bad).exception().code == StatusCode.INVALID_ARGUMENT
    assert [call.result()["number"].tolist() for call in calls] == [[n] for n in range(5) if n != bad]


def test_expired_and_cancelled_calls_never_run_and_give_back_their_places(model):
    queue = busy(model, waiting=2)
    queue.submit(model, "serving_default", texts("cancelled")).cancel()
    expired = queue.submit(model, "serving_default", texts("expired"), timeout=0)
    for text in "ab":
        queue.submit(model, "serving_default", texts(text))
    with pytest.raises(RequestError, match="full") as refusal:
        queue.submit(model, "serving_default", texts("c"))
    assert refusal.value.code == StatusCode.UNAVAILABLE
    assert finish(queue, model) == [[b"a", b"b"]]
    assert expired.exception().code == StatusCode.DEADLINE_EXCEEDED
    with pytest.raises(RequestError, match="stopping"):
        queue.submit(model, "serving_default", texts("late"))


def test_an_idle_queue_keeps_no_model_alive(toys):
    queue, model = BatchScheduler(Limits()), Model(toys / "1", 1)
    queue.submit(model, "serving_default", texts("a")).result()
    retired = weakref.ref(model)
    del model
    wait_until(lambda: gc.collect() >= 0 and retired() is None)
    queue.close()


def test_length_is_that_of_the_longest_row_over_all_inputs():
    inputs = texts("a" * 8, "b" * 40) | {"choices": np.array([[b"c" * 6, b"d" * 6], [b"", b""]], object)}
    assert size_of(inputs, "m")[1:] == (2, 20)  # the text is read with each of the two choices
    assert size_of({"ids": np.zeros((3, 7))}, "m")[1:] == (3, 7)
    assert size_of(texts("a", "b") | {"memory": np.zeros((2, 5000))}, "m")[1:] == (2, 5)
    assert size_of(texts("a") | {"k": np.array(1)}, "m") is None
    assert size_of(texts("a") | {"k": np.zeros(2)}, "m") is None


def test_the_nearest_lengths_are_taken_first():
    sizes = [Size("m", 1, length) for length in (10, 90, 30, 11, 9)]
    assert choose(sizes, Batching(tokens=100)) == [0, 3, 4]


SIZES = st.none() | st.builds(Size, st.sampled_from("ab"), st.integers(1, 6), st.integers(1, 50))


@settings(derandomize=True, deadline=None)
@given(st.lists(SIZES, min_size=1, max_size=12), st.integers(1, 20), st.integers(1, 400))
def test_a_batch_has_the_oldest_call_keeps_its_limits_and_has_room_for_no_other(sizes, max_rows, tokens):
    def fits(indices):
        some = [sizes[index] for index in indices]
        if None in some or len({size.group for size in some}) > 1:
            return False
        rows = sum(size.rows for size in some)
        return rows <= max_rows and rows * max(size.length for size in some) <= tokens

    chosen = choose(sizes, Batching(max_rows=max_rows, tokens=tokens))
    assert chosen[0] == 0
    assert len(set(chosen)) == len(chosen)
    assert chosen == [0] or fits(chosen)
    assert not any(fits([*chosen, other]) for other in range(len(sizes)) if other not in chosen)


def test_a_limit_below_one_is_refused():
    with pytest.raises(UserError, match="limit on rows"):
        Batching(max_rows=0)
