"""Which bodies ran, when and in which process. Standard library only: the peers use it too.

A body calls `record(number)`, which writes to a file mapped in memory. That takes no system call,
lock or query, so the body stays a no-op, and the benchmark can watch from another process.
"""

import bisect
import itertools
import mmap
import os
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

VARIABLE = "BENCH_TALLY"
CAPACITY = 2**24  # Of one process. The file is sparse.


class Entry(NamedTuple):
    at: float  # By `time.monotonic`, which all processes of a machine share.
    number: int
    pid: int


class Sheet:
    """One process's entries."""

    def __init__(self, path):
        with path.open("r+b") as file:
            cells = memoryview(mmap.mmap(file.fileno(), 0)).cast("d")
        self.pid = int(path.stem)
        self._numbers, self._times = cells[:CAPACITY], cells[CAPACITY:]
        self._rows = itertools.count()

    @classmethod
    def create(cls, directory):
        draft = Path(directory, f"{os.getpid()}.draft")
        with draft.open("wb") as file:
            file.truncate(2 * 8 * CAPACITY)
        return cls(draft.rename(draft.with_suffix(".sheet")))

    def record(self, number):
        row = next(self._rows)
        self._numbers[row] = number
        self._times[row] = time.monotonic()

    def __len__(self):
        return bisect.bisect(self._times, False, key=lambda at: not at)

    def entries(self):
        rows = range(len(self))
        return [Entry(self._times[row], int(self._numbers[row]), self.pid) for row in rows]


class Tally:
    """The entries of all processes that were started with `environment`."""

    def __init__(self, directory):
        self.directory = Path(directory)
        self.environment = {VARIABLE: str(directory)}
        self._sheets = {}

    @classmethod
    def create(cls, parent):
        return cls(tempfile.mkdtemp(prefix="tally-", dir=parent))

    @classmethod
    def inherited(cls):
        """The one that this process was started with."""
        return cls(os.environ[VARIABLE])

    def __len__(self):
        return sum(map(len, self._all_sheets()))

    def entries(self):
        """In the order in which they ran."""
        return sorted(entry for sheet in self._all_sheets() for entry in sheet.entries())

    def check_once_each(self, numbers):
        """Fail unless exactly these bodies ran, once each. Ask when the workers have ended."""
        runs = Counter(entry.number for entry in self.entries())
        faults = {
            "never ran": set(numbers) - runs.keys(),
            "ran more than once": {number for number, count in runs.items() if count > 1},
            "were never asked for": runs.keys() - set(numbers),
        }
        found = [f"{len(ns)} {fault} (first: {min(ns)})" for fault, ns in faults.items() if ns]
        if found:
            raise AssertionError(f"Of the bodies, {'; '.join(found)}.")

    def _all_sheets(self):
        for name in os.listdir(self.directory):
            if name.endswith(".sheet") and name not in self._sheets:
                self._sheets[name] = Sheet(self.directory / name)
        return self._sheets.values()


_own_sheet = None


def _begin_sheet():
    global _own_sheet
    _own_sheet = Sheet.create(os.environ[VARIABLE])


if VARIABLE in os.environ:
    _begin_sheet()
    os.register_at_fork(after_in_child=_begin_sheet)  # Celery forks its workers.


def record(number):
    _own_sheet.record(number)
