import pytest

from tests.tasks.jobs import TASKS


@pytest.fixture(autouse=True)
def backend(settings):
    settings.TASKS = TASKS
