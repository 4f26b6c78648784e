from datetime import timedelta
from random import Random

import pytest
from django.contrib import admin
from django.db import connection
from django.db.models import F
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from django_agents.admin import lists
from django_agents.models import AgentInstance, Approval, Fiber, Schedule, WorkflowRun
from django_agents.pages import search
from tests.admin.pages import FRAGMENT, listed, url, words
from tests.admin.scenery import pages_of, populate
from tests.admin.work import AdminEcho, AdminLabel, AdminShop
from tests.queue.test_store import plan_of

RUNS = "/admin/django_agents/workflowrun/"


def queries_of(client, page):
    with CaptureQueriesContext(connection) as captured:
        assert client.get(page).status_code == 200
    return [query["sql"] for query in captured]


def add_finished_runs(count):
    now = timezone.now()
    columns = {"workflow": "Old", "status": "complete", "created_at": now, "finished_at": now}
    WorkflowRun.objects.bulk_create(
        WorkflowRun(workflow_id=f"old-{number}", **columns) for number in range(count)
    )


@pytest.mark.slow
def test_no_page_makes_more_queries_for_more_rows(agents, operator, manager):
    pages = pages_of(*vars(populate(agents, manager)).values())

    def counts():
        visits = [(operator, page) for page in pages] + [(manager.client, url(Approval))]
        return [(page, len(queries_of(client, page))) for client, page in visits]

    counts()  # Django fills its caches.
    few = counts()
    for name in ("berlin", "berlin", "paris"):
        populate(agents, manager, name)
    assert [page for (page, now), (_, then) in zip(counts(), few, strict=True) if now > then] == []


@pytest.mark.parametrize("model", [WorkflowRun, Fiber, Schedule, Approval])
def test_a_list_counts_within_a_limit_and_loads_no_payload(agents, operator, manager, model):
    populate(agents, manager)
    queries = queries_of(operator, url(model))
    counts = [sql for sql in queries if "COUNT(*)" in sql]
    assert counts
    assert all("LIMIT" in sql for sql in counts)
    for column in ("encoded_payload", "encoded_result", "encoded_details", "encoded_snapshot"):
        assert not any(column in sql for sql in queries)


def test_every_page_of_a_list_can_be_reached_though_its_count_is_bounded(operator):
    add_finished_runs(1_120)
    first = words(operator.get(RUNS))
    assert "1,000+ workflow runs" in first
    assert "Select all 1,000+ workflow runs" in first
    last = operator.get(RUNS, {"p": 23})
    assert len(listed(last)) == 20
    assert "1,120 workflow runs" in words(last)


def test_runs_are_found_by_id_class_agent_status_and_date(agents, operator):
    old = AdminShop("Berlin").run_workflow(AdminLabel, workflow_id="Order-Ä7")
    agents.advance("2 days", raise_errors=False)
    new = AdminEcho.start(workflow_id="invoice-100%")
    for query, expected in [
        ({"q": " Order-Ä7 "}, [old]),
        ({"q": "ORDER"}, [old]),
        ({"q": "%"}, [new]),
        ({"q": "adminecho"}, [new]),
        ({"q": "berlin"}, [old]),
        ({"q": "adminshop / Berlin"}, [old]),
        ({"status": "errored"}, [old]),
        ({"workflow": "AdminEcho"}, [new]),
        ({"workflow": "Removed\0"}, []),
        ({"date": "day"}, [new]),
        ({"date": timezone.localdate() - timedelta(days=2)}, [old]),
        ({"o": "1"}, [new, old]),
    ]:
        assert listed(operator.get(RUNS, query)) == [run.pk for run in expected], query


def test_a_date_filter_sorts_by_the_index_that_finds_its_rows(operator):
    add_finished_runs(2)
    first, second = WorkflowRun.objects.order_by("pk")
    WorkflowRun.objects.filter(pk=second.pk).update(created_at=F("created_at") - timedelta(hours=1))
    assert listed(operator.get(RUNS, {"date": "day"})) == [first.pk, second.pk]


