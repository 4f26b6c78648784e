import os

from hypothesis import HealthCheck, settings

# For a deeper search now and then: TEST_EXAMPLES_TIMES=30 pytest tests/core
TIMES = int(os.environ.get("TEST_EXAMPLES_TIMES", "1"))


def seeded(examples):
    """The same examples on every run, however busy the machine is."""
    return settings(
        max_examples=examples * TIMES,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=[HealthCheck.too_slow],
    )
