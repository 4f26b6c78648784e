from datetime import UTC, datetime, timedelta

import pytest
from django.utils import timezone

from django_agents.admin import chart
from django_agents.models import WorkflowRun
from tests.admin.pages import OVERVIEW, beating, url, words
from tests.admin.scenery import populate
from tests.admin.work import AdminEcho, AdminLabel, AdminShop


def test_a_banner_gives_the_command_until_a_worker_is_alive(agents, operator):
    pages = [OVERVIEW, url(WorkflowRun), url(AdminEcho.start())]
    assert all("python manage.py runagents" in words(operator.get(page)) for page in pages)
    beating()
    assert not any("runagents" in words(operator.get(page)) for page in pages)


def test_it_shows_lateness_failures_and_what_waits_for_people(agents, operator, manager):
    populate(agents, manager)
    AdminShop().spawn_fiber("crawl", queue_name="crawling")
    agents.travel_to(timezone.now() + timedelta(minutes=20))
    page = words(operator.get(OVERVIEW))
    for expected in [
        "1 Live workers 0 Running now 1 Pending approvals 1 Errored runs",
        "crawling 1 20 minutes 1",
        "Waiting for people Show all Pending Refund",
        "The carrier is down",
        "The mail server is down",
        "The site is down",
    ]:
        assert expected in page
    assert words(operator.get(url(WorkflowRun, "overview"))) in page


@pytest.mark.urls("tests.admin.urls")
def test_on_another_admin_site_it_links_within_that_site(agents, operator, manager):
    populate(agents, manager)
    html = operator.get("/office/django_agents/").text
    assert "/office/django_agents/workflowrun/" in html
    assert 'href="/admin/' not in html


@pytest.mark.parametrize("busy", [0, chart.BUSY], ids=["remembered", "counted afresh"])
def test_the_chart_counts_each_run_once_in_its_hour(agents, monkeypatch, request, busy):
    monkeypatch.setattr(chart, "BUSY", busy)
    request.addfinalizer(chart.memory.clear)
    agents.travel_to(datetime(2031, 3, 3, 10, 58, tzinfo=UTC))
    for pause in ("1 day", "90s", "2 minutes", "2 minutes"):
        AdminEcho.start(), AdminEcho.start(), AdminLabel.start()
        agents.advance(pause, raise_errors=False)
        drawn = chart.chart()
    assert (drawn["complete"], drawn["errored"]) == ("6", "3")
    assert [bar["title"] for bar in drawn["bars"][-2:]] == [
        "From 11:00: 4 complete, 2 errored",
        "From 12:00: 2 complete, 1 errored",
    ]
    assert (drawn["bars"][-1]["green"], drawn["bars"][-1]["red"]) == ("33.33%", "16.67%")
