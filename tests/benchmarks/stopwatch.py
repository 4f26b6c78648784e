"""The one way in which every engine is timed."""

import time

STALL_SECONDS = 120
TICK_SECONDS = 0.002


def watch(condition, workers, progress=lambda: None):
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
        time.sleep(TICK_SECONDS)
    return time.monotonic()


def wait_for_bodies(tally, count, workers):
    watch(lambda: len(tally) >= count, workers, tally.__len__)


def time_to_finish(tally, count, workers, has_unfinished):
    """Seconds from the start of the first body until the last outcome is committed.

    The database is left alone until the last body has begun. Ends the workers, and checks that
    bodies 0 to `count - 1` ran once each.
    """
    wait_for_bodies(tally, count, workers)
    finished = watch(lambda: not has_unfinished(), workers)
    for worker in workers:
        worker.kill()
    tally.check_once_each(range(count))
    return finished - tally.entries()[0].at
