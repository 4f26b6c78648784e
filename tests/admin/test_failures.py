"""The page of failures, and finding work by its error."""

from collections import Counter

import pytest
from django.urls import reverse

from django_agents.admin import error_patterns, failure_groups
from django_agents.models import Fiber, Schedule, TaskRecord, WorkflowRun
from tests.admin.outage import OutageAgent, OutageOrder, OutageReview, outage_task
from tests.admin.pages import FRAGMENT, confirm, listed, settled, told, url, words
from tests.admin.test_any_text import HOSTILE, assert_inert
from tests.admin.work import note
from tests.tasks.jobs import TASKS

pytestmark = pytest.mark.sql

FAILURES = "/admin/django_agents/workflowrun/failures/"
agent = OutageAgent()
START = {
    "run": OutageOrder.start,
    "task": outage_task.enqueue,
    "fiber": lambda text: agent.spawn_fiber("crawl", text),
    "callback": lambda text: agent.queue("call", text),
    "recurring": lambda text: agent.schedule_every("1 hour", "call", text),
}
MODELS = {"run": WorkflowRun, "task": TaskRecord, "fiber": Fiber}


@pytest.fixture(autouse=True)
def _only_this_work(agents, settings):
    settings.TASKS = TASKS
    agents.declared_schedules = False


@pytest.fixture
def fail(agents):
    def start(kind, *texts):
        for text in texts:
            START[kind](text)
        agents.advance("1 hour", raise_errors=False)

    return start


def lines(client, **query):
    return client.get(FAILURES, query).context["groups"]


def act_on(client, line):
    data = {"action": line["control"].name, "index": 0, "select_across": 1, "_selected_action": 0}
    return client.post(line["url"], data)


@pytest.mark.parametrize("kind", START)
def test_a_group_leads_to_just_its_rows_and_retries_just_those(agents, operator, fail, kind):
    fail(kind, "Order 7: HTTP 503", "Order 8: HTTP 402", "Order 9f3a-77: HTTP 503")
    assert reverse("admin:django_agents_failures") == FAILURES
    by_error = {line["group"].key.error: line for line in lines(operator)}
    assert {error: line["group"].size for error, line in by_error.items()} == {
        "NonRetryableError: Order *: HTTP 503": 2,
        "NonRetryableError: Order *: HTTP 402": 1,
    }
    outage = by_error["NonRetryableError: Order *: HTTP 503"]
    assert outage["group"].first <= outage["group"].last
    assert len(listed(operator.get(outage["url"]))) == 2
    asking = act_on(operator, outage)
    assert "Their errors NonRetryableError: Order *: HTTP 503" in words(asking)
    note("mended")
    assert told(confirm(operator, asking))[0].endswith(": 2 of 2.")
    agents.drain()
    assert [line["group"].key.error[-3:] for line in lines(operator)] == ["402"]


@pytest.mark.parametrize("kind", ["run", "task", "callback"])
def test_any_text_is_grouped_and_found_again(operator, fail, kind):
    texts = [HOSTILE, 'Ärger * (a|b) \\d [x]+ "$",\n\t😀', "long " * 200 + "1", "long " * 200 + "2"]
    fail(kind, *texts)
    assert_inert(operator.get(FAILURES, headers=FRAGMENT))
    found = lines(operator)
    assert sorted(line["group"].size for line in found) == [1, 1, 2]
    for line in found:
        assert_inert(rows := operator.get(line["url"]))
        assert len(listed(rows)) == line["group"].size
    for term in (" äRGER  * (A|", "<script>alert(1)</script>"):
        for parameter in ("q", "error"):
            page = operator.get(url(MODELS.get(kind, Schedule)), {parameter: term})
            assert len(listed(page)) == 1, (parameter, term)


def test_a_run_is_grouped_by_its_step_also_if_its_error_does_not_name_it(agents, operator, fail):
    fail("run", "Down")
    settled(agents, OutageReview.start()).pending_approval.reject(reason="Fraud")
    agents.drain(raise_errors=False)
    page = words(operator.get(FAILURES))
    assert "OutageOrder Run · step charge NonRetryableError: Down 1 1 hour ago 1 hour ago" in page
    assert "OutageReview Run · step review WorkflowRejectedError: Fraud 1 just now" in page
    assert [len(listed(operator.get(line["url"]))) for line in lines(operator)] == [1, 1]


def test_a_cron_on_a_task_shows_how_its_task_failed(agents, operator, fail):
    fail("task", "Down")
    cron = agent.schedule_every("1 hour", "call")
    path, record = TaskRecord.objects.get().path, '{"last": {"outcome": "enqueued"}}'
    Schedule.objects.update(agent_label="", callback=path, failed_runs=1, encoded_record=record)
    TaskRecord.objects.update(schedule_id=cron.pk)
    assert "Last outcome Failed 1 hour ago NonRetryableError: Down" in words(
        operator.get(url(cron))
    )
    [line] = [one for one in lines(operator) if one["kind"] == "Recurring schedule"]
    assert line["group"].key.error == "NonRetryableError: Down"
    assert listed(operator.get(line["url"])) == [cron.pk]
    assert listed(operator.get(url(Schedule), {"error": "down"})) == [cron.pk]


def test_a_period_bounds_a_group_and_its_rows_and_a_cap_only_its_count(
    agents, operator, fail, monkeypatch
):
    for _ in range(3):
        fail("run", "Down")
    [line] = lines(operator, date="hour")
    assert (line["group"].size, len(listed(operator.get(line["url"])))) == (1, 1)
    monkeypatch.setattr(failure_groups, "MOST_READ", 1)
    [line] = lines(operator)
    assert (line["group"].size_in_words, len(listed(operator.get(line["url"])))) == ("2+", 3)


def test_the_page_shows_and_offers_only_what_is_permitted(staff, fail):
    fail("run", "Of a run")
    fail("task", "Of a task")
    assert staff("nobody").client.get(FAILURES).status_code == 403
    page = words(staff("viewer", "view_taskrecord").client.get(FAILURES))
    assert ("Of a task" in page, "Of a run" in page, "Retry…" in page) == (True, False, False)


def test_the_group_of_another_list_or_of_none_is_refused(operator, fail):
    fail("task", "Down")
    for token in ("x", "WzFd", lines(operator)[0]["group"].key.encode()):
        assert operator.get(url(WorkflowRun), {"failure": token}).url.endswith("?e=1")


@pytest.mark.parametrize(
    ("errors", "patterns"),
    [
        (["took 1.5 s", "took 20.7 s"], {"took *.* s"}),
        ([f"order {n}" for n in range(390, 420)], {"order *"}),
        (["declined: 51", "declined: 05"] * 2, {"declined: 51", "declined: 05"}),
        (["Http404: no", "Http403: no"], {"Http404: no", "Http403: no"}),
        (["down (item 1)", "down (item 2)"] * 9, {"down (item *)"}),
        (["port 443, id a1", "port 443, id b2"], {"port 443, id *"}),
        (["code 91"] * 4 + ["code 51", "code 05"], {"code 91", "code 51", "code 05"}),
        (STATUSES := [f"got {n}" for n in (*range(400, 411), 503)], set(STATUSES)),
        (["no answer for a.b@example.com.", "no answer for c@example.org."], {"no answer for *."}),
        (LONG := ["x " * 200 + end for end in ("unavailable", "stolen")], set(LONG)),
    ],
)
def test_ids_are_left_out_of_a_pattern_and_codes_are_kept(errors, patterns):
    assert {one.text for _, one in error_patterns.patterns_of(Counter(errors))} == patterns
