"""The `serve` command."""

import logging
import os
import signal
from pathlib import Path
from queue import SimpleQueue
from typing import Annotated

import typer

log = logging.getLogger(__name__)
LIMITS = "Limits"


def serve(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder of versions, as `export` writes.")],
    name: Annotated[str | None, typer.Option(help="The model's name.", show_default="the folder's")] = None,
    host: Annotated[str, typer.Option(help="Where to listen. 0.0.0.0 lets other machines in.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(help="The gRPC port. 0 picks a free one.")] = 8500,
    rest_port: Annotated[int | None, typer.Option(help="Also serve REST here. 0 picks a free port.")] = None,
    max_request_mib: Annotated[
        int, typer.Option(min=1, max=2047, help="MiB in a request.", rich_help_panel=LIMITS)
    ] = 128,
    max_rows: Annotated[int, typer.Option(min=1, help="Rows in a request.", rich_help_panel=LIMITS)] = 1024,
    max_characters: Annotated[
        int, typer.Option(min=1, help="Characters in a text.", rich_help_panel=LIMITS)
    ] = 100_000,
    max_waiting: Annotated[
        int, typer.Option(min=1, help="Requests that may wait for a worker.", rich_help_panel=LIMITS)
    ] = 256,
    workers: Annotated[
        int, typer.Option(min=1, help="Requests computed at the same time.", rich_help_panel=LIMITS)
    ] = 2,
) -> None:
    """Serve an exported model over TensorFlow Serving's gRPC and REST APIs."""
    from xlnet_ernie.server import Limits, Server

    limits = Limits(max_request_mib * 2**20, max_rows, max_characters, max_waiting, workers)
    server = Server(folder, name, host, port, rest_port=rest_port, limits=limits)
    signals: SimpleQueue[int] = SimpleQueue()  # Unlike an Event, safe to use from a signal handler.

    def on_signal(number: int, _: object) -> None:
        # While loading there is nothing to drain, and a second Ctrl-C means "now".
        if not server.accepting and (number == signal.SIGINT or not draining):
            os._exit(130 if draining else 0)
        signals.put(number)

    draining = False
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)
    log.info("Loading %s", folder)
    with server:
        signals.get()
        draining = True
        log.info("Stopping once the accepted requests are answered")
