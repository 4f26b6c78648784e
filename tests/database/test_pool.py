"""A worker's connections stay within the bound that it states, and idle ones are closed."""

import re

import pytest
from django.db import connection

from django_agents.models import Alarm, WorkflowRun
from django_agents.queue import store
from django_agents.queue.ready import Capacity, ReadyQueue
from tests.support.waiting import wait_until
from tests.testapp.models import Note
from tests.worker import hostile, spare
from tests.worker.hostile import Shared
from tests.worker.test_connections import other_connections


@pytest.mark.slow
@pytest.mark.each_database
def test_maps_and_the_threads_of_users_share_the_stated_connections(workers):
    for _ in range(4):
        hostile.WideMap.start()
    Shared().queue("use_own_threads")
    before = 0 if connection.vendor == "sqlite" else len(other_connections()) + 1

    worker = workers.run_once("--max-connections=8", modules=hostile.MODULES)

    assert re.search(r"at most 8 connections", worker.output)
    assert WorkflowRun.objects.filter(status="complete").count() == 4
    counts = Note.objects.numbers("connections")
    assert len(counts) == 4 * 40 + 60
    # The server may still list a connection that has just been closed.
    assert sorted(counts)[len(counts) * 9 // 10] - before <= 8


@pytest.mark.slow
@pytest.mark.postgresql
@pytest.mark.mysql
def test_a_thread_that_is_busy_with_something_else_holds_no_connection(workers, gates):
    before = other_connections()
    for _ in range(12):
        hostile.Resumed.start()
    workers.start("--threads=12", modules=hostile.MODULES)

    gates.wait_for("slow", times=12)

    wait_until(lambda: len(other_connections() - before) <= 4)


def test_a_large_payload_is_not_read_until_its_work_begins(db):
    small, large = "x" * 100, "ä" * store.SMALL_PAYLOAD
    Shared().queue_many("note", [small, large])

    [first], [second] = ReadyQueue().claim(1, Capacity(2, 0)).chains

    assert (first.get_deferred_fields(), second.get_deferred_fields()) == (
        set(),
        {"encoded_payload"},
    )
    assert [one.encoded_payload for one in (first, second)] == list(
        Alarm.objects.order_by("pk").values_list("encoded_payload", flat=True)
    )


@pytest.mark.slow
@pytest.mark.postgresql
def test_work_times_out_if_no_connection_comes_free_and_then_never_gets_one(workers, gates):
    Shared().queue_many("hold_a_connection", ["held"] * 2)
    modules = [*hostile.MODULES, *spare.MODULES]  # In which a stall takes two seconds.
    worker = workers.start("--max-connections=7", modules=modules)
    gates.wait_for("held", times=2)

    Shared().queue("note", 1, timeout=0.2)
    worker.wait_for_output("failed for good")
    Shared().queue("note", 2)
    gates.open("held")

    wait_until(lambda: Note.objects.numbers("done"))
    assert Note.objects.numbers("done") == [2]


@pytest.mark.slow
@pytest.mark.postgresql
@pytest.mark.parametrize("callback", ["write_in_time", "await_a_write_in_time"])
def test_a_wait_for_a_connection_does_not_use_up_the_timeout(workers, gates, callback):
    Shared().queue_many("hold_a_connection", ["held"] * 2)
    worker = workers.start("--max-connections=7", modules=hostile.MODULES)
    gates.wait_for("held", times=2)

    gates.open("about to write")
    Shared().queue(callback, timeout=1)
    gates.wait_for("about to write")
    Shared().queue("hang", timeout=1.5)
    worker.wait_for_output("Shared/default.hang failed for good")
    gates.open("held")

    wait_until(lambda: Note.objects.about("in time").exists())
    assert worker.output.count("failed for good") == 1
