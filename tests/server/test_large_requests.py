"""Large requests run in slices, take turns, stop when their callers go, and hold bounded memory."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from grpc import StatusCode
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

from tests.server.test_batching import busy, finish, loaded, model, texts  # noqa: F401
from tests.server.test_rest import PREDICT, begin, call
from tests.server.toys import PATIENCE, connect, held_model, request, wait_until, write_warmup
from xlnet_ernie.runtime.graph_model import Stopper
from xlnet_ernie.server import Batching, Limits, Server, grpc_admission, memory
from xlnet_ernie.server.model import Model, warm_up
from xlnet_ernie.server.scheduler import BatchScheduler
from xlnet_ernie.server.status import RequestError

# ruff: noqa: F811
SMALL = Batching(max_rows=3, tokens=10)
ENDLESS = "!" * 10_000
WORDS = ["a b", "", "c d e f g h i j k l", "m" * 50, "n", "o p q", "r", "s"]


@pytest.fixture
def ours(model, monkeypatch):
    monkeypatch.setattr(model, "is_ours", True)
    return model


@pytest.fixture
def runs(monkeypatch):
    """The runs that have begun, and those that have ended."""
    begun, ended, run = [], [], Model.run

    def recorded(self, signature, *rest):
        begun.append(signature)
        try:
            return run(self, signature, *rest)
        finally:
            ended.append(signature)

    monkeypatch.setattr(Model, "run", recorded)
    return begun, ended


def lists(outputs):
    return {name: array.tolist() for name, array in outputs.items()}


@pytest.mark.parametrize("enabled", [None, False])
def test_slices_are_bounded_in_rows_and_bytes_and_give_the_whole_requests_answer(ours, enabled):
    queue = busy(ours, Batching(enabled=enabled, max_rows=3, tokens=10))
    answer = queue.submit(ours, "split", texts(*WORDS))
    assert [len(rows) for rows in finish(queue, ours)] == [1, 2, 3, 2]
    assert lists(answer.result()) == lists(ours.run("split", texts(*WORDS)))


def test_another_models_rows_may_depend_on_each_other_so_it_is_sliced_only_when_asked(model):
    queue = busy(model, SMALL)
    queue.submit(model, "serving_default", texts(*WORDS))
    assert [len(rows) for rows in finish(queue, model)] == [8]


def test_another_models_padding_is_never_made_up(model):
    queue = busy(model, Batching(enabled=True, max_rows=3, tokens=10))
    queue.submit(model, "split", texts(*WORDS))
    assert [len(rows) for rows in finish(queue, model)] == [1, 2, 8]


def test_outputs_without_a_row_each_come_from_the_whole_request(ours, monkeypatch):
    queue = busy(ours, SMALL)
    total = queue.submit(ours, "count", {"ids": np.ones((5, 4), np.int32)})
    assert [len(rows) for rows in finish(queue, ours)] == [5]
    assert total.result()["total"].tolist() == [4] * 5
    monkeypatch.setattr(Model, "run", lambda self, signature, inputs, *_: {"set": np.unique(inputs["text"])})
    queue = BatchScheduler(Limits(), SMALL)
    assert lists(queue.submit(ours, "parse", texts(*"aabbaab")).result()) == {"set": [b"a", b"b"]}
    queue.close()


def test_a_short_call_waits_for_one_slice_however_many_large_ones_are_before_it(ours):
    queue = busy(ours, Batching())
    for _ in range(5):
        queue.submit(ours, "serving_default", texts(*["a" * 5000] * 4))
    queue.submit(ours, "serving_default", texts("short"))
    assert finish(queue, ours).index([b"short"]) == 1


def test_no_slice_runs_after_the_caller_has_gone(ours):
    queue = BatchScheduler(Limits(), SMALL)
    answer = queue.submit(ours, "serving_default", texts(*"abcdefghi"))
    wait_until(lambda: ours.runs)
    assert answer.cancel()
    assert finish(queue, ours) == []
    assert queue.is_idle


def test_long_runs_leave_a_worker_free_and_a_stopped_one_spoils_no_other(toys, runs):
    queue, toy = BatchScheduler(Limits()), Model(toys / "1", 1)
    endless = [queue.submit(toy, "spin", texts(ENDLESS)) for _ in range(2)]
    try:
        wait_until(lambda: runs[0])
        assert queue.submit(toy, "parse", texts("1")).result(PATIENCE)["number"].tolist() == [1]
        assert runs == (["spin", "parse"], ["parse"])
    finally:
        for answer in endless:
            answer.cancel()
    for _ in range(20):  # through every slot
        assert lists(queue.submit(toy, "spin", texts("a" * 10_000)).result(PATIENCE)) == {"turns": [0]}
    queue.close()


@pytest.mark.parametrize("how", ["deadline", "cancel", "close", "hang up"])
def test_a_long_run_stops_when_its_caller_goes(server, runs, how):
    if how == "hang up":
        body = json.dumps({"signature_name": "spin", "inputs": [ENDLESS]}).encode()
        with begin(server, body, len(body)):
            wait_until(lambda: runs[0])
    else:
        with connect(server.port) as channel:
            predict, message = PredictionServiceStub(channel).Predict, request("spin", text=[ENDLESS])
            while how == "deadline" and not runs[0]:
                predict.future(message, timeout=0.5).exception()
            if how != "deadline":
                reply = predict.future(message)
                wait_until(lambda: runs[0])
            if how == "cancel":
                reply.cancel()
                wait_until(lambda: runs[1])
    wait_until(lambda: runs[1])


def test_the_warm_up_of_our_own_export_includes_a_run_that_can_be_stopped(ours, tmp_path, monkeypatch):
    watched, watching = [], Stopper.watching
    monkeypatch.setattr(Stopper, "watching", lambda *given: watched.append(given[1]) or watching(*given))
    write_warmup(tmp_path, [request(text=["a"]), request("split", text=["a"])])
    ours.gate.set()
    assert warm_up(ours, tmp_path) == 2
    assert watched == ["serving_default", "split"]


def test_a_reply_that_padding_makes_huge_is_refused_after_one_slice(ours):
    queue = busy(ours, Batching())
    answer = queue.submit(ours, "split", texts(*["a"] * 1023, "a " * 50_000))
    assert len(finish(queue, ours)) == 1
    assert answer.exception().code == StatusCode.OUT_OF_RANGE
    assert "fewer rows" in str(answer.exception())


@pytest.mark.parametrize(("row", "words"), [([b"a"] * 1025, "1,025 texts"), ([b"a" * 100_000] * 65, "bytes")])
def test_one_row_of_choices_is_bounded(row, words):
    Limits().check_lists("choices", np.array([row[:-1]], object))
    with pytest.raises(RequestError, match=words):
        Limits().check_lists("choices", np.array([row], object))


@pytest.fixture
def cramped(toys, monkeypatch):
    """A server with room for two requests of a megabyte."""
    monkeypatch.setattr(memory, "LEAST_BUDGET_BYTES", 0)
    with Server(toys, rest_port=0, limits=Limits(workers=1, request_bytes=2**20)) as running:
        yield running


def test_both_protocols_and_claimed_shapes_share_one_budget_and_short_calls_always_fit(cramped, monkeypatch):
    large, claiming = ["a" * 100_000] * 10, request("count", ids=[[1]])
    claiming.inputs["ids"].tensor_shape.dim[1].size = 250_000
    with connect(cramped.port) as channel, ThreadPoolExecutor() as pool:
        predict = PredictionServiceStub(channel).Predict
        with held_model(monkeypatch) as (arrived, _):
            first = pool.submit(call, cramped, PREDICT, {"inputs": large})
            wait_until(lambda: arrived)
            others = [predict.future(claiming) for _ in range(2)]
            wait_until(lambda: any(reply.done() for reply in others))
            assert predict.future(request(text=large)).code() == StatusCode.UNAVAILABLE
            assert call(cramped, PREDICT, {"inputs": large})[0] == 503
            short = predict.future(request(text=["a"]))
        assert (first.result()[0], short.code()) == (200, StatusCode.OK)
        assert sorted(reply.code().name for reply in others) == ["OK", "UNAVAILABLE"]
        wait_until(lambda: predict.future(request(text=large)).code() == StatusCode.OK)


def test_half_sent_bodies_give_their_memory_to_a_whole_one(cramped, monkeypatch):
    body = json.dumps({"inputs": ["a" * 100_000] * 10}).encode()
    monkeypatch.setattr(memory, "STALLED_SECONDS", 1e9)
    with begin(cramped, body, -1) as first, begin(cramped, body, -1):
        wait_until(lambda: call(cramped, PREDICT, body)[0] == 503)
        monkeypatch.setattr(memory, "STALLED_SECONDS", 0)
        assert call(cramped, PREDICT, body)[0] == 200
        assert is_closed(first)


def is_closed(connection: socket.socket):
    """Reads to the end, or raises after the socket's timeout."""
    try:
        while connection.recv(2**20):
            pass
    except ConnectionError:
        pass
    return True


@pytest.mark.parametrize("short_of", ["threads", "memory"])
def test_grpc_messages_that_never_arrive_are_cancelled_when_they_crowd_others(toys, monkeypatch, short_of):
    sizes, over = iter(range(1, 2**62, 2**30)), threading.Event()
    monkeypatch.setattr(grpc_admission, "_resident_bytes", lambda: next(sizes) if short_of == "memory" else 1)

    def never():
        over.wait(PATIENCE)
        yield b""

    with Server(toys, limits=Limits(waiting=1)) as server, connect(server.port) as channel:
        send = channel.stream_unary("/tensorflow.serving.PredictionService/Predict")
        stalled = [send.future(never()) for _ in range(40 if short_of == "threads" else 6)]
        try:
            reply = PredictionServiceStub(channel).Predict(request(text=["a"]), timeout=PATIENCE / 2)
            assert tf.make_ndarray(reply.outputs["score"]).tolist() == [2]
            wait_until(lambda: any(each.done() and each.code() == StatusCode.CANCELLED for each in stalled))
        finally:
            over.set()
