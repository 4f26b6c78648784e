"""Fork, and retry and restart where they meet deploys and children."""

import pytest

from django_agents import InvalidTransition, Retry, StepError, WorkflowConflict, current
from django_agents.models import Approval, StepRecord, WorkflowRun
from django_agents.workflows import store
from django_agents.workflows.history import History
from tests.workflows.scripting import fail, heard, note, notes, reloaded, undo


def shipping(either, names):
    @either
    def shipping(self, event, step):
        for name in names:
            if name == "sleep":
                yield step.sleep(name, 10)
            elif name == "ask":
                yield step.wait_for_approval(name)
            else:
                yield step.do(name, note, name)

    return shipping


@pytest.mark.parametrize(
    ("deploys", "again"),
    [
        (["a charge ship sleep"], ["ship"]),
        (["a x y charge ship sleep"], ["ship"]),
        (["a ship charge sleep"], ["ship", "charge"]),
        (["ship a sleep"], ["ship", "a"]),
        (["sleep a ship"], ["ship"]),
    ],
)
def test_restart_follows_the_order_of_the_code_and_not_of_the_deploys(
    either, play, agents, deploys, again
):
    run = play(shipping(either, ["a", "ship", "sleep"]))
    for names in deploys:
        shipping(either, names.split())
    agents.advance(10)
    run.wait()
    before = len(notes())
    run.restart(from_step="ship")
    agents.advance(10)
    assert notes()[before:] == again


def test_an_approval_stays_with_its_step_when_one_is_added_before(either, play, agents):
    run = play(shipping(either, ["ask"]))
    shipping(either, ["added", "ask"])
    run.pending_approval.reject()
    agents.drain(raise_errors=False)
    run.retry()
    agents.drain()
    assert [one.step_position is None for one in Approval.objects.order_by("id")] == [True, False]
    assert notes() == ["added"]


def test_retry_repeats_no_report_that_a_deploy_put_before_the_failed_step(either, play, agents):
    def release(tells, pay):
        @either(retry=Retry(2, delay=10))
        def paying(self, event, step):
            if tells:
                yield step.send_event("paying")
            yield step.do("pay", pay)

        return paying

    run = play(release(False, fail))
    release(True, fail)
    agents.advance(20, raise_errors=False)
    release(True, int)
    run.retry()
    run.wait()
    assert heard().count("event 'paying'") == 1


@pytest.fixture
def family(workflow):
    broken = set()

    @workflow
    def child(self, event, step):
        step.do("work", lambda: fail() if event.payload in broken else note(event.payload))
        if event.payload == "waits":
            step.wait_for_event("go", "go")

    def define(run):
        def parent(self, event, step):
            return run(step, [step.start_workflow("start", child, name) for name in event.payload])

        return workflow(parent)

    define.broken = broken
    return define


def one_by_one(step, children):
    for child in children:
        step.wait_for_workflow("wait", child)


def collecting(step, children):
    errors = []
    for child in children:
        try:
            step.wait_for_workflow("wait", child)
        except StepError as error:
            errors.append(error)
    return errors and fail("some failed")


def at_once(step, children):
    step.gather("all", {c: lambda step, c=c: step.wait_for_workflow("wait", c) for c in children})


@pytest.mark.parametrize("waiting", [one_by_one, collecting, at_once])
def test_one_retry_takes_up_every_child_that_failed(family, play, waiting):
    family.broken.update("abc")
    run = play(family(waiting), list("abc"))
    family.broken.clear()
    run.retry()
    run.wait()
    assert sorted(notes()) == list("abc")


def test_retry_leaves_a_child_whose_failure_was_made_up_for(family, play):
    def falling_back(step, children):
        try:
            step.wait_for_workflow("wait", children[0])
        except StepError:
            step.do("instead", note, "instead")
        step.wait_for_workflow("wait", children[1])

    family.broken.update("ab")
    run = play(family(falling_back), list("ab"))
    family.broken.clear()
    run.retry()
    run.wait()
    assert notes() == ["instead", "b"]


