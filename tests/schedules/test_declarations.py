"""`@cron` and `@every`."""

from abc import ABC, abstractmethod
from datetime import UTC, datetime, timedelta

import pytest
from django.db import transaction
from django.utils import timezone

from django_agents import Agent, Retry, cron, every
from django_agents.models import Declaration, Schedule, Worker
from django_agents.schedules import api as schedules
from django_agents.schedules import declarations
from django_agents.schedules.timing import recurrence_of
from tests.support import race, wait_until
from tests.testapp.models import Note

pytestmark = pytest.mark.usefixtures("own_classes")

START = datetime(2030, 1, 1, tzinfo=UTC)


@pytest.fixture
def kit(agents):
    agents.travel_to(START)
    return agents


def release(*declarations):
    """Stands for starting a process whose code has these declarations on one method."""

    class Deployed(Agent):
        def tick(self):
            Note.objects.write(self.name, number=(timezone.now() - START) // timedelta(hours=1))

        for declare in declarations:
            tick = declare(tick)

    return Deployed


def another_worker_runs_this_code():
    now = timezone.now()
    times = {"started_at": now, "beat_at": now, "expires_at": now + timedelta(seconds=30)}
    Worker.objects.create(
        id=1, pid=1, threads=1, declares=declarations.in_this_code_as_text(), **times
    )


def timings():
    found = Schedule.objects.all()
    return {one.callback: recurrence_of(one.options).describe() for one in found}


def test_declarations_run_on_the_default_instance_with_their_options(kit):
    cls = release(cron("0 3 * * *", tz="Asia/Tokyo", priority=7), every("10 hours", key="k"))
    kit.advance("1 day")
    assert Note.objects.numbers("default") == [10, 18, 20]
    assert {(one.key, one.priority) for one in cls().get_schedules()} == {("k", 0), (None, 7)}


def test_an_option_that_older_workers_lack_waits_until_they_have_gone(kit):
    release(every("1 hour"))
    kit.drain()
    another_worker_runs_this_code()
    release(every("1 hour", jitter=60))
    kit.drain()
    before = Schedule.objects.get()
    kit.advance("2 minutes")
    kit.drain()
    assert (before.format, Schedule.objects.get(pk=before.pk).format) == (1, 2)


def test_a_restart_every_day_does_not_reset_a_weekly_clock(kit):
    for _ in range(8):
        release(every("7 days"))
        kit.advance("1 day")
    assert Note.objects.numbers("default") == [7 * 24]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (["8 days", "7 days"], ["7 days"]),
        (["7 days"], ["8 days", "7 days"]),
        (["8 days", "7 days"], ["7 days", "8 days"]),
    ],
    ids=["removed", "added", "swapped"],
)
def test_a_declaration_keeps_its_schedule_when_its_neighbours_change(kit, before, after):
    release(*map(every, before))
    kit.advance("6 days")
    weekly = Schedule.objects.get(due_at=START + timedelta(days=7))
    for other in Schedule.objects.exclude(pk=weekly.pk):
        schedules.pause(other)

    release(*map(every, after))
    kit.advance("3 days")

    assert Note.objects.numbers("default") == [7 * 24]
    assert Schedule.objects.filter(pk=weekly.pk).exists()
    assert Schedule.objects.count() == len(after)


@pytest.mark.parametrize("control", [schedules.pause, schedules.run_now])
def test_a_new_concurrency_reaches_a_schedule_that_was_paused_or_due(kit, control):
    release(every("1 hour")).concurrency = None
    kit.drain()
    control(Schedule.objects.get())

    release(every("1 hour"))
    kit.drain()
    kit.drain()

    assert Schedule.objects.get().lane_width == 1


@pytest.mark.parametrize("keys", [["k", None], [None, "k"]])
def test_a_key_moves_from_one_declaration_to_another(kit, keys):
    for first, second in (keys, reversed(keys)):
        release(every("1 hour", key=first), every("2 hours", key=second))
        kit.drain()
        assert [one.key for one in Schedule.objects.order_by("due_at")] == [first, second]


def test_new_options_keep_the_clock_and_a_new_timing_replaces_it(kit):
    release(every("2 hours"))
    kit.advance("1 hour")
    release(every("2 hours", retry=Retry(9)))
    kit.advance("2 hours")
    assert Schedule.objects.get().options["retry"]["attempts"] == 9
    release(cron("0 5 * * *", tz="UTC"))
    kit.advance("9 hours")
    assert Note.objects.numbers("default") == [2, 5]


