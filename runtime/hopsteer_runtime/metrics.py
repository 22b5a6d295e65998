"""One scrape's answer, in Prometheus's text format. What is not known is left out, and is never zero."""

from collections.abc import Iterator, Mapping
from copy import copy
from importlib.metadata import version
from typing import Any

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric, SummaryMetricFamily

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

# One value, or a value for each label's value, or for each tuple of them.
Values = float | Mapping[Any, float | None] | None

_VERSION = version("hopsteer")


class Scrape:
    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._families: list[Metric] = [*ProcessCollector(registry=None).collect()]
        self.gauge("build_info", "Always 1; the label gives the release.", {_VERSION: 1}, "version")

    def under(self, prefix: str) -> "Scrape":
        """Adds to the same answer, with another prefix."""
        other = copy(self)
        other._prefix = prefix
        return other

    def gauge(self, name: str, meaning: str, values: Values, *labels: str) -> None:
        self._add(GaugeMetricFamily(f"{self._prefix}_{name}", meaning, labels=labels), values)

    def counter(self, name: str, meaning: str, values: Values, *labels: str) -> None:
        self._add(CounterMetricFamily(f"{self._prefix}_{name}", meaning, labels=labels), values)

    def durations(self, name: str, meaning: str, *, count: int, total_ns: int) -> None:
        self._families.append(SummaryMetricFamily(f"{self._prefix}_{name}", meaning, count, total_ns / 1e9))

    def collect(self) -> Iterator[Metric]:
        return iter(self._families)

    def text(self) -> bytes:
        return generate_latest(self)

    def _add(self, family: GaugeMetricFamily | CounterMetricFamily, values: Values) -> None:
        for key, value in values.items() if isinstance(values, Mapping) else [((), values)]:
            if value is not None:
                family.add_metric(list(map(_label, key if isinstance(key, tuple) else [key])), value)
        self._families.append(family)


def _label(value: object) -> str:
    """A name from the kernel need not be UTF-8, and one such would spoil the whole answer."""
    return str(value).encode(errors="backslashreplace").decode()
