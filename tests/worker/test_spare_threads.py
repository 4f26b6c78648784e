"""A default worker uses more threads while its jobs are quick, and no more connections."""

import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from threading import Event, Semaphore
from types import SimpleNamespace

import pytest
from django.db import connection

from django_agents.database import pool as connection_pools
from django_agents.database.pool import ConnectionPool
from django_agents.models import Alarm, Worker
from django_agents.worker import pool as pools
from tests.support.waiting import PATIENCE, wait_until
from tests.testapp.models import Note
from tests.worker import spare
from tests.worker.spare import Spare

LONG = 600


@pytest.fixture
def pool(db, monkeypatch):
    """Two threads and three spare ones. A job is a function."""
    monkeypatch.setattr(pools, "QUICK_SECONDS", LONG)
    monkeypatch.setattr(pools, "STALE_SECONDS", 10 * LONG)
    pool = pools.Pool("test", 2, spare=3, run=lambda claim: claim.job())
    pool.may_end = Event()
    yield pool
    pool.may_end.set()
    for runner in pool.runners:
        runner.stop()
        runner.join()


def claim_of(job, age=0, callback="mail"):
    alarm = Alarm(type="test", callback=callback)
    return SimpleNamespace(job=job, taken_at=time.monotonic() - age, alarm=alarm)


def add(pool, count, job, **which):
    pool.add([deque([claim_of(job, **which)]) for _ in range(count)])


def finish(pool, count):
    add(pool, count, lambda: True)
    wait_until(lambda: not pool._waiting and all(runner.is_idle for runner in pool.runners))


def occupy(pool, count, **which):
    begun = Semaphore(0)
    add(pool, count, lambda: begun.release() or pool.may_end.wait(), **which)
    assert all(begun.acquire(timeout=PATIENCE) for _ in range(count))


@pytest.mark.parametrize(("finished", "capacity"), [(0, 2), (1, 3), (3, 5), (9, 5)])
def test_each_quick_job_earns_a_spare_thread(pool, finished, capacity):
    finish(pool, finished)

    assert pool.capacity() == capacity
    occupy(pool, capacity)
    add(pool, 1, pool.may_end.wait)
    assert len(pool.runners) == capacity


def test_only_code_that_has_been_quick_gets_a_spare_thread(pool):
    finish(pool, 3)
    occupy(pool, 2, callback="report")
    occupy(pool, 1)

    add(pool, 1, lambda: True, callback="report")

    assert (len(pool.runners), len(pool._waiting)) == (3, 1)
    pool.may_end.set()
    wait_until(lambda: not pool._waiting)


def test_a_claim_that_was_given_back_is_no_quick_job(pool):
    finish(pool, 3)
    add(pool, 1, lambda: False, callback="report")
    finish(pool, 1)
    occupy(pool, 2, callback="report")

    assert not pool._may_begin(claim_of(None, callback="report"))


def test_slow_code_gets_no_spare_thread_in_a_chain_or_as_a_call(pool):
    finish(pool, 3)
    occupy(pool, 2, callback="report")
    begun = []

    pool.call_soon(None, lambda: begun.append("call"))
    first = claim_of(lambda: begun.append("first") or True)
    pool.add([deque([first, claim_of(lambda: begun.append("second"), callback="report")])])

    wait_until(lambda: begun and pool._awake == 2)
    assert begun == ["first"]
    pool.may_end.set()
    wait_until(lambda: len(begun) == 3)


def test_a_thread_that_cannot_start_leaves_the_spare_ones_spare(pool, monkeypatch):
    def refuse(self):
        raise RuntimeError("can't start new thread")

    finish(pool, 3)
    occupy(pool, 3)
    monkeypatch.setattr(pools.Runner, "start", refuse)

    add(pool, 1, lambda: True)

    assert (pool.size, pool.spare, pool.capacity()) == (2, 1, -1)


def test_spare_threads_lapse_when_no_quick_job_has_ended_for_a_while(pool, monkeypatch):
    finish(pool, 3)
    monkeypatch.setattr(pools, "QUICK_SECONDS", 0)

    assert pool.capacity() == 2


@pytest.mark.parametrize(("slow", "capacity"), [(1, 4), (2, 0)])
def test_slow_jobs_that_fill_the_usual_threads_get_no_spare_one(pool, slow, capacity):
    finish(pool, 3)
    occupy(pool, slow, age=2 * LONG)

    assert pool.capacity() == capacity


