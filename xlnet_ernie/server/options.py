"""The server's less common settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from xlnet_ernie.errors import UserError

METRICS_PATH = "/monitoring/prometheus/metrics"
LAST_REPLY_SECONDS = 2.0  # on stopping, for replies that are already on their way
_LARGEST = 1e9


@dataclass(frozen=True, kw_only=True)
class Options:
    """A field for each flag of `serve` that is not an argument of `Server`."""

    config_poll_seconds: float = 0.0  # 0 reads the model config file once
    allow_reload: bool = False
    allow_unavailable_labels: bool = False
    warmup_repeats: int = 1
    faster_forms: bool = True  # False runs the plain graph, as the stock server does
    intra_op_threads: int = 0  # 0 leaves the number to TensorFlow
    inter_op_threads: int = 0
    tensor_content: bool = False
    grpc_arguments: Mapping[str, int | str] = field(default_factory=dict)
    grpc_socket: str | None = None
    rest_timeout_seconds: float = 30.0  # 0 for none
    cors: bool = False
    metrics_path: str | None = METRICS_PATH
    health_port: int | None = None
    drain_seconds: float = 25.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, int | float):
                check_amount(name, value)
        if self.metrics_path is not None and not self.metrics_path.startswith("/"):
            raise UserError(f"the path of the metrics must start with a slash, not {self.metrics_path!r}")


def check_amount(name: str, value: float) -> None:
    if not 0 <= value <= _LARGEST:
        raise UserError(f"{name} must be between 0 and {_LARGEST:,.0f}, not {value}")
