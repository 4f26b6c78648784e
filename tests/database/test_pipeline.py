"""Statements that share a round trip must mean what they would mean one by one."""

from contextlib import suppress

import pytest
from django.db import DataError, IntegrityError, connection, transaction
from django.test.utils import CaptureQueriesContext

from django_agents import Agent
from django_agents.database.compiled import statements
from django_agents.database.transactions import write_transaction
from django_agents.models import AgentInstance, Alarm, LaneLock
from django_agents.queue import alarms
from django_agents.queue import store as queue_store
from tests.support import race
from tests.testapp.models import Note

pytestmark = pytest.mark.django_db(transaction=True)


def add(**columns):
    statements.insert_all([Alarm(**{"type": "test", "lane": 1, **alarms.new(), **columns})])


@pytest.mark.postgresql
@pytest.mark.psycopg3
def test_a_transaction_that_reads_once_takes_two_round_trips():
    with CaptureQueriesContext(connection) as sent, write_transaction():
        add(lane=1)
        first = queue_store.any_in_queues.ask(["default"], limit=9)
        add(lane=2)
        both = queue_store.any_in_queues.ask(["default"], limit=9)
        assert (len(first.get()), len(both.get())) == (1, 2)
        statements.delete(Alarm, first.get())

    assert len([query for query in sent if "django_agents" in query["sql"]]) == 2
    assert Alarm.objects.get().lane == 2


def test_a_plain_query_sees_what_was_sent_before_it():
    with write_transaction():
        add(key="100% %s;")
        assert Alarm.objects.get().key == "100% %s;"


def test_an_exception_takes_back_what_was_sent_and_what_was_not():
    hooks = []
    with suppress(ZeroDivisionError), write_transaction():
        transaction.on_commit(lambda: hooks.append("called"))
        add()
        Alarm.objects.count()
        add()
        raise ZeroDivisionError

    assert (Alarm.objects.count(), hooks) == (0, [])


def test_a_savepoint_contains_its_own_error():
    with write_transaction():
        add()
        with pytest.raises(IntegrityError), transaction.atomic():
            add(lane=None)
        add()

    assert Alarm.objects.count() == 2


@pytest.mark.postgresql
def test_an_error_that_surfaces_late_and_is_caught_still_fails_the_transaction():
    with pytest.raises(DataError), write_transaction():  # noqa: PT012
        statements.insert_all([LaneLock(pk=1)])
        add(sort_priority=10**6)
        with suppress(DataError):
            Alarm.objects.count()

    assert not LaneLock.objects.exists()


@pytest.mark.postgresql
@pytest.mark.psycopg3
def test_after_an_error_that_kept_begin_from_being_sent_nothing_commits_by_itself():
    with pytest.raises(DataError), write_transaction():  # noqa: PT012
        add(type="\0")
        with suppress(DataError):
            Alarm.objects.count()
        with connection.cursor() as cursor:
            cursor.execute("INSERT INTO django_agents_lanelock VALUES (1)")

    assert not LaneLock.objects.exists()


@pytest.mark.postgresql
@pytest.mark.psycopg3
def test_answers_stay_true_beside_a_wrapper_that_adds_a_statement_and_skips_its_result():
    def audit(execute, sql, params, many, context):
        result = execute(
            f"SELECT set_config('audit.user', '7', true); {sql}", params, many, context
        )
        while context["cursor"].nextset():
            pass
        return result

    with connection.execute_wrapper(audit), write_transaction():
        before = queue_store.any_in_queues.ask(["default"], limit=9)
        add()
        after = queue_store.any_in_queues.ask(["default"], limit=9)
        assert (before.get(), after.get()) == ([], [Alarm.objects.get().pk])


class SendingValidator(Agent):
    def validate_state(self, state, source):
        (is_free,) = race(transaction.atomic(AgentInstance.objects.locked(skip=True).exists))
        Note.objects.write("free", number=is_free)


@pytest.mark.postgresql
def test_a_hook_runs_with_the_lock_already_held():
    for state in ("makes the row", "changes it"):
        SendingValidator().set_state(state)

    assert Note.objects.numbers("free") == [0, 0]
