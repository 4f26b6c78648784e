import re

import pytest

from django_agents import Retry
from django_agents.models import AgentInstance, Fiber, WorkflowRun
from tests.admin.pages import buttons, settled, url, words
from tests.admin.scenery import populate
from tests.admin.work import AdminEcho, AdminShop


@pytest.mark.slow
def test_an_agents_page_has_its_state_and_only_its_own_work(agents, operator, manager):
    own, other = populate(agents, manager), populate(agents, manager, "paris")
    response = operator.get(url(own.instance))
    assert 'State { "refunded": 3 }' in words(response)
    for kind in ("waiting", "cron", "fiber"):
        assert url(getattr(own, kind)) in response.text
        assert url(getattr(other, kind)) not in response.text


def test_an_agent_that_has_no_row_has_a_page_all_the_same(agents, operator):
    run = AdminShop("a/b???").run_workflow(AdminEcho)
    AgentInstance.objects.all().delete()
    [page] = re.findall(r'href="([^"]*agentinstance/[^"]+)"', operator.get(url(run)).text)
    assert 'Initial state { "refunded": 0 }' in words(operator.get(page))
    assert url(run) in operator.get(page).text
    [(_, destroy)] = operator.get(page).context["buttons"]
    operator.post(destroy)
    assert not WorkflowRun.objects.exists()


def test_a_reset_that_the_agent_refuses_is_reported(agents, operator, monkeypatch):
    AdminShop().set_state({"refunded": 3})
    monkeypatch.setattr(AdminShop, "validate_state", lambda *arguments: {}["never"])
    response = operator.post(url(AgentInstance.objects.get(), "reset_state"))
    assert "KeyError: 'never'" in words(response)
    assert AdminShop().state == {"refunded": 3}


def test_a_fibers_page_has_its_progress_snapshot_and_error(agents, operator):
    page = words(operator.get(url(settled(agents, AdminShop().spawn_fiber("crawl")))))
    for expected in ("30% Reading page 3", 'Snapshot { "page": 3 }', "The site is down"):
        assert expected in page


def test_an_unfinished_fiber_is_not_deleted(agents, operator):
    fiber = AdminShop().spawn_fiber("crawl")
    assert "It has not finished" in words(operator.post(url(fiber, "delete")))
    assert Fiber.objects.exists()


def test_a_fiber_that_waits_to_retry_can_be_run_now(agents, operator, monkeypatch):
    monkeypatch.setattr(AdminShop, "crawl", lambda self, payload, fiber: 1 / 0)
    fiber = settled(agents, AdminShop().spawn_fiber("crawl", retry=Retry(2, delay="1 hour")))
    assert buttons(operator.get(url(fiber))) == ["run_now", "cancel"]
    operator.post(url(fiber, "run_now"))
    assert settled(agents, fiber).status == "errored"


def test_a_fiber_whose_key_is_taken_offers_no_retry(agents, operator):
    fiber = settled(agents, AdminShop().spawn_fiber("crawl", key="k"))
    assert "retry" in buttons(operator.get(url(fiber)))
    AdminShop().spawn_fiber("crawl", key="k")
    assert "retry" not in buttons(operator.get(url(fiber)))
