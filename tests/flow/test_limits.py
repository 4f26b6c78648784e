"""Limits, under the test kit's clock."""

import asyncio
from datetime import timedelta

import pytest
from django.db import connection

from django_agents import Agent, AgentsError, Limit, Retry, WorkflowFailedError
from django_agents.core import limits
from django_agents.core.limits import check_rate
from django_agents.database.clock import clock
from django_agents.models import Alarm, Bucket, PermitRecord, Schedule
from django_agents.queue.limits.permits import Permit
from django_agents.queue.models import State
from django_agents.queue.rescue import MOST_CRASHES
from django_agents.schedules import api
from tests.flow.conftest import KINDS, FlowDesk, scripts
from tests.support.statements import recording
from tests.workflows.scripting import fail, reloaded


def waiting():
    return Alarm.objects.filter(state=State.LIMITED).count()


def test_a_backlog_gets_the_whole_rate_in_order_and_uses_no_attempt(kind, launch, script, agents):
    for label in "abcde":
        launch(kind, label, limit=Limit("api", rate="2/minute"))
        agents.advance(1)
    assert (waiting(), Alarm.objects.exclude(worker_id=None).count()) == (3, 0)
    agents.advance("1 hour")
    assert script.starts == list(zip("abcde", [0, 1, 60, 61, 120], strict=True))
    assert script.attempts == [1] * 5
    assert (Alarm.objects.count(), Bucket.objects.count(), PermitRecord.objects.count()) == (0,) * 3


def test_all_kinds_of_work_share_a_limit(launch, script, agents):
    for kind in KINDS:
        launch(kind, kind, limit=Limit("api", rate="1/s", concurrency=1))
    agents.advance("1 minute")
    assert script.times == list(range(len(KINDS)))


def test_retries_count(kind, launch, script, agents):
    script.errors = [OSError(), OSError()]
    launch(kind, retry=Retry(delays=[1]), limit=Limit("api", rate="1/minute"))
    agents.advance("1 hour")
    assert (script.times, script.attempts) == ([0, 60, 120], [1, 2, 3])


def test_each_key_has_the_limit_to_itself(launch, script, agents):
    hooks = Limit("hooks", rate="1/minute")
    for label, key in [("a", 1), ("b", "1"), ("c", 2)]:
        launch("task", label, limit=hooks.per(key))
    launch("task", "d", limit=hooks)
    agents.advance("1 hour")
    assert script.starts == [("a", 0), ("c", 0), ("d", 0), ("b", 60)]


def test_priority_goes_first_among_what_waits(script, agents):
    for label, priority in [("a", 0), ("b", 0), ("c", 5)]:
        FlowDesk(label).queue("call", label, priority=priority, limit=Limit("api", "1/minute"))
        agents.advance(1)
    agents.advance("1 hour")
    assert script.labels == ["a", "c", "b"]


def test_what_waits_does_not_hold_up_its_instance(script, agents):
    desk = FlowDesk()
    desk.queue_many("call", ["a", "b"], limit=Limit("api", rate="1/hour"))
    desk.queue("call", "free")
    agents.drain()
    assert script.labels == ["a", "free"]


@pytest.mark.psycopg3
def test_a_backlog_is_set_aside_without_a_claim_for_each(script, agents):
    FlowDesk().queue_many("call", range(500), limit=Limit("api", rate="1/hour"))
    with recording() as statements:
        agents.drain()
    assert (waiting(), len(statements) < 200) == (499, True)


class FlowWebhooks(Agent):
    rate_limit = "2/s"

    def call(self, label):
        scripts[-1].body(label)


def test_rate_limit_is_for_each_instance_and_keeps_its_order(script, agents):
    FlowWebhooks("one").queue_many("call", ["a", "b", "c"])
    FlowWebhooks("other").queue("call", "x")
    agents.advance(0.5)
    FlowWebhooks("one").queue_many("call", ["d", "e"])
    agents.advance(5)
    assert script.starts == [("a", 0), ("b", 0), ("x", 0), ("c", 1), ("d", 1), ("e", 2)]


def test_work_under_two_limits_takes_from_neither_until_both_have_room(script, agents):
    desk = FlowWebhooks()
    desk.queue_many("call", ["a", "b"], limit=Limit("api", rate="1/minute"))
    desk.queue("call", "free")
    agents.advance("1 hour")
    assert script.starts == [("a", 0), ("free", 0), ("b", 60)]


def test_controls_work_on_what_waits_and_strand_nothing(launch, script, agents):
    limit = Limit("api", rate="1/minute")
    _, cancelled, paused, _ = [launch("callback", label, limit=limit) for label in "abcd"]
    agents.drain()
    assert Schedule.objects.get(pk=paused.pk).status == "pending"
    cancelled.delete()
    api.pause(paused)
    agents.advance(90)
    api.resume(paused)
    agents.advance("1 hour")
    assert script.starts == [("a", 0), ("d", 60), ("c", 120)]