def test_a_schedule_that_the_code_no_longer_declares_is_removed_and_no_other(kit):
    release(every("1 hour"))().schedule_every("5 hours", "tick")
    kit.advance("1 hour")
    release()
    kit.advance("4 hours")
    assert Note.objects.numbers("default") == [1, 5]
    assert not Declaration.objects.exists()


@pytest.mark.parametrize("old_code", [[], [every("1 hour")]], ids=["without", "with another"])
def test_old_code_leaves_a_live_workers_declaration_alone_until_that_is_gone(kit, old_code):
    release(*old_code)
    kit.drain()
    before = timings()
    release(every("2 hours"))
    kit.drain()
    another_worker_runs_this_code()

    release(*old_code)
    kit.drain()
    assert timings() == {"tick": "Every 2 hours"}
    kit.advance(31)
    kit.drain()
    assert timings() == before


def test_a_pause_outlasts_a_deploy_and_a_cancelled_declaration_comes_back(kit):
    release(every("1 hour"))
    kit.drain()
    schedules.pause(Schedule.objects.get())
    cls = release(every("2 hours"))
    kit.drain()
    assert cls().get_schedules().get().status == "paused"
    cls().destroy()
    kit.advance("2 hours")
    assert Note.objects.numbers("default") == [2]


def test_asking_for_what_is_declared_returns_it_unchanged(kit):
    cls = release(every("1 hour", priority=3))
    kit.drain()
    assert cls().schedule_every("1 hour", "tick").priority == Schedule.objects.get().priority == 3


def test_every_kind_of_method_can_be_declared_and_inherited_from_an_abstract_class(kit):
    class DeclaringBase(Agent, ABC):
        @abstractmethod
        def unfinished(self): ...

        @every(60)
        @staticmethod
        def static():
            Note.objects.write("ran", "static")

        @classmethod
        @every(61)
        def of_class(cls):
            Note.objects.write("ran", cls.__name__)

        @transaction.atomic
        @every(62)
        def wrapped(self):
            Note.objects.write("ran", "wrapped")

        @every(63)
        async def awaited(self):
            await Note.objects.acreate(topic="ran", text="awaited")

    class DeclaringChild(DeclaringBase):
        def unfinished(self): ...

    kit.advance(63)
    assert Note.objects.texts("ran") == ["static", "DeclaringChild", "wrapped", "awaited"]


def test_a_declaration_that_could_not_work_is_refused_where_it_is_written():
    with pytest.raises(TypeError, match="method of an Agent"):
        every(60)(lambda: None)
    with pytest.raises(TypeError, match="cron expression is text"):
        release(cron)
    with pytest.raises(ValueError, match="same schedule twice"):
        release(every(60), every("1 minute"))
    with pytest.raises(ValueError, match='two schedules with the key "k"'):
        release(every(60, key="k"), every(61, key="k"))
    with pytest.raises(TypeError, match="must take the payload or nothing"):

        class DeclaringGreedy(Agent):
            @every(60)
            def tick(self, first, second): ...


def test_workers_that_start_together_make_one_schedule(transactional_db):
    release(every("1 hour"))
    race(*[lambda: declarations.synchronise(is_starting=True)] * 4)
    assert Schedule.objects.get().pk == Declaration.objects.get().schedule_id


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_rolling_deploy_ends_with_the_new_schedules_and_the_old_clock(workers):
    def start(name):
        return workers.start(modules=["tests.schedules.releases"], env={"RELEASE": name})

    first_old = start("old")
    weekly = Schedule.objects.get(callback="unchanged")
    new = start("new")
    first_old.terminate()
    restarted_old = start("old")
    expected = {
        "unchanged": "Every 7 days",
        "changed": "Every 2 days",
        "added": "Every 200 milliseconds",
    }
    assert timings() == expected | {"dropped": "Every 1 day"}

    restarted_old.terminate()
    wait_until(lambda: timings() == expected and Note.objects.exists())
    assert {note.pid for note in Note.objects.all()} == {new.pid}
    assert Schedule.objects.get(pk=weekly.pk).next_run_at == weekly.next_run_at
