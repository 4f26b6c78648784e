"""Random workflows, under random crashes, controls, evictions and deploys."""

from collections import Counter
from contextlib import suppress
from datetime import timedelta
from random import Random

import pytest
from django.db import transaction
from django.test import override_settings
from django.utils import timezone

from django_agents import InvalidTransition, Retry
from django_agents.models import Approval, StepRecord
from django_agents.workflows import warm
from django_agents.workflows.api import reruns
from django_agents.workflows.models import RunEvent
from tests.core.seeded import TIMES
from tests.workflows.generated.model import Model
from tests.workflows.generated.programs import (
    DEPLOYS,
    EVENT_TYPES,
    Node,
    Player,
    random_program,
    walk,
)
from tests.workflows.scripting import Either, reloaded

NEWS = ["send", "send", "wait", "decide", "elsewhere"]
TROUBLE = ["crash", "evict", "deploy", "pause", "resume", "stop", "mend", "abandon", "outage"]


def random_moves(random):
    """Each has a number with which to choose, and says whether the run gets to react at once."""
    names = random.choices(NEWS * 2 + TROUBLE, k=random.randint(4, 20))
    return [(name, random.randrange(12), random.random() < 0.7) for name in names]


class World:
    """Each move is a method."""

    def __init__(self, agents, player):
        self.agents, self.player = agents, player
        self.sent, self.decided, self.forgotten_events = [], {}, set()
        self.deploys = 0
        self.done_before_deploy = {}
        self.run = player.deploy(0).start(1)

    def send(self, number):
        type = EVENT_TYPES[number % len(EVENT_TYPES)]
        if self.run.deliver_event(type, len(self.sent)):
            self.sent.append(type)

    def wait(self, number):
        self.agents.travel_to(timezone.now() + timedelta(seconds=20 * (number + 1)))

    def decide(self, number):
        if pending := sorted(self.run.pending_approvals, key=lambda one: one.title):
            approval = pending[number % len(pending)]
            (approval.approve if number % 3 else approval.reject)()
            self.decided[approval.title] = approval.status

    def crash(self, number):
        names = [node.name for node in walk(self.player.program)]
        self.agents.crash_after(names[number % len(names)])

    def outage(self, number):
        """The worker dies just as it has taken an event, and the next comes late."""
        waits = [node for node in walk(self.player.program) if node.kind == "event"]
        if waits:
            node = waits[number % len(waits)]
            self.agents.crash_after(node.name)
            self.send(EVENT_TYPES.index(node.option))
            self.agents.drain(raise_errors=False)
            self.wait(number)

    def evict(self, number):
        warm.clear()

    def elsewhere(self, number):
        """Another worker takes the run further, so that what this one has kept is out of date."""
        kept = warm.take(self.run.pk)
        for move in (self.send, self.wait, self.decide):
            move(number)
        self.settle()
        warm.clear()
        for surplus in warm.keep(kept) if kept else ():
            surplus.drop()

    def deploy(self, number):
        if self.deploys < DEPLOYS:
            self.deploys += 1
            self.done_before_deploy[self.deploys] = list(self.player.done)
            self.player.deploy(self.deploys)

    def pause(self, number):
        self.run.pause()

    def resume(self, number):
        self.run.resume()

    def stop(self, number):
        self.run.terminate()
        self._go_on()

    def mend(self, number):
        self.player.is_mended = True
        if reloaded(self.run).status == "errored":
            self._go_on()

    def abandon(self, number):
        self.run.terminate(undo=True)
        self.settle()
        self._check_all_undone()
        self._start_afresh()

    def _go_on(self):
        try:
            self.run.retry() if reloaded(self.run).status == "errored" else reruns.go_on(self.run)
        except InvalidTransition:
            self.settle()
            assert self.run.steps.filter(is_undo=True).exists()
            self._start_afresh()

    def _start_afresh(self):
        self.forgotten_events |= set(self._events_on_record())
        self.run.restart()
        self.player.forget()
        self.done_before_deploy.clear()

    def settle(self):
        self.agents.drain(raise_errors=False)
        while self.agents._worker.has_crashed:
            self.agents.drain(raise_errors=False)
        self.run = reloaded(self.run)
        self._check_invariants()

    def finish(self):
        for number in range(500):
            if self.run.status == "complete":
                return
            for move in (self.mend, self.resume, self.send, self.wait, self.decide):
                with suppress(InvalidTransition):
                    move(number % 12)
            self.settle()
        pytest.fail(f"The run is stuck: {self.run.status} {self.run.waiting_for}")

    def _events_on_record(self):
        taken = StepRecord.objects.filter(kind="wait_for_event", status="complete")
        return [record.result for record in taken]

    def _check_invariants(self):
        run, player = self.run, self.player
        assert [one for one, count in Counter(player.done).items() if count > 1] == []
        assert len(set(player.undone)) == len(player.undone)
        unread = RunEvent.objects.filter(run=run, consumed=False)
        taken = [one for one in self._events_on_record() if one not in self.forgotten_events]
        numbers = [*taken, *self.forgotten_events, *(int(one.encoded_payload) for one in unread)]
        assert sorted(numbers) == list(range(len(self.sent)))
        assert run.unread_events == len(unread)
        waiting = [one for one in run.steps.all() if one.is_open]
        if run.status == "waiting":
            awaited = {type for one in waiting for type in one.facts.get("types", ())}
            assert awaited.isdisjoint(one.type for one in unread)
            assert all(one.wakes_at > timezone.now() for one in waiting if one.wakes_at)
            approvals = [one for one in waiting if one.kind == "wait_for_approval"]
            assert len(approvals) == run.pending_approvals.count()
        elif run.is_finished:
            assert not Approval.objects.filter(status="pending").exists()
        else:
            assert run.status == "paused"
        if run.status == "errored":
            assert "ConnectionError" in run.error + run.traceback
            self._check_all_undone()

    def _check_all_undone(self):
        undoable = {node.name for node in walk(self.player.program) if node.option == "undo"}
        done = [one for one in self.player.done if one[0] == self.run.payload]
        expected = [repr(one) for one in done if one[-1] in undoable]
        assert sorted(self.player.undone) == sorted(expected)

    def check_against_the_model(self):
        player, model = self.player, Model(self.sent, self.decided)
        assert self.run.payload in player.ends
        for round, (deploy, results) in player.ends.items():
            model.check(player.program, (round,), deploy, results)
        assert [one for one in model.effects if one not in player.done] == []
        first_round = min(player.ends)
        assert [one for one in player.done if one[0] >= first_round and not model.allows(one)] == []
        assert len(set(model.events)) == len(model.events)
        assert player.undone == []
        for path in [*model.patches, *(one for one in player.seen if one[-1] == "winner")]:
            assert len(player.seen[path]) == 1, path
        order = {node.name: (index, node) for index, node in enumerate(walk(player.program))}
        for path in [one for one, was_true in model.patches.items() if was_true]:
            place, node = order[path[-1]]
            earlier = self.done_before_deploy.get(node.since, [])
            assert not [
                one for one in earlier if one[:-1] == path[:-1] and order[one[-1]][0] > place
            ]