def test_the_room_of_work_that_is_cancelled_once_woken_goes_to_the_next(launch, script, agents):
    _, woken, _ = [launch("callback", label, limit=Limit("api", "1/hour")) for label in "abc"]
    agents.drain()
    agents.travel_to(clock.now() + timedelta(hours=1))
    agents._worker.ready.promote()
    assert waiting() == 1
    woken.delete()
    agents.advance(1)
    assert script.labels == ["a", "c"]


def test_a_slot_is_held_for_as_long_as_its_claim(launch, script, agents):
    limit = Limit("api", concurrency=1)
    launch("callback", "held")
    claim = agents._worker.claim_next()
    assert Permit(claim, [limit._declare()]).acquire() is None
    launch("task", "next", limit=limit)
    agents._worker.run(agents._worker.claim_next())
    assert (waiting(), script.labels) == (1, [])
    agents.advance(1)  # Its worker is found dead.
    assert script.labels == ["held", "next"]


@pytest.mark.parametrize("how", ["in the code", "with new work"])
def test_new_figures_reach_stored_work(how, launch, script, agents):
    for label in "abc":
        launch("callback", label, limit=Limit("api", rate="1/day").per(1))
    agents.drain()
    faster = Limit("api", rate="1/minute")
    if how == "with new work":
        launch("callback", "other key", limit=faster.per(2))
        limits.declared.clear()  # The worker has never seen it.
    agents.advance("1 hour")
    assert [start for start in script.starts if start[0] in "bc"] == [("b", 60), ("c", 120)]


def test_removing_a_rate_limit_releases_what_waits(script, agents):
    def deploy(**attributes):
        return type("FlowLifted", (Agent,), {"call": FlowWebhooks.call, **attributes})

    deploy(rate_limit="1/hour")().queue_many("call", list("abc"))
    agents.drain()
    deploy()().queue("call", "new")
    agents.drain()
    assert script.starts == [("a", 0), ("b", 0), ("c", 0), ("new", 0)]


def test_a_recurring_schedule_leaves_a_limit_that_it_no_longer_has(launch, script, agents):
    limit = Limit("api", rate="1/day")
    launch("callback", "first", limit=limit)
    FlowDesk().schedule_every(60, "call", "tick", limit=limit)
    agents.advance(61)
    FlowDesk().schedule_every(60, "call", "tick")
    agents.advance(59)
    assert script.times == [0, 61, 120]


def test_figures_that_keep_changing_earn_a_warning(caplog):
    for rate in ["1/s", "2/s"] * 3:
        Limit("by plan", rate)
    assert caplog.text.count("a name of its own") == 1


def test_the_first_release_sees_an_unknown_type_where_it_would_ignore_an_option(launch, script):
    limit = Limit("api", rate="1/s")
    for kind in ["callback", "fiber", "task"]:
        launch(kind, f"plain {kind}")
        launch(kind, f"limited {kind}", limit=limit)
    launch("callback", "listening", retry=Retry(on=OSError))
    launch("fiber", "endless", retry=Retry(None))
    FlowWebhooks().queue("call", "a")
    with connection.cursor() as cursor:
        cursor.execute("SELECT type FROM django_agents_alarm ORDER BY id")
        stored = " ".join(type for (type,) in cursor.fetchall())
    assert stored == "delayed delayed+ fiber fiber+ task task+ delayed+ fiber+ delayed+"
    assert [one.type for one in FlowWebhooks().get_schedules("delayed")] == ["delayed"]


def test_work_of_a_later_format_is_put_off(launch, script, agents):
    launch("callback")
    Alarm.objects.update(format=99)
    agents.drain()
    assert (script.labels, "newer" in Alarm.objects.get().put_off_because) == ([], True)


def test_work_that_is_claimed_as_the_limit_opens_does_not_overtake(script, agents):
    FlowWebhooks().queue_many("call", list("abc"))
    agents.drain()
    FlowWebhooks().queue("call", "d")
    claim = agents._worker.claim_next()
    agents.travel_to(clock.now() + timedelta(seconds=1))
    agents._worker.ready.promote()
    agents._worker.run(claim)
    agents.advance(5)
    assert script.labels == list("abcd")


def test_threads_that_ask_out_of_order_leave_the_room_to_the_earliest(launch, script, agents):
    for label in "ab":
        launch("task", label, limit=Limit("api", rate="1/hour"))
    claims = [agents._worker.claim_next() for _ in "ab"]
    for claim in reversed(claims):
        agents._worker.run(claim)
    assert script.labels == ["a"]


