"""The server under load, on the loopback address: version swaps, overload, bad requests and SIGTERM.

    python benchmarks/load.py TABLE [--model MODEL] [--seconds 300]

Each request embeds one of TABLE's texts. Odd and even versions have different weights, and each reply is
compared with what its text and version give in process. It exits with status 1 if a condition is not met.
"""

import argparse
import gc
import itertools
import random
import re
import shutil
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue
from typing import NamedTuple

import grpc
import numpy as np
from grpc import StatusCode
from load_faults import NAME, REQUEST_MIB, predict_on, request, send_faults
from served import serving

from xlnet_ernie.cli.process import hide_library_messages
from xlnet_ernie.data.examples import read_examples

CLIENTS, SWAPS, TEXTS, FAULTS = 32, 3, 512, 1000
OVERLOAD, OVERLOAD_SECONDS, DEADLINE = 5, 20, 30
ADMITTED = 258  # the default limits on waiting requests and workers


class Reply(NamedTuple):
    sent: float
    answered: float
    code: StatusCode
    version: int = 0
    crossed: bool = False


class Asker:
    """One connection. It never retries, so no failure is hidden."""

    def __init__(self, target, texts, expected, seed):
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        self.channel = grpc.insecure_channel(target, [*options, ("grpc.enable_retries", 0)])
        self.predict, self.expected, self.rng = predict_on(self.channel), expected, random.Random(seed)
        self.payloads = [request([text.encode()]) for text in texts]

    def send(self, replies):
        number, sent = self.rng.randrange(len(self.payloads)), time.monotonic()
        call = self.predict.future(self.payloads[number], timeout=DEADLINE)
        call.add_done_callback(lambda _: replies.put(self._judge(call, number, sent)))

    def ask(self):
        number, sent = self.rng.randrange(len(self.payloads)), time.monotonic()
        try:
            _, call = self.predict.with_call(self.payloads[number], timeout=DEADLINE)
        except grpc.RpcError as error:
            call = error
        return self._judge(call, number, sent)

    def ask_until(self, end):
        replies = []
        while time.monotonic() < end:
            replies.append(self.ask())
            if replies[-1].code != StatusCode.OK:
                time.sleep(0.1)
        return replies

    def _judge(self, call, number, sent):
        if call.code() != StatusCode.OK:
            return Reply(sent, time.monotonic(), call.code())
        version, values = call.result().model_spec.version.value, call.result().outputs["embedding"].float_val
        crossed = not np.allclose(list(values), self.expected[(version - 1) % 2][number], atol=1e-4)
        return Reply(sent, time.monotonic(), StatusCode.OK, version, crossed)


def export_two(model, texts, folder):
    """Versions 1 and 2, and what each should answer."""
    import xlnet_ernie as xe

    encoder, expected = xe.TextEncoder.from_pretrained(model), []
    for _ in range(2):
        xe.export(encoder, folder)
        expected.append(encoder.embed(texts))
        encoder.backbone.blocks[-1].norm.beta.assign_add(np.ones(expected[0].shape[1], "float32"))
    return expected


