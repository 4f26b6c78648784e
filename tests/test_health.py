import re
from datetime import timedelta

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from django_agents import Agent, Limit, health, pause_queue, resume_queue
from django_agents.models import Alarm, Worker
from django_agents.queue.commit import end_claims
from django_agents.queue.models import State
from django_agents.queue.ready import Capacity, ReadyQueue
from tests.retention.rows import worker_row
from tests.retention.subjects import PrunedOrder, PrunedShop

MINUTE = timedelta(minutes=1)
SMALL = re.compile(r'FROM "django_agents_(worker|queue)"(?! U0)')

pytestmark = pytest.mark.sql


class HealthMailer(Agent):
    queue_name = "mail"

    def send(self):
        pass


def hold_up(agent, count, worker_id=1):
    """One callback of the instance is claimed, and `count` wait behind it."""
    agent.queue_many("succeed", [None] * (count + 1))
    ((claimed,),) = ReadyQueue().claim(worker_id, Capacity(8, 0)).chains
    return claimed


def pass_minutes(agents, minutes):
    agents.travel_to(timezone.now() + minutes * MINUTE)


def behind():
    return [(one.address.name, one.lateness / MINUTE) for one in health.snapshot().instances]


def test_nothing_is_reported_where_nothing_happens(agents):
    now = health.snapshot()
    assert {name for name, value in vars(now).items() if value} == {"taken_at", "all_queues"}
    assert now.queues == now.paused_queues == []


def test_only_workers_with_a_heartbeat_are_listed(agents):
    alive = worker_row(1)
    worker_row(2, expires_in=-MINUTE)
    assert Worker.objects.count() == 2
    assert health.snapshot().workers == [alive]


@pytest.mark.parametrize("sample", [1000, 2], ids=["a short line", "a long line"])
def test_each_queue_shows_its_oldest_due_work_whatever_its_priority(agents, monkeypatch, sample):
    monkeypatch.setattr(health.queues, "SAMPLE", sample)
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
    monkeypatch.setattr(health.queues, "SAMPLE", 1)
    hold_up(PrunedShop(), 2)
    PrunedShop("other").queue("succeed")
    with CaptureQueriesContext(connection) as queries:
        health.snapshot()
    with connection.cursor() as cursor:
        for sql in (query["sql"] for query in queries if not SMALL.search(query["sql"])):
            plan = " ".join(row[-1] for row in cursor.execute(f"EXPLAIN QUERY PLAN {sql}"))
            assert "INDEX agents_" in plan or "PRIMARY KEY" in plan, sql
            assert not re.search(r"SCAN (django_agents_\w+|U0)\b(?! USING)", plan), sql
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


def test_what_a_dead_worker_holds_is_not_running(agents):
    worker_row(1), worker_row(2, expires_in=-MINUTE)
    for worker_id in (1, 2, 3):  # The row of the last is gone.
        hold_up(PrunedShop(worker_id), 0, worker_id)
    now = health.snapshot()
    assert (now.running, now.orphaned) == (1, 2)


def test_instances_are_behind_by_their_oldest_callback_whatever_its_priority(agents):
    berlin, paris = PrunedShop("berlin"), PrunedShop("paris")
    hold_up(berlin, 0)
    berlin.queue("succeed", priority=-5)
    pass_minutes(agents, 60)
    berlin.queue("succeed", priority=5)
    hold_up(paris, 30)
    pass_minutes(agents, 60)

    assert behind() == [("berlin", 120), ("paris", 60)]
    assert [one.count_waiting() for one in health.snapshot().instances] == [2, 30]
    assert health.snapshot().queues == []


@pytest.mark.parametrize("sample", [1000, 1], ids=["a short line", "a long line"])
def test_an_instance_is_behind_also_between_two_callbacks(agents, monkeypatch, sample):
    monkeypatch.setattr(health.instances, "SAMPLE", sample)
    claimed = hold_up(PrunedShop("berlin"), 3)
    pass_minutes(agents, 120)
    with transaction.atomic():
        end_claims([(claimed, 0, None)])
    assert behind() == [("berlin", 120)]


def test_an_instance_is_behind_also_if_it_moves_on_while_it_is_measured(agents, monkeypatch):
    def after_the_first_has_run(firsts):
        Alarm.objects.erase_ids(list(firsts.values()))
        return heads(firsts)

    heads = health.instances._heads
    monkeypatch.setattr(health.instances, "_heads", after_the_first_has_run)
    hold_up(PrunedShop("berlin"), 3)
    pass_minutes(agents, 120)
    assert behind() == [("berlin", 120)]


def test_a_run_that_is_woken_during_a_long_step_is_not_behind(agents):
    run = PrunedShop("berlin").run_workflow(PrunedOrder, "wait")
    ReadyQueue().claim(1, Capacity(8, 0))
    run.deliver_event("paid")
    ReadyQueue().claim(1, Capacity(8, 0))
    pass_minutes(agents, 120)
    assert Alarm.objects.filter(state=State.BLOCKED).exists()
    assert behind() == []


def test_the_time_that_a_limit_has_held_a_callback_is_not_lateness(agents):
    shop = PrunedShop("berlin")
    shop.queue_many("succeed", [None] * 4, limit=Limit("health-hourly", rate="2/hour"))
    agents.drain()
    pass_minutes(agents, 61)
    ready = ReadyQueue()
    ready.promote()
    ready.claim(1, Capacity(8, 0))
    pass_minutes(agents, 1)
    assert behind() == [("berlin", 1)]


def test_pauses_take_off_their_own_time_and_no_more(agents):
    hold_up(PrunedShop("berlin"), 1)
    PrunedShop("paris").queue("succeed")
    for paused in (60, 0, 30):
        pass_minutes(agents, 10)
        pause_queue("default")
        pass_minutes(agents, paused)
        resume_queue("default")

    assert [round(queue.lateness / MINUTE) for queue in health.snapshot().queues] == [30]
    assert behind() == [("berlin", 30)]


def test_a_paused_queue_is_late_only_from_when_it_is_resumed(agents):
    def lateness():
        return [queue.lateness / MINUTE for queue in health.snapshot().queues], behind()

    hold_up(PrunedShop("berlin"), 1)
    PrunedShop("paris").queue("succeed")
    pause_queue("default")
    pass_minutes(agents, 120)
    assert lateness() == ([0], [])
    resume_queue("default")
    pass_minutes(agents, 6)
    assert lateness() == ([6], [("berlin", 6)])
