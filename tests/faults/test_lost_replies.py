"""A proxy acknowledges a statement or its reply, and drops it. It tells neither end of a close."""

from contextlib import closing

import pytest
from django.db import connection

from tests.chaos.proxy import Loss, Proxy
from tests.faults.databases import execute
from tests.faults.losing import (
    MODULES,
    Losing,
    LosingIsolated,
    LosingIsolatedTimeout,
    LosingTimeout,
    LosingWait,
)
from tests.faults.test_pgbouncer import through_pgbouncer
from tests.faults.work import wait_until_all_is_done
from tests.support import race, wait_until
from tests.support.waiting import PATIENCE
from tests.testapp.models import Note

pytestmark = [pytest.mark.slow, pytest.mark.postgresql, pytest.mark.mysql]

LOST = "has been lost"
exhaustive = pytest.mark.exhaustive


def a_wait():
    LosingWait.start().deliver_event("go")


def a_stash():
    Losing().spawn_fiber("stash")


def an_async_stash():
    Losing().spawn_fiber("astash")


def an_isolated_stash():
    LosingIsolated().spawn_fiber("stash")


def start_behind(proxy, workers, loss, timeout=2):
    Note.objects.write("count", number=0)
    proxy.trap = loss
    settings = {"WORKER_TIMEOUT": timeout}
    return workers.start(modules=MODULES, database={"PORT": proxy.port}, settings=settings)


@pytest.mark.parametrize(
    ("start", "pattern", "reaches_server"),
    [
        pytest.param(a_stash, "the stash", False),
        pytest.param(a_stash, "the stash", True, marks=exhaustive),
        pytest.param(a_stash, "SAVEPOINT", True, marks=exhaustive),
        pytest.param(a_stash, "SELECT[^;]*django_agents_fiber", False, marks=exhaustive),
        pytest.param(an_async_stash, "the stash", True, marks=exhaustive),
        pytest.param(an_isolated_stash, "the stash", False, marks=exhaustive),
        pytest.param(an_isolated_stash, "the stash", True, marks=exhaustive),
        pytest.param(a_wait, "the wait", False, marks=exhaustive),
        pytest.param(a_wait, "the wait", True, marks=exhaustive),
        pytest.param(a_wait, "UPDATE .testapp_note", True, marks=exhaustive),
    ],
)
def test_the_work_goes_on_and_takes_effect_once(workers, proxy, start, pattern, reaches_server):
    worker = start_behind(proxy, workers, loss := Loss(pattern, reaches_server=reaches_server))

    start()

    wait_until_all_is_done()
    assert loss.client_has_left.is_set()
    assert loss.server_has_left.wait(PATIENCE)
    assert Note.objects.numbers("count") == [1]
    assert worker.returncode is None


@exhaustive
@pytest.mark.parametrize("workflow", [LosingTimeout, LosingIsolatedTimeout])
def test_an_attempt_that_times_out_first_leaves_no_lock_on_the_server(workers, proxy, workflow):
    loss = Loss("the last words", reaches_server=False)
    worker = start_behind(proxy, workers, loss, timeout=6)

    workflow.start()

    wait_until_all_is_done()
    assert loss.server_has_left.is_set()
    assert Note.objects.numbers("count") == [1]
    assert LOST not in worker.output


@exhaustive
def test_a_connection_that_breaks_at_the_workers_end_only_leaves_no_lock(workers, proxy):
    worker = start_behind(proxy, workers, loss := Loss("the stash", reaches_server=True), timeout=6)
    a_stash()
    assert loss.has_cut.wait(PATIENCE)

    next(link for link in list(proxy.links) if link.is_dropped).hang_up_on_the_client()

    wait_until_all_is_done()
    assert Note.objects.numbers("count") == [1]
    assert LOST not in worker.output


@exhaustive
def test_a_new_connection_that_is_never_greeted_is_given_up(workers, proxy):
    start_behind(proxy, workers, None)
    wait_until(lambda: len(proxy.links) > 1)
    greeting = connection.settings_dict["NAME"]
    proxy.trap = loss = Loss(greeting, reaches_server=False)

    a_stash()

    wait_until_all_is_done()
    assert loss.client_has_left.wait(PATIENCE)
    assert Note.objects.numbers("count") == [1]


@exhaustive
@pytest.mark.parametrize("pattern", ["django_migrations", "READ COMMITTED|postmaster_start"])
def test_a_worker_whose_statement_is_lost_at_start_up_exits_and_says_why(workers, proxy, pattern):
    proxy.trap = loss = Loss(pattern, reaches_server=False)

    worker = workers.start(wait=False, database={"PORT": proxy.port})

    assert worker.wait() == 1
    assert loss.client_has_left.wait(PATIENCE)
    assert "cannot be reached" in worker.output


def dawdle_in_every_way(workers, gates):
    ways = ["a slow query", "a slow query in a transaction", "a lock"]
    ways += ["an idle transaction", "a loop over a cursor", "a busy driver"]
    agent = Losing()
    agent.set_state({})
    worker = workers.start("--threads=6", modules=MODULES, settings={"WORKER_TIMEOUT": 1.5})
    with agent.edit_state():
        race(lambda: agent.queue_many("dawdle", ways))
        wait_until(lambda: Note.objects.filter(topic__startswith="ended").count() == 3)
    gates.open("over")

    wait_until_all_is_done()
    assert Note.objects.filter(topic__startswith="began").count() == len(ways)
    assert LOST not in worker.output


def test_slow_queries_waits_for_locks_and_slow_code_are_left_alone(workers, gates):
    dawdle_in_every_way(workers, gates)


only_postgresql = pytest.mark.skipif(connection.vendor != "postgresql", reason="Needs PostgreSQL.")


@exhaustive
@only_postgresql
def test_a_listener_whose_statement_is_lost_listens_again(workers, proxy):
    start_behind(proxy, workers, loss := Loss("LISTEN", reaches_server=False))

    assert loss.client_has_left.wait(PATIENCE)
    listening = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND query ~ %s"
    wait_until(lambda: execute(listening, "^LISTEN"))


@exhaustive
@only_postgresql
def test_they_are_left_alone_behind_a_pooler_too(workers, gates):
    with through_pgbouncer(default_pool_size=20):
        dawdle_in_every_way(workers, gates)


@exhaustive
@only_postgresql
def test_behind_a_pooler_the_work_goes_on_once_that_ends_the_transaction(workers):
    with (
        through_pgbouncer(default_pool_size=20, idle_transaction_timeout=3) as pooler,
        closing(Proxy(pooler.port)) as proxy,
    ):
        worker = start_behind(proxy, workers, Loss("the stash", reaches_server=True))

        a_stash()

        wait_until_all_is_done()
        assert Note.objects.numbers("count") == [1]
        assert LOST in worker.output
