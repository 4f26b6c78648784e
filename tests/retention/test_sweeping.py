"""How pruning goes about it: in small pieces, beside other work, and through trouble."""

import logging
from datetime import timedelta

import pytest
from django.apps import apps
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from django_agents.execution.handler import handlers
from django_agents.models import Alarm, Frame, StepRecord, Worker, WorkflowRun
from django_agents.retention import STATUSES, Cleanup, handler, policy, rules
from django_agents.retention import store as retention_store
from django_agents.workflows.api import deletion
from tests.retention.rows import exists, expiries, look, old_runs, prune, worker_row
from tests.retention.subjects import PrunedAtOnce, PrunedOrder, PrunedShop, PrunedSlowListener
from tests.support import race, wait_until

MODULES = ["tests.retention.subjects"]
shop = PrunedShop()


@pytest.fixture
def transactions(monkeypatch):
    """How many runs each transaction deleted."""
    sizes, delete_page = [], deletion.delete_page

    def spy(ids, **options):
        sizes.append(delete_page(ids, **options))
        return sizes[-1]

    monkeypatch.setattr(deletion, "delete_page", spy)
    return sizes


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(rules, "BATCH", 4)


def test_a_transaction_takes_one_batch(agents, small_batches, transactions):
    old_runs(10)
    prune(agents)
    assert transactions == [4, 4, 2]


def test_a_transaction_takes_fewer_runs_when_they_have_many_steps(
    agents, transactions, monkeypatch
):
    monkeypatch.setattr(rules, "MOST_DEPENDENTS", 3)
    for _ in range(4):
        PrunedAtOnce.start()
    agents.drain()
    prune(agents)
    assert transactions == [2, 2]
    assert not StepRecord.objects.exists()


def test_rows_that_must_stay_do_not_hide_those_behind_them(agents, small_batches):
    old_runs(9, days=50, undoing=True)
    old_runs(3, days=50)
    old_runs(3)
    prune(agents)
    assert list(WorkflowRun.objects.values_list("undoing", flat=True)) == [True] * 9
    assert not Alarm.objects.exists()


def test_other_work_gets_its_turn_in_the_middle_of_a_sweep(
    agents, small_batches, monkeypatch, caplog
):
    monkeypatch.setattr(handler, "LONGEST_SWEEP_SECONDS", 0)
    old_runs(12)
    look()
    worker = agents._worker
    while WorkflowRun.objects.count() == 12:
        worker.run(worker.claim_next())
    shop.queue(shop.succeed)
    agents.travel_to(timezone.now() + timedelta(seconds=1))
    worker.run(worker.claim_next())
    worker.run(worker.claim_next())
    assert not shop.get_schedules().exists()
    assert WorkflowRun.objects.count() == 4

    with caplog.at_level(logging.INFO, "django_agents"):
        agents.drain()
    assert caplog.messages == ["Retention deleted workflow runs: 12"]


def test_a_run_restarted_after_it_was_chosen_is_spared(agents, monkeypatch):
    run = PrunedOrder.start()
    agents.advance("8 days")
    deletable = rules.Runs.deletable

    def finish_again(self, ids):
        chosen = deletable(self, ids)
        WorkflowRun.objects.update(finished_at=timezone.now())
        return chosen

    monkeypatch.setattr(rules.Runs, "deletable", finish_again)
    prune(agents)
    assert exists(run)


@pytest.mark.postgresql
@pytest.mark.mysql
def test_a_row_that_a_request_has_locked_is_passed_over_without_waiting(transactional_db):
    held = old_runs(5).first()
    with transaction.atomic():
        WorkflowRun.objects.select_for_update().get(pk=held.pk)
        race(lambda: Cleanup(STATUSES, 0).run())
    assert list(WorkflowRun.objects.all()) == [held]


def test_sweeps_at_the_same_moment_delete_each_row_once(transactional_db, small_batches):
    old_runs(60)
    results = race(*[lambda: Cleanup(STATUSES, 0).run()] * 3)
    assert sum(result["workflow runs"] for result in results) == 60
    assert not WorkflowRun.objects.exists()


@pytest.mark.parametrize("turn_seconds", [0, 60])
def test_a_failed_prune_stops_nothing_is_logged_once_and_is_tried_again(
    transactional_db, agents, monkeypatch, caplog, turn_seconds
):
    monkeypatch.setattr(handler, "SHORTEST_SWEEP_SECONDS", turn_seconds)
    run = old_runs(1).get()
    worker_row(1, expires_in=timedelta(hours=-1))
    with monkeypatch.context() as patch:
        patch.setattr(rules.DeadWorkers, "erase", lambda *_: 1 / 0)
        look()
        shop.queue(shop.succeed)
        agents.advance("3 seconds")

    assert not exists(run)
    assert not shop.get_schedules().exists()
    assert "ZeroDivisionError" in Alarm.objects.get().put_off_because
    [record] = [record for record in caplog.records if record.levelno > logging.INFO]
    assert record.getMessage() == "Retention failed, and will be tried again"
    assert record.exc_info[0] is ZeroDivisionError

    agents.advance("1 minute")
    assert not Worker.objects.exists()
    assert not Alarm.objects.exists()


