"""A worker mends itself or exits. It never looks healthy while it does nothing."""

import pytest
from django.db import connection

from django_agents.models import Alarm, LaneLock, Worker
from tests.faults.work import MODULES, FaultAgent, wait_until_all_is_done
from tests.queue import work as bookkeeping
from tests.queue.work import EngineAgent
from tests.support import wait_until
from tests.testapp.models import Note

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("model", [Alarm, Worker, LaneLock], ids=lambda model: model.__name__)
def test_a_worker_exits_on_a_database_error_that_will_not_pass(workers, model):
    table = model._meta.db_table
    worker = workers.start(modules=MODULES, settings={"WORKER_TIMEOUT": 1})
    FaultAgent().schedule_every(0.1, "nothing")

    with connection.cursor() as cursor:
        cursor.execute(f"ALTER TABLE {table} RENAME TO mislaid")
        try:
            assert worker.wait() == 1
        finally:
            worker.kill()
            cursor.execute(f"ALTER TABLE mislaid RENAME TO {table}")

    assert table in worker.output.partition("has died")[2]


@pytest.mark.parametrize("thread", ["agents-committer", "agents-retry-committer"])
def test_a_worker_that_can_commit_no_more_exits(workers, thread):
    EngineAgent().queue("break_thread", thread)
    worker = workers.start(modules=bookkeeping.MODULES, wait=False)

    assert worker.wait() == 1
    assert f"The thread {thread} has died" in worker.output


def test_a_runner_that_dies_is_replaced(workers):
    EngineAgent().queue("break_thread", "agents-runner")
    worker = workers.start("--threads", "1", modules=bookkeeping.MODULES, wait=False)
    worker.wait_for_output("The thread agents-runner has died")

    EngineAgent("afterwards").queue("note", 1)

    wait_until(Note.objects.about("afterwards").exists)
    wait_until_all_is_done()
    assert worker.returncode is None
