"""Small SavedModels, and ways to talk to a server as a stock client would."""

import threading
import time
from contextlib import contextmanager

import grpc
import tensorflow as tf
import tensorflow_text
from google.protobuf import text_format
from tensorflow_serving.apis.model_management_pb2 import ReloadConfigRequest
from tensorflow_serving.apis.model_service_pb2_grpc import ModelServiceStub
from tensorflow_serving.apis.predict_pb2 import PredictRequest
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

from xlnet_ernie.server.model import Model

TEXTS = tf.TensorSpec([None], tf.string)
PATIENCE = 120


class Toy(tf.Module):
    """`score` is `weight` times the length in bytes, so a reply shows which version made it."""

    def __init__(self, weight):
        self.weight = tf.Variable(weight, dtype=tf.float32)
        self.calls = tf.Variable(0)

    @tf.function(input_signature=[TEXTS])
    def serving_default(self, text):
        score = self.weight * tf.cast(tf.strings.length(text), tf.float32)
        return {"label": tensorflow_text.case_fold_utf8(text), "score": score}

    @tf.function(input_signature=[TEXTS, tf.TensorSpec([None, None], tf.string)])
    def choose(self, text, choices):
        return {"matches": tf.equal(text[:, None], choices), "echo_bytes": text}

    @tf.function(input_signature=[TEXTS])
    def parse(self, text):
        return {"number": tf.strings.to_number(text)}

    @tf.function(input_signature=[TEXTS])
    def split(self, text):
        words = tf.strings.split(text)
        return {"words": words.to_tensor(), "lengths": tf.strings.length(words).to_tensor()}

    @tf.function(input_signature=[TEXTS])
    def spin(self, text):
        """Never ends on a text that starts with !."""
        endless = tf.reduce_any(tf.strings.substr(text, 0, 1) == "!")
        [turns] = tf.while_loop(lambda turns: endless & (turns >= 0), lambda turns: [(turns + 1) % 9], [0])
        return {"turns": tf.fill(tf.shape(text), turns)}

    @tf.function(input_signature=[tf.TensorSpec([None, None], tf.int32)])
    def count(self, ids):
        return {"total": tf.reduce_sum(ids, 1), "calls": self.calls.assign_add(1)}


def save_toy(folder, weight):
    toy = Toy(weight)
    names = ("serving_default", "choose", "parse", "split", "spin", "count")
    tf.saved_model.save(toy, str(folder), {name: getattr(toy, name) for name in names})


def request(signature="", name="toy", **inputs):
    tensors = {key: tf.make_tensor_proto(value) for key, value in inputs.items()}
    return PredictRequest(model_spec={"name": name, "signature_name": signature}, inputs=tensors)


def write_warmup(version, requests):
    path = version / "assets.extra" / "tf_serving_warmup_requests"
    path.parent.mkdir(exist_ok=True)
    with tf.io.TFRecordWriter(str(path)) as writer:
        for each in requests:
            writer.write(PredictionLog(predict_log={"request": each}).SerializeToString())
    return path


def connect(port):
    return grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)])


def listed(name, folder, more=""):
    """One model of a config file."""
    return f'config {{ name: "{name}" base_path: "{folder}" model_platform: "tensorflow" {more} }}'


def model_list(*models):
    return "model_config_list {\n" + "\n".join(models) + "\n}\n"


def reload(channel, text):
    """The finished call."""
    message = ReloadConfigRequest()
    text_format.Parse(text, message.config)
    reply = ModelServiceStub(channel).HandleReloadConfigRequest.future(message, timeout=PATIENCE)
    reply.exception()
    return reply


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("the condition never held")
        time.sleep(0.01)


@contextmanager
def held_model(monkeypatch):
    """Stop every run at a gate. Yields the inputs that have reached it, and the event that opens it."""
    arrived, gate, run = [], threading.Event(), Model.run

    def held(self, signature, inputs, *rest):
        arrived.append(inputs)
        gate.wait(PATIENCE)
        return run(self, signature, inputs, *rest)

    monkeypatch.setattr(Model, "run", held)
    try:
        yield arrived, gate
    finally:
        gate.set()
