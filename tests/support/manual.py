"""Runs the examples of a page of the manual."""

import copy
import re
import sys
from types import ModuleType

import pytest
from django.urls import path

from django_agents.core import registry
from django_agents.schedules import decorators
from django_agents.tasks import discovery
from django_agents.workflows import workflow_classes
from tests.support.processes import REPOSITORY
from tests.tasks.jobs import TASKS, framework
from tests.testapp import models


def blocks(page):
    return re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs" / page).read_text(), re.DOTALL)


@pytest.fixture
def read(agents, settings, monkeypatch):
    """Run a page's blocks, or the first `count`, in a module that stands for all the app `shop`.

    That module is returned. The lines that it prints go to its list `printed`.
    """
    settings.TASKS = TASKS
    for classes in (registry.agents, workflow_classes):
        for name, value in vars(classes).items():
            monkeypatch.setattr(classes, name, copy.deepcopy(value))
    for agent in registry.agents:
        if agent._declarations:  # The suite's own schedules would tick as the clock moves.
            del registry.agents._classes[agent._label]
    monkeypatch.setattr(decorators, "on_functions", set())
    monkeypatch.setattr(discovery, "_seen", {})
    monkeypatch.setitem(sys.modules, "shop.models", models)

    def read(page, count=None):
        shop = ModuleType("manual_page")
        shop.path, shop.urlpatterns, shop.printed = path, [], []
        shop.print = lambda *words: shop.printed.append(" ".join(map(str, words)))
        for name in (shop.__name__, "shop.agents", "shop.tasks", "shop.views"):
            monkeypatch.setitem(sys.modules, name, shop)
        for code in blocks(page)[:count]:
            code = code.replace("from django.tasks", f"from {framework.__name__}")
            # The scripted server speaks OpenAI's older protocol.
            exec(code.replace("openai:gpt-5", "openai-chat:scripted"), vars(shop))
        return shop

    return read
