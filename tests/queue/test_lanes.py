import random
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from django_agents.queue.lanes import make_locks
from django_agents.queue.models import WAKE_UP, Alarm, State
from django_agents.queue.ready import Capacity, ReadyQueue
from django_agents.schedules import api
from tests.queue.claiming import Claimer, payloads
from tests.queue.work import EngineAgent, EngineElsewhere, EngineUnlimited, EngineWide
from tests.support.racing import race
from tests.support.waiting import wait_until
from tests.support.writers import uncommitted


def fill(agent, numbers):
    return [agent.queue(agent.note, number) for number in numbers]


def drain_in_order(claimer, **options):
    seen = []
    while claims := claimer.claim(**options):
        seen += payloads(claims)
        claimer.finish(claims)
    return seen


def stranded_lanes():
    def lanes(**which):
        return set(Alarm.objects.filter(**which).values_list("lane", flat=True))

    return lanes(state=State.BLOCKED) - lanes(state=State.CLAIMED) - lanes(type=WAKE_UP)


@pytest.mark.parametrize("is_backlog", [False, True])
def test_a_key_still_replaces_a_callback_that_waits_behind_a_running_one(agents, is_backlog):
    agent, claimer = EngineAgent(), Claimer()
    fill(agent, [0] * is_backlog + [1, 2])
    agent.queue(agent.note, -1, key="debounced")
    fill(agent, [3])
    if is_backlog:
        claimer.finish(claimer.claim())
    running = claimer.claim(chain=10)

    agent.queue(agent.note, 4, key="debounced")
    claimer.finish(running)

    assert payloads(running) == [1, 2]
    assert drain_in_order(claimer, chain=10) == [3, 4]


def test_a_lane_that_one_worker_holds_gives_another_nothing(agents):
    fill(EngineAgent(), [1, 2, 3])
    first, second = Claimer(), Claimer()
    held = first.claim()

    assert payloads(held) == [1]
    assert second.claim() == []
    first.finish(held)
    assert payloads(second.claim()) == [2]


def test_the_holder_of_a_lane_can_take_several_in_a_row(agents):
    fill(EngineAgent(), range(7))
    claimer = Claimer()
    chain = claimer.claim(chain=5)
    claimer.finish(chain[:2])

    assert payloads(chain) == [0, 1, 2, 3, 4]
    assert claimer.claim(chain=5) == []
    claimer.finish(chain[2:])
    assert payloads(claimer.claim(chain=5)) == [5, 6]


def test_new_work_does_not_overtake_a_backlog(agents):
    agent, claimer = EngineAgent(), Claimer()
    fill(agent, [1, 2])
    held = claimer.claim()
    fill(agent, [3])
    claimer.finish(held)

    assert drain_in_order(claimer, most=1) == [2, 3]


def test_work_that_is_handed_back_keeps_its_place(agents):
    fill(EngineAgent(), range(5))
    claimer = Claimer()
    chain = claimer.claim(chain=3)
    claimer.release(chain[1:])
    claimer.finish(chain[:1])

    assert drain_in_order(claimer) == [1, 2, 3, 4]


@pytest.mark.parametrize("after_the_holder_ends", [False, True])
def test_cancelling_the_head_of_a_lane_strands_nothing(agents, after_the_holder_ends):
    agent, claimer = EngineAgent(), Claimer()
    _, head, _ = fill(agent, [1, 2, 3])
    held = claimer.claim()
    if after_the_holder_ends:
        claimer.finish(held)
    agent.cancel_schedule(head.id)
    if not after_the_holder_ends:
        claimer.finish(held)

    assert drain_in_order(claimer) == [3]
    assert not Alarm.objects.exists()


@pytest.mark.parametrize("width", [1, 2])
def test_work_from_before_an_agent_had_a_concurrency_strands_nothing(agents, monkeypatch, width):
    agent = EngineUnlimited()
    fill(agent, [1])
    monkeypatch.setattr(EngineUnlimited, "concurrency", width)
    fill(agent, [2, 3])

    assert drain_in_order(Claimer()) == [1, 2, 3]
    assert not Alarm.objects.exists()


