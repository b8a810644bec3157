"""Contenders in processes of their own, which take turns, so that a noisy minute slows them all."""

import re
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import numpy as np

from xlnet_ernie.cli.process import hide_library_messages

PAUSE = 0.05  # seconds, for the last contender's threads to stop spinning
TOLERANCE, ROUGHLY = 1e-4, 0.05
_held = []  # in a contender's process: the contender


def _find(name):
    hide_library_messages()
    module, _, attribute = name.partition(".")
    return getattr(import_module(module), attribute)


def _start(name, *arguments):
    _held.append(_find(name)(*arguments))


def _call(name, *arguments):
    return _find(name)(*arguments)


def _timed(case):
    started = time.perf_counter()
    output = _held[0](case)
    return time.perf_counter() - started, np.asarray(output)


def megabytes(pid, field):
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def _stop():
    """The memory in MB, now and at its peak. A client's is its server's."""
    contender = _held.pop()
    memory = [megabytes(getattr(contender, "pid", "self"), field) for field in ("VmRSS", "VmHWM")]
    getattr(contender, "close", lambda: None)()
    return memory


def _process():
    return ProcessPoolExecutor(1, get_context("spawn"))


def apart(name, *arguments):
    """Call `module.function` in a new process."""
    with _process() as process:
        return process.submit(_call, name, *arguments).result()


def multiply_rate():
    """GFLOP/s in the best of ten float32 products of 2,048 x 2,048."""
    matrix, seconds = np.ones((2048, 2048), "float32"), []
    for _ in range(10):
        started = time.perf_counter()
        matrix @ matrix
        seconds.append(time.perf_counter() - started)
    return 2 * 2048**3 / min(seconds) / 1e9


class Race(ExitStack):
    """Each contender is (`module.Class`, *arguments). The first is the one that the others must equal."""

    def __init__(self, contenders):
        super().__init__()
        self._processes, self.held, self.peaks, self._rows = {}, {}, {}, {}
        for name, (kind, *arguments) in contenders.items():
            print(f"Starting {name}", file=sys.stderr)
            process = self._processes[name] = self.enter_context(_process())
            process.submit(_start, kind, *arguments).result()
            self.callback(self._stop, name)

    def check(self, case):
        expected, *_ = outputs = [self.turn(name, case)[1] for name in self._processes]
        for name, found in zip(self._processes, outputs, strict=True):
            if not np.allclose(
                found, expected, rtol=0, atol=ROUGHLY if re.search("int8|bfloat16", name) else TOLERANCE
            ):
                sys.exit(f"The outputs of {name} differ by {np.abs(found - expected).max():.1e}")

    def seconds(self, cases, among=()):
        """Each contender's time for each case."""
        times = {name: [] for name in among or self._processes}
        for case in cases:
            for name, own in times.items():
                own.append(self.turn(name, case)[0])
        return times

    def time(self, work, cases, among=(), per=1):
        """Median milliseconds for one of the `per` items in a case. It also makes a row of the table."""
        times = {name: 1000 * np.array(own) / per for name, own in self.seconds(cases, among).items()}
        self._rows[work] = {
            name: f"{_ms(median(x))} ({_ms(min(x))}–{_ms(max(x))})" for name, x in times.items()
        }
        return {name: median(own) for name, own in times.items()}

    def note(self, work, values):
        self._rows[work] = {name: _ms(value) for name, value in values.items()}

    def print_table(self, title):
        self.note("Memory at the end, MB", self.held)
        self.note("At its peak", self.peaks)
        rows = self._rows
        print_table(
            [title, *rows], [[x, *(row.get(x, "") for row in rows.values())] for x in self._processes]
        )

    def turn(self, name, case):
        """The seconds, and the output."""
        time.sleep(PAUSE)
        return self._processes[name].submit(_timed, case).result()

    def _stop(self, name):
        self.held[name], self.peaks[name] = self._processes[name].submit(_stop).result()


def _ms(value):
    return f"{value:,.{int(value < 20)}f}"


def print_table(header, rows):
    print(
        *(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)),
        "",
        sep="\n",
        flush=True,
    )
