"""Hold a body at a known point, in any thread or process, until the test lets it go.

The body calls `stop_at_gate("charging")`. The test calls `gates.wait_for("charging")`, does
its harm, and calls `gates.open("charging")`. A gate that is open stays open.
"""

import asyncio
import os
import time
from pathlib import Path

from tests.support.waiting import PATIENCE, wait_until

DIRECTORY_VARIABLE = "TEST_GATES"


def stop_at_gate(name):
    """Record this arrival, and block until the gate is open or the test is over."""
    Gates(Path(os.environ[DIRECTORY_VARIABLE])).stop_at(name)


async def await_gate(name):
    """As `stop_at_gate`, holding no thread."""
    gates = Gates(Path(os.environ[DIRECTORY_VARIABLE]))
    gates.arrive(name)
    while not gates.is_open(name):
        await asyncio.sleep(0.05)


class Gates:
    def __init__(self, directory):
        self.directory = directory

    def stop_at(self, name):
        self.arrive(name)
        while not self.is_open(name):
            time.sleep(0.01)

    def arrive(self, name):
        with (self.directory / f"{name}.arrivals").open("a") as arrivals:
            arrivals.write(f"{os.getpid()}\n")

    def is_open(self, name):
        return (self.directory / f"{name}.open").exists() or self._all_open.exists()

    def arrivals(self, name):
        """The process id of each arrival so far, in order."""
        path = self.directory / f"{name}.arrivals"
        return [int(pid) for pid in path.read_text().split()] if path.exists() else []

    def wait_for(self, name, times=1, timeout=PATIENCE):
        """Wait for arrival number `times`, and return its process id."""
        wait_until(
            lambda: len(self.arrivals(name)) >= times,
            timeout,
            describe=lambda: f"Gate {name!r}: {len(self.arrivals(name))} of {times} arrivals.",
        )
        return self.arrivals(name)[times - 1]

    def open(self, name):
        (self.directory / f"{name}.open").touch()

    def open_all(self):
        self._all_open.touch()

    @property
    def _all_open(self):
        return self.directory / "all-open"
