"""Progress on standard error: a bar on a terminal, and a line now and then in a log."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Self

from rich import progress as bars
from rich.console import Console

log = logging.getLogger(__name__)
SECONDS_BETWEEN_LINES = 20.0
_consoles: list[Console] = []  # of the bars being shown. Bars stack only if they share one.


class Progress:
    """Counts work up to `total`, showing its rate and the time left.

    It is silent unless the `xlnet_ernie` logger is at INFO, as the command line sets it. If `brief`, it
    leaves no line behind when the work was quick.
    """

    def __init__(
        self, title: str, total: float | None, unit: str, done: float = 0, brief: bool = False
    ) -> None:
        self._brief = brief
        self._started = self._last_line = time.monotonic()
        console = _consoles[-1] if _consoles else Console(stderr=True)
        self._bars = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(bar_width=24),
            bars.MofNCompleteColumn(),
            bars.TextColumn("{task.fields[unit]}"),
            _RateColumn(),
            bars.TimeRemainingColumn(),
            bars.TextColumn("{task.fields[note]}", markup=False),
            console=console,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
            speed_estimate_period=math.inf,  # one step may take minutes
            get_time=time.monotonic,
            disable=not (console.is_terminal and log.isEnabledFor(logging.INFO)),
        )
        self._bars.add_task(title, total=total, completed=int(done), unit=unit, note="")
        [self._task] = self._bars.tasks
        self.restart_rate()

    def __enter__(self) -> Self:
        if not self._bars.disable:
            self._bars.start()
            _consoles.append(self._bars.console)
        return self

    def __exit__(self, error: object = None, *_: object) -> None:
        if not self._bars.disable:
            self._bars.stop()
            _consoles.pop()
        if error is None and not (self._brief and self._last_line == self._started):
            self._log(f"took {timedelta(seconds=round(time.monotonic() - self._started))}")

    def advance(self, amount: float = 1, note: str = "") -> None:
        self._bars.update(self._task.id, advance=amount, note=note)
        if self._bars.disable and time.monotonic() - self._last_line > SECONDS_BETWEEN_LINES:
            self._last_line, left = time.monotonic(), self._task.time_remaining
            self._log("" if left is None else f"{timedelta(seconds=left)} left")

    def restart_rate(self, after: float = 0) -> None:
        """Leave the work so far, and `after` more, out of the rate, as when it included compiling."""
        self._bars.reset(self._task.id, completed=int(self._task.completed + after))
        self._bars.advance(self._task.id, 0)  # rich measures from the first advance

    def _log(self, duration: str) -> None:
        task = self._task
        count = f"{task.completed:,.0f}" + (f"/{task.total:,.0f}" if task.total else "")
        parts = [f"{count} {task.fields['unit']}", _rate(task), duration, task.fields["note"]]
        log.info("%s: %s", task.description, ", ".join(filter(None, parts)))


@contextmanager
def silenced() -> Iterator[None]:
    """For work that is done twice, and reported once."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)


class _RateColumn(bars.ProgressColumn):
    def render(self, task: bars.Task) -> str:
        return _rate(task)


def _rate(task: bars.Task) -> str:
    if not (rate := task.speed):
        return ""
    return f"{rate:,.1f}/s" if rate >= 1 else f"{1 / rate:,.1f} s each"
