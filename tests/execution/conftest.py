import json

import pytest

from tests.tasks.jobs import TASKS

TENANTS = "tests.execution.subjects.TenantMiddleware"
TRACING = "django_agents.tracing.OpenTelemetryMiddleware"


@pytest.fixture(autouse=True)
def backend(settings):
    settings.TASKS = TASKS


class Exports:
    """What real workers have sent through the SDKs."""

    def __init__(self, directory):
        self.directory = directory

    def options(self, *middleware):
        return {
            "modules": ["tests.execution.subjects", "tests.execution.exporting"],
            "settings": {"MIDDLEWARE": middleware},
            "django_settings": {"TASKS": TASKS},
            "env": {"TEST_EXPORTS": str(self.directory)},
        }

    def read(self, name):
        return list(map(json.loads, (self.directory / name).read_text().splitlines()))


@pytest.fixture
def exports(tmp_path):
    return Exports(tmp_path)
