"""What the gRPC and REST APIs share: finding a model, describing it and running it."""

import hmac
import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from hashlib import sha256
from typing import Any

from grpc import StatusCode
from tensorflow_serving.apis.get_model_status_pb2 import GetModelStatusResponse

from xlnet_ernie import storage
from xlnet_ernie.errors import UserError, shown
from xlnet_ernie.server.batching import Arrays
from xlnet_ernie.server.config_files import ModelConfig, read_config
from xlnet_ernie.server.manager import ModelManager
from xlnet_ernie.server.memory import MemoryBudget
from xlnet_ernie.server.metrics import Metrics
from xlnet_ernie.server.model import Model
from xlnet_ernie.server.scheduler import BatchScheduler, PredictFuture
from xlnet_ernie.server.settings import Batching, Limits, Options
from xlnet_ernie.server.status import RequestError, as_request_error, invalid
from xlnet_ernie.server.versions import Loader, Versions

log = logging.getLogger(__name__)


class ServerCore:
    """Each `spec` below is a ModelSpec message."""

    def __init__(
        self, configs: Sequence[ModelConfig], limits: Limits, batching: Batching, options: Options
    ) -> None:
        """Loads the models, or raises a RequestError."""
        self.limits, self.options = limits, options
        self.metrics = metrics = Metrics()
        self.manager = manager = ModelManager(Loader(options, metrics), options.allow_unavailable_labels)
        manager.apply(configs)
        self.stopping = False
        self.memory = MemoryBudget(limits)
        self.scheduler = BatchScheduler(limits, batching, metrics.batch)
        metrics.depth.set_function(lambda: self.scheduler.depth)
        metrics.served = lambda: [(name, n) for name, each in manager.models.items() for n in each.loaded]

    @property
    def ready(self) -> bool:
        """Every configured model has a version, and no stop has begun."""
        return self.manager.ready and not self.stopping

    @property
    def only_name(self) -> str:
        """Empty unless exactly one model is served."""
        names = list(self.manager.models)
        return names[0] if len(names) == 1 else ""

    def admits(self, authorization: str, entrypoint: str) -> bool:
        """Whether a caller with this header may come in. A refusal is counted."""
        if (key := self.options.api_key) is None:
            return True
        scheme, _, given = authorization.partition(" ")
        # Digests are of one length, so the time that this takes doesn't tell the key's.
        digests = (sha256(text.encode("utf-8", "surrogatepass")).digest() for text in (given.strip(), key))
        if hmac.compare_digest(*digests) and scheme.lower() == "bearer":
            return True
        self.metrics.request("", entrypoint, StatusCode.UNAUTHENTICATED, 0)
        return False

    def model(self, spec: Any) -> Model:
        versions = _versions(spec, self.manager.models)
        number = spec.version.value if spec.HasField("version") else None
        if spec.HasField("version_label"):
            if spec.version_label not in versions.config.labels:
                raise invalid(f"Unrecognized servable version label: {spec.version_label}")
            number = versions.config.labels[spec.version_label]
        model = versions.current if number is None else versions.loaded.get(number)
        if model is None:
            raise _not_found(spec.name, number)
        return model

    @contextmanager
    def counted(self, spec: Any, entrypoint: str) -> Iterator[None]:
        """Record a predict request's outcome. Names that are not served share the empty one."""
        started, code = time.monotonic(), StatusCode.CANCELLED
        try:
            yield
            code = StatusCode.OK
        except Exception as error:
            failure = as_request_error(error)
            code = failure.code
            if failure is error:
                raise
            raise failure from None
        finally:
            name = spec.name if spec.name in self.manager.models else ""
            self.metrics.request(name, entrypoint, code, time.monotonic() - started)

    def predict(
        self,
        model: Model,
        signature: str,
        inputs: Arrays,
        outputs: Sequence[str] = (),
        timeout: float | None = None,
        may_block: bool = False,
    ) -> PredictFuture:
        """Check a call and queue it. With `may_block` it may run here. Cancelling the future withdraws it."""
        model.check(signature, inputs, outputs)
        for name, array in inputs.items():
            self.limits.check(name, array)
            if model.is_ours and array.ndim == 2 and array.dtype.kind == "O":
                self.limits.check_lists(name, array)
        return self.scheduler.submit(model, signature, inputs, outputs, timeout, may_block)

    def status(self, spec: Any) -> Any:
        """Every version seen, highest first, or the one asked for. Stock ignores labels here too."""
        reply = GetModelStatusResponse()
        wanted = spec.version.value if spec.HasField("version") else None
        versions = _versions(spec, self.manager.removed | self.manager.models)
        for number, status in sorted(versions.statuses.items(), reverse=True):
            if wanted in (None, number):
                error = {"error_code": status.code.value[0], "error_message": status.message}
                reply.model_version_status.add(version=number, state=status.state, status=error)
        if not reply.model_version_status:
            raise _not_found(spec.name, wanted)
        return reply

    def reload(self, config: Any) -> None:
        """Replace the list of models with that of a ModelServerConfig."""
        if not self.options.allow_reload:
            raise RequestError(
                StatusCode.UNIMPLEMENTED, "reloading is off. `serve --allow-reload` turns it on."
            )
        served = {shown(each.config.folder) for each in self.manager.models.values()}
        for url in (shown(each.base_path).rstrip("/") for each in config.model_config_list.config):
            # Or any caller could have this machine fetch from any address, and run what it finds.
            if storage.is_url(url) and not url.startswith("file:") and url not in served:
                raise UserError(f"{url}: a request can name only local folders and the URLs being served")
        self.manager.apply(read_config(config))
        log.info("Applied a reload request. The models are %s", list(self.manager.models))


def _versions(spec: Any, models: Mapping[str, Versions]) -> Versions:
    if not spec.name:
        raise invalid("Missing ModelSpec name")
    if spec.name not in models:
        raise _not_found(spec.name, spec.version.value if spec.HasField("version") else None)
    return models[spec.name]


def _not_found(name: str, version: int | None) -> RequestError:
    wanted = f"Latest({name})" if version is None else f"Specific({name}, {version})"
    return RequestError(StatusCode.NOT_FOUND, f"Servable not found for request: {wanted}")