def megabytes(process, kind="VmRSS"):
    return int(re.search(rf"{kind}:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024


def milliseconds(replies, percentile):
    return 1000 * np.percentile([reply.answered - reply.sent for reply in replies] or [np.nan], percentile)


def faulty(replies):
    return sum(reply.code != StatusCode.OK or reply.crossed for reply in replies)


def swaps(server, askers, seconds, publish):
    start, memory = time.monotonic(), []
    with ThreadPoolExecutor(CLIENTS) as pool:
        running = [pool.submit(asker.ask_until, start + seconds) for asker in askers]
        for version in range(1, SWAPS + 2):
            time.sleep(max(start + seconds * version / (SWAPS + 1) - time.monotonic(), 0))
            memory.append(megabytes(server.process))
            if version <= SWAPS:
                publish(version + 1)
    replies = [reply for client in running for reply in client.result()]
    versions, rate = sorted({reply.version for reply in replies} - {0}), len(replies) / seconds
    text = (
        f"{len(replies):,} replies ({rate:.0f} a second) from versions {versions}, "
        f"{faulty(replies)} failed or crossed; p50 {milliseconds(replies, 50):.0f} ms, "
        f"p99 {milliseconds(replies, 99):.0f} ms; memory at each version's end "
        f"{', '.join(f'{size:,.0f}' for size in memory)} MB, "
        f"at most {megabytes(server.process, 'VmHWM'):,.0f}"
    )
    return text, not faulty(replies) and len(versions) == SWAPS + 1 and max(memory) < 1.1 * memory[0], rate


def overload(askers, capacity):
    rate, start, arrived = OVERLOAD * capacity, time.monotonic(), SimpleQueue()
    for number in range(count := int(rate * OVERLOAD_SECONDS)):
        time.sleep(max(start + number / rate - time.monotonic(), 0))
        askers[0].send(arrived)  # grpcio would start a thread for each call on a quiet connection
    offered = count / (time.monotonic() - start)
    replies = [arrived.get(timeout=2 * DEADLINE) for _ in range(count)]
    refused = [reply for reply in replies if reply.code == StatusCode.UNAVAILABLE]
    rest = [reply for reply in replies if reply.code != StatusCode.UNAVAILABLE]
    text = (
        f"{offered:.0f} a second offered; {len(refused):,} refused, p50 {milliseconds(refused, 50):.0f} ms, "
        f"p99 {milliseconds(refused, 99):.0f} ms; {len(rest):,} answered, {faulty(rest)} failed or crossed, "
        f"p99 {milliseconds(rest, 99):,.0f} ms"
    )
    bounded = milliseconds(rest, 99) < 3 * 1000 * ADMITTED / capacity  # three times a full queue's work
    return text, offered > 0.95 * rate and not faulty(rest) and milliseconds(refused, 99) < 100 and bounded


def faults(server, asker):
    rng, good, sent = random.Random(0), [], []
    while len(sent) < FAULTS:
        sent += itertools.islice(send_faults(server, rng), FAULTS - len(sent))
        good.append(asker.ask())
    wrong = [f"{kind} got {got}" for kind, got, wanted in sent if got != wanted]
    text = (
        f"{len(sent):,} of {len({kind for kind, *_ in sent})} kinds, {len(wrong)} with another status than "
        f"expected; {faulty(good)} of {len(good)} good requests between them failed"
    )
    return "; ".join([text, *sorted(set(wrong))]), not wrong and not faulty(good)


def sigterm(server, askers):
    burst, count = SimpleQueue(), ADMITTED // 2
    with ThreadPoolExecutor(CLIENTS) as pool:
        running = [pool.submit(asker.ask_until, time.monotonic() + 6) for asker in askers]
        time.sleep(3)
        for _ in range(count):
            askers[0].send(burst)
        signalled = time.monotonic()
        server.process.terminate()
        status, took = server.process.wait(DEADLINE), time.monotonic() - signalled
    replies = [reply for client in running for reply in client.result()] + [
        burst.get(timeout=2 * DEADLINE) for _ in range(count)
    ]
    accepted = [reply for reply in replies if reply.sent < signalled]
    drained = sum(reply.answered > signalled for reply in accepted)
    lost = faulty(accepted)
    text = f"{drained} accepted requests were open, {lost} lost; exit status {status} after {took:.1f} s"
    late = Counter("crossed" if x.crossed else x.code.name for x in replies if x.sent >= signalled)
    text += f"; later requests: {', '.join(f'{count} {name}' for name, count in late.most_common())}"
    return text, drained > 0 and not lost and status == 0 and late.keys() <= {
        "OK",
        "UNAVAILABLE",
        "CANCELLED",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", type=Path, help="a file that `predict` can read")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--seconds", type=float, default=300, help="of the run with version swaps")
    options = parser.parse_args()
    hide_library_messages()
    texts = [row.text for row in read_examples(options.table, labelled=False, limit=TEXTS)]

    with tempfile.TemporaryDirectory() as scratch:
        exports, folder = Path(scratch, "exports"), Path(scratch, NAME)
        expected = export_two(options.model, texts, exports)
        gc.freeze()  # A collection over TensorFlow's objects would halt the clients, and count as latency.

        def publish(version):
            shutil.copytree(exports / str(2 - version % 2), folder / "new").rename(folder / str(version))

        publish(1)
        with serving(folder, "--max-request-mib", str(REQUEST_MIB)) as server:
            askers = [Asker(server.target, texts, expected, seed) for seed in range(CLIENTS)]
            *swapped, capacity = swaps(server, askers, options.seconds, publish)
            results = {
                f"{CLIENTS} clients, {options.seconds:g} s, {SWAPS} swaps": swapped,
                f"{OVERLOAD} times that rate, {OVERLOAD_SECONDS} s": overload(askers, capacity),
                "Malformed or oversized requests": faults(server, askers[0]),
                "SIGTERM under load": sigterm(server, askers),
            }
    print("| Load | Result | Met |\n|---|---|---|")
    for load, (text, met) in results.items():
        print(f"| {load} | {text} | {'yes' if met else 'NO'} |")
    sys.exit(not all(met for _, met in results.values()))


if __name__ == "__main__":
    main()
