"""The models being served, and changing the list of them."""

import logging
import threading
from collections.abc import Callable, Sequence

from grpc import StatusCode

from xlnet_ernie.errors import UserError
from xlnet_ernie.server.loading import Loader
from xlnet_ernie.server.model_config import ModelConfig
from xlnet_ernie.server.status import Refusal
from xlnet_ernie.server.versions import Versions

log = logging.getLogger(__name__)


class Catalog:
    """Any thread may read `models` and `removed`, which are replaced and never edited."""

    def __init__(self, loader: Loader, allow_unavailable_labels: bool = False) -> None:
        self.models: dict[str, Versions] = {}
        self.removed: dict[str, Versions] = {}  # so that a model's status can be followed to END
        self.on_change: Callable[[], None] = lambda: None
        self._loader, self._allow_unavailable_labels = loader, allow_unavailable_labels
        self._changing = threading.Lock()

    @property
    def ready(self) -> bool:
        return all(versions.loaded for versions in self.models.values())

    @property
    def configs(self) -> list[ModelConfig]:
        return [versions.config for versions in self.models.values()]

    def apply(self, configs: Sequence[ModelConfig]) -> None:
        """Serve these models and no others. If that fails, it raises a Refusal and nothing has changed."""
        with self._changing:
            before = self.models
            self.models = {config.name: self._prepare(config) for config in configs}
            gone = {name: versions for name, versions in before.items() if name not in self.models}
            for versions in gone.values():
                versions.keep_only(())
            self.removed = {name: x for name, x in (self.removed | gone).items() if name not in self.models}
            self.on_change()

    def refresh(self) -> None:
        """Look for new and removed versions."""
        with self._changing:
            for versions in self.models.values():
                versions.refresh()
                self.on_change()

    def sweep(self) -> None:
        with self._changing:
            self._loader.sweep({model for each in self.models.values() for model in each.loaded.values()})

    def _prepare(self, config: ModelConfig) -> Versions:
        earlier = self.models.get(config.name)
        if earlier and earlier.config == config:
            return earlier
        versions = Versions(config, self._loader, earlier)
        try:
            versions.load_now()
        except UserError as error:
            raise Refusal(StatusCode.UNKNOWN, str(error)) from None
        known = earlier.config.labels if earlier else {}
        for label, number in config.labels.items():
            # Moving a label to a version that is not there would fail requests that work today.
            is_moved = known.get(label, number) != number
            if number not in versions.loaded and (is_moved or not self._allow_unavailable_labels):
                raise Refusal(
                    StatusCode.FAILED_PRECONDITION,
                    f"label {label!r} of model {config.name!r} names version {number}, which is not "
                    f"available for inference. The policy serves {sorted(versions.loaded)}.",
                )
        if config.asks_for_request_logs:
            log.warning("logging_config of model %r has no effect: requests are never logged", config.name)
        return versions
