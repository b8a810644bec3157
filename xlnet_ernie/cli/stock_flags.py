"""The flags of tensorflow_model_server, which `serve` accepts in their stock spelling."""

import logging
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from xlnet_ernie.errors import UserError, suggest

log = logging.getLogger(__name__)


class Flag(NamedTuple):
    kind: type
    about: str
    default: Any = None


# These work as they do in the stock server.
FLAGS = {
    "model_name": Flag(str, "As --name. With --model_base_path it defaults to `default`."),
    "model_base_path": Flag(str, "As DIR."),
    "rest_api_port": Flag(int, "As --rest-port, but 0 means no REST."),
    "model_config_file": Flag(str, "Models, version policies and labels. In place of DIR."),
    "model_config_file_poll_wait_seconds": Flag(float, "How often to read it again. 0: never.", 0),
    "file_system_poll_wait_seconds": Flag(float, "How often to look for new versions. 0: never.", 1),
    "allow_version_labels_for_unavailable_models": Flag(
        bool, "A new label may name a version to come.", False
    ),
    "enable_batching": Flag(bool, "Merge requests for every model, or for none. Unset: for our exports."),
    "batching_parameters_file": Flag(str, "Sets the rows in a batch, and --workers."),
    "monitoring_config_file": Flag(str, "Moves the Prometheus metrics, or turns them off."),
    "ssl_config_file": Flag(str, "TLS, on the REST port too."),
    "enable_model_warmup": Flag(bool, "Replay a version's warm-up file before it takes traffic.", True),
    "num_request_iterations_for_warmup": Flag(int, "How many times.", 1),
    "tensorflow_intra_op_parallelism": Flag(int, "Threads within an op. 0: automatic.", 0),
    "tensorflow_inter_op_parallelism": Flag(int, "Ops at the same time. 0: automatic.", 0),
    "tensorflow_session_parallelism": Flag(int, "Both of these.", 0),
    "rest_api_timeout_in_ms": Flag(int, "For a REST predict request. 0: none.", 30_000),
    "rest_api_enable_cors_support": Flag(bool, "Let any web page call the REST API.", False),
    "enable_serialization_as_tensor_content": Flag(bool, "gRPC replies use tensor_content.", False),
    "grpc_channel_arguments": Flag(str, "KEY=VALUE,... for the gRPC server.", ""),
    "grpc_socket_path": Flag(str, "Also serve gRPC on this UNIX socket; with --port=0, only there."),
}

# Accepted with a warning. A switch needs no value.
_SWITCHES_WITHOUT_EFFECT = {
    *("enable_per_model_batching_parameters", "enable_grpc_healthcheck_service", "enable_profiler"),
    *("enable_signature_method_name_check", "remove_unused_fields_from_bundle_metagraph"),
    *("xla_cpu_compilation_enabled", "xla_gpu_compilation_enabled", "flush_filesystem_caches"),
    *("prefer_tflite_model", "skip_initialize_tpu"),
}
WITHOUT_EFFECT = _SWITCHES_WITHOUT_EFFECT | {
    *("grpc_max_threads", "rest_api_num_threads", "num_load_threads", "num_unload_threads"),
    *("max_num_load_retries", "load_retry_interval_micros", "per_process_gpu_memory_fraction"),
    *("platform_config_file", "tensorflow_session_config_file", "thread_pool_factory_config_file"),
    *("mixed_precision", "num_tflite_pools", "num_tflite_interpreters_per_pool"),
}
# With any other value than this one, going on would be unsafe or would serve something else.
REFUSED = {
    "use_alts_credentials": Flag(bool, "the port would be left open. Use --tls-cert and --tls-key", False),
    "saved_model_tags": Flag(str, "only the graph tagged `serve` can be loaded", "serve"),
}
_KINDS = {name: bool if name in _SWITCHES_WITHOUT_EFFECT else str for name in sorted(WITHOUT_EFFECT)} | {
    name: flag.kind for name, flag in (FLAGS | REFUSED).items()
}
_SAME_AS = {"--name": "model_name", "--rest-port": "rest_api_port"}
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


def split_arguments(
    arguments: Sequence[str], switches: Collection[str], with_value: Collection[str]
) -> tuple[dict[str, Any], list[str]]:
    """The value of every flag in FLAGS, and the arguments that are left for the command's own options.

    The last of a repeated flag counts, in either spelling, so a container's arguments beat its entrypoint's.
    """
    given: dict[str, Any] = {}
    others: list[str] = []
    rest = list(arguments)
    while rest and rest[0] != "--":
        argument = rest.pop(0)
        option, equals, value = argument.partition("=")
        if option.startswith("--") and (name := option[2:]) in _KINDS:
            given[name] = _read(name, value if equals else _next_value(name, rest))
            continue
        if option.startswith("--") and option not in (known := [*switches, *with_value]):
            raise UserError(f"no such option: {option}. {_suggestion(option, known)}")
        given.pop(_SAME_AS.get(option, ""), None)
        others.append(argument)
        if option in with_value and not equals and rest:
            others.append(rest.pop(0))
    given = {name: value for name, value in given.items() if value != ""}  # Stock reads empty as unset.
    for name, value in given.items():
        if name in REFUSED and value != REFUSED[name].default:
            raise UserError(f"--{name} is not supported with this value: {REFUSED[name].about}.")
        if name in WITHOUT_EFFECT:
            log.warning("--%s has no effect. See docs/serving.md.", name)
    return {name: given.get(name, flag.default) for name, flag in FLAGS.items()}, others + rest


def help_rows() -> list[tuple[str, str]]:
    values = {bool: "[=BOOL]", int: "=N", float: "=N", str: "=TEXT"}
    return [
        (
            f"--{name}{values[flag.kind]}",
            flag.about + (f"  [default: {str(flag.default).lower()}]" if flag.default else ""),
        )
        for name, flag in FLAGS.items()
    ]


def _next_value(name: str, rest: list[str]) -> str:
    if _KINDS[name] is bool:
        return rest.pop(0) if rest and rest[0].lower() in ("true", "false") else "true"
    if not rest or rest[0].startswith("--"):
        raise UserError(f"--{name} needs a value, as in --{name}=VALUE")
    return rest.pop(0)


def _read(name: str, text: str) -> Any:
    kind = _KINDS[name]
    try:
        value = _BOOLEANS[text.lower()] if kind is bool else kind(text)
    except (KeyError, ValueError):
        wanted = {bool: "true or false", int: "a whole number", float: "a number"}[kind]
        raise UserError(f"--{name} must be {wanted}, not {text!r}") from None
    if name in FLAGS and kind in (int, float) and not 0 <= value < 2**31:
        raise UserError(f"--{name} must be between 0 and {2**31 - 1:,}, not {text}")
    return value


def _suggestion(option: str, own: Sequence[str]) -> str:
    advice = suggest(option, [*own, *(f"--{name}" for name in _KINDS)])
    return advice if advice.startswith("Did you mean") else "`xlnet-ernie serve --help` lists them."