def test_woken_work_that_finds_no_thread_holds_the_room_only_briefly(launch, script, agents):
    for kind in ("task", "fiber", "callback"):
        launch(kind, kind, limit=Limit("api", rate="1/hour"))
    agents.drain()
    for pause, left in [(3600, 1), (0.1, 1), (1, 0)]:
        agents.travel_to(clock.now() + timedelta(seconds=pause))
        agents._worker.ready.promote()
        assert waiting() == left


def test_a_backlog_that_is_stuck_in_its_lane_is_soon_passed(script, agents):
    limit, worker = Limit("api", rate="1/hour"), agents._worker
    FlowDesk("busy").queue_many("call", range(200), limit=limit)
    FlowDesk("other").queue("call", "other", limit=limit)
    agents.drain()
    FlowDesk("busy").queue("call", "long")
    assert worker.claim_next().alarm.encoded_payload == '"long"'
    agents.travel_to(clock.now() + timedelta(hours=1))
    for _ in range(40):
        agents.travel_to(clock.now() + timedelta(milliseconds=50))
        if claim := worker.claim_next():
            worker.run(claim)
    assert script.labels == [0, "other"]


def test_work_under_two_limits_is_not_starved_by_two_backlogs(script, agents):
    cls = type("FlowSlow", (Agent,), {"call": FlowWebhooks.call, "rate_limit": "1/minute"})
    limit = Limit("api", rate="1/minute")
    cls().queue("call", "own")
    agents.advance(30)
    FlowDesk().queue("call", "shared", limit=limit)
    cls().queue("call", "both", limit=limit)
    cls().queue_many("call", ["own"] * 5)
    FlowDesk().queue_many("call", ["shared"] * 5, limit=limit)
    agents.advance("1 hour")
    assert (script.starts[2], len(script.starts)) == (("both", 90), 13)
    assert not PermitRecord.objects.exists()


def test_a_debounce_that_is_replaced_while_it_asks_for_its_permit_runs_once(script, agents):
    limit = Limit("api", rate="1/minute")
    FlowDesk().queue("call", "first", limit=limit)
    agents.drain()
    FlowDesk().queue("call", "stale", key="doc", limit=limit)
    claim = agents._worker.claim_next()
    FlowDesk().queue("call", "fresh", key="doc", limit=limit)
    agents._worker.run(claim)
    agents.advance("1 hour")
    assert script.labels == ["first", "fresh"]


def test_a_task_that_is_given_up_on_needs_no_permit_to_say_so(launch, script, agents):
    for label in "ab":
        agents.drain()
        launch("task", label, limit=Limit("api", rate="1/day"))
    Alarm.objects.update(crash_count=MOST_CRASHES)
    agents.drain(raise_errors=False)
    assert (script.labels, Alarm.objects.count()) == (["a"], 0)


@pytest.mark.parametrize("own", [100, lambda self: 100, property(lambda self: 100)])
def test_an_agent_can_keep_a_rate_limit_of_its_own(own, caplog):
    assert type("FlowOlder", (Agent,), {"rate_limit": own})._rate_limit is None
    assert ("is ignored" in caplog.text) == (own == 100)


def test_an_expired_fiber_keeps_no_key(script, agents):
    FlowDesk().spawn_fiber("crawl", "late", key="hook", if_exists="keep", expires=1)
    agents.travel_to(clock.now() + timedelta(seconds=2))
    agents.drain()
    FlowDesk().spawn_fiber("crawl", "again", key="hook", if_exists="keep")
    agents.drain()
    assert script.labels == ["again"]


def test_asking_again_drops_a_twin_that_the_first_release_has_added(script):
    first = FlowDesk().schedule_every(60, "call", "tick", jitter=10)
    twin = Alarm.objects.get()
    twin.pk, twin.format = None, 1
    Alarm.objects.insert(twin)
    FlowDesk().schedule_every(60, "call", "tick", jitter=10)
    assert list(FlowDesk().get_schedules()) == [first]


# Runs


def test_the_items_of_a_map_each_count(either, play, script, agents):
    @either
    def mapping(self, event, step):
        yield step.map("call", script.body, list("abcde"), limit=Limit("api", rate="2/minute"))

    run = play(mapping)
    assert run.waiting_for == 'the limit "api", for the step "call"'
    agents.advance("1 hour")
    assert (script.times, reloaded(run).status) == ([0, 0, 60, 60, 120], "complete")


