import asyncio
import logging
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
import time_machine
from django.core.exceptions import ImproperlyConfigured
from django.db import IntegrityError, connection, connections, transaction
from django.test import TestCase
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from django_agents import Agent, AgentsError, AgentsTestMixin, Retry, Workflow, every
from django_agents.models import Alarm
from django_agents.testing import kit
from django_agents.worker.inline import InlineWorker
from tests.agent.crew import Crew
from tests.testapp.models import Note


class KitTwoSteps(Workflow):
    def run(self, event, step):
        for name in ("first", "second"):
            step.do(name, lambda name: Note.objects.write("step", name).pk, name)


def test_the_clock_stands_still_in_the_projects_zone_until_it_is_moved(agents):
    start = timezone.now()
    agents.drain()
    assert timezone.now() == start
    agents.advance("3 days")
    assert timezone.now() == start + timedelta(days=3)
    agents.travel_to(datetime.fromisoformat("2030-06-01 12:00"))
    assert timezone.now() == datetime(2030, 6, 1, 10, tzinfo=UTC)
    assert time.localtime().tm_hour == 12


def test_travelling_runs_nothing_and_advancing_stops_at_each_due_time(agents, probe):
    start = timezone.now()
    for days in (3, 1, 2):
        probe.schedule(timedelta(days=days, microseconds=days), probe.record)
    agents.travel_to(start + timedelta(days=1, hours=1))
    assert probe.calls == []
    agents.advance("7 days")
    assert [call.at - start for call in probe.calls] == [
        timedelta(days=1, hours=1),
        timedelta(days=2, microseconds=2),
        timedelta(days=3, microseconds=3),
    ]


def test_a_wait_costs_the_same_however_long_it_is(agents, probe):
    def queries_for(wait):
        probe.schedule(wait, probe.record)
        with CaptureQueriesContext(connection) as queries:
            agents.advance(wait)
        return len(queries)

    queries_for("1 second")  # The first claim makes the lanes' locks.
    assert queries_for("1 second") == queries_for("3 days") == queries_for("3000 days")
    assert len(probe.calls) == 4


def test_only_a_final_failure_is_raised_and_only_after_the_rest_has_run(agents, probe):
    probe.queue(probe.fail, "retried later")
    agents.drain()
    probe.queue(probe.fail, "final", retry=Retry(1))
    probe.queue(probe.record, "rest")
    with pytest.raises(ValueError, match="no luck"):
        agents.drain()
    assert probe.payloads == ["retried later", "final", "rest"]


@pytest.mark.parametrize("method", ["drain", "advance"])
def test_a_crash_stops_everything_once_and_the_next_drain_recovers(agents, probe, method):
    run = KitTwoSteps.start()
    probe.schedule(1, probe.record)
    agents.crash_after("first")
    agents.drain() if method == "drain" else agents.advance(60)
    assert (Note.objects.texts("step"), probe.calls) == (["first"], [])
    agents.drain()
    run.refresh_from_db()
    assert (Note.objects.texts("step"), run.status) == (["first", "second"], "complete")


def test_a_simulated_crash_logs_no_warning(agents, caplog):
    run = KitTwoSteps.start()
    agents.crash_after("first")
    agents.drain()
    run.wait()
    assert [one.message for one in caplog.records if one.levelno >= logging.WARNING] == []


def test_the_loss_of_another_worker_is_still_logged(agents, caplog):
    KitTwoSteps.start()
    other = InlineWorker()
    other.claim_next()
    agents.drain()
    assert f"Worker {other.id} is gone; rescued 1 of its claims" in caplog.messages


def test_a_crash_that_never_came_fails_the_test(db):
    def misspell():
        with kit.Kit().opened() as agents:
            KitTwoSteps.start()
            agents.crash_after("frist")
            agents.drain()

    with pytest.raises(AgentsError, match=r'"frist"\) crashed nothing.*Did you mean "first"'):
        misspell()


