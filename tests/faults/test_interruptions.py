"""The quick forms of faults that `test_restarts` and `test_connections` bring about for real."""

from pathlib import Path

from django.db import connection, transaction

from django_agents import current
from django_agents.database import kept, lifecycle
from tests.faults.databases import execute, with_a_server
from tests.faults.work import FaultFlow, note, wait_until_all_is_done
from tests.support import race
from tests.testapp.models import Note


def test_a_thread_that_has_long_had_no_connection_can_begin_with_a_transaction(
    transactional_db, monkeypatch
):
    monkeypatch.setattr(kept, "TRUST_SECONDS", 0)

    def reconnect():
        lifecycle.ThreadConnections().close()
        with transaction.atomic():
            note("reconnected")

    race(reconnect)

    assert Note.objects.count() == 1


def lose_the_connection_once(path):
    if not Path(path).exists():
        Path(path).touch()
        kill = {
            "postgresql": "SELECT pg_terminate_backend(pg_backend_pid())",
            "mysql": "KILL CONNECTION_ID()",
        }
        execute(kill[connection.vendor])
    return note("tries", current().attempt)


class FaultCutOff(FaultFlow):
    def run(self, event, step):
        kind, path = event.payload
        getattr(step, kind)("cut", lose_the_connection_once, [path] if kind == "map" else path)


@with_a_server
def test_a_connection_that_breaks_under_a_step_costs_no_attempt(workers, tmp_path):
    for kind in ("do", "atomic", "map"):
        FaultCutOff.start([kind, str(tmp_path / kind)])

    worker = workers.run_once(modules=[__name__])

    wait_until_all_is_done()
    assert Note.objects.numbers("tries") == [1, 1, 1]
    assert worker.output.count("will start again") == 3
