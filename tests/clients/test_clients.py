"""Clients that know nothing of this package, against one server process and a real export."""

import base64
import json
import shutil
from typing import NamedTuple

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf.json_format import ParseDict
from tensorflow_serving.apis.get_model_metadata_pb2 import GetModelMetadataResponse, SignatureDefMap
from tensorflow_serving.apis.get_model_status_pb2 import GetModelStatusResponse, ModelVersionStatus
from tensorflow_serving.apis.predict_pb2 import PredictResponse

import xlnet_ernie as xe
from tests.finetuning.small import untrained
from tests.samples import TEXTS
from tests.serving.image import entrypoint, modules_outside, run, without

pytestmark = pytest.mark.slow
needs_grpcurl = pytest.mark.skipif(
    not shutil.which("grpcurl"), reason="grpcurl is not on PATH: see .ci/tools"
)
needs_curl = pytest.mark.skipif(not shutil.which("curl"), reason="curl is not on PATH")

PREDICTION, MODELS = "tensorflow.serving.PredictionService", "tensorflow.serving.ModelService"
SPEC = {"model_spec": {"name": "topics"}}


class Served(NamedTuple):
    grpc: str
    rest: str
    expected: dict

    def grpcurl(self, method, request):
        """Its JSON, which ParseDict can read whether this grpcurl writes model_spec or modelSpec."""
        result = run("grpcurl", "-plaintext", "-d", "@", self.grpc, method, input=json.dumps(request))
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def curl(self, path, body=None, status=200):
        options = ["--disable", "--silent", "--show-error", "--noproxy", "*", "--write-out", "\n%{http_code}"]
        options += ["--data", "@-"] if body else []
        result = run("curl", *options, self.rest + path, input=json.dumps(body, ensure_ascii=False))
        reply, _, code = result.stdout.rpartition("\n")
        assert (result.returncode, int(code)) == (0, status), reply + result.stderr
        return json.loads(reply)

    def assert_right(self, columns):
        assert columns["label"] == self.expected["label"].tolist()
        assert columns["truncated"] == self.expected["truncated"].tolist()
        np.testing.assert_allclose(
            columns["probabilities"], self.expected["probabilities"], rtol=0, atol=1e-5
        )


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clients")
    model = xe.TextClassifier.from_pretrained(untrained("ernie"), ["否", "是", "也许"], max_length=24)
    xe.export(model, folder / "topics")
    expected = model.classify(TEXTS)
    assert np.ptp(expected["probabilities"], axis=0).max() > 1e-3
    with entrypoint(folder / "topics", folder) as (_, ports):
        yield Served(f"127.0.0.1:{ports['gRPC']}", f"http://127.0.0.1:{ports['REST']}/v1/models/", expected)


def columns(rows):
    return {name: [row[name] for row in rows] for name in rows[0]}


@needs_grpcurl
def test_grpcurl_lists_the_services(served):
    services = run("grpcurl", "-plaintext", served.grpc, "list").stdout.split()
    assert {PREDICTION, MODELS, "grpc.health.v1.Health"} <= set(services)


@needs_grpcurl
def test_grpcurl_predicts(served):
    text = {
        "dtype": "DT_STRING",
        "tensor_shape": {"dim": [{"size": len(TEXTS)}]},
        "string_val": [base64.b64encode(text.encode()).decode() for text in TEXTS],
    }
    reply = served.grpcurl(f"{PREDICTION}/Predict", SPEC | {"inputs": {"text": text}})
    response = ParseDict(reply, PredictResponse())
    spec = response.model_spec
    assert (spec.name, spec.version.value, spec.signature_name) == ("topics", 1, "serving_default")
    outputs = {name: tf.make_ndarray(tensor).tolist() for name, tensor in response.outputs.items()}
    served.assert_right(outputs | {"label": [label.decode() for label in outputs["label"]]})


@needs_grpcurl
def test_grpcurl_unpacks_the_metadata(served):
    reply = served.grpcurl(f"{PREDICTION}/GetModelMetadata", SPEC | {"metadata_field": ["signature_def"]})
    assert "serving_default" in json.dumps(reply)  # and not packed bytes of a type that it could not find
    signatures = SignatureDefMap()
    assert ParseDict(reply, GetModelMetadataResponse()).metadata["signature_def"].Unpack(signatures)
    assert signatures.signature_def["serving_default"].inputs["text"].dtype == tf.string.as_datatype_enum
    assert "embedding" in signatures.signature_def["embed"].outputs


@needs_grpcurl
def test_grpcurl_reads_status_and_health(served):
    reply = served.grpcurl(f"{MODELS}/GetModelStatus", SPEC)
    (status,) = ParseDict(reply, GetModelStatusResponse()).model_version_status
    assert (status.version, status.state) == (1, ModelVersionStatus.AVAILABLE)
    assert served.grpcurl("grpc.health.v1.Health/Check", {}) == {"status": "SERVING"}


@needs_curl
def test_curl_predicts_in_row_form(served):
    for instances in (TEXTS, [{"text": text} for text in TEXTS]):
        served.assert_right(columns(served.curl("topics:predict", {"instances": instances})["predictions"]))


@needs_curl
def test_curl_predicts_in_column_form(served):
    for inputs in (TEXTS, {"text": TEXTS}):
        served.assert_right(served.curl("topics/versions/1:predict", {"inputs": inputs})["outputs"])


@needs_curl
def test_curl_reads_status_metadata_and_errors(served):
    available = {"version": "1", "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    assert served.curl("topics") == {"model_version_status": [available]}
    signatures = served.curl("topics/metadata")["metadata"]["signature_def"]["signature_def"]
    assert signatures["serving_default"]["outputs"]["probabilities"]["dtype"] == "DT_FLOAT"
    assert "absent" in served.curl("absent:predict", {"instances": ["a"]}, status=404)["error"]


def test_the_example_client_needs_only_tensorflow_serving_api(served):
    hidden = ["xlnet_ernie", *modules_outside("tensorflow-serving-api")]
    assert {"tensorflow_text", "grpc_health"} <= set(hidden)
    script = "import runpy; runpy.run_path('serving/example_client.py', run_name='__main__')"
    lines = "".join(f"{text}\r\n" for text in TEXTS) * 8  # two requests
    result = run(*without(hidden, script), "--name=topics", f"--target={served.grpc}", input=lines)
    rows = [json.loads(line) for line in result.stdout.splitlines()]
    assert len(rows) == 8 * len(TEXTS), result.stderr
    for start in range(0, len(rows), len(TEXTS)):
        served.assert_right(columns(rows[start : start + len(TEXTS)]))
