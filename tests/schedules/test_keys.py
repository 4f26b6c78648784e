"""A key locks only itself, can keep its holder, and can bound a debounce."""

from datetime import timedelta
from functools import partial

import pytest
from django.db import connection, transaction
from django.utils import timezone

from django_agents import Retry
from django_agents.models import Schedule
from tests.support import race, wait_until
from tests.support.writers import uncommitted, with_two_writers
from tests.testapp.models import Note

USES = {
    "once": lambda probe, key: probe.schedule(60, probe.record, key=key),
    "recurring": lambda probe, key: probe.schedule_every(60, probe.record, key=key),
    "recurring by payload": lambda probe, key: probe.schedule_every(60, probe.record, key),
    "fiber": lambda probe, key: probe.spawn_fiber(probe.work, key=key),
}


def never_waiting(action):
    """On a connection of its own, for which waiting for a lock is an error."""

    def run():
        is_mysql = connection.vendor == "mysql"
        with connection.cursor() as cursor:
            cursor.execute(
                "SET innodb_lock_wait_timeout = 1" if is_mysql else "SET lock_timeout = 1000"
            )
        with transaction.atomic():
            return action()

    return race(run, return_exceptions=True)[0]


@with_two_writers
@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_keys_of_one_instance_wait_neither_for_each_other_nor_for_its_state(
    transactional_db, probe, use
):
    use(probe, "old a"), use(probe, "old b")

    def hold():
        use(probe, "old a"), use(probe, "new a")
        probe.set_state({})

    def go_past():
        use(probe, "old b"), use(probe, "new b")
        probe.cancel_schedule(key="old b")

    with uncommitted(hold):
        assert never_waiting(go_past) is None


@with_two_writers
def test_the_same_key_waits_for_its_first_use_to_commit(transactional_db, probe):
    use = partial(probe.schedule, 60, probe.record, key="k", if_exists="keep")
    with uncommitted(partial(use, "first")):
        assert "timeout" in str(never_waiting(partial(use, "second")))
    assert use("third").payload == "first"


@with_two_writers
def test_saving_two_documents_does_not_deadlock_with_saving_the_second(transactional_db, probe):
    first, second = (Note.objects.create(topic="document").pk for _ in range(2))
    reached = set()

    def save(pk):
        Note.objects.filter(pk=pk).update(text="saved")
        reached.add(pk)
        probe.schedule(2, probe.record, pk, key=f"doc-{pk}")

    @transaction.atomic
    def both():
        save(first)
        reached.add("first key")
        wait_until(lambda: second in reached)
        save(second)

    @transaction.atomic
    def only_the_second():
        wait_until(lambda: "first key" in reached)
        save(second)

    race(both, only_the_second)
    assert sorted(schedule.payload for schedule in probe.get_schedules()) == [first, second]


def test_a_key_that_a_race_with_the_first_release_has_doubled_is_mended_by_its_next_use(db, probe):
    probe.schedule_every(60, probe.record, key="k")
    twin = probe.schedule_every(60, probe.record, key="other")
    Schedule.objects.filter(pk=twin.pk).update(key="k")
    assert probe.schedule_every(60, probe.record, key="k") == probe.get_schedules().get()


def test_keep_leaves_the_pending_schedule_as_it_is(agents, probe):
    first = probe.schedule(60, probe.record, "first", key="k", if_exists="keep")
    agents.advance(59)
    assert probe.queue(probe.record, "second", key="k", if_exists=" Keep ") == first
    assert probe.schedule_every(5, probe.record, key="k", if_exists="keep") == first
    agents.advance(1)
    probe.queue(probe.record, "third", key="k", if_exists="keep")
    agents.drain()
    assert probe.payloads == ["first", "third"]


def test_keep_lets_a_running_callback_schedule_its_successor(agents, probe):
    probe.does(lambda n: probe.schedule(10, probe.act, n + 1, key="k", if_exists="keep"))
    probe.queue(probe.act, 0, key="k")
    agents.advance(20)
    assert probe.payloads == [0, 1, 2]


def test_keep_passes_over_a_holder_that_is_too_late_to_begin(agents, probe):
    probe.queue(probe.record, "late", key="k", expires=5)
    agents.travel_to(timezone.now() + timedelta(seconds=6))
    probe.queue(probe.record, "new", key="k", if_exists="keep")
    agents.drain()
    assert (probe.payloads, probe.get_schedules().get().status) == (["new"], "expired")


def test_racing_calls_keep_one_schedule(transactional_db, probe):
    keep = partial(probe.schedule, 60, probe.record, key="k", if_exists="keep")
    assert set(race(*[keep] * 4)) == {probe.get_schedules().get()}


def test_max_wait_runs_a_debounce_that_never_falls_quiet(agents, probe):
    start = timezone.now()
    for second in range(25):
        probe.schedule("2s", probe.record, second, key="doc", max_wait="10 Seconds")
        agents.advance(1)
    agents.advance(60)
    ran = [(call.payload, (call.at - start).seconds) for call in probe.calls]
    assert ran == [(9, 10), (19, 20), (24, 26)]


def test_max_wait_counts_from_a_first_call_that_did_not_give_it(agents, probe):
    first = probe.schedule(60, probe.record, key="k")
    agents.advance(20)
    bounded = probe.schedule(60, probe.record, key="k", max_wait=30)
    assert bounded.next_run_at == first.created_at + timedelta(seconds=30)


def test_max_wait_begins_anew_after_a_failed_attempt(agents, probe):
    probe.schedule(5, probe.fail, key="k", max_wait=5, retry=Retry(delays=[60]))
    agents.advance(10)
    again = probe.schedule(5, probe.record, key="k", max_wait=5)
    assert again.next_run_at == timezone.now() + timedelta(seconds=5)


def test_a_call_long_after_max_wait_does_not_inherit_the_lateness(agents, probe):
    probe.schedule(2, probe.record, "old", key="k", max_wait=10)
    agents.travel_to(timezone.now() + timedelta(hours=1))
    probe.schedule(2, probe.record, "new", key="k", max_wait=10, expires=30)
    agents.drain()
    assert probe.payloads == ["new"]


@pytest.mark.parametrize(
    ("when", "options", "cause"),
    [
        (5, {"if_exists": "keep"}, "give a key too"),
        (5, {"key": "k", "if_exists": "kep"}, 'Did you mean "keep"'),
        (5, {"max_wait": 5}, "give a key too"),
        (5, {"key": "k", "max_wait": 0}, "max_wait must be longer than zero"),
        (5, {"key": "k", "max_wait": "soon"}, 'max_wait "soon" is not a duration'),
        (5, {"key": "k", "max_wait": 5, "if_exists": "keep"}, "leave out max_wait"),
        ("@daily", {"key": "k", "max_wait": 5}, "not for a cron or an interval"),
    ],
)
def test_options_that_make_no_sense_are_refused(db, probe, when, options, cause):
    with pytest.raises(ValueError, match=cause):
        probe.schedule(when, probe.record, **options)
