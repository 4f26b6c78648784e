"""What waits for a limit says so, and each limit shows its use."""

from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_agents import Agent, Limit, Snooze, Workflow, health
from django_agents.admin import limit_usage
from django_agents.admin import limits as pages
from django_agents.core import limits
from django_agents.database.clock import clock
from django_agents.models import Alarm, Bucket, LimitRecord, TaskRecord
from django_agents.queue.limits.permits import Permit
from django_agents.queue.models import State
from django_agents.tasks import options
from tests.admin.pages import OVERVIEW, beating, settled, url, words
from tests.admin.test_any_text import HOSTILE, assert_inert
from tests.tasks.jobs import TASKS, task


def hourly(key=None, name="api"):
    limit = Limit(name, rate="1/hour", concurrency=5)
    return limit if key is None else limit.per(key)


class AdminCaller(Agent):
    def call(self, payload):
        pass

    def crawl(self, payload, fiber):
        pass


class AdminLimited(Workflow):
    def run(self, event, step):
        step.do("call", str, limit=hourly(event.payload))


class AdminStubborn(Workflow):
    def run(self, event, step):
        def ask():
            raise Snooze("5 minutes")

        step.do("ask", ask, limit=hourly())


@task
@options(limit=hourly)
def admin_limited(key):
    pass


caller = AdminCaller()


@pytest.fixture(autouse=True)
def _only_this_work(agents, settings, monkeypatch):
    settings.TASKS = TASKS
    agents.declared_schedules = False
    monkeypatch.setattr(limits, "declared", {})


def call(agents, count, limit):
    caller.queue_many("call", range(count), limit=limit)
    agents.drain()


def one_of_each_kind(agents, key):
    call(agents, 1, hourly(key))
    admin_limited.enqueue(key)
    rows = [
        caller.queue("call", 1, limit=hourly(key)),
        caller.spawn_fiber("crawl", limit=hourly(key)),
        TaskRecord.objects.get(),
        AdminLimited.start(key),
    ]
    agents.advance("10 minutes")
    return rows


def test_each_kind_of_work_names_its_limit_and_is_linked_from_there(agents, operator):
    *others, run = rows = one_of_each_kind(agents, "acme")
    room = "The next in line has room in 50 minutes."
    for row in others:
        sentence = f"Due 10 minutes ago. Waiting for the limit “api” for “acme”. {room}"
        assert all(sentence in words(operator.get(page)) for page in (url(row), url(type(row))))
    page = words(operator.get(url(run)))
    assert f'Waiting for the limit "api" for "acme", for the step "call". {room}' in page
    assert 'do · Waiting for the limit "api" for "acme"' in page
    html = operator.get(url(LimitRecord.objects.get())).text
    assert all(url(row) in html for row in rows)


def test_a_step_is_snoozed_and_then_waits_for_its_limit(agents, operator):
    snoozing = settled(agents, AdminStubborn.start())
    page = words(operator.get(url(snoozing)))
    assert ("do · Snoozed" in page, "Next attempt" in page) == (True, True)
    agents.advance("5 minutes")
    page = words(operator.get(url(snoozing)))
    assert ('do · Waiting for the limit "api"' in page, "Next attempt" in page) == (True, False)
    Alarm.objects.update(state=State.READY)  # It has been let go.
    assert "do · Waiting for the limit" not in words(operator.get(url(snoozing)))


def test_a_limit_shows_its_figures_its_use_and_its_busiest_keys(agents, operator):
    for key, count in [("small", 2), ("large", 4), (None, 1)]:
        call(agents, count, hourly(key))
    caller.queue("call", 0)
    assert Permit(agents._worker.claim_next(), [hourly("busy")._declare()]).acquire() is None
    figures = "Rate: 1 in 1 hour. Concurrency: 5. Each key is counted apart."
    assert f"api {figures} 3 1 4" in words(operator.get(url(LimitRecord)))
    page = words(operator.get(url(LimitRecord.objects.get())))
    assert "large 1 0 3 small 1 0 1 busy 0 1 0 Without a key 1 0 0" in page
    assert "4 Waiting for limits" in words(operator.get(OVERVIEW))


def test_an_idle_limit_still_says_that_it_has_keys(agents, operator):
    call(agents, 1, hourly("acme"))
    agents.advance("2 hours")
    assert not Bucket.objects.exists()
    assert "Each key is counted apart." in words(operator.get(url(LimitRecord)))


def test_counting_stops_and_says_so(agents, operator, monkeypatch):
    monkeypatch.setattr(limit_usage, "MOST_WAITING", 2)
    monkeypatch.setattr(pages, "MOST_KEYS", 1)
    for key in "ab":
        call(agents, 5, hourly(key))
    with CaptureQueriesContext(connection) as queries:
        page = words(operator.get(url(LimitRecord.objects.get())))
    assert "Only 1 of its keys were read" in page
    assert "Running 0+ Waiting 2+ Keys in use 1+" in page
    assert all("LIMIT" in one["sql"] for one in queries if '_alarm" WHERE' in one["sql"])


def test_names_stay_text_and_damage_takes_no_page_down(agents, operator):
    call(agents, 2, hourly(HOSTILE, name=HOSTILE))
    rows = [*one_of_each_kind(agents, HOSTILE), *LimitRecord.objects.all()]
    for page in [url(LimitRecord), *map(url, rows)]:
        assert_inert(response := operator.get(page))
        assert "&lt;script&gt;" in response.text, page
    Bucket.objects.update(encoded_starts="[" * 3000)
    assert_inert(operator.get(url(rows[-1])))
    LimitRecord.objects.update(encoded_figures="7")
    assert "cannot be read" in words(operator.get(url(LimitRecord)))


def test_the_permission_to_view_limits_shows_no_work(agents, staff):
    call(agents, 2, hourly())
    pages = [url(LimitRecord), url(LimitRecord.objects.get())]
    assert {staff(page).client.get(page).status_code for page in pages} == {403}
    viewer = staff("viewer", "view_limitrecord").client
    assert not any("AdminCaller" in words(viewer.get(page)) for page in [*pages, OVERVIEW])
    assert viewer.post(pages[1]).status_code == 403


@pytest.mark.parametrize("sample", [health.queues.SAMPLE, 1])
def test_waiting_for_a_limit_is_not_being_late(agents, monkeypatch, sample):
    def after(minutes):
        agents.travel_to(clock.now() + timedelta(minutes=minutes))
        return [queue.lateness / timedelta(minutes=1) for queue in health.snapshot().queues]

    monkeypatch.setattr(health.queues, "SAMPLE", sample)
    call(agents, 3, hourly())
    worker = beating(expires_at=clock.now() + timedelta(days=1))
    assert (after(59), health.snapshot().waiting_for_limits) == ([], 2)
    assert after(11) == [10]  # No worker has looked at the limit.
    agents._worker.ready.promote()
    assert (after(0), after(7)) == ([0], [7])
    worker.delete()
    assert after(0) == [77]