def test_a_whole_id_is_found_however_old_and_a_part_only_among_the_newest(operator, monkeypatch):
    monkeypatch.setattr(search, "MOST_SCANNED", 3)
    add_finished_runs(5)
    assert len(listed(operator.get(RUNS, {"q": "old-"}))) == 3
    assert len(listed(operator.get(RUNS, {"q": "old-0"}))) == 1


def test_every_list_can_be_searched(agents, operator, manager):
    scene = populate(agents, manager)
    for row, term in [
        (scene.fiber, "CRAWL"),
        (scene.fiber, f"#{scene.fiber.pk}"),
        (scene.instance, "BERL"),
        (scene.worker, "WEB-1:4021"),
        (scene.approval, scene.approval.workflow_id),
    ]:
        assert listed(operator.get(url(type(row)), {"q": term})) == [row.pk], term
        assert listed(operator.get(url(type(row)), {"q": "9" * 18})) == []
    assert listed(operator.get(url(AgentInstance), {"agent": "Other"})) == []


@pytest.mark.parametrize(
    "query",
    [
        "status=x",
        "date=2031-02-30",
        "date=9999-12-31",
        "instance=x",
        "parent=x",
        "rounds=x",
        "p=-1&e",
    ],
)
def test_a_senseless_filter_breaks_nothing(operator, query):
    assert operator.get(f"{RUNS}?{query}", follow=True).status_code == 200


def test_a_url_cannot_filter_by_a_column_of_its_own_choice(operator):
    assert operator.get(RUNS, {"encoded_payload__contains": "x"}).status_code == 400


def test_a_fragment_is_the_rows_alone_and_leaves_messages_for_the_next_page(agents, operator):
    run = AdminEcho.start()
    operator.post(url(run, "pause"))
    for page in (RUNS, url(run)):
        fragment = operator.get(page, headers=FRAGMENT)
        assert run.workflow_id in words(fragment)
        assert "<html" not in fragment.text
    assert f"Paused: {run}" in words(operator.get(RUNS))


def test_work_sorts_by_its_times_with_the_unfinished_last(operator, monkeypatch):
    monkeypatch.setattr(lists, "MOST_COUNTED", 3)
    monkeypatch.setattr(admin.site.get_model_admin(WorkflowRun), "list_per_page", 2)
    add_finished_runs(12)
    ids, now = list(WorkflowRun.objects.values_list("pk", flat=True)), timezone.now()
    Random(1).shuffle(ids)
    for rank, pk in enumerate(ids):
        times = {"finished_at": now + timedelta(rank), "created_at": now - timedelta(rank + 1)}
        status = "complete" if rank % 4 else "errored"
        WorkflowRun.objects.filter(pk=pk).update(status=status, **times)
    queued = AdminEcho.start().pk

    def in_order(column):
        pages = (operator.get(RUNS, {"o": column, "p": page}) for page in range(1, 8))
        return [pk for page in pages for pk in listed(page)]

    assert in_order("5") == [*ids, queued]
    assert in_order("-5.4") == [*ids[::-1], queued]
    assert in_order("-4") == [queued, *ids]


def test_each_time_column_of_each_list_sorts(agents, operator, manager):
    for model in {type(row) for row in vars(populate(agents, manager)).values()} - {Approval}:
        changelist = operator.get(url(model)).context["cl"]
        assert changelist.sortable_by
        for name in changelist.sortable_by:
            response = operator.get(url(model), {"o": f"-{changelist.list_display.index(name)}"})
            assert "sorted descending" in response.text
            assert sorted(listed(response)) == sorted(row.pk for row in changelist.result_list)


@pytest.mark.sqlite
@pytest.mark.postgresql
def test_the_list_of_runs_does_not_read_past_earlier_rounds(operator):
    add_finished_runs(1_500)
    first = WorkflowRun.objects.earliest("pk")
    WorkflowRun.objects.exclude(pk=first.pk).update(continued_as=first)
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE django_agents_workflowrun")
    rows = operator.get(RUNS).context["cl"].queryset
    assert "agents_run_latest" in plan_of(lambda: list(rows[:50]))
