"""Under an old snapshot a worker skips dead rows. That may delay work, and do nothing worse."""

import random
import time
from datetime import timedelta
from types import SimpleNamespace

import pytest

from django_agents.database.clock import clock
from django_agents.database.compiled import statements
from django_agents.models import Alarm
from django_agents.queue import alarms, dead_rows
from django_agents.queue.models import Signal, State
from django_agents.queue.ready import ReadyQueue
from django_agents.worker.maintenance import Maintenance
from tests.database.test_plans import add_many, pages_read
from tests.faults.databases import execute
from tests.queue.claiming import Claimer, payloads
from tests.support.writers import uncommitted

pytestmark = [pytest.mark.postgresql, pytest.mark.django_db(transaction=True)]

HOUR = timedelta(hours=1)


@pytest.fixture
def skipping(monkeypatch):
    """Only the first read of each kind is a full one."""
    monkeypatch.setattr(dead_rows, "HARMLESS_SECONDS", -600)
    monkeypatch.setattr(dead_rows, "LONGEST_PAUSE_SECONDS", 600)


@pytest.fixture(params=[(), ("default", "other")], ids=["all queues", "named queues"])
def worker(request, skipping):
    claimer = Claimer()
    claimer.ready = ReadyQueue(request.param, in_real_time=True)
    return claimer


def add(number, *, hours_ago=0, priority=0, lane=None, **columns):
    row = Alarm(
        type="test",
        lane=lane or 1000 + number,
        lane_width=1,
        sort_priority=-priority,
        encoded_payload=str(number),
        **alarms.new(clock.now() - hours_ago * HOUR) | columns,
    )
    statements.insert(row)
    return row


def take(worker, most=1):
    claims = worker.claim(most)
    worker.finish(claims)
    return payloads(claims)


def read_in_full(monkeypatch):
    monkeypatch.setattr(dead_rows, "LONGEST_PAUSE_SECONDS", 0)


def old_snapshot():
    return uncommitted(lambda: execute("SELECT txid_current()"))


def pages_for(action):
    before = pages_read()
    action()
    return pages_read() - before


@pytest.mark.parametrize("state", [State.READY, State.SLEEPING])
def test_dead_rows_are_passed_once(worker, state):
    def serve_one():
        add(1, state=state)
        worker.ready.next_due()
        assert take(worker) == [1]

    with old_snapshot():
        add_many(7, 40_000, **alarms.new(clock.now() - HOUR) | {"state": state})
        Alarm.objects.all().erase()

        first, _, later = [pages_for(serve_one) for _ in range(3)]

    assert later < 250 < 800 < first


def test_priorities_keep_their_order(worker):
    for number, (priority, hours_ago) in enumerate([(0, 3), (0, 2), (0, 1), (-5, 9), (-9, 20)]):
        add(number, priority=priority, hours_ago=hours_ago)
    assert take(worker) == [0]
    add(10, priority=3)
    add(11, priority=7)

    assert [take(worker) for _ in range(7)] == [[11], [10], [1], [2], [3], [4], []]
    add(12, priority=-50)
    add(13)
    assert take(worker, 5) == [13, 12]


def test_a_row_behind_the_bookmark_waits_for_a_full_read_and_its_lane_for_it(worker, monkeypatch):
    assert take(worker) == []
    add(1, lane=5, hours_ago=1)
    add(2, lane=5)
    add(3)

    assert take(worker, 5) == [3]
    assert not worker.ready.is_empty()
    read_in_full(monkeypatch)

    assert [take(worker), take(worker)] == [[1], [2]]


@pytest.mark.parametrize("most", [1, 5])
def test_once_a_row_has_come_behind_the_bookmark_the_next_ones_do_not_wait(worker, most):
    """As when a limit wakes its backlog job by job, for keys whose backlogs differ in age."""
    assert take(worker) == []
    add(1, hours_ago=9)
    worker.ready._bookmarks[0, False].pace.hurry()
    assert take(worker, most) == [1]

    for number, hours_ago in enumerate([2, 8, 1, 7], start=2):
        assert take(worker, most) == []
        add(number, hours_ago=hours_ago)
        assert take(worker, most) == [number]


