"""A worker's histograms, for `--metrics-port`, in memory that its parent process can read.

Each process adds what its children have counted to its own, so the first has the sum, and keeps
it when a child is killed or replaced. prometheus_client's own way to that needs a directory, with
a file for every process that has ever run.
"""

import ctypes
import threading
from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from django_agents.core.names import printable

# The upper bounds of each histogram's buckets, in seconds.
BOUNDS: dict[str, tuple[float, ...]] = {
    "attempt": (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800),
    "run": (0.1, 1, 5, 15, 60, 300, 1800, 3600, 6 * 3600, 86400, 3 * 86400, 7 * 86400),
    "delay": (0.01, 0.05, 0.25, 1, 5, 15, 60, 300, 900, 3600),
}
OTHER = "(other)"  # In place of a name that would leave the labels without a bound.
MOST_NAMED = 2_000
FOR_OTHER = 200  # More than there are combinations of the remaining labels.
NAME_BYTES = 400

Key: TypeAlias = tuple[str, ...]  # The histogram, a name, and labels that have few values.


class Series(ctypes.Structure):
    _fields_ = (
        ("key", ctypes.c_char * (NAME_BYTES + 64)),
        ("seconds", ctypes.c_double),
        ("counts", ctypes.c_int64 * (1 + max(map(len, BOUNDS.values())))),
    )


class Table(ctypes.Structure):
    """One process writes it. A series is complete before `used` includes it."""

    _fields_ = (
        ("version", ctypes.c_int64),
        ("used", ctypes.c_int64),
        ("series", Series * (MOST_NAMED + FOR_OTHER)),
    )


class Reading(NamedTuple):
    seconds: float
    counts: list[int]  # Of each bucket alone.


def _read(table: Table) -> Iterator[tuple[Key, Reading]]:
    for series in table.series[: table.used]:
        yield tuple(series.key.decode().split("\t")), Reading(series.seconds, series.counts[:])


class Followed:
    """A child's table, and how much of it has been added."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.version = 0
        self.goes_to_heir = False
        self.added: dict[Key, Reading] = {}


class Tally:
    def __init__(self) -> None:
        self.is_on = False
        self._series: dict[Key, Series] = {}
        self._children: dict[int, Followed] = {}
        self._lock = threading.Lock()

    def start(self, table: Table) -> None:
        self._table, self._series, self.is_on = table, {}, True

    def stop(self) -> None:
        self.is_on = False

    def observe(self, key: Key, seconds: float) -> None:
        bucket = bisect_left(BOUNDS[key[0]], seconds)
        with self._lock:
            series = self._series.get(key) or self._find(key)
            series.counts[bucket] += 1
            series.seconds += max(seconds, 0)
            self._table.version += 1

    def follow(self, child: Table) -> None:
        if self.is_on:
            with self._lock:
                self._children[ctypes.addressof(child)] = Followed(child)

    def forget(self, child: Table) -> None:
        """For a child that has ended."""
        with self._lock:
            if (followed := self._children.pop(ctypes.addressof(child), None)) is not None:
                self._add(followed)

    def gather(self) -> None:
        """Add what the children have counted since the last time."""
        with self._lock:
            for followed in self._children.values():
                self._add(followed)

    def read(self) -> dict[Key, Reading]:
        self.gather()
        with self._lock:
            return dict(_read(self._table))

    def hand_over(self, child: Table) -> None:
        """For a child that outlives this program. The heir follows it from the start."""
        with self._lock:
            if (followed := self._children.get(ctypes.addressof(child))) is not None:
                followed.goes_to_heir = True

    def bequeath(self, table: Table) -> None:
        """Copy the counts, less those of the children that were handed over."""
        self.gather()
        heir = Tally()
        heir.start(table)
        with self._lock:
            for key, reading in _read(self._table):
                heir._merge(key, reading)
            for child in self._children.values():
                for key, reading in child.added.items() if child.goes_to_heir else ():
                    heir._merge(key, reading, -1)
        table.version += 1

    def _merge(self, key: Key, reading: Reading, sign: int = 1) -> None:
        series = self._find(key)
        series.seconds += sign * reading.seconds
        for bucket, count in enumerate(reading.counts):
            series.counts[bucket] += sign * count

    def _add(self, child: Followed) -> None:
        if (version := child.table.version) == child.version:
            return
        child.version = version
        for key, now in _read(child.table):
            before = child.added.get(key) or Reading(0, [0] * len(now.counts))
            if now != before:
                child.added[key] = now
                more = [new - old for new, old in zip(now.counts, before.counts, strict=True)]
                self._merge(key, Reading(now.seconds - before.seconds, more))
        self._table.version += 1

    def _find(self, given: Key) -> Series:
        histogram, name, *labels = given
        name = printable(name).encode()[:NAME_BYTES].decode(errors="ignore")
        key, table = (histogram, name, *labels), self._table
        if key not in self._series and table.used >= MOST_NAMED:
            key = (histogram, OTHER, *labels)
        if key not in self._series:
            self._series[key] = table.series[table.used]
            self._series[key].key = "\t".join(key).encode()
            table.used += 1
        return self._series[key]


tally = Tally()
