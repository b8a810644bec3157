import logging
from types import SimpleNamespace

import pytest
from rich.text import Text

from xlnet_ernie import progress
from xlnet_ernie.progress import Progress
from xlnet_ernie.training.callbacks import ShowProgress


@pytest.fixture(autouse=True)
def clock(monkeypatch, caplog):
    """A clock that the test moves, in a log that is not a terminal."""
    clock = SimpleNamespace(now=1_000.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(progress, "time", clock)
    monkeypatch.setenv("TTY_COMPATIBLE", "0")
    monkeypatch.setattr(progress.log, "handlers", [caplog.handler])
    monkeypatch.setattr(progress.log, "propagate", False)
    caplog.set_level(logging.INFO, logger=progress.log.name)
    return clock


def test_a_log_gets_a_line_now_and_then_with_rate_and_time_left(clock, caplog, capsys):
    with Progress("Training", 3_000, "steps") as bar:
        for _ in range(4):
            clock.now += 10
            bar.advance(100, note="loss 1.5")
    assert caplog.messages == [
        "Training: 300/3,000 steps, 10.0/s, 0:04:30 left, loss 1.5",
        "Training: 400/3,000 steps, 10.0/s, took 0:00:40, loss 1.5",
    ]
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("total", "amount", "status"),
    [
        (200, 50, "150/200 rows, 2.0/s, 0:00:25 left"),
        (120, 50, "150/120 rows, 2.0/s, 0:00:00 left"),
        (None, 50, "150 rows, 2.0/s"),
        (200, 5, "105/200 rows, 5.0 s each, 0:07:55 left"),
        (200, 0, "100/200 rows"),
    ],
)
def test_the_rate_counts_only_work_since_resuming(total, amount, status, clock, caplog):
    bar = Progress("Reading", total, "rows", done=100)
    clock.now += 25
    bar.advance(amount)
    assert caplog.messages == [f"Reading: {status}"]


def test_a_slow_start_can_be_left_out_of_the_rate_but_not_of_the_time_taken(clock, caplog):
    with Progress("Training", 21, "steps") as bar:
        clock.now += 15
        bar.restart_rate(after=1)
        clock.now += 2
        bar.advance(20)
    assert caplog.messages == ["Training: 21/21 steps, 10.0/s, took 0:00:17"]


def test_the_step_that_traces_gives_no_estimate(clock, caplog):
    with ShowProgress("Training", 4, lambda: 0) as shown:
        shown.on_train_begin()
        for step, seconds in enumerate([30, 21]):
            clock.now += seconds
            shown.on_train_batch_end(step, {"loss": 1.0})
        assert caplog.messages == [
            "Training: 1/4 steps, loss 1.000",
            "Training: 2/4 steps, 21.0 s each, 0:00:42 left, loss 1.000",
        ]


def test_failed_work_is_not_reported_as_finished(caplog):
    with pytest.raises(KeyError), Progress("Reading", 5, "rows"):
        raise KeyError
    assert caplog.messages == []


@pytest.mark.parametrize("level", [logging.INFO, logging.WARNING])
def test_a_terminal_gets_a_bar_on_stderr_unless_quiet(level, monkeypatch, caplog, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    caplog.set_level(level, logger=progress.log.name)
    with Progress("[/data]", 5, "rows") as bar:
        bar.advance(2)
        print("result")
    out, err = capsys.readouterr()
    assert out == "result\n"
    shown = Text.from_ansi(err.replace("\r", "\n")).plain
    assert ("[/data]" in shown and "2/5 rows" in shown) if level == logging.INFO else err == ""
