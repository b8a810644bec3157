"""The server at its default limits, under the most demanding callers, on the loopback address.

    python benchmarks/load_limits.py TABLE [--export DIR]...

It serves a tiny classifier and a tiny tagger, with random weights and a vocabulary made from TABLE, and then
each DIR. Throughout each row, short calls and health checks must be answered within 2 s, and memory must
stay within 1 GB of idle. Work must stop within 2 s of the callers' leaving. Otherwise the exit status is 1.
"""

import argparse
import multiprocessing
import os
import socket
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import grpc
from load import megabytes
from load_callers import FOR_EACH_MODEL, FOR_ONE_MODEL, PATH, PATIENCE, ask, channel_to
from load_faults import NAME, predict_on, request
from served import serving

from xlnet_ernie.cli.process import hide_library_messages
from xlnet_ernie.data.examples import read_examples

MOST_SECONDS, MOST_MEGABYTES, VOCABULARY = 2, 1000, 2000
QUIET_SECONDS, QUIET_CORES = 0.25, 0.3


class Ports(NamedTuple):
    grpc: int
    rest: int
    health: int


def export_tiny(table, folder):
    import xlnet_ernie as xe
    from xlnet_ernie.pretraining.pretrainer import untrained
    from xlnet_ernie.pretraining.recipe import Recipe
    from xlnet_ernie.text.vocabulary import train_tokenizer

    texts = [row.text for row in read_examples(table, labelled=False)]
    start = untrained(Recipe(size="tiny"), train_tokenizer(texts, VOCABULARY))
    kinds = {"classifier": xe.TextClassifier, "tagger": xe.Tagger}
    for name, kind in kinds.items():
        xe.export(kind.from_pretrained(start, labels=["a", "b"]), folder / name)
    return {name: folder / name for name in kinds}


def worst(measure, over, pause):
    values = [measure()]
    while not over.wait(pause):
        values.append(measure())
    return max(values)


def timed(succeeds):
    def seconds():
        started = time.monotonic()
        return time.monotonic() - started if succeeds() else float("inf")

    return seconds


def seconds_until_quiet(process):
    def used():
        fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    started = time.monotonic()
    while (waited := time.monotonic() - started) < PATIENCE:
        before = used()
        time.sleep(QUIET_SECONDS)
        if used() - before < QUIET_CORES * QUIET_SECONDS:
            break
    return waited


def rows(folder, callers, elsewhere):
    """For each caller: its statuses, the slowest short call and health check, memory, and time to stop."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        health = free.getsockname()[1]
    with serving(folder, "--name", NAME, "--health-port", str(health)) as server:
        ports = Ports(int(server.target.rpartition(":")[2]), server.rest_port, health)
        with channel_to(ports) as channel:
            predict, short = predict_on(channel), request([b"a fine film"])
            probes = [
                timed(lambda: predict.future(short, timeout=PATIENCE).code() == grpc.StatusCode.OK),
                timed(lambda: ask(ports.rest, PATH, b'{"instances": ["a fine film"]}') == 200),
                timed(lambda: ask(ports.health, "/health/ready") == 200),
            ]
            for probe in probes:
                probe()
            idle = megabytes(server.process)
            for caller in callers:
                over = threading.Event()
                with ThreadPoolExecutor(len(probes) + 1) as pool:
                    times = [pool.submit(worst, probe, over, 0.1) for probe in probes]
                    memory = pool.submit(worst, lambda: megabytes(server.process), over, 0.005)
                    try:
                        statuses = elsewhere.submit(caller, ports).result()
                        stopped = seconds_until_quiet(server.process)
                    finally:
                        over.set()
                *calls, check = (each.result() for each in times)
                yield caller, statuses, max(calls), check, memory.result() - idle, stopped


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", type=Path, help="a file that `predict` can read")
    parser.add_argument(
        "--export", type=Path, action="append", default=[], help="one more, that takes `text`"
    )
    options = parser.parse_args()
    hide_library_messages()
    lines, all_met = [], True
    # The callers have a process of their own, so that they don't delay the short calls on this side.
    elsewhere = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with tempfile.TemporaryDirectory() as scratch, elsewhere:
        folders = export_tiny(options.table, Path(scratch)) | {path.name: path for path in options.export}
        for name, folder in folders.items():
            callers = FOR_EACH_MODEL + FOR_ONE_MODEL * (name == "tagger")
            for caller, statuses, call, check, memory, stopped in rows(folder, callers, elsewhere):
                met = max(call, check, stopped) <= MOST_SECONDS and memory <= MOST_MEGABYTES
                got = ", ".join(f"{count:,} {status}" for status, count in statuses.most_common())
                figures = f"{call:.2f} s | {check:.2f} s | {memory:,.0f} MB | {stopped:.1f} s"
                lines.append(f"| {caller.__doc__} | {name} | {got} | {figures} | {'yes' if met else 'NO'} |")
                all_met &= met
    print("| Load | Model | It got | Short call | Health | Memory over idle | Stops in | Met |")
    print("|---" * 8 + "|", *lines, sep="\n")
    sys.exit(not all_met)


if __name__ == "__main__":
    main()
