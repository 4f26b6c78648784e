import pytest
from django.core import checks

from django_agents import Agent, AgentsError, Limit, Workflow, cron
from django_agents.core import limits, registry
from django_agents.workflows import workflow_classes
from tests.checks.reading import told


@pytest.fixture(autouse=True)
def empty_registries(monkeypatch):
    for classes in (registry.agents, workflow_classes):
        for name in ("_classes", "_paths"):
            monkeypatch.setattr(classes, name, {})


def run():
    return told(checks.run_checks(tags=["django_agents"]))


@pytest.mark.parametrize("base", [Agent, Workflow])
def test_two_classes_with_one_label_are_both_named(base):
    class Shop(base):
        pass

    assert run() == {}

    class Store(base, label="Shop"):
        pass

    text = run()["E201"]
    assert "<locals>.Shop and " in text
    assert "<locals>.Store share" in text


def test_an_agent_and_a_workflow_may_share_a_label():
    type("Refund", (Agent,), {})
    type("Refund", (Workflow,), {})
    assert run() == {}


def test_two_agents_cannot_share_a_websocket_address():
    type("HelpDesk", (Agent,), {})
    type("Support", (Agent,), {}, label="help-desk")
    assert '"HelpDesk" and "help-desk" share the address /agents/help-desk/' in run()["E202"]


def test_a_declared_schedule_has_no_argument_to_give():
    class Books(Agent):
        @cron("0 3 * * *")
        def close(self, day=None):
            pass

    assert run() == {}

    class Reports(Agent):
        @cron("0 3 * * *")
        def send(self, day):
            pass

    assert "Reports.send" in run()["W203"]

    with pytest.raises(AgentsError, match=r"Letters\.send must take the payload or nothing"):

        class Letters(Agent):
            @cron("0 3 * * *")
            def send(self, day, to):
                pass


@pytest.mark.parametrize(
    ("other", "words"),
    [
        ({"rate": "9/s"}, "a rate of 9 / 1 second"),
        ({"concurrency": 2}, "a concurrency of 2"),
        ({"rate": "5/s", "concurrency": 2}, "a rate of 5 / 1 second and a concurrency of 2"),
    ],
)
def test_two_limits_with_one_name_must_agree(monkeypatch, other, words):
    monkeypatch.setattr(limits, "declared", {})
    Limit("mail", rate="5/s").per("berlin")
    Limit("mail", rate="5 per second")
    Limit("sms", **other)
    assert run() == {}

    Limit("mail", **other)
    expected = f'"mail" is declared with a rate of 5 / 1 second, and also with {words}.'
    assert expected in run()["W208"]
