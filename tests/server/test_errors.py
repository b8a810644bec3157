"""The stock server's error table, row by row, over gRPC and REST."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import tensorflow as tf
from tensorflow_serving.apis import classification_pb2, inference_pb2, regression_pb2
from tensorflow_serving.apis.get_model_metadata_pb2 import GetModelMetadataRequest
from tensorflow_serving.apis.get_model_status_pb2 import GetModelStatusRequest
from tensorflow_serving.apis.model_service_pb2_grpc import ModelServiceStub
from tensorflow_serving.apis.predict_pb2 import PredictRequest
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

from tests.server.test_rest import PREDICT, call
from tests.server.toys import connect, held_model, listed, model_list, reload, request, wait_until
from xlnet_ernie.server import Batching, Limits, Options, Server

ONE = {"inputs": ["a"]}
TEXT = {"text": tf.make_tensor_proto(["a"])}
UNPARSABLE = {"dtype": "DT_STRING", "tensor_shape": {"dim": [{"size": 1}]}, "tensor_content": b"\x09a"}

# The model spec, the same as a REST path, the gRPC code, the HTTP status, and words of the message.
SPECS = {
    "no model spec": (None, None, "INVALID_ARGUMENT", None, "name"),
    "empty name": ({"name": ""}, "", "INVALID_ARGUMENT", 400, ""),
    "unknown label": (
        {"name": "toy", "version_label": "x"},
        "toy/labels/x",
        "INVALID_ARGUMENT",
        400,
        "label: x",
    ),
    "unknown model": ({"name": "other"}, "other", "NOT_FOUND", 404, "Latest(other)"),
    "unknown version": (
        {"name": "toy", "version": {"value": 0}},
        "toy/versions/0",
        "NOT_FOUND",
        404,
        "toy, 0",
    ),
    "unloaded version": (
        {"name": "toy", "version": {"value": 1}},
        "toy/versions/1",
        "NOT_FOUND",
        404,
        "toy, 1",
    ),
    "long message": ({"name": "x" * 2000}, "x" * 2000, "NOT_FOUND", 404, "x...TRUNCATED"),
}


def predict(inputs=TEXT, **fields):
    return PredictRequest(model_spec={"name": "toy"}, inputs=inputs, **fields)


# The request, the same as a REST body (which gets a 400), the gRPC code, and words of the message.
PREDICTS = {
    "unknown signature": (
        request("x", text=["a"]),
        ONE | {"signature_name": "x"},
        "FAILED_PRECONDITION",
        '"x"',
    ),
    "missing input": (request(), {"inputs": {}}, "INVALID_ARGUMENT", "['text']"),
    "extra input": (
        request(text=["a"], more=["b"]),
        {"instances": [{"text": "a", "more": "b"}]},
        "INVALID_ARGUMENT",
        "['text']",
    ),
    "unparsable input": (
        predict({"text": UNPARSABLE}),
        {"inputs": [{"b64": "!"}]},
        "INVALID_ARGUMENT",
        "'text'",
    ),
    "input without a type": (predict({"text": {}}), None, "INVALID_ARGUMENT", "type"),
    "unknown output": (predict(output_filter=["x"]), None, "INVALID_ARGUMENT", "'x'"),
    "repeated output": (predict(output_filter=["score"] * 2), None, "INVALID_ARGUMENT", "twice"),
    "wrong type": (request(text=[1]), {"inputs": [1]}, "INVALID_ARGUMENT", "string"),
    "wrong shape": (request(text=[["a"]]), {"inputs": [["a"]]}, "INVALID_ARGUMENT", "shape"),
    "kernel failure": (
        request("parse", text=["a"]),
        ONE | {"signature_name": "parse"},
        "INVALID_ARGUMENT",
        "convert",
    ),
    "batching: scalar input": (request(text="a"), {"inputs": "a"}, "INVALID_ARGUMENT", "shape"),
    "batching: unequal rows": (
        request("choose", text=["a", "b"], choices=[["a"]] * 3),
        {"signature_name": "choose", "inputs": {"text": ["a", "b"], "choices": [["a"]] * 3}},
        "INVALID_ARGUMENT",
        "shapes",
    ),
}

# A config, in which {toy} is a good folder and {broken} is not; the code; and words of the message.
TOY = listed("toy", "{toy}")
RELOADS = {
    "duplicate name": (model_list(TOY, TOY), "INVALID_ARGUMENT", "twice"),
    "no name": (model_list(listed("", "{toy}")), "INVALID_ARGUMENT", "no name"),
    "relative path": (model_list(listed("toy", "models/toy")), "INVALID_ARGUMENT", "absolute"),
    "remote path": (model_list(listed("toy", "memory://bucket/toy")), "INVALID_ARGUMENT", "local"),
    "no platform": (model_list('config { name: "toy" base_path: "{toy}" }'), "INVALID_ARGUMENT", "platform"),
    "not a model list": ("custom_model_config {}", "INVALID_ARGUMENT", "model_config_list"),
    "empty": ("", "INVALID_ARGUMENT", "model_config_list"),
    "label on an unavailable version": (
        model_list(listed("toy", "{toy}", 'version_labels { key: "stable" value: 1 }')),
        "FAILED_PRECONDITION",
        "'stable'",
    ),
    "a new model fails to load": (model_list(listed("new", "{broken}")), "UNKNOWN", "version 1"),
    "a new model is not there": (model_list(listed("new", "{broken}/nothing")), "UNKNOWN", "no such folder"),
}


@pytest.fixture(scope="module")
def server(toys):
    limits, batching = Limits(workers=1, waiting=3), Batching(enabled=True, max_rows=4)
    with Server(
        toys, rest_port=0, limits=limits, batching=batching, options=Options(allow_reload=True)
    ) as it:
        yield it


def check(reply, code, words=""):
    assert (reply.code().name, words in (reply.details() or "")) == (code, True), reply.details()


def check_rest(reply, status, words=""):
    assert (reply[0], list(reply[1]), words in reply[1]["error"]) == (status, ["error"], True), reply


@pytest.mark.parametrize("row", SPECS)
def test_finding_a_model(server, channel, stub, row):
    spec, path, code, status, words = SPECS[row]
    check(stub.Predict.future(PredictRequest(model_spec=spec, inputs=TEXT)), code, words)
    asked = GetModelMetadataRequest(model_spec=spec, metadata_field=["signature_def"])
    check(stub.GetModelMetadata.future(asked), code, words)
    if path is not None:
        check_rest(call(server, f"/v1/models/{path}:predict", ONE), status, words)
        check_rest(call(server, f"/v1/models/{path}/metadata"), status, words)
    if row != "unknown label":  # Status ignores labels.
        check(
            ModelServiceStub(channel).GetModelStatus.future(GetModelStatusRequest(model_spec=spec)),
            code,
            words,
        )
        if path is not None:
            check_rest(call(server, f"/v1/models/{path}"), status, words)


@pytest.mark.parametrize("row", PREDICTS)
def test_a_bad_predict(server, stub, row):
    message, body, code, words = PREDICTS[row]
    check(stub.Predict.future(message), code, words)
    if body:
        check_rest(call(server, PREDICT, body), 400, words)


@pytest.mark.parametrize("fields", [[], ["other"], ["signature_def", "other"]])
def test_an_absent_or_unsupported_metadata_field(stub, fields):
    message = GetModelMetadataRequest(model_spec={"name": "toy"}, metadata_field=fields)
    check(stub.GetModelMetadata.future(message), "INVALID_ARGUMENT", "signature_def")


@pytest.mark.parametrize(
    ("method", "message", "path"),
    [
        ("Classify", classification_pb2.ClassificationRequest(), "classify"),
        ("Regress", regression_pb2.RegressionRequest(), "regress"),
        ("MultiInference", inference_pb2.MultiInferenceRequest(), None),
    ],
)
def test_the_example_methods_point_to_predict(server, stub, method, message, path):
    check(getattr(stub, method).future(message), "UNIMPLEMENTED", "Use Predict")
    if path:
        check_rest(call(server, f"/v1/models/toy:{path}", {}), 501, "Use Predict")


def test_a_full_queue(server, stub, monkeypatch):
    with held_model(monkeypatch):
        replies = [stub.Predict.future(predict()) for _ in range(5)]
        wait_until(lambda: any(reply.done() for reply in replies))
        check_rest(call(server, PREDICT, ONE), 503, "full")
    assert sorted(reply.code().name for reply in replies) == ["OK"] * 4 + ["UNAVAILABLE"]


def test_what_the_stock_batcher_refuses_is_answered(server, stub, monkeypatch):
    """Above max_batch_size, shapes that differ between requests, and an output that is not batch-major."""
    assert len(stub.Predict(request(text=["a"] * 5)).outputs["score"].float_val) == 5
    assert call(server, PREDICT, {"inputs": ["a"] * 5})[0] == 200
    with held_model(monkeypatch) as (arrived, _):
        replies = [stub.Predict.future(request("count", ids=[[1]]))]
        wait_until(lambda: arrived)
        replies += [stub.Predict.future(request("choose", text=["a"], choices=[["a"] * n])) for n in (1, 2)]
    assert [reply.code().name for reply in replies] == ["OK"] * 3


def test_a_timeout_while_running_and_in_the_queue(toys, monkeypatch):
    server = Server(toys, rest_port=0, limits=Limits(workers=1), options=Options(rest_timeout_seconds=0.5))
    with server, connect(server.port) as channel, ThreadPoolExecutor() as pool:
        stub = PredictionServiceStub(channel)
        with held_model(monkeypatch) as (arrived, _):
            running = pool.submit(call, server, PREDICT, ONE)
            wait_until(lambda: arrived or running.done())
            over_grpc = stub.Predict.future(predict(), timeout=0.1)
            check_rest(call(server, PREDICT, ONE), 429, "waited in the queue")
            check_rest(running.result(), 504, "0.5 seconds")
            check(over_grpc, "DEADLINE_EXCEEDED")
        stub.Predict(request(text=["last"]))
    assert [inputs["text"].tolist() for inputs in arrived] == [[b"a"], [b"last"]]


@pytest.mark.parametrize("row", RELOADS)
def test_a_refused_reload_changes_nothing(channel, stub, toys, tmp_path, row):
    (tmp_path / "1").mkdir()
    (tmp_path / "1" / "saved_model.pb").write_text("not a model")
    text, code, words = RELOADS[row]
    check(reload(channel, text.replace("{toy}", str(toys)).replace("{broken}", str(tmp_path))), code, words)
    assert stub.Predict(predict()).model_spec.version.value == 2