def test_with_nothing_to_prune_a_worker_makes_a_few_queries_and_sets_no_alarm(agents):
    old_runs(3, days=1)
    old_runs(3, workflow="PrunedNever")
    with CaptureQueriesContext(connection) as queries:
        look()
    assert len(queries) < 35
    assert not Alarm.objects.exists()


@pytest.mark.parametrize(("period", "alarms"), [("1 day", 0), (0, 1)])
def test_only_a_short_period_makes_workers_look_at_every_heartbeat(
    agents, settings, monkeypatch, period, alarms
):
    settings.DJANGO_AGENTS = {"RETENTION": {"complete": period}}
    monkeypatch.setattr(policy, "overrides", dict)
    look()
    old_runs(1)
    handlers["prune"].maintain(is_starting=False)
    assert Alarm.objects.count() == alarms


def test_several_workers_make_one_sweep(agents):
    run = old_runs(1).get()
    look()
    look()
    assert Alarm.objects.count() == 1

    retention_store.add(retention_store.PRUNE_TYPE)  # As if two had looked at the same moment.
    worker = agents._worker
    first, second = worker.claim_next(), worker.claim_next()
    worker.run(second)
    assert exists(run)
    worker.run(first)
    assert not exists(run)


def test_a_cleanup_follows_the_workers_to_a_queue_that_they_take(agents):
    Cleanup(STATUSES, 0).run_in_background()
    assert Alarm.objects.get().queue == "default"
    worker_row(1, queues=["mail"])
    look()
    assert Alarm.objects.get().queue == "mail"


@pytest.mark.sqlite  # Its planner needs no statistics to show what an index can do.
@pytest.mark.parametrize(
    ("table", "index"),
    [
        ("WorkflowRun", "agents_run_to_prune"),
        ("Fiber", "agents_fiber_by_end"),
        ("Alarm", "agents_alarm_next_due"),
        ("Approval", "agents_approval_of_run"),
        ("AgentInstance", "agents_instance_to_prune"),
    ],
)
def test_each_rule_reads_a_range_of_an_index(agents, table, index):
    old_runs(1)
    expiry = expiries()[table]
    assert f"INDEX {index} (" in expiry.after(None).values_list(expiry.since, "pk")[:500].explain()


def test_a_batch_from_a_large_table_is_read_through_its_index(transactional_db):
    old_runs(1500, workflow="PrunedNever", days=50)
    old_runs(1500)
    with connection.cursor() as cursor:
        table = "TABLE " if connection.vendor == "mysql" else ""
        cursor.execute(f"ANALYZE {table}django_agents_workflowrun")
    runs = expiries()["WorkflowRun"]
    page = runs.after(runs.prune(None).cursor).values_list("finished_at", "pk")[:50]
    assert "agents_run_to_prune" in page.explain()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_row_counts_level_off_under_a_cron_that_starts_runs(agents):
    def rows():
        models = apps.get_app_config("django_agents").get_models()
        # The kit keeps every frame, for `agents.frames`.
        return {model: model._base_manager.count() for model in models if model is not Frame}

    shop.schedule("@weekly", shop.trade, tz="UTC")
    counts = {}
    for week in range(1, 10):
        agents.advance("7 days", raise_errors=False)
        prune(agents)
        counts[week] = rows()
    assert counts[2][WorkflowRun] < counts[6][WorkflowRun]
    assert counts[6] == counts[9]


def test_once_prunes_what_is_due_on_any_queue_and_exits(workers):
    old_runs(600)
    young = old_runs(1, days=1).get()
    worker = workers.run_once("--queues=mail", modules=MODULES)
    assert list(WorkflowRun.objects.all()) == [young]
    assert not Alarm.objects.exists()
    assert "Retention deleted workflow runs: 600" in worker.output


@pytest.mark.slow
def test_a_running_worker_deletes_a_run_with_no_retention_after_its_hook(workers, gates):
    workers.start(modules=MODULES)
    awaited = PrunedSlowListener().run_workflow(PrunedAtOnce)
    gates.wait_for("hook")
    unheard = PrunedAtOnce.start()
    wait_until(lambda: not exists(unheard))
    assert exists(awaited)

    gates.open("hook")
    wait_until(lambda: not exists(awaited))
