"""The one way in which every engine is timed."""

import time
from typing import NamedTuple

from tests.benchmarks.harness import process_status

STALL_SECONDS = 120


class Finish(NamedTuple):
    seconds: float
    entries: list
    peak_memory: float

    @property
    def rate(self):
        return len(self.entries) / self.seconds


def watch(condition, workers, progress=lambda: None, tick=0.002):
    """The time at which `condition()` was first seen to hold.

    Fails if a worker exits, or if `progress()` stays the same for a long while.
    """
    seen, deadline = progress(), time.monotonic() + STALL_SECONDS
    while not condition():
        for worker in workers:
            assert worker.returncode is None, f"A worker exited:\n{worker.output[-3000:]}"
        if time.monotonic() > deadline:
            assert progress() != seen, f"Stalled at {seen}:\n{workers[0].output[-3000:]}"
            seen, deadline = progress(), time.monotonic() + STALL_SECONDS
        time.sleep(tick)
    return time.monotonic()


def wait_for_bodies(tally, count, workers):
    watch(lambda: len(tally) >= count, workers, tally.__len__)


def time_to_finish(tally, count, workers, has_unfinished):
    """Time the workers from the start of the first body until the last outcome is committed.

    The database is left alone until the last body has begun. Ends the workers, and checks that
    bodies 0 to `count - 1` ran once each.
    """
    wait_for_bodies(tally, count, workers)
    finished = watch(lambda: not has_unfinished(), workers)
    peak_memory = max(process_status(worker.pid)["peak_memory"] for worker in workers)
    for worker in workers:
        worker.kill()
    tally.check_once_each(range(count))
    entries = tally.entries()
    return Finish(finished - entries[0].at, entries, peak_memory)
