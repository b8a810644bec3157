import logging

import grpc
import numpy as np
import pytest
import tensorflow as tf
from grpc import StatusCode
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from tensorflow_serving.apis.get_model_metadata_pb2 import GetModelMetadataRequest, SignatureDefMap
from tensorflow_serving.apis.get_model_status_pb2 import GetModelStatusRequest, ModelVersionStatus
from tensorflow_serving.apis.model_service_pb2_grpc import ModelServiceStub
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

from tests.server.test_rest import PREDICT, call
from tests.server.toys import connect, request
from xlnet_ernie.client import Client
from xlnet_ernie.server import Options, Server
from xlnet_ernie.server.model import Model


def refusal(method, message):
    with pytest.raises(grpc.RpcError) as caught:
        method(message)
    return caught.value.code(), caught.value.details()


def test_predict_uses_the_highest_version_and_echoes_what_it_resolved(stub):
    reply = stub.Predict(request(text=["ABC", "好"]))
    assert list(reply.outputs["label"].string_val) == [b"abc", "好".encode()]
    assert list(reply.outputs["score"].float_val) == [6, 6]
    spec = reply.model_spec
    assert (spec.name, spec.version.value, spec.signature_name) == ("toy", 2, "serving_default")


def test_output_filter_selects_outputs(stub):
    message = request(text=["a"])
    message.output_filter.append("score")
    assert list(stub.Predict(message).outputs) == ["score"]


def test_both_tensor_encodings_are_read(stub):
    packed = request("count", ids=np.arange(6, dtype=np.int32).reshape(2, 3))
    assert packed.inputs["ids"].tensor_content
    repeated = request("count", ids=packed.inputs["ids"])
    repeated.inputs["ids"].ClearField("tensor_content")
    repeated.inputs["ids"].int_val.extend(range(6))
    for message in (packed, repeated):
        assert list(stub.Predict(message).outputs["total"].int_val) == [3, 12]


def test_an_empty_batch_gives_empty_outputs(stub):
    reply = stub.Predict(request(text=np.array([], dtype=object)))
    assert tf.make_ndarray(reply.outputs["score"]).shape == (0,)


def test_replies_in_tensor_content_are_what_tensorflow_writes(toys):
    texts = ["A" * 200, "", "好"]
    server = Server(toys, rest_port=0, options=Options(tensor_content=True))
    with server, connect(server.port) as channel, Client(f"127.0.0.1:{server.port}") as client:
        outputs = PredictionServiceStub(channel).Predict(request(text=texts)).outputs
        assert client.predict({"text": texts})["label"].tolist() == ["a" * 200, "", "好"]
        assert call(server, PREDICT, {"inputs": ["a"]})[1]["outputs"] == {"label": ["a"], "score": [2]}
    assert (outputs["score"].float_val, outputs["label"].string_val) == ([], [])
    assert tf.make_ndarray(outputs["score"]).tolist() == [400, 0, 6]
    parsed = tf.io.parse_tensor(outputs["label"].SerializeToString(), tf.string)
    assert parsed.numpy().tolist() == [b"a" * 200, b"", "好".encode()]


def test_the_default_limits_admit_what_they_promise(stub):
    reply = stub.Predict(request(text=["好" * 100_000] + ["a"] * 1023))
    assert list(reply.outputs["score"].float_val) == [600_000] + [2] * 1023


@pytest.mark.parametrize(("texts", "words"), [(["a"] * 1025, "1,025 rows"), (["", "好" * 100_001], "text 2")])
def test_one_past_a_limit_is_refused(stub, texts, words):
    code, details = refusal(stub.Predict, request(text=texts))
    assert code == StatusCode.INVALID_ARGUMENT
    assert words in details


@pytest.mark.parametrize("shape", [(2**40, 1), (1, 2**40), (0, 2**62), (1000, 2**62), (1, -1)])
def test_a_huge_declared_shape_is_refused(stub, shape):
    for key, message in [
        ("ids", request("count", ids=[[1]])),
        ("choices", request("choose", text=["a"], choices=[["a"]])),
    ]:
        for dim, size in zip(message.inputs[key].tensor_shape.dim, shape, strict=True):
            dim.size = size
        assert refusal(stub.Predict, message)[0] == StatusCode.INVALID_ARGUMENT


def test_a_kernel_failure_keeps_its_code_and_logs_no_text(stub, caplog):
    caplog.set_level(logging.DEBUG)
    code, details = refusal(stub.Predict, request("parse", text=["my secret"]))
    assert code == StatusCode.INVALID_ARGUMENT
    assert "my secret" in details
    assert ".py" not in details
    assert "my secret" not in caplog.text


def test_a_fault_of_ours_is_logged_without_its_message(stub, caplog, monkeypatch):
    monkeypatch.setattr(Model, "run", lambda self, signature, inputs, *_: {}[inputs["text"][0]])
    assert refusal(stub.Predict, request(text=["my secret"]))[0] == StatusCode.INTERNAL
    assert "KeyError" in caplog.text
    assert "my secret" not in caplog.text


def test_metadata_lists_the_signatures(stub):
    message = GetModelMetadataRequest(model_spec={"name": "toy"}, metadata_field=["signature_def"])
    reply, signatures = stub.GetModelMetadata(message), SignatureDefMap()
    assert reply.metadata["signature_def"].Unpack(signatures)
    assert reply.model_spec.version.value == 2
    assert "__saved_model_init_op" in signatures.signature_def
    assert set(signatures.signature_def["choose"].inputs) == {"text", "choices"}


def test_status_ignores_labels_but_not_names_or_versions(channel):
    status = ModelServiceStub(channel).GetModelStatus
    reply = status(GetModelStatusRequest(model_spec={"name": "toy", "version_label": "any"}))
    assert [(v.version, v.state) for v in reply.model_version_status] == [(2, ModelVersionStatus.AVAILABLE)]
    for spec in ({"name": "other"}, {"name": "toy", "version": {"value": 9}}):
        assert refusal(status, GetModelStatusRequest(model_spec=spec))[0] == StatusCode.NOT_FOUND


@pytest.mark.parametrize("service", ["", "toy", "ModelService", "tensorflow.serving.PredictionService"])
def test_health(channel, service):
    reply = HealthStub(channel).Check(HealthCheckRequest(service=service))
    assert reply.status == HealthCheckResponse.SERVING


def test_reflection_describes_the_services(channel):
    database = ProtoReflectionDescriptorDatabase(channel)
    assert "tensorflow.serving.ModelService" in database.get_services()
    file = database.FindFileContainingSymbol("tensorflow.serving.PredictionService")
    assert "Predict" in [method.name for method in file.service[0].method]
