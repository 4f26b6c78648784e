"""Through a pooler, each transaction may get another of the server's connections."""

from contextlib import ExitStack, closing, contextmanager

import pytest
from django.db import connection

from tests.faults.databases import joined
from tests.faults.work import MODULES, FaultAgent, FaultReview, wait_until_all_is_done
from tests.live.clients import Daphne
from tests.support import wait_until
from tests.support.servers import PgBouncer
from tests.testapp.models import Note

pytestmark = [pytest.mark.slow, pytest.mark.postgresql]

POOL_SIZE = 3
ADVICE = "NOTIFY does not reach"
SESSION_STATE = """
    SELECT name FROM pg_settings WHERE source = 'session'
        AND name NOT IN ('application_name', 'client_encoding', 'DateStyle', 'TimeZone')
    UNION ALL SELECT name FROM pg_prepared_statements
    UNION ALL SELECT name FROM pg_cursors WHERE name <> ''
    UNION ALL SELECT channel FROM pg_listening_channels() AS channel WHERE channel !~ 'probe'
"""


@contextmanager
def through_pgbouncer(**settings):
    with (
        PgBouncer(dict(connection.settings_dict), server_round_robin=1, **settings) as pooler,
        joined(pooler.django_database),
    ):
        yield pooler


def left_in_the_pool(pooler):
    """What the server's connections would hand on to the project's other clients."""
    with ExitStack() as stack:
        clients = [stack.enter_context(closing(pooler.connect())) for _ in range(POOL_SIZE)]
        cursors = [client.cursor() for client in clients]
        for cursor in cursors:
            cursor.execute("BEGIN")
            cursor.execute(SESSION_STATE)
        return [name for cursor in cursors for (name,) in cursor]


def test_work_approvals_and_live_frames_pass_through_transaction_pooling(workers, processes):
    agent = FaultAgent("pooled")
    with through_pgbouncer(default_pool_size=POOL_SIZE) as pooler:
        defaults = {"POLL_INTERVAL": None, "WORKER_TIMEOUT": 30}
        worker = workers.start(modules=MODULES, settings=defaults, wait=False)
        web = Daphne(processes, modules=MODULES, settings=defaults).start()
        with closing(web.open(agent)) as client:
            client.so_far(agent)

            agent.queue_many("note", range(20))
            agent.schedule(0.1, "mark", "scheduled")
            agent.spawn_fiber("nothing")
            run = agent.run_workflow(FaultReview)
            client.until("approval_status", status="pending")
            run.pending_approval.approve(reason="Fair")
            client.until("workflow_status", status="complete")

            wait_until_all_is_done()
            assert run.wait(0) == ([2, 4], "Fair")
            assert Note.objects.numbers("pooled") == list(range(20))
            assert (Note.objects.about("booked").count(), agent.state) == (1, {"scheduled": True})
            assert left_in_the_pool(pooler) == []
            for process in (worker, web.process):
                process.wait_for_output(ADVICE)
                assert process.output.count(ADVICE) == 1
                assert "Traceback" not in process.output


def test_notify_still_wakes_a_worker_through_session_pooling(workers):
    with through_pgbouncer(pool_mode="session", default_pool_size=20):
        never = {"POLL_INTERVAL": "1 hour", "WORKER_TIMEOUT": "3 hours"}
        worker = workers.start(modules=MODULES, settings=never)
        for number in range(3):
            FaultAgent().queue("note", number)
            wait_until(Note.objects.filter(number=number).exists)

    assert ADVICE not in worker.output
