"""The stock server's batching, monitoring and SSL files, which are text protobufs."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from xlnet_ernie.errors import FileError, UserError
from xlnet_ernie.server.batching import Batching
from xlnet_ernie.server.limits import Limits
from xlnet_ernie.server.options import METRICS_PATH
from xlnet_ernie.server.tls import Tls

# tensorflow-serving-api lacks these messages. The text form needs only their fields' names and types.
_MESSAGES = {
    "Int64Value": {"value": "int64"},
    "BoolValue": {"value": "bool"},
    "StringValue": {"value": "string"},
    "BatchingParameters": {
        "max_batch_size": "Int64Value",
        "batch_timeout_micros": "Int64Value",
        "max_enqueued_batches": "Int64Value",
        "num_batch_threads": "Int64Value",
        "thread_pool_name": "StringValue",
        "enable_large_batch_splitting": "BoolValue",
        "max_execution_batch_size": "Int64Value",
        "allowed_batch_sizes": "repeated int64",
        "pad_variable_length_inputs": "bool",
    },
    "PrometheusConfig": {"enable": "bool", "path": "string"},
    "MonitoringConfig": {"prometheus_config": "PrometheusConfig"},
    "SSLConfig": {
        "server_key": "bytes",
        "server_cert": "bytes",
        "custom_ca": "bytes",
        "client_verify": "bool",
    },
}
MAX_FILE_BYTES = 16 * 2**20


def parse_file(path: Path, message: Any, *, secret: bool = False) -> Any:
    """Fill `message` from a file. The parser's complaints quote the file, so a secret one gets none."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise FileError(path, f"is over {MAX_FILE_BYTES:,} bytes, too large for a config file")
        return text_format.Parse(content.decode("utf-8-sig"), message)
    except OSError as error:
        raise FileError(path, f"cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise FileError(path, "is not UTF-8 text") from None
    except text_format.ParseError as error:
        why = "" if secret else f": {str(error).partition(' : ')[2][:300] or error}"
        problem = f"is not a {message.DESCRIPTOR.name} in protobuf text form{why}"
        raise FileError(path, problem, error.GetLine()) from None


def read_batching(path: Path, batching: Batching, limits: Limits) -> tuple[Batching, Limits]:
    """The same settings, with the file's batch size and number of threads."""
    given = parse_file(path, _message("BatchingParameters"))
    is_split = given.enable_large_batch_splitting.value and given.HasField("max_execution_batch_size")
    size = "max_execution_batch_size" if is_split else "max_batch_size"
    try:
        if given.HasField(size):
            batching = replace(batching, max_rows=getattr(given, size).value)
        if given.HasField("num_batch_threads"):
            limits = replace(limits, workers=given.num_batch_threads.value)
    except UserError as error:
        raise FileError(path, str(error)) from None
    return batching, limits


def read_metrics_path(path: Path) -> str | None:
    """None if the file does not enable them."""
    prometheus = parse_file(path, _message("MonitoringConfig")).prometheus_config
    return (prometheus.path or METRICS_PATH) if prometheus.enable else None


def read_ssl(path: Path) -> Tls:
    given = parse_file(path, _message("SSLConfig"), secret=True)
    for name in ("server_key", "server_cert", *["custom_ca"] * given.client_verify):
        if b"-----BEGIN " not in getattr(given, name):
            raise FileError(path, f"{name} must hold PEM text itself, with \\n for each line break")
    try:
        return Tls(given.server_cert, given.server_key, given.custom_ca if given.client_verify else None)
    except UserError as error:
        raise FileError(path, str(error)) from None


def _message(name: str) -> Any:
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(name))()


@cache
def _pool() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="configs.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, (field_name, declared) in enumerate(fields.items(), 1):
            repeated, _, kind = declared.rpartition(" ")
            field = message.field.add(name=field_name, number=number)
            field.label = field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL
            if kind in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool
