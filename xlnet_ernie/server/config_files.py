"""The stock server's model, batching, monitoring and SSL files, which are text protobufs."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, message_factory, text_format
from tensorflow_serving.config.model_server_config_pb2 import TENSORFLOW, ModelServerConfig

from xlnet_ernie.client.tls import File
from xlnet_ernie.errors import FileError, UserError
from xlnet_ernie.server.certificates import Tls
from xlnet_ernie.server.folders import local_path, update
from xlnet_ernie.server.settings import METRICS_PATH, Batching, Limits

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


@dataclass(frozen=True)
class ModelConfig:
    """Serve the `latest` highest versions, or all if that is None, out of the `specific` ones if given."""

    name: str
    folder: Path
    latest: int | None = 1
    specific: frozenset[int] | None = None
    labels: Mapping[str, int] = field(default_factory=dict)
    asks_for_request_logs: bool = False

    def allows(self, version: int) -> bool:
        return self.specific is None or version in self.specific


def read_config_file(path: Path) -> list[ModelConfig]:
    with _reading(path, ModelServerConfig()) as message:
        return read_config(message)


def read_config(message: Any) -> list[ModelConfig]:
    if message.WhichOneof("config") != "model_config_list":
        raise UserError("the config must hold a model_config_list")
    models: dict[str, ModelConfig] = {}
    for number, given in enumerate(message.model_config_list.config, 1):
        if not given.name:
            raise UserError(f"model {number} has no name")
        if given.name in models:
            raise UserError(f"model {given.name!r} is listed twice")
        try:
            models[given.name] = _read_model(given)
        except UserError as error:
            raise UserError(f"model {given.name!r}: {error}") from None
    return list(models.values())


def _read_model(given: Any) -> ModelConfig:
    platform = given.model_platform or ("tensorflow" if given.model_type == TENSORFLOW else "")
    if platform != "tensorflow":
        raise UserError(f'model_platform must be "tensorflow", not "{platform}"')
    folder = local_path(given.base_path)
    if not folder.is_absolute():
        raise UserError(f"base_path must be an absolute path, not {given.base_path!r}")
    policy = given.model_version_policy
    latest = None if policy.HasField("all") else policy.latest.num_versions or 1
    specific = None
    if policy.HasField("specific"):
        latest, specific = None, frozenset(policy.specific.versions)
        if not specific:
            raise UserError("the policy `specific` names no version")
    labels = dict(given.version_labels)
    return ModelConfig(given.name, folder, latest, specific, labels, given.HasField("logging_config"))


@contextmanager
def _reading(source: File, message: Any, *, secret: bool = False) -> Iterator[Any]:
    """Fills `message` from a file, which is blamed for any UserError in the block.

    The parser's complaints quote the file, so a secret one gets none.
    """
    path = local_path(source)
    try:
        update(path)
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise UserError(f"is over {MAX_FILE_BYTES:,} bytes, too large for a config file")
        yield text_format.Parse(content.decode("utf-8-sig"), message)
    except UserError as error:
        raise FileError(path, str(error)) from None
    except OSError as error:
        raise FileError(path, f"cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise FileError(path, "is not UTF-8 text") from None
    except text_format.ParseError as error:
        why = "" if secret else f": {str(error).partition(' : ')[2][:300] or error}"
        problem = f"is not a {message.DESCRIPTOR.name} in protobuf text form{why}"
        raise FileError(path, problem, error.GetLine()) from None


def read_batching(file: File, batching: Batching, limits: Limits) -> tuple[Batching, Limits]:
    """The same settings, with the file's batch size and number of threads."""
    with _reading(file, _message("BatchingParameters")) as given:
        is_split = given.enable_large_batch_splitting.value and given.HasField("max_execution_batch_size")
        size = "max_execution_batch_size" if is_split else "max_batch_size"
        if given.HasField(size):
            batching = replace(batching, max_rows=getattr(given, size).value)
        if given.HasField("num_batch_threads"):
            limits = replace(limits, workers=given.num_batch_threads.value)
    return batching, limits


def read_metrics_path(file: File) -> str | None:
    """None if the file does not enable them."""
    with _reading(file, _message("MonitoringConfig")) as given:
        prometheus = given.prometheus_config
    return (prometheus.path or METRICS_PATH) if prometheus.enable else None


def read_ssl(file: File) -> Tls:
    with _reading(file, _message("SSLConfig"), secret=True) as given:
        for name in ("server_key", "server_cert", *["custom_ca"] * given.client_verify):
            if b"-----BEGIN " not in getattr(given, name):
                raise UserError(f"{name} must hold PEM text itself, with \\n for each line break")
        authority, path = given.custom_ca if given.client_verify else None, local_path(file).absolute()
        return Tls(given.server_cert, given.server_key, authority, (path,), partial(read_ssl, path))


def _message(wanted: str) -> Any:
    """An empty one of _MESSAGES."""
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
    return message_factory.GetMessages([file])[wanted]()
