"""Which models and versions to serve, as a ModelServerConfig says."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tensorflow_serving.config.model_server_config_pb2 import TENSORFLOW, ModelServerConfig

from xlnet_ernie.errors import FileError, UserError
from xlnet_ernie.server.config_files import parse_file
from xlnet_ernie.server.folders import local_path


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
    message = parse_file(path, ModelServerConfig())
    try:
        return read_config(message)
    except UserError as error:
        raise FileError(path, str(error)) from None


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
            models[given.name] = _model(given)
        except UserError as error:
            raise UserError(f"model {given.name!r}: {error}") from None
    return list(models.values())


def _model(given: Any) -> ModelConfig:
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
