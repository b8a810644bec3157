"""From `serve`'s options and the stock flags to a server's settings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from xlnet_ernie.client.protocol import DEFAULT_MODEL
from xlnet_ernie.errors import UserError
from xlnet_ernie.server import Batching, Limits, Options, Tls
from xlnet_ernie.server.config_files import read_batching, read_metrics_path, read_ssl
from xlnet_ernie.server.folders import local_path
from xlnet_ernie.server.options import METRICS_PATH

Flags = Mapping[str, Any]


def models(flags: Flags, folder: str | None, name: str | None) -> dict[str, Any]:
    """The Server's arguments that say what to serve."""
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


def batching(flags: Flags, limits: Limits) -> tuple[Batching, Limits]:
    chosen = Batching(enabled=flags["enable_batching"])
    if not flags["batching_parameters_file"]:
        return chosen, limits
    if chosen.enabled is False:
        raise UserError("--batching_parameters_file cannot go with --enable_batching=false")
    return read_batching(local_path(flags["batching_parameters_file"]), chosen, limits)


def tls(flags: Flags, cert: Path | None, key: Path | None, client_ca: Path | None) -> Tls | None:
    if not (cert or key or client_ca):
        return read_ssl(local_path(flags["ssl_config_file"])) if flags["ssl_config_file"] else None
    if flags["ssl_config_file"]:
        raise UserError("give --ssl_config_file or the --tls options, not both")
    if not (cert and key):
        raise UserError("TLS needs both --tls-cert and --tls-key")
    return Tls.from_files(cert, key, client_ca)


def options(flags: Flags, **own: Any) -> Options:
    """`own` are the settings that have no stock flag."""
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
        metrics_path=read_metrics_path(local_path(monitoring)) if monitoring else METRICS_PATH,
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
