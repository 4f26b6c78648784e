from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from django_agents import Agent, health
from django_agents.models import Alarm, Worker
from tests.retention.rows import worker_row
from tests.retention.subjects import PrunedOrder, PrunedShop

MINUTE = timedelta(minutes=1)


class HealthMailer(Agent):
    queue_name = "mail"

    def send(self):
        pass


def test_nothing_is_reported_where_nothing_happens(agents):
    assert health.snapshot() == health.Snapshot(timezone.now(), [], 0, [], [], *[0] * 6)


def test_only_workers_with_a_heartbeat_are_listed(agents):
    alive = worker_row(1)
    worker_row(2, expires_in=-MINUTE)
    assert Worker.objects.count() == 2
    assert health.snapshot().workers == [alive]


@pytest.mark.parametrize("sample", [1000, 2], ids=["a short line", "a long line"])
def test_each_queue_shows_its_oldest_due_work_whatever_its_priority(agents, monkeypatch, sample):
    monkeypatch.setattr(health, "SAMPLE", sample)
    shop, mailer, start = PrunedShop(), HealthMailer(), timezone.now()
    shop.queue_many(shop.succeed, [None] * 3)
    agents.travel_to(start + 2 * MINUTE)
    mailer.queue(mailer.send, priority=-5)
    agents.travel_to(start + 3 * MINUTE)
    mailer.queue(mailer.send, priority=5)
    mailer.schedule("1 minute", mailer.send)
    mailer.schedule("1 day", mailer.send)
    agents.travel_to(start + 6 * MINUTE)
    worker_row(1, queues=["mail"])

    default, mail = health.snapshot().queues

    assert default == health.QueueHealth("default", 3, start, 6 * MINUTE, workers=0)
    assert mail == health.QueueHealth("mail", 3, start + 2 * MINUTE, 4 * MINUTE, workers=1)
    assert (default.is_overdue, mail.is_overdue) == (True, False)


@pytest.mark.sqlite  # Its planner needs no statistics to show what an index can do.
def test_no_query_reads_or_sorts_a_whole_table_of_work(agents, monkeypatch):
    monkeypatch.setattr(health, "SAMPLE", 1)
    PrunedShop().queue("succeed")
    with CaptureQueriesContext(connection) as queries:
        health.snapshot()
    with connection.cursor() as cursor:
        for sql in (query["sql"] for query in queries if "agents_worker" not in query["sql"]):
            plan = " ".join(row[-1] for row in cursor.execute(f"EXPLAIN QUERY PLAN {sql}"))
            assert "INDEX agents_" in plan, sql
            assert "TEMP B-TREE" not in plan, sql


def test_work_that_is_put_off_is_grouped_by_its_cause(agents):
    shop = PrunedShop()
    shop.queue_many(shop.succeed, [None] * 2)
    Alarm.objects.update(callback="removed")
    agents.drain()

    assert health.snapshot().put_off == [
        health.PutOffWork('PrunedShop has no method "removed".', 2, "PrunedShop/default.removed")
    ]


def test_failures_count_for_a_day_and_approvals_until_decided(agents):
    def seen():
        now = health.snapshot()
        return now.errored_runs, now.errored_fibers, now.failed_schedules, now.pending_approvals

    shop = PrunedShop()
    shop.run_workflow(PrunedOrder, "fail")
    asking = shop.run_workflow(PrunedOrder, "ask")
    shop.spawn_fiber(shop.crawl, "fail")
    shop.queue(shop.fail)
    agents.drain(raise_errors=False)
    assert seen() == (1, 1, 1, 1)

    asking.pending_approval.approve()
    agents.advance("25 hours")
    assert seen() == (0, 0, 1, 0)
