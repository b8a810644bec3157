"""Prometheus metrics. Those that the stock server has keep its names, labels, units and buckets."""

import re
import weakref
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from grpc import StatusCode
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from xlnet_ernie.client.protocol import valid_unicode
from xlnet_ernie.errors import shown
from xlnet_ernie.server.model import Model

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
STOCK = ":tensorflow:serving:"
BATCHES = f"{STOCK}batching_session:"
MICROSECONDS = [10 * 1.8**power for power in range(33)]
SIZES = [2.0**power for power in range(14)]
# The library ends a counter's name in _total. The stock server does not, and dashboards rely on its names.
_STOCK_TOTAL = re.compile(rf"^((?:# HELP |# TYPE )?{STOCK}[\w:]+)_total\b".encode(), re.MULTILINE)


class Metrics(Collector):
    """One server's own. Every label's value comes from its configuration, never from a caller."""

    def __init__(self) -> None:
        self.served: Callable[[], Iterable[tuple[str, int]]] = list
        self._names: weakref.WeakKeyDictionary[Model, str] = weakref.WeakKeyDictionary()
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(name, about, ["model_name", *labels], registry=self._registry)

        def histogram(name: str, about: str, *labels: str, buckets: list[float] = MICROSECONDS) -> Histogram:
            return Histogram(name, about, labels or ["model_name"], registry=self._registry, buckets=buckets)

        self._requests = counter(f"{STOCK}request_count", "Predict requests.", "status")
        self._latency = histogram(
            f"{STOCK}request_latency",
            "Microseconds for a successful request.",
            "model_name",
            "API",
            "entrypoint",
        )
        self._runtime = histogram(
            f"{STOCK}runtime_latency", "Microseconds for a batch to run.", "model_name", "API", "runtime"
        )
        self._warmup = histogram(
            f"{STOCK}model_warmup_latency", "Microseconds for a version's warm-up.", "model_path", "status"
        )
        self._runs = counter(f"{BATCHES}wrapped_run_count", "Batches run.")
        self._waited = histogram(
            f"{BATCHES}queuing_latency", "Microseconds that a batch's oldest request waited."
        )
        self._rows = [
            histogram(f"{BATCHES}{kind}_batch_size", "Rows in a batch.", buckets=SIZES)
            for kind in ("input", "processed")
        ]
        self._merged = histogram("xlnet_ernie_batch_requests", "Requests in a batch.", buckets=SIZES)
        self._shed = counter("xlnet_ernie_shed_requests", "Requests refused by a full or stopping server.")
        self._loads = counter("xlnet_ernie_version_loads", "Attempts to load a version.", "status")
        self.depth = Gauge(
            "xlnet_ernie_queue_depth", "Requests that wait for a worker.", registry=self._registry
        )

    def request(self, name: str, entrypoint: str, code: StatusCode, seconds: float) -> None:
        self._requests.labels(name, code.name).inc()
        if code == StatusCode.OK:
            api = "predict" if entrypoint == "REST" else "Predict"
            self._latency.labels(name, api, entrypoint).observe(seconds * 1e6)
        elif code == StatusCode.UNAVAILABLE:
            self._shed.labels(name).inc()

    def batch(self, model: Model, rows: int, requests: int, waited: float, ran: float) -> None:
        name = self._names[model]
        self._runs.labels(name).inc()
        self._runtime.labels(name, "Predict", "TF1").observe(ran * 1e6)
        self._waited.labels(name).observe(waited * 1e6)
        self._merged.labels(name).observe(requests)
        for histogram in self._rows:
            histogram.labels(name).observe(rows)

    def loaded_version(self, name: str, model: Model, folder: Path, warmup_seconds: float) -> None:
        self._names[model] = name
        self._loads.labels(name, "OK").inc()
        self._warmup.labels(valid_unicode(shown(folder)), "OK").observe(warmup_seconds * 1e6)
        # From zero, or a rate would miss the first.
        self._shed.labels(name)
        self._requests.labels(name, "OK")

    def refused_version(self, name: str, code: StatusCode) -> None:
        self._loads.labels(name, code.name).inc()

    def text(self) -> bytes:
        return _STOCK_TOTAL.sub(rb"\1", generate_latest(self))

    def collect(self) -> Iterator[Metric]:
        for family in self._registry.collect():
            family.samples = [sample for sample in family.samples if not sample.name.endswith("_created")]
            yield family
        versions = GaugeMetricFamily(
            "xlnet_ernie_version_available",
            "1 for each version being served.",
            labels=["model_name", "version"],
        )
        for name, number in self.served():
            versions.add_metric([name, str(number)], 1)
        yield versions