@pytest.mark.parametrize("control", ["cancel", "pause", "move"])
def test_work_that_leaves_a_queue_without_workers_strands_nothing(agents, monkeypatch, control):
    """A deploy has moved the agent to another queue, and the old workers are gone."""
    agent, old, new = EngineElsewhere(), Claimer(), Claimer(["default"])
    fill(agent, [1])
    head = agent.schedule_every("1 hour", agent.note, 2)
    api.run_now(head)
    held = old.claim()
    monkeypatch.setattr(EngineElsewhere, "queue_name", "default")
    fill(agent, [3])
    assert new.claim() == []
    old.finish(held)

    if control == "move":
        agent.schedule_every("1 hour", agent.note, 2)
    elif control == "pause":
        api.pause(head)
    else:
        agent.cancel_schedule(head.id)

    assert drain_in_order(new) == ([2, 3] if control == "move" else [3])


def test_a_cancelled_callback_holds_its_lane_until_it_ends(agents):
    agent, claimer = EngineAgent(), Claimer()
    running, _ = fill(agent, [1, 2])
    held = claimer.claim()
    agent.cancel_schedule(running.id)

    assert claimer.claim() == []
    claimer.release(held)
    assert drain_in_order(claimer) == [2]


def test_a_wide_lane_admits_its_width_and_no_more(agents):
    fill(EngineWide(), range(6))
    claimer = Claimer()
    held = claimer.claim(chain=10)

    assert payloads(held) == [0, 1, 2]
    assert claimer.claim() == []
    claimer.finish(held[:2])
    assert payloads(claimer.claim(most=1) + claimer.claim(most=1)) == [3, 4]
    assert claimer.claim() == []


def test_an_agent_without_a_limit_has_no_lane_to_wait_for(agents):
    fill(EngineUnlimited(), range(6))

    assert payloads(Claimer().claim()) == list(range(6))


def test_a_burst_on_one_agent_leaves_the_line_to_the_others(agents):
    busy, claimer = EngineAgent("busy"), Claimer()
    busy.queue_many(busy.note, range(900))
    agents.travel_to(Alarm.objects.latest("due_at").due_at)
    fill(EngineAgent("other"), [-1])
    claimer.claim(most=1)

    assert claimer.claim_once(most=1) == []
    assert payloads(claimer.claim_once(most=1)) == [-1]


def test_a_burst_leaves_the_line_even_if_its_lane_is_free_at_every_claim(agents):
    busy, claimer = EngineAgent("busy"), Claimer()
    busy.queue_many(busy.note, range(900))
    fill(EngineAgent("other"), [-1])
    claimer.finish(claimer.claim(most=10, chain=10))

    assert sorted(payloads(claimer.claim(most=10, chain=10))) == [-1, *range(10, 20)]


def test_a_lane_goes_to_the_back_of_the_line_after_its_turn(agents):
    claimer = Claimer()
    fill(EngineAgent("busy"), [1, 2])
    held = claimer.claim()
    fill(EngineAgent("other"), [3])
    claimer.finish(held)

    assert drain_in_order(claimer, most=1) == [3, 2]


def test_a_higher_priority_goes_first_in_the_line_and_in_a_lane(agents):
    agent, claimer = EngineAgent(), Claimer()
    fill(agent, [1, 2])
    held = claimer.claim()
    agent.queue(agent.note, 3, priority=5)
    assert claimer.claim() == []
    fill(EngineAgent("other"), [4])
    claimer.finish(held)

    assert drain_in_order(claimer, most=1) == [3, 4, 2]


def test_a_worker_takes_only_its_own_queues(agents):
    fill(EngineAgent(), [1])
    fill(EngineElsewhere(), [2, 3])

    assert drain_in_order(Claimer(["elsewhere", "unused"])) == [2, 3]
    assert drain_in_order(Claimer()) == [1]


