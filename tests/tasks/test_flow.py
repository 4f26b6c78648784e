"""Unique tasks, expiry, cancelling and progress."""

from concurrent.futures import CancelledError
from datetime import timedelta
from functools import partial

import pytest
from asgiref.sync import async_to_sync
from django.db import transaction
from django.urls import reverse
from django.utils import timezone

from django_agents import InvalidTransition, Retry, current, tasks
from django_agents.models import Alarm, Schedule, TaskRecord
from django_agents.tasks import api, options
from tests.support import race, wait_until
from tests.tasks import jobs
from tests.tasks.jobs import signals, task


@task
@options(unique=True, retry=Retry(attempts=2, delay=60))
def reindex(document, fields=("title",), **extra):
    return 1 / document


@options(unique=lambda customer, **_: customer)
@task(takes_context=True)
def sync(context, customer, reason=""):
    return reason


@task
@options(unique=True, expires="1 minute", retry=Retry(delays=[600]))
def send_code(failures=0):
    if current().attempt <= failures:
        raise ConnectionError


@task
@options(expires=lambda at: at)
def announce(at): ...


@task
def export(cancels_itself=False):
    current().report_progress({"percent": 0.25, "message": "<rows>"})
    if cancels_itself:
        tasks.cancel(TaskRecord.objects.get().result_id)
        return current().stopping
    raise ValueError


@task
async def export_async():
    for percent in (0.5, 1):
        current().report_progress({"percent": percent})


def page(client, result=None, **query):
    view, args = ("changelist", []) if result is None else ("change", [result.id.split("-")[0]])
    return client.get(reverse(f"admin:django_agents_taskrecord_{view}", args=args), query).text


def test_a_unique_task_is_one_however_its_arguments_are_passed(db):
    first = reindex.enqueue(1, a=1, b=2)
    assert reindex.enqueue(document=1, b=2, a=1).id == first.id
    assert reindex.using(priority=5).enqueue(1, ["title"], a=1, b=2).id == first.id
    others = [reindex.enqueue(2, a=1, b=2), reindex.enqueue(1), reindex.enqueue(1, [], a=1, b=2)]
    assert len({first.id, *(other.id for other in others)}) == Alarm.objects.count() == 4


def test_it_is_unique_between_attempts_and_free_once_it_has_finished(agents):
    first = reindex.enqueue(0)
    agents.drain()
    again = reindex.enqueue(0)
    assert (again.id, len(again.errors)) == (first.id, 1)
    agents.advance(60, raise_errors=False)
    assert reindex.enqueue(0).id != first.id
    with pytest.raises(InvalidTransition, match=r"is unique, and .* is unfinished"):
        api.retry(TaskRecord.objects.get(status="errored"))


def test_a_function_gives_the_key_or_none(db):
    first = sync.enqueue(7, "first")
    assert sync.enqueue(customer="7", reason="second").args == first.args
    assert sync.enqueue([7, "x" * 500]).id == sync.enqueue((7, "x" * 500)).id != first.id
    assert sync.enqueue(None).id != sync.enqueue(None).id
    with pytest.raises(TypeError, match="What the unique function returns must be text"):
        sync.enqueue({"id": 7})


def test_only_the_call_that_stores_a_task_sends_task_enqueued(db):
    heard = []

    def receiver(task_result, **_):
        heard.append(task_result.id)

    signals.task_enqueued.connect(receiver)
    try:
        assert {reindex.enqueue(1).id, reindex.enqueue(1).id} == {*heard}
    finally:
        signals.task_enqueued.disconnect(receiver)
    assert len(heard) == 1


def test_racing_calls_get_one_task(transactional_db):
    results = race(*[transaction.atomic(partial(reindex.enqueue, 1))] * 4)
    assert {result.id for result in results} == {TaskRecord.objects.get().result_id}


def test_a_tick_is_skipped_while_a_call_of_its_unique_task_is_unfinished(agents, module):
    source = "from django_agents.tasks import options\n@every(60)\n@options(unique=True)\n@task\n"
    tick = module("ticking", source + "def tick(): pass").tick
    tick.using(run_after=timezone.now() + timedelta(seconds=90)).enqueue()
    agents.advance(120)
    assert TaskRecord.objects.count() == 2
    assert Schedule.objects.get(agent_label="").record["skipped"] == 1


