"""Progress on standard error: a bar on a terminal, and a line now and then in a log."""

import logging
import time
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as Bars

log = logging.getLogger(__name__)
SECONDS_BETWEEN_LINES = 20.0
_consoles: list[Console] = []  # of the bars being shown. Bars stack only if they share one.


class Progress:
    """Counts work up to `total`, showing its rate and the time left.

    It is silent unless the `xlnet_ernie` logger is at INFO, as the command line sets it.
    """

    def __init__(self, title: str, total: float | None, unit: str, done: float = 0) -> None:
        self.title, self.total, self.unit, self.done = title, total, unit, done
        self._started = self._last_line = time.monotonic()
        self._rate_from, self._note = (self._started, done), ""
        console = _consoles[-1] if _consoles else Console(stderr=True)
        self._bars = Bars(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=24),
            TextColumn("{task.fields[status]}", markup=False),
            console=console,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
            disable=not (console.is_terminal and log.isEnabledFor(logging.INFO)),
        )
        self._bar = self._bars.add_task(title, total=total, completed=int(done), status="")

    def __enter__(self) -> Self:
        if not self._bars.disable:
            self._bars.start()
            _consoles.append(self._bars.console)
        return self

    def __exit__(self, error: object = None, *_: object) -> None:
        if not self._bars.disable:
            self._bars.stop()
            _consoles.pop()
        if error is None:
            log.info("%s: %s", self.title, self._status(finished=True))

    def advance(self, amount: float = 1, note: str = "") -> None:
        self.done += amount
        self._note = note
        if not self._bars.disable:
            self._bars.update(self._bar, completed=self.done, status=self._status())
        elif time.monotonic() - self._last_line > SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            log.info("%s: %s", self.title, self._status())

    def restart_rate(self) -> None:
        """Leave the work so far out of the rate, as when it included compiling."""
        self._rate_from = time.monotonic(), self.done

    def _status(self, finished: bool = False) -> str:
        now, (since, before) = time.monotonic(), self._rate_from
        rate = (self.done - before) / max(now - since, 1e-9)
        count = f"{self.done:,.0f}" + (f"/{self.total:,.0f}" if self.total else "")
        parts = [f"{count} {self.unit}"]
        if rate:
            parts.append(f"{rate:,.1f}/s" if rate >= 1 else f"{1 / rate:,.1f} s each")
        if finished:
            parts.append(f"took {timedelta(seconds=round(now - self._started))}")
        elif self.total and rate:
            parts.append(f"{timedelta(seconds=round(max(self.total - self.done, 0) / rate))} left")
        return ", ".join(filter(None, [*parts, self._note]))
