import pytest
from django.db import connection

from django_agents.models import Schedule
from tests.queue.work import MODULES, EngineAgent
from tests.support.waiting import wait_until
from tests.testapp.models import Note

pytestmark = [pytest.mark.postgresql, pytest.mark.mysql]


def other_connections():
    sql = {
        "postgresql": "SELECT pid FROM pg_stat_activity"
        " WHERE datname = current_database() AND pid <> pg_backend_pid()"
        " AND backend_type = 'client backend'",
        "mysql": "SELECT id FROM information_schema.processlist"
        " WHERE db = DATABASE() AND id <> CONNECTION_ID()",
    }
    with connection.cursor() as cursor:
        cursor.execute(sql[connection.vendor])
        return {row[0] for row in cursor.fetchall()}


def test_a_connection_that_breaks_under_a_callback_costs_no_attempt(workers):
    EngineAgent().queue("lose_connection")
    workers.run_once(modules=MODULES)

    assert Note.objects.numbers("tries") == [1, 1]
    assert not Schedule.objects.exists()


@pytest.mark.slow
def test_a_connection_that_idles_out_in_the_middle_of_a_callback_is_replaced(workers, gates):
    workers.start(modules=MODULES)
    EngineAgent("idle").queue("idle_past_the_servers_timeout")
    gates.wait_for("idling")
    open_before = other_connections()
    wait_until(lambda: open_before - other_connections())
    gates.open("idling")

    wait_until(lambda: not Schedule.objects.exists())
    assert Note.objects.numbers("idle") == [1]


def test_a_worker_that_loses_all_its_connections_keeps_its_claims_and_goes_on(workers, gates):
    agent = EngineAgent("cut")
    agent.queue(agent.held, "gate")
    workers.start(modules=MODULES)
    gates.wait_for("gate")

    kill = {"postgresql": "SELECT pg_terminate_backend(%s)", "mysql": "KILL %s"}
    with connection.cursor() as cursor:
        for id in other_connections():
            cursor.execute(kill[connection.vendor], [id])
    gates.open("gate")
    agent.queue(agent.note, 2)

    wait_until(lambda: not Schedule.objects.exists())
    assert Note.objects.numbers("cut") == [1, 2]
    assert len(gates.arrivals("gate")) == 1