def test_a_late_task_fails_unrun_and_is_shown_as_expired(agents, admin_client):
    late, cancelled = send_code.enqueue(), jobs.note.enqueue("never")
    tasks.cancel(cancelled.id)
    agents.travel_to(timezone.now() + timedelta(minutes=1))
    fresh = send_code.enqueue()
    agents.drain()
    late.refresh(), fresh.refresh()
    assert (late.status, late.attempts, fresh.status) == ("FAILED", 0, "SUCCESSFUL")
    assert late.errors[0].exception_class is CancelledError
    assert "expired" in late.errors[0].traceback
    assert ">Expired</span>" in page(admin_client, late)
    for status, shown, hidden in [
        ("expired", "send_code", "note"),
        ("cancelled", "note", "send_code"),
    ]:
        listed = page(admin_client, status=status)
        assert (f"{shown} #" in listed, f"{hidden} #" in listed) == (True, False)


def test_expiry_counts_from_run_after_and_spares_a_retry(agents):
    result = send_code.using(run_after=timezone.now() + timedelta(hours=1)).enqueue(1)
    agents.advance("65 minutes")
    assert send_code.enqueue(1).id == result.id
    agents.advance("5 minutes")
    assert send_code.get_result(result.id).status == "SUCCESSFUL"


def test_a_function_gives_each_call_its_expiry(agents):
    results = [announce.enqueue(at) for at in ("2020-01-01 09:00", None)]
    agents.drain()
    assert [announce.get_result(one.id).status for one in results] == ["FAILED", "SUCCESSFUL"]


def test_a_tick_hands_its_expiry_to_its_task(agents, module):
    head = "from django_agents import Limit\n@every(60, expires=10, limit=Limit('ticks', '1/h'))\n"
    module("ticking", head + "@task\ndef tick(): pass")
    agents.advance(190)
    ticks = TaskRecord.objects.order_by("pk").values_list("has_expired", flat=True)
    assert list(ticks) == [False, True, True]


@pytest.mark.parametrize(
    ("given", "cause"),
    [({"unique": "yes"}, "unique must be True, or a function"), ({"expires": "x"}, "expires")],
)
def test_bad_options_are_refused_where_they_are_written(given, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        options(**given)


def test_cancel_ends_an_unfinished_task_once(agents):
    result = reindex.enqueue(1)
    assert not tasks.cancel(result.id.split("-")[0] + "-" + "0" * 32)
    assert not tasks.cancel("unknown")
    assert async_to_sync(tasks.acancel)(f" {result.id.upper()} ")
    assert not tasks.cancel(result.id)
    agents.drain()
    result.refresh()
    assert (result.status, result.attempts) == ("FAILED", 0)
    assert reindex.enqueue(1).id != result.id
    with pytest.raises(TypeError, match="the id of a task's result, not TaskResult"):
        tasks.cancel(result)


def test_a_running_task_that_is_cancelled_stays_so(agents):
    result = export.enqueue(True)
    agents.drain()
    assert export.get_result(result.id).errors[0].exception_class is CancelledError


def test_progress_is_shown_in_the_admin(agents, admin_client):
    result = export.enqueue()
    agents.drain(raise_errors=False)
    assert "<b>25%</b><span>&lt;rows&gt;" in page(admin_client, result)
    api.retry(TaskRecord.objects.get())
    assert "<b>25%</b>" in page(admin_client)


def test_the_last_progress_of_async_code_is_stored_with_its_result(agents):
    export_async.enqueue()
    agents.drain()
    assert TaskRecord.objects.get(status="complete").encoded_progress == '{"percent":1}'


@pytest.mark.slow
def test_a_task_that_has_begun_shows_its_progress_and_can_no_longer_expire(workers, gates):
    result = jobs.report_and_wait.enqueue()
    workers.start(django_settings={"TASKS": jobs.TASKS})
    gates.wait_for("reported")
    assert Alarm.objects.get(type="task").expires_at is None  # So a crash now loses nothing.
    wait_until(lambda: TaskRecord.objects.get().encoded_progress == '"halfway"')
    assert jobs.report_and_wait.enqueue().id == result.id