@pytest.mark.slow
@pytest.mark.each_database
@pytest.mark.parametrize(
    ("flags", "on_a_server", "on_sqlite"),
    [([], 24, 0), (["--threads=8"], 0, 0), (["--threads=2", "--max-threads=5"], 3, 3)],
)
def test_only_a_default_worker_on_a_server_has_spare_threads_unasked(
    workers, flags, on_a_server, on_sqlite
):
    expected = on_sqlite if connection.vendor == "sqlite" else on_a_server

    output = workers.run_once(*flags).output

    assert (f"and {expected} more for quick jobs" in output) == ("for quick jobs" in output)
    assert ("for quick jobs" in output) == bool(expected)
    assert f"started: {Worker.objects.get().threads - expected} threads" in output


@pytest.mark.slow
@pytest.mark.postgresql
def test_spare_threads_leave_connections_for_the_threads_that_their_jobs_await(workers, gates):
    Spare().queue_many("await_a_thread_in_a_transaction", [False] * 24)
    workers.start("--processes=1", modules=spare.MODULES)
    wait_until(lambda: not Alarm.objects.filter(agent_label="Spare").exists())

    Spare().queue_many("await_a_thread_in_a_transaction", [True] * 32)
    gates.wait_for("begun", times=32)
    gates.open("begun")
    gates.wait_for("in a transaction", times=12)
    gates.open("in a transaction")

    wait_until(lambda: Note.objects.count() == 32)


@pytest.mark.slow
@pytest.mark.postgresql
def test_a_lock_whose_owner_waits_for_a_connection_is_no_deadlock(workers, gates):
    Spare().queue("query_under_a_lock")
    worker = workers.start("--processes=1", modules=spare.MODULES)
    Spare().queue_many("wait_for_the_lock_in_a_transaction", [None] * 24)
    wait_until(lambda: not Alarm.objects.filter(agent_label="Spare").exists())

    Spare().queue("query_under_a_lock", "late")
    gates.wait_for("late has the lock")
    Spare().queue_many("wait_for_the_lock_in_a_transaction", ["late"] * 20)
    gates.wait_for("late is in a transaction", times=12)
    gates.open("late is in a transaction")
    gates.open("late has the lock")

    wait_until(lambda: Note.objects.about("late").count() == 21)
    assert "each waiting job opens one more" in worker.output


class Holder:
    is_closed = False

    def __init__(self, *, is_capped):
        self.is_capped = is_capped

    def give_up(self):
        return self

    def close(self):
        self.is_closed = True


def test_a_capped_thread_takes_the_connection_of_another_capped_one_and_leaves_the_rest():
    connections = ConnectionPool(3, cap=1)
    first, second = Holder(is_capped=True), Holder(is_capped=True)
    free = Holder(is_capped=False)
    for holder in (free, first):
        connections.acquire(holder)
        connections.offer(holder)

    assert connections.acquire(second) is first
    assert connections.acquire(Holder(is_capped=False)) is None
    assert connections.acquire(Holder(is_capped=False)) is free


def test_a_lifted_cap_spares_the_rest_and_then_holds_again(monkeypatch):
    monkeypatch.setattr(connection_pools, "STALL_SECONDS", 0)
    connections = ConnectionPool(2, cap=1, may_lift_cap=True)
    capped = [Holder(is_capped=True) for _ in range(3)]

    for holder in (*capped, Holder(is_capped=False)):
        assert connections.acquire(holder) is None
    connections.offer(capped[0])
    assert not capped[0].is_closed

    connections.take_back(capped[0])
    connections._lifted_until = 0
    for holder in capped:
        connections.offer(holder)
    assert [holder.is_closed for holder in capped] == [True, True, False]


def test_a_lifted_cap_gives_the_other_threads_nothing_more(monkeypatch):
    monkeypatch.setattr(connection_pools, "STALL_SECONDS", 0)
    connections = ConnectionPool(1, cap=1, may_lift_cap=True)
    first, second = Holder(is_capped=False), Holder(is_capped=False)
    capped = Holder(is_capped=True)
    connections.acquire(first)
    connections.acquire(capped)

    with ThreadPoolExecutor(1) as threads:
        answer = threads.submit(connections.acquire, second)
        wait_until(lambda: connections._waiting)
        connections.offer(capped)
        connections.offer(first)

        assert answer.result(PATIENCE) is first


def test_a_long_wait_is_logged_while_others_still_get_connections(monkeypatch, caplog):
    monkeypatch.setattr(connection_pools, "STALL_SECONDS", 0.01)
    monkeypatch.setattr(connection_pools, "WARN_SECONDS", 0.03)
    connections = ConnectionPool(1, cap=1, may_lift_cap=True)
    connections._passed_at[True] = time.monotonic() + LONG
    first = Holder(is_capped=True)
    connections.acquire(first)

    with ThreadPoolExecutor(1) as threads:
        answer = threads.submit(connections.acquire, Holder(is_capped=True))
        try:
            wait_until(lambda: "Work has waited" in caplog.text)
        finally:
            connections.offer(first)

        assert answer.result(PATIENCE) is first
