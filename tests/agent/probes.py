"""An agent for tests under the kit. It remembers its calls, and does what the test tells it."""

from copy import copy
from datetime import datetime
from typing import Any, NamedTuple

import pytest
from django.utils import timezone

from django_agents import Agent, current
from django_agents.core import registry


class Call(NamedTuple):
    payload: Any
    at: datetime
    attempt: int
    idempotency_key: str
    scheduled_for: datetime


class KitProbe(Agent):
    initial_state = {"count": 0}

    calls: list[Call]
    errors: list[BaseException]
    heard: list[tuple[str, Any]]
    script: Any

    @classmethod
    def does(cls, script):
        """Make `script` the body of `act` and of `work`."""
        cls.script = staticmethod(script)

    @property
    def payloads(self):
        return [call.payload for call in self.calls]

    def record(self, payload):
        now = current()
        self.calls.append(
            Call(payload, timezone.now(), now.attempt, now.idempotency_key, now.scheduled_for)
        )

    def act(self, payload):
        self.record(payload)
        return self.script(payload)

    def fail(self, payload):
        self.record(payload)
        raise ValueError("no luck")

    def work(self, payload, fiber):
        self.record(fiber.snapshot)
        return self.script(payload, fiber)

    def on_error(self, error):
        self.errors.append(error)

    def on_fiber_recovered(self, fiber):
        self.heard.append(("recovered", fiber.recoveries))

    def on_fiber_complete(self, fiber):
        self.heard.append(("complete", fiber.result))

    def on_fiber_error(self, fiber):
        self.heard.append(("error", fiber.error))

    def on_fiber_cancelled(self, fiber):
        self.heard.append(("cancelled", fiber.snapshot))


@pytest.fixture
def probe():
    KitProbe.calls, KitProbe.errors, KitProbe.heard, KitProbe.script = [], [], [], None
    return KitProbe("one")


@pytest.fixture
def own_classes(monkeypatch):
    """Forget the agent classes that the test defines, and with them their declared schedules."""
    for name, value in vars(registry.agents).items():
        monkeypatch.setattr(registry.agents, name, copy(value))
    monkeypatch.setattr(registry.agents, "_paths", {})
