from datetime import UTC, datetime, timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from django_agents.admin import overview
from django_agents.models import WorkflowRun
from tests.admin.pages import FRAGMENT, OVERVIEW, beating, url, words
from tests.admin.scenery import populate
from tests.admin.work import AdminEcho, AdminLabel, AdminShop
from tests.retention.subjects import PrunedShop
from tests.test_health import hold_up, pass_minutes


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


def test_an_instance_that_is_behind_is_named_to_those_who_may_see_it(agents, operator, staff):
    hold_up(PrunedShop("<berlin>"), 30)
    assert "behind" not in words(operator.get(OVERVIEW))
    pass_minutes(agents, 120)
    assert "PrunedShop/<berlin> 30 2 hours" in words(operator.get(OVERVIEW))
    assert "berlin" not in words(staff("viewer", "view_worker").client.get(OVERVIEW))


def test_the_work_of_a_dead_worker_is_not_running(agents, operator):
    hold_up(PrunedShop(), 0, beating().pk)
    assert "1 Live workers 1 Running now 0 Pending" in words(operator.get(OVERVIEW))
    pass_minutes(agents, 120)
    assert "0 Live workers 0 Running now 1 Left by dead workers" in words(operator.get(OVERVIEW))


def test_a_recurring_schedule_whose_last_run_failed_is_a_failed_schedule(agents, operator):
    PrunedShop().schedule_every(60, "fail"), PrunedShop().schedule_every(60, "succeed")
    agents.advance(60, raise_errors=False)
    page = words(operator.get(OVERVIEW))
    assert "1 Failed schedules" in page
    assert ("PrunedShop/default.fail" in page, "default.succeed" in page) == (True, False)


@pytest.mark.urls("tests.admin.urls")
def test_on_another_admin_site_it_links_within_that_site(agents, operator, manager):
    populate(agents, manager)
    html = operator.get("/office/django_agents/").text
    assert "/office/django_agents/workflowrun/" in html
    assert 'href="/admin/' not in html


@pytest.mark.parametrize("busy", [0, overview.BUSY], ids=["remembered", "counted afresh"])
def test_the_chart_counts_each_run_once_in_its_hour(agents, monkeypatch, busy):
    monkeypatch.setattr(overview, "BUSY", busy)
    agents.travel_to(datetime(2031, 3, 3, 10, 58, tzinfo=UTC))
    for pause in ("1 day", "90s", "2 minutes", "2 minutes"):
        AdminEcho.start(), AdminEcho.start(), AdminLabel.start()
        agents.advance(pause, raise_errors=False)
        drawn = overview.chart(may_take_long=True)
    assert (drawn["complete"], drawn["errored"]) == ("6", "3")
    assert [bar["title"] for bar in drawn["bars"][-2:]] == [
        "From 11:00: 4 complete, 2 errored",
        "From 12:00: 2 complete, 1 errored",
    ]
    assert (drawn["bars"][-1]["green"], drawn["bars"][-1]["red"]) == ("33.33%", "16.67%")


@pytest.fixture
def busy_day(agents, monkeypatch):
    """Three complete runs and an errored one, two hours ago."""
    monkeypatch.setattr(overview, "BUSY", 1)
    agents.travel_to(timezone.now())
    AdminEcho.start(), AdminEcho.start(), AdminEcho.start(), AdminLabel.start()
    agents.advance("2 hours", raise_errors=False)


def counts_of_runs(client, page, **options):
    with CaptureQueriesContext(connection) as queries:
        shown = words(client.get(page, **options))
    statements = [query["sql"] for query in queries]
    of_runs = [sql for sql in statements if "_workflowrun" in sql and "_approval" not in sql]
    return shown, [sql for sql in of_runs if "COUNT(" in sql]


def test_a_busy_day_is_counted_after_the_page_has_loaded(operator, busy_day):
    shown, counts = counts_of_runs(operator, OVERVIEW)
    assert "Runs in the last 24 hours Counting…" in shown
    assert len(counts) == 2  # One for a tile, and one to learn that the day is busy.
    assert all("LIMIT" in sql for sql in counts)


def test_a_busy_day_is_counted_within_limits_and_remembered(operator, busy_day, monkeypatch):
    monkeypatch.setattr(overview, "MOST_IN_AN_HOUR", 2)
    fragment = url(WorkflowRun, "overview")
    (first, cold), (second, warm) = (
        counts_of_runs(operator, fragment, headers=FRAGMENT) for _ in range(2)
    )
    assert all("2+ complete 1 errored 3+ an hour" in shown for shown in (first, second))
    assert all("LIMIT" in sql for sql in cold)
    assert len(cold) - len(warm) >= 2 * 22