@pytest.mark.parametrize(("from_step", "ended"), [(None, 1), ("start", 1), ("bad", 0)])
def test_restart_leaves_one_live_child_for_each_start(family, play, agents, from_step, ended):
    run = play(family(lambda step, children: step.do("bad", fail)), ["waits"])
    run.restart(from_step)
    agents.drain(raise_errors=False)
    statuses = [child.status for child in run.children.order_by("id")]
    assert statuses == ["terminated"] * ended + ["waiting"]


def test_a_run_that_was_terminated_between_steps_can_go_on_from_there(workflow, play, agents):
    keys = []

    @workflow
    def packing(self, event, step):
        step.do("part 1", note, "one")
        step.do("part 2", lambda: keys.append(current().idempotency_key) or len(keys) > 1 or stop())
        step.do("part 3", note, "three")

    def stop():
        WorkflowRun.objects.get().terminate()

    run = play(packing)
    with pytest.raises(ValueError, match='Did you mean "part 1"'):
        run.restart("Part 1")
    run.restart("part 2")
    run.wait()
    assert (notes(), len(keys), len(set(keys))) == (["one", "three"], 2, 1)


def test_going_on_revives_the_children_and_requests_that_ended_with_it(family, play, agents):
    def asking(step, children):
        step.wait_for_approval()
        one_by_one(step, children)

    run = play(family(asking), ["waits"])
    run.terminate()
    run.restart("wait")
    agents.drain()
    run.pending_approval.approve()
    run.children.get().deliver_event("go")
    assert (run.wait(), notes()) == (None, ["waits"])


@pytest.fixture
def keyed(either):
    def key():
        return note(current().idempotency_key)

    @either
    def keyed(self, event, step):
        first = yield step.do("first", key)
        branches = {n: lambda step, n=n: step.map(n, lambda _: key(), [1]) for n in "ab"}
        both = yield step.gather("g", branches)
        return [first, *both["a"], *both["b"], (yield step.do("last", key))]

    return keyed


@pytest.mark.parametrize(
    ("from_step", "kept"), [(None, ""), ("g", "0"), ("a", "02"), ("g/b/b", "01"), ("last", "012")]
)
def test_a_fork_copies_the_record_up_to_a_step_and_leaves_the_old_run_whole(
    keyed, play, desk, from_step, kept
):
    run = play(keyed, "payload", metadata={"order": 7})
    before = list(run.steps.values()), vars(reloaded(run)) | {"_state": None}
    fork = run.fork(from_step)
    same = [str(n) for n, key in enumerate(fork.wait()) if key == run.result[n]]
    assert ("".join(same), len(notes()), fork.payload) == (kept, 8 - len(kept), "payload")
    assert (list(run.steps.values()), vars(reloaded(run)) | {"_state": None}) == before
    assert list(desk.get_workflows(metadata={"order": 7})) == [fork, run]


def test_a_fork_with_an_id_is_made_once(keyed, play):
    run, other = play(keyed), play(keyed)
    fork = run.fork("last", "second try")
    assert (run.fork("last", "second try"), fork.workflow_id) == (fork, "second try")
    assert StepRecord.objects.filter(run=fork).count() == run.steps.count() - 1
    with pytest.raises(WorkflowConflict):
        run.fork(workflow_id=other.workflow_id)


def test_a_fork_of_a_waiting_run_asks_for_itself(either, play, agents):
    run = play(shipping(either, ["a", "ask", "ship"]))
    fork = run.fork("ask")
    agents.drain()
    fork.pending_approval.approve()
    fork.wait()
    assert (notes(), reloaded(run).pending_approval.status) == (["a", "ship"], "pending")


def test_a_fork_can_read_a_child_of_the_original_once_that_has_ended(family, play, agents):
    run = play(family(one_by_one), ["waits"])
    with pytest.raises(InvalidTransition, match="still running"):
        run.fork("wait")
    run.children.get().deliver_event("go")
    run.wait()
    assert (run.fork("wait").wait(), notes()) == (None, ["waits"])


def test_a_fork_cannot_count_on_a_step_that_was_undone(workflow, play):
    @workflow
    def undone(self, event, step):
        step.do("book", note, "booked", undo=undo)
        step.do("pay", fail)

    with pytest.raises(InvalidTransition, match='"book" has been undone'):
        play(undone).fork("pay")


