"""The counters and histograms of `runagents --metrics-port`."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import TypeAlias

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from django_agents.execution.counting import OUTCOMES, TIMEOUT
from django_agents.execution.tally import BOUNDS, Reading, tally
from django_agents.workflows import workflow_classes
from django_agents.workflows.writes import RUN_OUTCOMES

Labels: TypeAlias = tuple[str, ...]


@contextmanager
def serving(host: str, port: int) -> Iterator[None]:
    registry = CollectorRegistry()
    registry.register(TallyCollector())
    server, _ = start_http_server(port, host, registry)
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()


class TallyCollector(Collector):
    def collect(self) -> Iterable[Metric]:
        found: dict[str, dict[Labels, Reading]] = defaultdict(dict)
        for (histogram, *labels), reading in tally.read().items():
            found[histogram][tuple(labels)] = reading
        yield from _attempts(found["attempt"])
        yield from _runs(found["run"])
        yield _histogram(
            "start_delay_seconds",
            "From when a job was due until it began.",
            ["queue"],
            {labels: [reading] for labels, reading in found["delay"].items()},
            BOUNDS["delay"],
        )


def _attempts(readings: Mapping[Labels, Reading]) -> Iterator[Metric]:
    ends: Counter[Labels] = Counter()
    timeouts: Counter[Labels] = Counter()
    by_name: dict[Labels, list[Reading]] = defaultdict(list)
    for (name, kind, outcome, cause), reading in readings.items():
        # With zeros for the other outcomes, or `increase()` would miss the first of each.
        ends.update({(kind, name, one): sum(reading.counts) * (one == outcome) for one in OUTCOMES})
        timeouts[kind, name] += sum(reading.counts) * (cause == TIMEOUT)
        by_name[kind, name].append(reading)
    labels = ["kind", "name"]
    yield _counter("attempts", "Attempts that have ended.", [*labels, "outcome"], ends)
    yield _counter("attempt_timeouts", "Those that ended by a timeout.", labels, timeouts)
    yield _histogram(
        "attempt_duration_seconds", "How long attempts took.", labels, by_name, BOUNDS["attempt"]
    )


def _runs(readings: Mapping[Labels, Reading]) -> Iterator[Metric]:
    # Zeros from the start, so that a workflow's first error since a deploy is an increase.
    ends: Counter[Labels] = Counter(
        {(cls._label, one): 0 for cls in workflow_classes for one in RUN_OUTCOMES}
    )
    by_name: dict[Labels, list[Reading]] = defaultdict(list)
    for (name, outcome), reading in readings.items():
        ends.update({(name, one): sum(reading.counts) * (one == outcome) for one in RUN_OUTCOMES})
        by_name[name,].append(reading)
    yield _counter("runs", "Runs of workflows that have ended.", ["name", "outcome"], ends)
    yield _histogram(
        "run_duration_seconds",
        "From a run's creation to its end, waits included.",
        ["name"],
        by_name,
        BOUNDS["run"],
    )


def _counter(name: str, meaning: str, labels: list[str], counts: Mapping[Labels, int]) -> Metric:
    family = CounterMetricFamily(f"django_agents_{name}", meaning, labels=labels)
    for values, count in sorted(counts.items()):
        family.add_metric(values, count)
    return family


def _histogram(
    name: str,
    meaning: str,
    labels: list[str],
    parts: Mapping[Labels, list[Reading]],
    bounds: Sequence[float],
) -> Metric:
    family = HistogramMetricFamily(f"django_agents_{name}", meaning, labels=labels)
    edges = [*(str(float(bound)) for bound in bounds), "+Inf"]
    for values, readings in sorted(parts.items()):
        counts = (sum(one.counts[bucket] for one in readings) for bucket in range(len(edges)))
        buckets = list(zip(edges, accumulate(counts), strict=True))
        family.add_metric(values, buckets, sum(one.seconds for one in readings))
    return family
