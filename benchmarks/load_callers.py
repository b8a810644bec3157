"""The demanding callers of load_limits.py. Each returns the statuses that it got, once it has gone."""

import gzip
import http.client
import json
import resource
import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import grpc
from load_faults import NAME, predict_on, request

PATH, PATIENCE, STAY = f"/v1/models/{NAME}:predict", 60, 2
LONG = (b"a gripping , if overlong , portrait of a town . " * 2100)[:100_000]
MIB = 2**20


def channel_to(ports):
    options = {"enable_http_proxy": 0, "use_local_subchannel_pool": 1, "enable_retries": 0}
    return grpc.insecure_channel(f"127.0.0.1:{ports.grpc}", [(f"grpc.{k}", v) for k, v in options.items()])


def ask(port, path, body=None, headers=None, timeout=PATIENCE):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=timeout)) as connection:
        try:
            connection.request("GET" if body is None else "POST", path, body, headers or {})
            reply = connection.getresponse()
            reply.read()
        except OSError as error:
            return type(error).__name__
        return reply.status


def _calls(ports, payloads, timeout=PATIENCE, leave=None, compression=None):
    with channel_to(ports) as channel:
        calls = [predict_on(channel).future(x, timeout=timeout, compression=compression) for x in payloads]
        if leave:
            time.sleep(STAY)
            for call in calls if leave == "cancel" else ():
                call.cancel()
            channel.close()
        return Counter(call.code().name for call in calls)


def _posts(ports, bodies, headers=None, timeout=PATIENCE):
    with ThreadPoolExecutor(len(bodies)) as pool:
        return Counter(pool.map(lambda body: ask(ports.rest, PATH, body, headers, timeout), bodies))


def _zipped(ports, bodies):
    return _posts(ports, [gzip.compress(body, 1) for body in bodies], {"Content-Encoding": "gzip"})


def _rows(texts):
    return json.dumps({"instances": texts}, ensure_ascii=False).encode()


def with_a_deadline(ports):
    """Two gRPC calls of 256 texts of 100,000 characters, with a 2 s deadline"""
    return _calls(ports, [request([LONG] * 256)] * 2, STAY)


def cancelled(ports):
    """Two of 1,024 such texts, with no deadline, cancelled after 2 s"""
    return _calls(ports, [request([LONG] * 1024)] * 2, None, "cancel")


def single_texts(ports):
    """200 calls of one such text, whose channel is closed after 2 s"""
    return _calls(ports, [request([LONG])] * 200, None, "close")


def hung_up(ports):
    """Two REST calls of 1,024 such texts, each with an emoji, that hang up after 2 s"""
    return _posts(ports, [_rows([LONG[1:].decode() + "😀"] * 1024)] * 2, timeout=STAY)


def many_over_grpc(ports):
    """64 gRPC calls of 256 such texts at once"""
    return _calls(ports, [request([LONG] * 256)] * 64, 2 * STAY)


def many_over_rest(ports):
    """64 REST calls of 256 such texts at once"""
    return _posts(ports, [_rows([LONG.decode()] * 256)] * 64, timeout=STAY)


def claimed_shapes(ports):
    """100 gRPC tensors that hold one such text and claim 1,024, and 100 that claim 128 MiB of integers"""
    return _calls(ports, [request([LONG], [1024]), request([1], [1024, 2**15], dtype=3)] * 100, STAY)


def padded_reply(ports):
    """One such text among 1,023 short ones, which pads a tagger's reply"""
    return _calls(ports, [request([LONG, *[b"a"] * 1023])], 5 * STAY)


def empty_lists(ports):
    """REST bodies of 10 and 30 million empty lists, gzipped"""
    return _zipped(ports, [b'{"instances":[' + b"[]," * count + b"[]]}" for count in (10**7, 3 * 10**7)])


def other_bodies(ports):
    """60 MiB each of objects, strings, numbers, brackets, digits, escapes and spaces, and 500 MiB gzipped"""
    fillings = [b"{},", b'"",', b"0,", b"[", b"9", b" "]
    bodies = [b'{"inputs":[' + x * (60 * MIB // len(x)) + b"0]}" for x in fillings]
    return _zipped(ports, [*bodies, b'{"inputs":["' + b'\\"' * 30 * MIB + b'"]}', b" " * 500 * MIB])


def tiny_fields(ports):
    """gRPC messages of 30 million empty inputs and output names, and one of 500 MiB gzipped"""
    statuses = _calls(ports, [field * 30_000_000 for field in (b"\x12\x00", b"\x1a\x00")])
    return statuses + _calls(ports, [bytes(500 * MIB)], compression=grpc.Compression.Gzip)


def stalled_connections(ports):
    """3,000 idle or half-sent connections to each of the REST and health ports"""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (8192, most))
    head = f"POST {PATH} HTTP/1.1\r\nHost: x\r\n".encode()
    beginnings = [b"", head, head + b"Content-Length: 100000\r\n\r\n" + b" " * 50_000]
    with ExitStack() as opened:
        for number in range(3000):
            for port in (ports.rest, ports.health):
                connection = opened.enter_context(socket.create_connection(("127.0.0.1", port), PATIENCE))
                with suppress(ConnectionError):
                    connection.sendall(beginnings[number % 3])
        time.sleep(STAY)
    return Counter(opened=6000)


FOR_EACH_MODEL = [with_a_deadline, cancelled, single_texts, hung_up, padded_reply]
FOR_ONE_MODEL = [
    many_over_grpc,
    many_over_rest,
    claimed_shapes,
    empty_lists,
    other_bodies,
    tiny_fields,
    stalled_connections,
]
