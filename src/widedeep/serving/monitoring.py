"""Prometheus metrics, summed over the processes. Import this only once PROMETHEUS_MULTIPROC_DIR is set."""

import collections
from collections.abc import Iterator
from functools import cache

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Counter, Gauge, Histogram, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector, mark_process_dead

from widedeep.serving.messages import Answer
from widedeep.serving.served import unknown_tallies

__all__ = ["SWAPS", "count_request", "count_unknown", "mark_process_dead", "note_version", "report"]

_BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_REQUESTS = Counter("widedeep_requests", "Requests answered.", ["route", "status"])
_ERRORS = Counter("widedeep_errors", "Requests answered with a status of 400 or more.")
_SECONDS = Histogram("widedeep_request_seconds", "From a request's headers to its answer.", ["route"], buckets=_BUCKETS)
_VALUES = Counter("widedeep_values", "Values of categories and lists scored.", ["column"])
_UNKNOWN = Counter("widedeep_unknown_values", "Values scored that the model does not know.", ["column"])
_VERSION = Gauge("widedeep_model_info", "Workers that serve this version.", ["version"], multiprocess_mode="livesum")
SWAPS = Counter("widedeep_swaps", "Changes of the model file.", ["outcome"])


def count_request(route: str, status: int, seconds: float) -> None:
    requests, latency = _children(route, status)
    requests.inc()
    latency.observe(seconds)
    if status >= 400:
        _ERRORS.inc()


@cache
def _children(route: str, status: int) -> tuple[Counter, Histogram]:
    return _REQUESTS.labels(route, status), _SECONDS.labels(route)


def count_unknown() -> None:
    """Take the tallies that requests left. A counter for each column is too slow to touch in every request."""
    unknown, values = collections.Counter[str](), collections.Counter[str]()
    for _ in range(len(unknown_tallies)):
        for column, missed, total in unknown_tallies.popleft():
            unknown[column] += missed
            values[column] += total
    for column in values:
        _VALUES.labels(column).inc(values[column])
        _UNKNOWN.labels(column).inc(unknown[column])


def note_version(old: str | None, new: str) -> None:
    if old:
        _VERSION.labels(old).set(0)
    _VERSION.labels(new).set(1)


class _AllWorkers:
    def collect(self) -> Iterator[Metric]:
        families = {family.name: family for family in MultiProcessCollector(None).collect()}
        if versions := families.get("widedeep_model_info"):
            versions.samples = [sample for sample in versions.samples if sample.value]
        yield from families.values()
        values, unknown = (
            {sample.labels["column"]: sample.value for sample in families[name].samples} if name in families else {}
            for name in ("widedeep_values", "widedeep_unknown_values")
        )
        rates = GaugeMetricFamily("widedeep_unknown_rate", "Unknown values' share, since the start.", labels=["column"])
        for column, count in values.items():
            rates.add_metric([column], unknown.get(column, 0) / max(count, 1))
        yield rates


def report() -> Answer:
    count_unknown()
    return Answer(generate_latest(_AllWorkers()), 200, CONTENT_TYPE_PLAIN_0_0_4.encode())
