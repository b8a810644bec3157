"""Ask a served model about some texts, with nothing but `pip install tensorflow-serving-api grpcio`.

    python serving/example_client.py --name sentiment "a fine film" "a dull one"
    python serving/example_client.py --name sentiment < texts.txt

It prints one JSON line per text, and uses only what the stock TensorFlow Serving offers.
"""

import argparse
import json
import sys
from collections.abc import Iterator
from itertools import islice
from typing import Any

import grpc
import tensorflow as tf  # Installed, and imported, by tensorflow-serving-api.
from tensorflow_serving.apis.predict_pb2 import PredictRequest
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

BATCH_SIZE = 32


def predict(stub: Any, name: str, signature: str, texts: list[str]) -> Iterator[dict[str, Any]]:
    request = PredictRequest()
    request.model_spec.name = name
    request.model_spec.signature_name = signature
    request.inputs["text"].CopyFrom(tf.make_tensor_proto(texts, tf.string))
    outputs = stub.Predict(request, timeout=120).outputs
    columns = {key: tf.make_ndarray(outputs[key]).tolist() for key in sorted(outputs)}
    for row in zip(*columns.values(), strict=True):
        yield dict(zip(columns, row, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description="Ask a served model about some texts.")
    parser.add_argument("texts", nargs="*", help="without any, one text per line of standard input")
    parser.add_argument("--target", default="127.0.0.1:8500")
    parser.add_argument("--name", default="default")
    parser.add_argument("--signature", default="serving_default")
    arguments = parser.parse_args()

    lines = (line.decode("utf-8-sig", "replace").rstrip("\r\n") for line in sys.stdin.buffer)
    texts = iter(arguments.texts or lines)
    with grpc.insecure_channel(arguments.target, [("grpc.enable_http_proxy", 0)]) as channel:
        stub = PredictionServiceStub(channel)
        try:
            while batch := list(islice(texts, BATCH_SIZE)):
                for row in predict(stub, arguments.name, arguments.signature, batch):
                    print(json.dumps(row, default=lambda text: text.decode("utf-8", "replace")))
        except grpc.RpcError as error:
            sys.exit(f"{error.code().name}: {error.details()}")


if __name__ == "__main__":
    main()