def test_a_fork_gives_back_no_event_of_the_original(workflow, play):
    @workflow
    def listening(self, event, step):
        step.wait_for_event("first", "x")
        step.do("then", int)

    run = play(listening)
    run.deliver_event("x")
    run.wait()
    fork = run.fork("then")
    store.give_back(fork, fork.steps.get().facts["event"])  # As when its branch loses a race.
    assert (run.events.get().consumed, reloaded(fork).unread_events) == (True, 0)


@pytest.mark.parametrize("control", ["restart", "fork"])
def test_going_from_a_branch_that_lost_is_refused_with_the_races_name(
    either, play, agents, control
):
    @either
    def racing(self, event, step):
        ask = lambda step: step.wait_for_approval("ask")  # noqa: E731
        yield step.race("r", {"ok": ask, "late": lambda step: step.sleep("day", "1 day")})

    run = play(racing)
    agents.advance("1 day")
    with pytest.raises(ValueError, match='Go from "r"'):
        getattr(run, control)("ask")
    run = getattr(run, control)("r") or run
    agents.drain()
    assert run.pending_approval is not None


def test_restart_ends_what_a_finished_child_has_left_running(workflow, family, play, agents):
    child = family(lambda step, children: fail())

    @workflow
    def top(self, event, step):
        step.wait_for_workflow("wait", step.start_workflow("start", child, ["waits"]))

    play(top).restart()
    agents.drain(raise_errors=False)
    assert WorkflowRun.objects.unfinished().count() == 1


@pytest.mark.parametrize("has_fallback", [False, True])
def test_retry_leaves_a_child_that_lost_a_race(either, workflow, play, agents, has_fallback):
    ships = [fail]

    @workflow
    def child(self, event, step):
        step.sleep("pack", "2 days")
        step.do("ship", ships[0], "child ships")

    @either
    def parent(self, event, step):
        started = yield step.start_workflow("start", child)
        waiting = lambda step: step.wait_for_workflow("wait", started)  # noqa: E731
        yield step.race("r", {"child": waiting, "late": lambda step: step.sleep("day", "1 day")})
        if has_fallback:
            yield step.do("instead", int)
        yield step.do("mail", ships[0], "mail")

    run = play(parent)
    agents.advance("3 days", raise_errors=False)
    ships[0] = note
    run.retry()
    agents.drain()
    assert notes() == ["mail"]


def test_a_refused_restart_names_a_step_from_which_it_works(either, play):
    def booking(step):
        return step.do("book", note, "booked", undo=undo)

    @either
    def trip(self, event, step):
        yield step.gather("both", {"a": booking, "b": booking})
        yield step.do("pay", fail)

    run = play(trip)
    with pytest.raises(InvalidTransition, match='"both" has been undone'):
        run.restart("both/a/book")
    run.restart("both")


@pytest.mark.parametrize("change", ["acb", "ba"])
def test_changing_a_loop_moves_each_record_about_once(either, play, monkeypatch, change):
    def deploy(names):
        @either
        def looping(self, event, step):
            for name in names * 20:
                yield step.do(name, int)
            yield step.wait_for_event("go", "go")

        return looping

    moved, move = [], History._move
    monkeypatch.setattr(History, "_move", lambda *args: moved.append(move(*args)))
    run = play(deploy("ab"))
    deploy(change)
    run.deliver_event("go")
    run.wait()
    assert [one.name for one in run.steps.order_by("position")] == [*change * 20, "go"]
    assert len(moved) <= 60


def test_a_fork_from_another_step_cannot_have_the_same_id(either, play):
    run = play(shipping(either, ["charge", "ship"]))
    run.fork("ship", workflow_id="again")
    with pytest.raises(WorkflowConflict, match="another from_step"):
        run.fork("charge", workflow_id="again")


def test_a_later_use_of_a_name_is_refused_with_the_reason(either, play):
    with pytest.raises(ValueError, match='first use, "bill"'):
        play(shipping(either, ["bill", "bill"])).fork("bill #2")
