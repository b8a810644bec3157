import socket
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc import StatusCode
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

from tests.server.test_rest import PREDICT, call
from tests.server.toys import PATIENCE, connect, held_model, request, wait_until
from xlnet_ernie.errors import FileError, UserError
from xlnet_ernie.server import Limits, Options, Server


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("../nothing", "no such folder"),
        ("1/saved_model.pb", "is a file"),
        ("1", "single version"),
        ("1/variables", "no numbered SavedModel"),
    ],
)
def test_a_folder_with_nothing_to_serve(toys, path, words):
    with pytest.raises(FileError, match=words):
        Server(toys / path)


def test_the_name_defaults_to_the_folders(toys, monkeypatch):
    monkeypatch.chdir(toys / "1")
    assert Server("..").name == "toy"


@pytest.mark.parametrize("option", ["port", "rest_port"])
def test_a_port_in_use_is_never_shared(toys, option):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as other:
        port = other.getsockname()[1]
        with pytest.raises(UserError, match=f"127.0.0.1:{port}: the port is in use"):
            Server(toys, **{option: port})
        late = Server(toys)
        setattr(late, option, port)  # As if it had been taken while the model was loading.
        with pytest.raises(UserError, match="in use"), late:
            pass


def test_a_unix_socket_replaces_port_0_and_is_never_taken_over(toys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # A socket's path must be short.
    options = Options(grpc_socket="grpc.sock", grpc_arguments={"grpc.max_receive_message_length": 500})
    with Server(toys, options=options) as server, grpc.insecure_channel("unix:grpc.sock") as channel:
        with pytest.raises(FileError, match="in use"):
            Server(toys, options=options)
        predict = PredictionServiceStub(channel).Predict
        assert (server.port, predict(request(text=["a"])).outputs["score"].float_val) == (0, [2])
        assert predict.future(request(text=["a" * 500])).code() == StatusCode.RESOURCE_EXHAUSTED


def test_a_request_over_the_byte_limit_is_refused(toys):
    with Server(toys, limits=Limits(request_bytes=1000)) as server, connect(server.port) as channel:
        reply = PredictionServiceStub(channel).Predict.future(request(text=["a" * 1000]))
        assert reply.code() == StatusCode.RESOURCE_EXHAUSTED


def test_256_requests_may_wait_and_the_next_is_refused_at_once(server, channel, stub, monkeypatch):
    with held_model(monkeypatch) as (_, gate):
        replies = [stub.Predict.future(request(text=["a"])) for _ in range(server.limits.workers + 257)]
        wait_until(lambda: any(reply.done() for reply in replies))
        assert call(server, PREDICT, {"inputs": ["a"]})[0] == 503
        assert HealthStub(channel).Check(HealthCheckRequest()).status == HealthCheckResponse.SERVING
        gate.set()
        assert [reply.code() for reply in replies if reply.code() != StatusCode.OK] == [
            StatusCode.UNAVAILABLE
        ]


def test_a_request_that_outlasts_the_drain_does_not_hold_up_the_stop(toys, monkeypatch):
    monkeypatch.setattr("xlnet_ernie.server.server.LAST_REPLY_SECONDS", 0.1)
    server = Server(toys, options=Options(drain_seconds=0.1)).__enter__()
    with connect(server.port) as channel, held_model(monkeypatch) as (arrived, _):
        reply = PredictionServiceStub(channel).Predict.future(request(text=["a"]))
        wait_until(lambda: arrived)
        server.__exit__()
        assert server.left_running and reply.code() == StatusCode.UNAVAILABLE


def test_stopping_answers_accepted_requests_and_refuses_new_ones(toys, monkeypatch):
    server = Server(toys, rest_port=0).__enter__()
    with ThreadPoolExecutor() as pool, connect(server.port) as channel, held_model(monkeypatch) as held:
        (arrived, gate), stub = held, PredictionServiceStub(channel)
        watch = HealthStub(channel).Watch(HealthCheckRequest(), timeout=PATIENCE)
        next(watch)
        over_grpc = stub.Predict.future(request(text=["a"]))
        over_rest = pool.submit(call, server, PREDICT, {"inputs": ["ab"]})
        wait_until(lambda: len(arrived) == 2)
        stopping = pool.submit(server.__exit__)
        assert next(watch).status == HealthCheckResponse.NOT_SERVING
        watch.cancel()

        def is_refused():
            try:
                HealthStub(channel).Check(HealthCheckRequest())
            except grpc.RpcError:
                return True
            return False

        wait_until(is_refused)
        assert not stopping.done()
        gate.set()
        assert list(over_grpc.result().outputs["score"].float_val) == [2]
        assert over_rest.result()[1]["outputs"]["score"] == [4]
        stopping.result()
