"""The loop's cost must not grow with the table, so each query needs its index."""

import re
from datetime import timedelta

import pytest
from django.db import connection

from django_agents.core.moments import EARLIEST
from django_agents.database.clock import clock
from django_agents.database.compiled import statements
from django_agents.queue import alarms
from django_agents.queue import store as queue_store
from django_agents.queue.limits import store as limit_store
from django_agents.queue.models import Alarm, State

USES = {
    "agents_alarm_ready": lambda: queue_store.front(1, [False], limit=10),
    "agents_alarm_line": lambda: queue_store.any_ready(limit=1),
    "agents_alarm_ready_of_queue": lambda: queue_store.front_of_queue(1, [False], "q1", limit=10),
    "agents_alarm_next_due": lambda: queue_store.next_due(EARLIEST, limit=1),
    "agents_alarm_of_owner": lambda: queue_store.of_owners(0, [False], 0, 3, 9, limit=10),
    "agents_alarm_of_bucket": lambda: limit_store.waiting(7, "q7", limit=10),
    "agents_alarm_lane": lambda: queue_store.backlog(7, limit=10),
}


def plan_of(query):
    explain = "EXPLAIN QUERY PLAN" if connection.vendor == "sqlite" else "EXPLAIN"
    sent = []

    def record(execute, sql, params, *rest):
        sent.append((sql, params))
        return execute(sql, params, *rest)

    with connection.execute_wrapper(record):
        query()
    with connection.cursor() as cursor:
        cursor.execute(f"{explain} {sent[-1][0]}", sent[-1][1])
        names = [column[0] for column in cursor.description]
        rows = [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]
    return " ".join(str(v) for row in rows for name, v in row.items() if name != "possible_keys")


@pytest.mark.parametrize("index", USES)
def test_the_query_walks_its_index_and_sorts_nothing(db, index):
    now = clock.now()
    states = [State.SLEEPING, State.READY, State.BLOCKED, State.LIMITED]
    statements.insert_all(
        [
            Alarm(
                type="test",
                lane=n % 20,
                owner=n % 20,
                bucket=n % 20,
                runs_on=int(n % 50 == 1),
                queue=f"q{n % 20}",
                **alarms.new(now + timedelta(seconds=n)) | {"state": states[n // 20 % 4]},
            )
            for n in range(3000)
        ]
    )
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute("ANALYZE django_agents_alarm")
            cursor.execute("SET LOCAL enable_bitmapscan = off")  # As in a worker's transactions.

    plan = plan_of(USES[index])

    assert re.search(rf"\b{index}\b", plan)
    assert not re.search("Sort|filesort|TEMP B-TREE", plan)


@pytest.mark.postgresql
def test_a_lane_is_read_by_its_own_index_when_the_statistics_know_of_no_claim(db):
    statements.insert_all([Alarm(type="test", lane=n % 50, **alarms.new()) for n in range(3000)])
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE django_agents_alarm")

    plan = plan_of(lambda: queue_store.lanes_of([1, 2]))

    assert re.findall(r"agents_alarm_(?!pkey)\w+", plan) == ["agents_alarm_lane"] * 2


@pytest.mark.postgresql
def test_dead_alarms_are_vacuumed_however_large_the_table(db):
    with connection.cursor() as cursor:
        cursor.execute("SELECT reloptions FROM pg_class WHERE relname = 'django_agents_alarm'")
        assert "autovacuum_vacuum_scale_factor=0" in cursor.fetchone()[0]
