"""Answers one request for /metrics."""

from collections.abc import Iterable
from http import HTTPStatus

from prometheus_client import CollectorRegistry, Metric, MetricsHandler
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from monok8s.observe.rules import metrics
from monok8s.observe.rules.metrics import Source


class Collector:
    """Asks the sources for their samples at each scrape. Of two samples with the same labels, the last counts."""

    def __init__(self, *sources: Source) -> None:
        self._sources = sources

    def collect(self) -> Iterable[Metric]:
        samples = {(each.name, *each.labels.items()): each for source in self._sources for each in source()}
        families: dict[str, CounterMetricFamily | GaugeMetricFamily] = {}
        for name, value, labels in samples.values():
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            family = families.setdefault(name, kind(metrics.PREFIX + name, metrics.MEANINGS[name], labels=list(labels)))
            family.add_metric(list(labels.values()), value)
        return families.values()


class _Handler(MetricsHandler):
    # A client that says nothing holds up the others for this long.
    timeout = 2

    def do_GET(self) -> None:
        if self.path.partition("?")[0] == "/metrics":
            super().do_GET()
        else:
            self.send_error(HTTPStatus.NOT_FOUND, explain="Only /metrics is served")


def handler(sources: Iterable[Source]) -> type:
    # Not the library's default registry, which has metrics of the process.
    registry = CollectorRegistry(support_collectors_without_names=True)
    registry.register(Collector(*sources))
    return _Handler.factory(registry)
