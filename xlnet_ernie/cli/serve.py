"""The `serve` command."""

import gc
import logging
import os
import signal
import sys
from importlib import import_module
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from xlnet_ernie import __version__
from xlnet_ernie.cli import stock_flags

if TYPE_CHECKING:
    from xlnet_ernie.server import Server

log = logging.getLogger(__name__)
LIMITS = "Limits"
# A short call changes threads dozens of times, and waits this long each time while a large one is decoded.
SWITCH_SECONDS = 0.0005


class Command(TyperCommand):
    """Also reads the stock server's flags, whose booleans may or may not have a value."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options = [each for each in self.get_params(ctx) if each.param_type_name == "option"]
        switches = [name for each in options if getattr(each, "is_flag", False) for name in each.opts]
        with_value = [name for each in options for name in each.opts if name not in switches]
        ctx.meta["stock_flags"], others = stock_flags.split_arguments(args, switches, with_value)
        return super().parse_args(ctx, others)

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        with formatter.section("TensorFlow Serving's flags (most others are accepted, with a warning)"):
            formatter.write_dl(stock_flags.help_rows())


def serve(
    context: typer.Context,
    folder: Annotated[
        str | None, typer.Argument(metavar="DIR", help="A folder of versions, as `export` writes.")
    ] = None,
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
    tls_cert: Annotated[
        Path | None, typer.Option(metavar="PEM", help="Serve both ports over TLS, with this certificate.")
    ] = None,
    tls_key: Annotated[Path | None, typer.Option(metavar="PEM", help="Its private key.")] = None,
    tls_client_ca: Annotated[
        Path | None, typer.Option(metavar="PEM", help="Admit only callers certified by this authority.")
    ] = None,
    health_port: Annotated[
        int | None, typer.Option(help="Serve only /health/live and /health/ready here, never over TLS.")
    ] = None,
    allow_reload: Annotated[
        bool, typer.Option("--allow-reload", help="Let any caller replace the list of models over gRPC.")
    ] = False,
    drain_seconds: Annotated[
        float, typer.Option(min=0, help="How long accepted requests may take after SIGTERM.")
    ] = 25.0,
    plain: Annotated[
        bool, typer.Option("--plain", help="Run the plain graph as the stock server does, not a faster form.")
    ] = False,
    version: Annotated[bool, typer.Option("--version", hidden=True)] = False,
) -> None:
    """Serve exported models over TensorFlow Serving's gRPC and REST APIs."""
    if version:
        print(__version__)
        return
    from xlnet_ernie.cli import serve_settings as settings
    from xlnet_ernie.server import Limits, Server

    flags = context.meta["stock_flags"]
    if flags["rest_api_port"] is not None:
        rest_port = flags["rest_api_port"] or None
    limits = Limits(
        request_bytes=max_request_mib * 2**20,
        rows=max_rows,
        text_characters=max_characters,
        waiting=max_waiting,
        workers=workers,
    )
    batching, limits = settings.batching(flags, limits)
    models = settings.models(flags, folder, name)
    server = Server(
        **models,
        host=host,
        port=port,
        rest_port=rest_port,
        limits=limits,
        batching=batching,
        tls=settings.tls(flags, tls_cert, tls_key, tls_client_ca),
        poll_seconds=flags["file_system_poll_wait_seconds"],
        options=settings.options(
            flags,
            allow_reload=allow_reload,
            health_port=health_port,
            drain_seconds=drain_seconds,
            faster_forms=not plain,
        ),
    )
    if flags["ssl_config_file"] and rest_port is not None:
        log.warning("REST needs https here. The stock server applies --ssl_config_file to gRPC only.")
    if context.find_root().params.get("verbose"):
        log.warning("With --verbose, TensorFlow's own log can quote an input that makes an op fail.")
    else:  # Whatever the environment says: deployments often set a lower level out of habit.
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    log.info("Loading %s", models.get("folder") or models["config_file"])
    _run(server)


def _run(server: "Server") -> None:
    signals: SimpleQueue[int] = SimpleQueue()  # Unlike an Event, safe to use from a signal handler.

    def on_signal(number: int, _: object) -> None:
        # While loading there is nothing to drain, and a second Ctrl-C means "now".
        if not server.accepting and (number == signal.SIGINT or not draining):
            os._exit(130 if draining else 0)
        signals.put(number)

    draining = False
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)
    # Freeing a version takes a collection, which halts every request. This leaves the libraries out of it.
    import_module("xlnet_ernie.server.grpc_api")
    gc.collect()
    gc.freeze()
    sys.setswitchinterval(SWITCH_SECONDS)
    with server:
        signals.get()
        draining = True
        log.info("Stopping once the accepted requests are answered")
    if server.left_running:
        os._exit(0)  # TensorFlow cannot be interrupted, and Python would wait for it.