def live_through(agents, player, moves):
    with transaction.atomic():
        world = World(agents, player)
        try:
            for name, number, lets_the_run_react in moves:
                with suppress(InvalidTransition):
                    getattr(world, name)(number)
                if lets_the_run_react:
                    world.settle()
            world.settle()
            world.finish()
            world.check_against_the_model()
        finally:
            agents._worker.crash_points.clear()
            warm.clear()
        transaction.set_rollback(True)
    return player.ends, sorted(player.done, key=repr)


def random_case(seed):
    random = Random(seed)
    return random_program(random), random.randint(1, 2), random_moves(random)


def pinned(program, rounds, *moves):
    return program, rounds, [(name, number, True) for name, number in [("evict", 0), *moves]]


TAKE, USE = Node("event", "a", name="take"), Node("do", name="use")
CASES = {
    # These are too rare to be left to chance.
    "a loser has taken an event": pinned(
        [Node("race", bodies=([Node("do", "flaky", name="win")], [TAKE, USE]), name="race")],
        1,
        ("outage", 3),
    ),
    "the cache is a step behind": pinned(
        [Node("gather", bodies=([TAKE, USE], [Node("event", "b", name="last")]), name="both")],
        1,
        ("elsewhere", 0),
    ),
    "the cache is a round behind": pinned([TAKE, USE], 2, ("elsewhere", 0)),
    "a patch comes before a past step": pinned(
        [Node("patch", since=1, name="patch"), USE, TAKE], 1, ("deploy", 0)
    ),
    **{str(seed): random_case(seed) for seed in range(10 * TIMES)},
}


@pytest.mark.slow
@pytest.mark.parametrize("is_async", [False, True], ids=["plain", "async"])
@pytest.mark.parametrize("case", CASES)
def test_a_run_does_what_the_model_does_whether_warm_or_cold(
    agents, workflow, monkeypatch, is_async, case
):
    monkeypatch.setattr(warm, "FEWEST_RECORDS", 0)
    monkeypatch.setattr(Retry, "delay_after", lambda retry, attempt: retry.delay)
    agents.declared_schedules = False
    either = Either(workflow, is_async)
    program, rounds, moves = CASES[case]

    when_warm = live_through(agents, Player(program, rounds, either), moves)
    with override_settings(DJANGO_AGENTS={"WARM_RUNS": 0}):
        assert live_through(agents, Player(program, rounds, either), moves) == when_warm
