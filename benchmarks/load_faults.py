"""The malformed and oversized requests of load.py, each with the status that it must get."""

import http.client
import json

import grpc
from grpc import StatusCode

from xlnet_ernie.client.protocol import PREDICTION_SERVICE, message_class

NAME, REQUEST_MIB = "encoder", 4
STRING, INT32 = 7, 3  # TensorFlow's DataType
OVERSIZED = b"a" * (REQUEST_MIB * 2**20 + 1)


def request(values, shape=None, key="text", dtype=STRING, spec=None, outputs=()):
    sizes = [len(values)] if shape is None else shape
    tensor = {"dtype": dtype, "tensor_shape": {"dim": [{"size": size} for size in sizes]}}
    tensor["string_val" if dtype == STRING else "int_val"] = values
    return message_class("PredictRequest")(
        model_spec={"name": NAME, **(spec or {})}, inputs={key: tensor}, output_filter=outputs
    ).SerializeToString()


def predict_on(channel):
    """Predict, taking a request's bytes."""
    reply = message_class("PredictResponse")
    return channel.unary_unary(f"/{PREDICTION_SERVICE}/Predict", response_deserializer=reply.FromString)


def over_grpc(rng):
    word, bad, count = rng.randbytes(6).hex(), StatusCode.INVALID_ARGUMENT, rng.randint(2, 9)
    whole = request([word.encode()])
    return [
        ("not a message", b"\xff" * 11 + rng.randbytes(count), StatusCode.INTERNAL),
        ("cut short", whole[:-count], StatusCode.INTERNAL),
        ("empty message", b"", bad),
        ("unknown model", request([b"a"], spec={"name": word}), StatusCode.NOT_FOUND),
        ("unknown version", request([b"a"], spec={"version": {"value": 90 + count}}), StatusCode.NOT_FOUND),
        ("unknown label", request([b"a"], spec={"version_label": word}), bad),
        ("unknown signature", request([b"a"], spec={"signature_name": word}), StatusCode.FAILED_PRECONDITION),
        ("unknown input", request([b"a"], key=word), bad),
        ("unknown output", request([b"a"], outputs=[word]), bad),
        ("wrong type", request([count], dtype=INT32), bad),
        ("wrong rank", request([b"a"] * count, [1, count]), bad),
        ("negative size", request([b"a"], [-count]), bad),
        ("vast shape", request([b"a"], [2 ** (50 + count)]), bad),
        ("too many rows", request([b"a"] * (1024 + count)), bad),
        ("too long a text", request([b"a" * (100_000 + count)]), bad),
        ("too many bytes", request([OVERSIZED]), StatusCode.RESOURCE_EXHAUSTED),
    ]


def over_rest(rng):
    path, count = f"/v1/models/{NAME}:predict", rng.randint(2, 9)
    return [
        ("not JSON", path, b"\xff" + rng.randbytes(count), 400),
        ("deep nesting", path, b'{"inputs":' + b"[" * 10_000 * count, 400),
        ("both forms", path, {"inputs": ["a"], "instances": ["a"]}, 400),
        ("numbers for texts", path, {"instances": [count]}, 400),
        ("uneven rows", path, {"instances": ["a", ["b"] * count]}, 400),
        ("bad base64", path, {"instances": [{"b64": "*" * count}]}, 400),
        ("too many rows", path, {"instances": ["a"] * (1024 + count)}, 400),
        ("too many bytes", path, OVERSIZED, 413),
        ("unknown model", f"/v1/models/m{count}:predict", {"instances": ["a"]}, 404),
    ]


def _post(port, path, body):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        connection.request("POST", path, body if isinstance(body, bytes) else json.dumps(body))
        reply = connection.getresponse()
        return reply.status if json.loads(reply.read()).get("error") else "no error in the body"
    except (OSError, ValueError, http.client.HTTPException) as error:
        return repr(error)
    finally:
        connection.close()


def send_faults(server, rng):
    """One of each kind. Yields its name, the status it got, and the one it should have."""
    with grpc.insecure_channel(server.target, [("grpc.enable_http_proxy", 0)]) as channel:
        for kind, payload, wanted in over_grpc(rng):
            yield f"gRPC, {kind}", predict_on(channel).future(payload, timeout=30).code(), wanted
    for kind, path, body, wanted in over_rest(rng):
        yield f"REST, {kind}", _post(server.rest_port, path, body), wanted