def test_under_a_running_event_loop_it_keeps_to_the_tests_connection(agents, monkeypatch):
    """As when Playwright's loop runs on the test's thread."""
    monkeypatch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "1")
    own = connections["default"]

    async def play():
        connections["default"] = own
        monkeypatch.setattr(connections, "create_connection", pytest.fail)
        run = KitTwoSteps.start()
        agents.drain()
        run.refresh_from_db()
        return run.status

    assert asyncio.run(play()) == "complete"


def test_work_that_queues_itself_without_end_is_an_error_not_a_hang(agents, probe, monkeypatch):
    monkeypatch.setattr(kit, "MOST_PER_DRAIN", 5)
    probe.does(lambda payload: probe.queue(probe.act))
    probe.queue(probe.act)
    with pytest.raises(AgentsError, match="without end"):
        agents.drain()


def test_work_that_waits_for_other_work_is_told_why_it_cannot(agents, probe):
    probe.does(lambda payload: KitTwoSteps.start().wait(1))
    probe.queue(probe.act, retry=Retry(1))
    with pytest.raises(AgentsError, match="one thread"):
        agents.drain()


def test_a_second_frozen_clock_is_an_error_not_a_hang(agents, probe):
    probe.schedule(5, probe.record)
    with time_machine.travel(time.time(), tick=False), pytest.raises(AgentsError, match="frozen"):
        agents.advance(10)


def test_declared_schedules_can_be_left_out(agents, own_classes):
    class KitDeclaring(Agent):
        @every(1)
        def tick(self): ...

    agents.declared_schedules = False
    agents.advance(5)
    assert not Alarm.objects.exists()


@pytest.mark.parametrize(
    "mode",
    [
        pytest.param("in a transaction", marks=pytest.mark.django_db),
        pytest.param("in autocommit", marks=pytest.mark.django_db(transaction=True)),
    ],
)
class TestWorkBehavesAsInAutocommit:
    @pytest.fixture(autouse=True)
    def check_mode(self, mode, agents):
        assert connection.in_atomic_block == (mode == "in a transaction")

    def test_a_database_error_costs_an_attempt_and_undoes_no_earlier_write(self, agents, probe):
        probe.does(lambda payload: Note.objects.create(pk=Note.objects.write("before").pk))
        probe.queue(probe.act, retry=Retry(2))
        with pytest.raises(IntegrityError):
            agents.advance(5)
        assert (Note.objects.count(), probe.get_schedules().get().status) == (2, "failed")

    def test_a_database_error_can_be_caught(self, agents, probe):
        @probe.does
        def catch(payload):
            first = Note.objects.write("first")
            with suppress(IntegrityError):
                Note.objects.bulk_create([Note(pk=first.pk)])
            with suppress(IntegrityError), transaction.atomic():
                Note.objects.write("undone")
                Note.objects.create(pk=first.pk)
            Note.objects.write("last")

        probe.queue(probe.act, retry=Retry(1))
        agents.drain()
        assert [note.topic for note in Note.objects.all()] == ["first", "last"]

    def test_on_commit_runs_when_the_works_own_transaction_ends(self, agents, probe):
        order = []

        @probe.does
        def use_on_commit(payload):
            transaction.on_commit(lambda: order.append("at once"))
            with transaction.atomic():
                transaction.on_commit(lambda: 1 / 0, robust=True)
                with transaction.atomic():
                    transaction.on_commit(lambda: order.append("committed"))
                order.append("inside")
            with transaction.atomic():
                transaction.on_commit(lambda: order.append("rolled back"))
                transaction.set_rollback(True)
            order.append("end")

        probe.queue(probe.act, retry=Retry(1))
        agents.drain()
        assert order == ["at once", "inside", "committed", "end"]


class TestTheMixin(AgentsTestMixin, TestCase):
    def setUp(self):
        self.agents.travel_to(datetime(2030, 1, 1, tzinfo=UTC))

    def test_the_kit_is_there_from_set_up_on(self):
        Crew().schedule("3 days", "note", 1)
        self.agents.advance("3 days")
        assert Note.objects.get().created_at == datetime(2030, 1, 4, tzinfo=UTC)


def test_the_mixin_in_a_place_where_it_would_do_nothing_is_refused():
    with pytest.raises(ImproperlyConfigured, match="mixin first"):
        type("Backwards", (TestCase, AgentsTestMixin), {})
