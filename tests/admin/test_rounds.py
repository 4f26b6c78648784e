"""Runs that continue as new, and their earlier rounds."""

import pytest

from django_agents.admin import overview
from django_agents.admin.links import MOST_SHOWN
from django_agents.models import AgentInstance, WorkflowRun
from tests.admin.pages import buttons, listed, settled, url, words
from tests.admin.work import AdminChat, AdminShop


@pytest.fixture
def chat(agents):
    """In its third round."""
    run = AdminShop("berlin").run_workflow(AdminChat, workflow_id="chat")
    run.deliver_event("said"), run.deliver_event("said")
    return settled(agents, run)


def rounds_of(run):
    return list(run.earlier_rounds.order_by("-round"))


def test_a_run_links_to_its_latest_rounds_and_to_a_list_of_all(agents, operator, chat):
    for _ in range(MOST_SHOWN):
        chat.deliver_event("said")
    agents.drain()
    response, rounds = operator.get(url(chat)), rounds_of(chat)
    assert f"Round {MOST_SHOWN + 3}" in words(response)
    assert [one for one in rounds if url(one) in response.text] == rounds[:MOST_SHOWN]
    everything = operator.get(response.context["related"][-1].more_url)
    assert listed(everything) == [one.pk for one in rounds]


def test_an_earlier_round_leads_to_its_run_and_offers_only_what_works(agents, operator, chat):
    second, first = rounds_of(chat)
    response = operator.get(url(second))
    assert "Continued This is an earlier round of AdminChat chat" in words(response)
    assert url(chat) in response.text
    assert url(first) in response.text
    assert buttons(response) == ["fork", "delete"]
    assert "Restart from here" not in words(response)
    proposed = operator.get(url(second, "fork")).context["form"]["workflow_id"].value()
    assert proposed.startswith("chat-fork-")
    operator.post(url(second, "fork"), {"step": 1, "workflow_id": proposed})
    assert WorkflowRun.objects.get(workflow_id=proposed).steps.count() == 1
    operator.post(url(second, "delete"))
    assert rounds_of(chat) == [first]


def test_a_round_that_outlives_its_run_says_so(operator, chat):
    earlier = rounds_of(chat)[0]
    WorkflowRun.objects.erase_ids([chat.pk])
    assert "earlier round of a run that has been deleted" in words(operator.get(url(earlier)))


def test_lists_have_earlier_rounds_only_when_asked(operator, chat):
    second, first = rounds_of(chat)
    for query, expected in [
        ({}, [chat]),
        ({"status": "complete"}, []),
        ({"q": "chat"}, [chat]),
        ({"q": first.workflow_id}, [first]),
        ({"rounds": "earlier"}, [second, first]),
    ]:
        assert listed(operator.get(url(WorkflowRun), query)) == [r.pk for r in expected], query
    assert "chat · round 3" in words(operator.get(url(WorkflowRun)))
    AdminShop("berlin").set_state({})
    agents_page = operator.get(url(AgentInstance.objects.get())).text
    assert [url(run) in agents_page for run in (chat, first)] == [True, False]


@pytest.mark.parametrize("busy", [0, overview.BUSY], ids=["busy", "quiet"])
def test_the_chart_counts_a_run_once_however_many_rounds_it_had(agents, chat, monkeypatch, busy):
    monkeypatch.setattr(overview, "BUSY", busy)
    assert overview.chart(may_take_long=True)["complete"] == "0"
    chat.deliver_event("said", "bye")
    agents.drain()
    assert overview.chart(may_take_long=True)["complete"] == "1"