def test_the_bookmark_moves_on_when_no_more_rows_come_behind_it(worker, monkeypatch):
    add(1, hours_ago=9)
    assert (take(worker, 5), take(worker, 5)) == ([1], [])
    later = time.monotonic() + 601
    monkeypatch.setattr(dead_rows, "time", SimpleNamespace(monotonic=lambda: later))
    assert take(worker) == []
    add(2, hours_ago=8)

    assert take(worker) == []


def test_a_sleeper_behind_the_bookmark_is_found_by_a_full_read(worker, monkeypatch):
    assert worker.ready.next_due() is None
    late = add(1, hours_ago=1, state=State.SLEEPING)
    assert (worker.ready.next_due(), worker.ready.promote()) == (None, 0)

    read_in_full(monkeypatch)

    assert (worker.ready.next_due(), worker.ready.promote()) == (late.due_at, 1)


@pytest.mark.parametrize("seed", range(3))
def test_work_that_comes_in_its_time_is_taken_in_the_order_of_a_full_read(worker, seed):
    rng, waiting = random.Random(seed), []
    for number in range(120):
        if number < 40 or rng.random() < 0.3:
            age = rng.uniform(0, 9) if number < 40 else 0
            queue = rng.choice(["default", "other"])
            waiting.append(add(number, hours_ago=age, priority=rng.randint(-1, 1), queue=queue))
        else:
            most = rng.randint(1, 4)
            waiting.sort(key=lambda alarm: alarm.place)
            first, waiting = waiting[:most], waiting[most:]
            assert take(worker, most) == [int(alarm.encoded_payload) for alarm in first]


def test_a_partial_audit_hears_signals_and_losses_and_reads_no_dead_claims(worker):
    for number in range(3):
        add(number)
    claims = kept, cancelled, lost = worker.claim()
    held = {(claim.alarm.pk, claim.alarm.token): claim for claim in claims}
    maintenance = Maintenance(SimpleNamespace(id=worker.host.id, held=held))
    with old_snapshot():
        add_many(7, 20_000, state=State.CLAIMED, worker_id=worker.host.id)
        Alarm.objects.filter(lane=7).erase()
        assert pages_for(maintenance._audit) > 400
        Alarm.objects.filter(pk=cancelled.alarm.pk).update(signal=Signal.CANCEL)
        Alarm.objects.filter(pk=lost.alarm.pk).update(token=1)
        execute("SET enable_seqscan = off")  # The table has no statistics.

        assert pages_for(maintenance._audit) < 100

    execute("RESET enable_seqscan")
    assert (kept.stopping, cancelled.signal, lost.is_lost) == (False, Signal.CANCEL, True)


@pytest.mark.parametrize(
    ("full", "partial", "share"),
    [
        ([0.01], 0.01, (1, 1)),
        ([0.01] * 9 + [30], 0.01, (1, 1)),  # The process was frozen.
        ([0.2], 0.2, (0.7, 1)),  # It is busy, or the server is far.
        ([0.2], 0.01, (0.01, 0.1)),
        ([5], 0.01, (0.01, 0.02)),  # Every ten seconds, however slow.
    ],
)
def test_the_share_of_full_reads_follows_the_time_that_they_lose(monkeypatch, full, partial, share):
    now, fulls, pace = [0], 0, dead_rows.Pace()
    monkeypatch.setattr(dead_rows, "time", SimpleNamespace(monotonic=lambda: now[0]))

    for _ in range(1000):
        with pace.reading() as is_full:
            now[0] += full[fulls % len(full)] if is_full else partial
            fulls += is_full
        now[0] += 0.1

    assert share[0] <= fulls / 1000 <= share[1]


@pytest.mark.parametrize("apart", [0.1, 1])
def test_a_distant_server_is_not_taken_for_dead_rows(monkeypatch, apart):
    now, pace = [0], dead_rows.Pace()
    monkeypatch.setattr(dead_rows, "time", SimpleNamespace(monotonic=lambda: now[0]))

    for _ in range(100):
        with pace.reading():
            now[0] += 0.05
        now[0] += apart
        assert not pace.is_slow