@pytest.mark.parametrize("seed", range(3))
def test_no_sequence_of_moves_overfills_reorders_or_strands_a_lane(agents, seed):
    dice = random.Random(seed)
    owners = [EngineAgent("a"), EngineAgent("b"), EngineWide("c")]
    claimer, held, pending = Claimer(), [], {}
    for number in range(150):
        move = dice.choice(["add", "add", "claim", "claim", "finish", "hand back", "cancel"])
        if move == "add":
            owner = dice.choice(owners)
            pending[number] = (owner, owner.queue(owner.note, number).id)
        elif move == "claim":
            busy = {claim.alarm.agent_name for claim in held} - {"c"}
            claims = claimer.claim_once(dice.randint(1, 4), dice.randint(1, 3)) or []
            for claim, taken in zip(claims, payloads(claims), strict=True):
                name = claim.alarm.agent_name
                waiting = {n for n, (owner, _) in pending.items() if owner.name == name}
                assert name not in busy
                assert taken == min(waiting.difference(payloads(held)))
                held.append(claim)
            assert sum(claim.alarm.agent_name == "c" for claim in held) <= 3
        elif move == "cancel" and pending:
            owner, id = pending.pop(dice.choice(list(pending)))
            assert owner.cancel_schedule(id)
        elif held:
            claim = held.pop(dice.randrange(len(held)))
            if move == "finish":
                pending.pop(*payloads([claim]), None)
            (claimer.finish if move == "finish" else claimer.release)([claim])
        assert not stranded_lanes()

    claimer.release(held)
    assert sorted(drain_in_order(claimer)) == sorted(pending)


@pytest.mark.postgresql
@pytest.mark.mysql
@pytest.mark.parametrize("in_backlog", [False, True])
def test_an_alarm_that_someone_has_locked_is_not_overtaken(transactional_db, in_backlog):
    agent, claimer = EngineAgent(), Claimer()
    schedules = fill(agent, [0, 1, 2] if in_backlog else [1, 2])
    if in_backlog:
        claimer.finish(claimer.claim())

    with transaction.atomic():
        Alarm.objects.locked().get(pk=schedules[-2].id)
        assert race(claimer.claim_once) == [[]]

    claims = wait_until(claimer.claim)
    assert payloads(claims) == [1]
    claimer.finish(claims)
    assert payloads(wait_until(claimer.claim)) == [2]


def test_racing_workers_take_everything_once_and_in_order(transactional_db):
    owners = [EngineAgent(str(number)) for number in range(30)]
    for owner in owners:
        owner.queue_many(owner.note, range(8))
    seen, running, lock = defaultdict(list), set(), threading.Lock()

    def work():
        claimer = Claimer()
        while Alarm.objects.exclude(type=WAKE_UP).exists():
            claims = claimer.claim_once(most=7, chain=2) or []
            names = {claim.alarm.agent_name for claim in claims}
            with lock:
                assert not running & names
                running.update(names)
                for claim in claims:
                    seen[claim.alarm.agent_name] += payloads([claim])
            Alarm.objects.exists()  # a moment in which a rival could wrongly enter these lanes
            with lock:
                running.difference_update(names)
            if claims:
                claimer.finish(claims)

    make_locks()
    race(work, work, work, work)

    assert seen == {owner.name: list(range(8)) for owner in owners}


@pytest.mark.postgresql
class TestTheShortWayForALoneAlarm:
    def claim(self):
        make_locks()
        chains = ReadyQueue().claim(1, Capacity(10, 0), expects_one=True).chains
        return [alarm.pk for chain in chains for alarm in chain]

    def test_it_takes_two_round_trips(self, transactional_db):
        [schedule] = fill(EngineAgent(), [1])
        with CaptureQueriesContext(connection) as sent:
            assert self.claim() == [schedule.id]
        assert len([query for query in sent if "django_agents_alarm" in query["sql"]]) == 2
        assert Alarm.objects.get().state == State.CLAIMED

    def test_it_does_not_enter_a_lane_that_is_held(self, transactional_db):
        fill(EngineAgent(), [1])
        self.claim()
        [second] = fill(EngineAgent(), [2])

        assert self.claim() == []
        assert Alarm.objects.get(pk=second.id).state == State.BLOCKED

    def test_it_does_not_overtake_an_alarm_that_someone_has_locked(self, transactional_db):
        first, _ = fill(EngineAgent(), [1, 2])
        with uncommitted(lambda: Alarm.objects.locked().get(pk=first.id)):
            assert self.claim() == []

    def test_it_waits_for_a_claim_that_is_being_made_in_its_lane(self, transactional_db):
        agent = EngineAgent()
        fill(agent, [1])
        make_locks()
        with ThreadPoolExecutor() as threads:
            with uncommitted(self.claim):
                agent.queue(agent.note, 2, priority=1)
                rival = threads.submit(race, self.claim)
                wait_until(someone_waits_for_a_lock)
            assert rival.result() == [[]]


def someone_waits_for_a_lock():
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT 1 FROM pg_stat_activity"
            " WHERE datname = current_database() AND wait_event_type = 'Lock'"
        )
        return cursor.fetchall()
