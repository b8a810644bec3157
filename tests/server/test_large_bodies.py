"""Large bodies and messages are counted before they are built, and otherwise read as small ones are."""

import gzip
import json
import tracemalloc
import zlib

import numpy as np
import pytest
from grpc import StatusCode
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorflow_serving.apis.predict_pb2 import PredictRequest

from tests.server.test_rest import PREDICT, call
from tests.server.toys import request
from xlnet_ernie.server import Limits, rest_json
from xlnet_ernie.server.rest_json import read_large
from xlnet_ernie.server.status import RequestError

TEXT = st.text(st.sampled_from('a"\\[]{},: \n好😀'), max_size=6)
LEAVES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT
VALUES = st.recursive(LEAVES, lambda x: st.lists(x, max_size=3) | st.dictionaries(TEXT, x, max_size=3))


def encoded(value):
    if isinstance(value, dict):
        return {key: encoded(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(encoded, value))
    return value.encode() if isinstance(value, str) else value


@settings(derandomize=True, deadline=None)
@given(VALUES, st.booleans(), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.sampled_from([None, 2]))
def test_a_large_body_reads_as_the_library_reads_it(value, ascii_only, encoding, indent):
    body = json.dumps(value, ensure_ascii=ascii_only, indent=indent, separators=(",", " : "))
    assert read_large(body.encode(encoding), Limits()) == encoded(value)


@pytest.mark.parametrize(
    ("filling", "count", "words"),
    [
        (b"[],", 3_000_000, "lists"),
        (b"{},", 3_000_000, "objects"),
        (b'"",', 3_000_000, "strings"),
        (b"0,", 3_000_000, "values"),
        (b"[", 3_000_000, "lists"),
        (b"[", 100_000, "JSON"),
        (b"9", 3_000_000, "number"),
        (b'"\\', 100_000, "JSON"),
        (b'"\\ud800",', 100_000, "Unicode"),
        (b'"' + b"a" * 2_000_000 + b'",', 1, "characters"),
    ],
    ids=range(10),
)
def test_a_body_of_countless_parts_is_a_400(server, filling, count, words):
    body = gzip.compress(b'{"instances":[' + filling * count + b"0]}", 1)
    status, reply = call(server, PREDICT, body, {"Content-Encoding": "gzip"})
    assert (status, words in reply["error"]) == (400, True), reply


def test_empty_lists_are_refused_without_being_built():
    body = b"[" + b"[]," * 1_000_000 + b"[]]"
    tracemalloc.start()
    try:
        with pytest.raises(RequestError):
            read_large(body, Limits())
        assert tracemalloc.get_traced_memory()[1] < 2 * len(body)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("encoding", ["identity", "gzip", "deflate"])
def test_brackets_in_texts_count_for_nothing(server, encoding):
    body = json.dumps({"signature_name": "serving_default", "instances": ['[],"\\' * 20_000] * 20}).encode()
    body = {"identity": bytes, "gzip": gzip.compress, "deflate": zlib.compress}[encoding](body)
    rows = call(server, PREDICT, body, {"Content-Encoding": encoding})[1]["predictions"]
    assert rows == [{"label": '[],"\\' * 20_000, "score": 200_000}] * 20


def test_a_cut_gzip_body_is_a_400(server):
    body = gzip.compress(b'{"inputs": ["a"]}')[:-4]
    assert call(server, PREDICT, body, {"Content-Encoding": "gzip"})[0] == 400


@pytest.mark.parametrize("by_row", [False, True])
@pytest.mark.parametrize("names", [["wide"], ["text_bytes"], ["wide", "text_bytes", "label", "none"]])
def test_a_reply_in_pieces_is_the_same_text(monkeypatch, by_row, names):
    text = np.array([b"a", "好".encode(), b'"', b"", b"b"], object)
    wide, none = np.arange(70, dtype=np.float32).reshape(5, 7, 2) / 10, np.zeros((5, 0))
    arrays = {"wide": wide, "text_bytes": text, "label": text, "none": none}
    outputs = {name: arrays[name] for name in names}
    [whole] = rest_json.write_reply(outputs, by_row)
    monkeypatch.setattr(rest_json, "PIECE_VALUES", 4)
    pieces = list(rest_json.write_reply(outputs, by_row))
    assert ("".join(pieces), len(pieces) > 4) == (whole, True)


def test_a_large_reply_is_whole_over_both_protocols(server, stub):
    rows = ["ab " * 300] * 300
    lengths = stub.Predict(request("split", text=rows)).outputs["lengths"].int_val
    assert list(lengths) == [2] * 90_000
    reply = call(server, PREDICT, {"signature_name": "split", "instances": rows})[1]
    assert reply["predictions"] == [{"lengths": [2] * 300, "words": ["ab"] * 300}] * 300


def delimited(number, content):
    size, length = len(content), bytearray()
    while size >= 0x80:
        length.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([number << 3 | 2, *length, size]) + content


def tensor(content):
    return delimited(2, delimited(1, b"text") + delimited(2, content))


@pytest.mark.parametrize(
    ("message", "words"),
    [
        (b"\x12\x00" * 300_000, "fields"),
        (tensor(b"\x42\x00" * 300_000), "fields"),
        (tensor(delimited(2, b"\x12\x00" * 300_000)), "fields"),
        (tensor(delimited(10, bytes(9_000_000))), "integers"),
    ],
    ids=["inputs", "strings", "dimensions", "integers"],
)
def test_a_message_of_countless_parts_is_refused_unparsed(channel, monkeypatch, message, words):
    monkeypatch.setattr("xlnet_ernie.server.grpc_admission.PredictRequest", Unparsable)
    reply = channel.unary_unary("/tensorflow.serving.PredictionService/Predict").future(message)
    assert (reply.code(), words in reply.details()) == (StatusCode.INVALID_ARGUMENT, True)


class Unparsable:
    DESCRIPTOR = PredictRequest.DESCRIPTOR


@pytest.mark.parametrize("size", [1, 100_000])
def test_what_is_no_message_is_refused(channel, size):
    reply = channel.unary_unary("/tensorflow.serving.PredictionService/Predict").future(b"\xff" * size)
    assert reply.code() == StatusCode.INTERNAL


@pytest.mark.parametrize(
    ("method", "code"),
    [
        ("tensorflow.serving.PredictionService/MultiInference", StatusCode.RESOURCE_EXHAUSTED),
        ("grpc.health.v1.Health/Check", StatusCode.RESOURCE_EXHAUSTED),
        ("grpc.health.v1.Health/Watch", StatusCode.INTERNAL),
    ],
)
def test_only_predict_takes_a_large_message(channel, method, code):
    assert channel.unary_unary(f"/{method}").future(b"\x0a\x00" * 2**20, timeout=60).code() == code
