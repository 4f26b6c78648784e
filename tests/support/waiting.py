import inspect
import time

# Generous, because a wait ends as soon as its condition holds.
PATIENCE = 60


def wait_until(condition, timeout=PATIENCE, *, describe=None):
    """Return the first true value of `condition()`.

    `describe` is a function whose result is added to the failure: what was there instead.
    """
    __tracebackhide__ = True
    deadline = time.perf_counter() + timeout
    while not (value := condition()):
        if time.perf_counter() > deadline:
            raise AssertionError(
                f"Still {value!r} after {timeout} s:\n    {_source_of(condition)}"
                + (f"\n{describe()}" if describe else "")
            )
        time.sleep(0.02)
    return value


def _source_of(function):
    try:
        return inspect.getsource(function).strip()
    except (OSError, TypeError):
        return repr(function)


def error_of(schedule):
    """Wait until a schedule has failed for good, and return its error."""
    wait_until(lambda: schedule.refresh_from_db() or schedule.status == "failed")
    return schedule.record["last"]["error"]
