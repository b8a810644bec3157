"""The `serve` command."""

import gc
import logging
import os
import signal
import sys
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING, Annotated, Any

import typer

from xlnet_ernie import __version__, storage
from xlnet_ernie.cli import help, stock_flags
from xlnet_ernie.errors import UserError

if TYPE_CHECKING:
    from xlnet_ernie.server import Batching, Limits, Options, Server, Tls

log = logging.getLogger(__name__)
Flags = Mapping[str, Any]  # the stock flags' values, by name
# A short call changes threads dozens of times, and waits this long each time while a large one is decoded.
SWITCH_SECONDS = 0.0005


class Command(help.Command):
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
    max_request_mib: Annotated[int, typer.Option(min=1, max=2047, help="MiB in a request.")] = 128,
    max_rows: Annotated[int, typer.Option(min=1, help="Rows in a request.")] = 1024,
    max_characters: Annotated[int, typer.Option(min=1, help="Characters in a text.")] = 100_000,
    max_waiting: Annotated[int, typer.Option(min=1, help="Requests that may wait for a worker.")] = 256,
    workers: Annotated[int, typer.Option(min=1, help="Requests computed at the same time.")] = 2,
    tls_cert: Annotated[
        Path | None, typer.Option(metavar="PEM", help="Serve both ports over TLS, with this certificate.")
    ] = None,
    tls_key: Annotated[Path | None, typer.Option(metavar="PEM", help="Its private key.")] = None,
    tls_client_ca: Annotated[
        Path | None, typer.Option(metavar="PEM", help="Admit only callers certified by this authority.")
    ] = None,
    api_key_file: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Admit only callers with this key.",
            show_default="$XLNET_ERNIE_API_KEY, or none",
        ),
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
        bool, typer.Option("--plain", help="Run the plain graph as the stock server does, not LiteRT.")
    ] = False,
    version: Annotated[bool, typer.Option("--version", hidden=True)] = False,
) -> None:
    """Serve exported models over TensorFlow Serving's gRPC and REST APIs, and OpenAI's and Cohere's."""
    if version:
        print(__version__)
        return
    from xlnet_ernie.client.api_key import read_api_key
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
    batching, limits = _batching(flags, limits)
    models = _models(flags, folder, name)
    server = Server(
        **models,
        host=host,
        port=port,
        rest_port=rest_port,
        limits=limits,
        batching=batching,
        tls=_tls(flags, tls_cert, tls_key, tls_client_ca),
        poll_seconds=flags["file_system_poll_wait_seconds"],
        options=_options(
            flags,
            allow_reload=allow_reload,
            health_port=health_port,
            drain_seconds=drain_seconds,
            litert=not plain,
            api_key=read_api_key(api_key_file),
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
            storage.clean_up()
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
        storage.clean_up()
        os._exit(0)  # TensorFlow cannot be interrupted, and Python would wait for it.


def _models(flags: Flags, folder: str | None, name: str | None) -> dict[str, Any]:
    """The Server's arguments that say what to serve."""
    from xlnet_ernie.client.protocol import DEFAULT_MODEL

    if flags["model_config_file"]:
        if folder:
            raise UserError(f"give DIR ({folder}) or --model_config_file, not both")
        return {"config_file": flags["model_config_file"]}
    name = flags["model_name"] or name
    if folder and flags["model_base_path"]:
        raise UserError(f"give DIR ({folder}) or --model_base_path, not both")
    if folder:
        return {"folder": folder, "name": name}
    if flags["model_base_path"]:
        return {"folder": flags["model_base_path"], "name": name or DEFAULT_MODEL}
    raise UserError("nothing to serve. Give DIR, --model_base_path or --model_config_file.")


def _batching(flags: Flags, limits: "Limits") -> tuple["Batching", "Limits"]:
    from xlnet_ernie.server import Batching, config_files

    chosen = Batching(enabled=flags["enable_batching"])
    if not flags["batching_parameters_file"]:
        return chosen, limits
    if chosen.enabled is False:
        raise UserError("--batching_parameters_file cannot go with --enable_batching=false")
    return config_files.read_batching(flags["batching_parameters_file"], chosen, limits)


def _tls(flags: Flags, cert: Path | None, key: Path | None, client_ca: Path | None) -> "Tls | None":
    from xlnet_ernie.server import Tls, config_files

    if not (cert or key or client_ca):
        return config_files.read_ssl(flags["ssl_config_file"]) if flags["ssl_config_file"] else None
    if flags["ssl_config_file"]:
        raise UserError("give --ssl_config_file or the --tls options, not both")
    if not (cert and key):
        raise UserError("TLS needs both --tls-cert and --tls-key")
    return Tls.from_files(cert, key, client_ca)


def _options(flags: Flags, **own: Any) -> "Options":
    """`own` are the settings that have no stock flag."""
    from xlnet_ernie.server import Options, config_files

    monitoring, both = flags["monitoring_config_file"], flags["tensorflow_session_parallelism"]
    repeats = max(flags["num_request_iterations_for_warmup"], 1)
    return Options(
        config_poll_seconds=flags["model_config_file_poll_wait_seconds"],
        allow_unavailable_labels=flags["allow_version_labels_for_unavailable_models"],
        warmup_repeats=repeats if flags["enable_model_warmup"] else 0,
        intra_op_threads=flags["tensorflow_intra_op_parallelism"] or both,
        inter_op_threads=flags["tensorflow_inter_op_parallelism"] or both,
        tensor_content=flags["enable_serialization_as_tensor_content"],
        grpc_arguments=_grpc_arguments(flags["grpc_channel_arguments"]),
        grpc_socket=flags["grpc_socket_path"],
        rest_timeout_seconds=flags["rest_api_timeout_in_ms"] / 1000,
        cors=flags["rest_api_enable_cors_support"],
        metrics_path=config_files.read_metrics_path(monitoring) if monitoring else Options.metrics_path,
        **own,
    )


def _grpc_arguments(text: str) -> dict[str, int | str]:
    arguments: dict[str, int | str] = {}
    for pair in filter(None, text.split(",")):
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not (key and equals):
            raise UserError(f"--grpc_channel_arguments takes KEY=VALUE,KEY=VALUE, not {pair!r}")
        is_number = value.removeprefix("-").isdecimal() and abs(int(value)) < 2**31
        arguments[key] = int(value) if is_number else value
    return arguments
