import importlib
import sys
import textwrap

import pytest

from django_agents.schedules import decorators
from django_agents.tasks import discovery
from tests.tasks.jobs import TASKS, framework


@pytest.fixture(autouse=True)
def backend(settings):
    settings.TASKS = TASKS


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Write a module, and import it if asked. The test's end forgets it, and its schedules."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    names = set()

    def forget(name):
        sys.modules.pop(name, None)
        decorators.on_functions -= {p for p in decorators.on_functions if p.startswith(f"{name}.")}
        for path in [path for path in discovery._seen if path.startswith(f"{name}.")]:
            del discovery._seen[path]

    def write(name, source, *, load=True):
        names.add(name)
        forget(name)
        head = (
            f"from {framework.__name__} import task\n"
            "from django_agents import Retry, cron, current, every\n"
            "from tests.testapp.models import Note\n"
        )
        (tmp_path / f"{name}.py").write_text(head + textwrap.dedent(source))
        importlib.invalidate_caches()
        return importlib.import_module(name) if load else None

    yield write
    for name in names:
        forget(name)
