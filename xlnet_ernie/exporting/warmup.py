"""The requests that TF Serving replays before a version takes traffic."""

from collections.abc import Mapping
from pathlib import Path

import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from xlnet_ernie.runtime.signature import Signature

TEXTS = ["A first request sets up what later ones reuse.", "第一个请求为后面的请求做好准备。"]


def write_warmup(signatures: Mapping[str, Signature], folder: Path) -> None:
    with tf.io.TFRecordWriter(str(folder / "tf_serving_warmup_requests")) as writer:
        for name, signature in signatures.items():
            entry = prediction_log_pb2.PredictionLog()
            request = entry.predict_log.request
            request.model_spec.signature_name = name
            for key, values in signature.sample([text.encode() for text in TEXTS]).items():
                request.inputs[key].CopyFrom(tf.make_tensor_proto(values))
            writer.write(entry.SerializeToString())