def test_branches_wait_each_in_its_place_and_disturb_no_other(either, play, script, agents):
    def limited(label):
        return lambda step: step.do("call", script.body, label, limit=Limit("api", "1/minute"))

    @either
    def branching(self, event, step):
        free = lambda step: step.do("call", script.body, "free")  # noqa: E731
        yield step.gather(
            "all", {"a": limited("a"), "b": limited("b"), "c": limited("c"), "free": free}
        )

    run = play(branching)
    run.deliver_event("noise")
    agents.advance("1 hour")
    assert script.starts == [("a", 0), ("free", 0), ("b", 60), ("c", 120)]


def test_a_run_that_waits_holds_no_slot(either, play, script):
    @either
    def resting(self, event, step):
        yield step.do("call", script.body, event.payload, limit=Limit("api", concurrency=1))
        yield step.sleep("rest", "1 day")

    for label in "ab":
        play(resting, label)
    assert (script.labels, PermitRecord.objects.count()) == (["a", "b"], 0)


def test_async_steps_of_one_run_keep_to_a_concurrency(workflow, play):
    running, most = [], []

    async def call():
        running.append(None)
        most.append(len(running))
        await asyncio.sleep(0.01)
        running.pop()

    @workflow
    async def crowd(self, event, step):
        limit = Limit("api", concurrency=2)
        await asyncio.gather(*(step.do("call", call, limit=limit) for _ in range(6)))

    assert (play(crowd).status, len(most), max(most) <= 2) == ("complete", 6, True)


@pytest.mark.parametrize("ending", ["loses a race", "is terminated", "passes its deadline"])
def test_a_step_leaves_the_queue_when_it(ending, either, play, launch, script, agents):
    limit = Limit("api", rate="1/day")
    launch("task", "first", limit=limit)

    @either
    def impatient(self, event, step):
        call = lambda step: step.do("call", script.body, "never", limit=limit)  # noqa: E731
        yield step.race("r", {"call": call, "late": lambda step: step.sleep("wait", 60)})

    run = play(impatient, deadline=30 if ending == "passes its deadline" else None)
    assert waiting() == 1
    if ending == "is terminated":
        run.terminate()
    agents.advance(60, raise_errors=False)
    assert (waiting(), reloaded(run).is_finished, script.labels) == (0, True, ["first"])


def test_a_paused_run_gives_way_and_keeps_its_place(launch, script, agents):
    runs = []
    for label in "abcd":
        runs.append(launch("step", label, limit=Limit("api", rate="1/minute")))
        agents.advance(1)
    runs[1].pause()
    agents.advance(60)
    runs[1].resume()
    agents.advance("1 hour")
    assert script.labels == ["a", "c", "b", "d"]


def test_an_undo_counts_too(either, play, script, agents):
    @either
    def undone(self, event, step):
        yield step.do("call", script.body, "do", undo=script.body, limit=Limit("api", "1/minute"))
        yield step.do("fail", fail)

    run = play(undone)
    agents.advance("1 hour", raise_errors=False)
    assert script.times == [0, 60]
    with pytest.raises(WorkflowFailedError):
        run.wait()


# Input


@pytest.mark.parametrize(
    ("text", "rate"),
    [
        ("500/minute", (500, 60)),
        (" 5 / S ", (5, 1)),
        ("10/m", (10, 60)),
        ("100 per Hour", (100, 3600)),
        ("1,000/day", (1000, 86400)),
        ("25/10s", (25, 10)),
        ("3 every 5 minutes", (3, 300)),
        ("0.5/s", (1, 2)),
    ],
)
def test_the_forms_of_a_rate(text, rate):
    assert check_rate(text) == rate


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Limit("api"), "needs a rate or a concurrency"),
        (lambda: Limit("", "1/s"), "name is empty"),
        (lambda: Limit("api", 5), "must be text"),
        (lambda: Limit("api", "5"), "not a rate"),
        (lambda: Limit("api", "2.5/s"), "whole number"),
        (lambda: Limit("api", "0/s"), "from 1 to"),
        (lambda: Limit("api", "5/month"), "period"),
        (lambda: Limit("api", "5/0s"), "from a millisecond"),
        (lambda: Limit("api", concurrency=0), "concurrency"),
        (lambda: Limit("api", "1/s").per(None), "key"),
        (lambda: FlowDesk().queue("call", 1, limit="5/s"), "must be a Limit"),
        (lambda: FlowDesk().schedule_every(60, "call", 1, until="2030"), "seconds or a date"),
        (lambda: FlowDesk().schedule_every(60, "call", 1, until="31/12/30"), "also be a date"),
        (lambda: type("FlowBad", (Agent,), {"rate_limit": "fast"}), "FlowBad.rate_limit"),
    ],
)
def test_bad_input_names_its_cause(db, make, cause):
    with pytest.raises(AgentsError, match=cause):
        make()
