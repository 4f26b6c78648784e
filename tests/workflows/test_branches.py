"""`gather` and `race`. Each test runs as plain code, and as async code both warm and cold."""

from datetime import timedelta

import pytest

from django_agents import Retry, StepError, WorkflowRejectedError
from django_agents.database.clock import clock
from django_agents.models import Approval, RunEvent, StepRecord
from django_agents.workflows import records
from django_agents.workflows.history import History
from django_agents.workflows.models import StepKey
from tests.workflows.scripting import fail, heard, note, notes, reloaded, undo


def waiting_for(type):
    return lambda step: step.wait_for_event("wait", type)


def asking(title):
    return lambda step: step.wait_for_approval("review", title=title)


def titles(run):
    return sorted(approval.title for approval in run.pending_approvals)


def test_gather_asks_everyone_at_once_and_returns_a_dict(either, play, agents):
    @either
    def signing(self, event, step):
        votes = yield step.gather("sign-off", {"legal": asking("Legal"), 7: asking("Finance")})
        return {key: decision.reason for key, decision in votes.items()}

    run = play(signing)
    assert titles(run) == ["Finance", "Legal"]
    run.pending_approvals.get(title="Finance").approve(reason="cheap")
    agents.drain()
    assert (reloaded(run).status, titles(run)) == ("waiting", ["Legal"])
    run.pending_approval.approve(reason="lawful")
    assert list(run.wait().items()) == [("legal", "lawful"), (7, "cheap")]


def test_branches_have_names_of_their_own_in_loops_and_at_any_depth(either, play, agents):
    def leaf(text):
        def branch(step):
            yield step.sleep("rest", 10)
            return (yield step.do("same", note, text))

        return either.branch(branch)

    @either
    def nesting(self, event, step):
        results = []
        for n in "12":
            inner = {"x": leaf(f"x{n}"), "y": leaf(f"y{n}")}
            branches = {"a": leaf(f"a{n}"), "b": lambda step, inner=inner: step.gather("g", inner)}
            results.append((yield step.gather("g", branches)))
        return results, (yield step.do("same", note, "top"))

    run = play(nesting)
    agents.advance(20)
    assert run.wait() == ([{"a": f"a{n}", "b": {"x": f"x{n}", "y": f"y{n}"}} for n in "12"], "top")
    assert sorted(notes()) == ["a1", "a2", "top", "x1", "x2", "y1", "y2"]
    assert run.steps.filter(name="g #2/b/g/x/same").exists()


def test_one_branchs_retry_holds_up_no_other(either, play, agents):
    def other(step):
        yield step.sleep("rest", 10)
        yield step.do("go on", note, "went on")

    @either
    def mixed(self, event, step):
        flaky = lambda step: step.do("flaky", fail, retry=Retry(2, delay="9 minutes"))  # noqa: E731
        yield step.gather("both", {"flaky": flaky, "other": either.branch(other)})

    run = play(mixed)
    agents.advance(10)
    assert (reloaded(run).status, notes()) == ("waiting", ["went on"])


def test_the_first_failure_stops_the_others_and_retry_asks_again(either, play, agents):
    def finance(step):
        yield step.do("check", note, "checked")
        yield step.wait_for_approval("review", title="Finance")
        return (yield step.do("book", note, "booked"))

    @either
    def signing(self, event, step):
        branches = {"legal": asking("Legal"), "finance": either.branch(finance)}
        return (yield step.gather("sign-off", branches))["finance"]

    run = play(signing)
    run.pending_approvals.get(title="Legal").reject(reason="no")
    with pytest.raises(WorkflowRejectedError):
        agents.drain()
    assert Approval.objects.get(title="Finance").status == "cancelled"
    run.retry()
    agents.drain()
    assert titles(run) == ["Finance", "Legal"]
    for approval in run.pending_approvals:
        approval.approve()
    assert (run.wait(), notes()) == ("booked", ["checked", "booked"])


def test_a_caught_failure_is_the_same_on_a_replay_and_revives_no_branch(either, play, agents):
    def slow(step):
        yield step.sleep("rest", 10)
        yield step.do("late", note, "late")

    @either
    def catching(self, event, step):
        try:
            yield step.gather("g", {"slow": either.branch(slow), "bad": lambda s: s.do("x", fail)})
        except StepError as error:
            yield step.sleep("rest", 60)
            return error.step

    run = play(catching)
    agents.advance(60)
    assert (run.wait(), notes()) == ("g/bad/x", [])


def test_return_exceptions_lets_every_branch_end(either, play):
    @either
    def tolerant(self, event, step):
        branches = {"bad": lambda s: s.do("x", fail), "good": waiting_for("go")}
        ends = yield step.gather("g", branches, return_exceptions=True)
        return ends["bad"].message, ends["good"].payload

    run = play(tolerant)
    run.deliver_event("go", 3)
    assert run.wait() == ("out of stock", 3)


def test_a_bug_in_a_branch_can_be_mended_and_retried(either, play):
    is_mended = False

    @either
    def buggy(self, event, step):
        bug = lambda step: step.do("x", int) if is_mended else fail("a bug")  # noqa: E731
        return (yield step.gather("g", {"wait": waiting_for("go"), "bug": bug}))["wait"].payload

    run = play(buggy)
    assert run.error == "ValueError: a bug"
    is_mended = True
    run.retry()
    run.deliver_event("go", 1)
    assert run.wait() == 1


@pytest.fixture
def paying(either):
    @either
    def paying(self, event, step):
        late = lambda step: step.sleep("deadline", "3 days")  # noqa: E731
        key, _ = yield step.race("outcome", {"late": late, "paid": waiting_for("paid")})
        yield step.wait_for_event("end", "end")
        return key

    return paying


@pytest.mark.parametrize(("paid_after", "winner"), [(2, "paid"), (3, "paid"), (4, "late")])
def test_what_came_first_wins_however_late_the_worker_is(paying, play, agents, paid_after, winner):
    run, start = play(paying), clock.now()
    agents.travel_to(start + timedelta(days=paid_after))
    run.deliver_event("paid")
    agents.travel_to(start + timedelta(days=5))
    agents.drain()
    run.deliver_event("end")
    assert run.wait() == winner
    assert RunEvent.objects.get(type="paid").consumed == (winner == "paid")


def test_the_winner_stays_when_the_losers_event_comes_later(paying, play, agents):
    run = play(paying)
    agents.advance("3 days")
    run.deliver_event("paid")
    run.deliver_event("end")
    assert (run.wait(), reloaded(run).unread_events) == ("late", 1)


@pytest.mark.parametrize("is_early", [True, False])
def test_a_losing_wait_leaves_its_event_for_the_next(either, desk, agents, is_early):
    @either
    def choosing(self, event, step):
        branches = {"a": waiting_for("a"), "b": waiting_for("b")}
        won = []
        for _ in range(3):
            key, taken = yield step.race("next", branches)
            won.append(key + taken.payload)
        return won

    run = desk.run_workflow(choosing)
    if not is_early:
        agents.drain()
    for type, payload in ["b1", "a2", "b3"]:
        run.deliver_event(type, payload)
    assert run.wait() == ["b1", "a2", "b3"]


def test_the_losers_approvals_are_withdrawn_at_any_depth(either, play, agents):
    @either
    def racing(self, event, step):
        both = lambda step: step.gather("g", {1: asking("One"), 2: asking("Two")})  # noqa: E731
        yield step.race("r", {"people": both, "cancel": waiting_for("cancel")})
        yield step.wait_for_event("end", "end")

    run = play(racing)
    assert titles(run) == ["One", "Two"]
    run.deliver_event("cancel")
    agents.drain()
    assert [approval.status for approval in Approval.objects.all()] == ["cancelled"] * 2
    assert reloaded(run).waiting_for == 'the event "end"'


@pytest.mark.parametrize("point", ["wait", "next"])
def test_a_crash_in_a_race_changes_no_winner_and_loses_no_event(either, play, agents, point):
    @either
    def choosing(self, event, step):
        branches = {"a": waiting_for("a"), "b": waiting_for("b")}
        return [(yield step.race("next", branches))[0], (yield step.race("next", branches))[0]]

    run = play(choosing)
    run.deliver_event("b")
    run.deliver_event("a")
    agents.crash_after(point)
    agents.drain()
    assert run.wait() == ["b", "a"]


@pytest.fixture
def booking(either):
    def book(name, seconds):
        def branch(step):
            yield step.sleep("rest", seconds)
            yield step.do("book", note, name, undo=undo)
            yield step.wait_for_event("confirmed", name)
            yield step.do("confirm", note, f"{name} confirmed")

        return either.branch(branch)

    @either
    def booking(self, event, step):
        yield step.do("open", note, "open", undo=undo)
        branches = {"hotel": book("hotel", 2), "flight": book("flight", 1)}
        yield getattr(step, event.payload)("trip", branches)
        yield step.do("close", note, "close", undo=undo)
        if (yield step.wait_for_event("end", "end")).payload:
            fail()

    return booking


UNDONE = ["undo hotel", "undo flight", "undo open"]


def test_a_failure_undoes_the_steps_of_winners_and_losers_newest_first(booking, play, agents):
    run = play(booking, "race")
    agents.advance(2)
    run.deliver_event("hotel")
    agents.drain()
    run.deliver_event("end", True)
    agents.drain(raise_errors=False)
    assert notes()[-4:] == ["undo close", *UNDONE]


def test_terminating_with_undo_reaches_into_open_branches(booking, play, agents):
    run = play(booking, "gather")
    agents.advance(2)
    run.terminate(undo=True)
    agents.drain()
    assert (notes(), reloaded(run).undoing) == (["open", "flight", "hotel", *UNDONE], False)


def test_a_pause_holds_every_branch(booking, play, agents):
    run = play(booking, "gather")
    run.pause()
    agents.advance(2)
    assert notes() == ["open"]
    run.resume()
    agents.drain()
    assert notes() == ["open", "flight", "hotel"]


@pytest.mark.parametrize(
    ("from_step", "again"),
    [
        ("trip/hotel/confirm", ["hotel confirmed", "close"]),
        ("close", ["close"]),
        ("trip", ["flight", "hotel"]),
    ],
)
def test_restart_forgets_what_follows_a_step_and_keeps_its_siblings(
    booking, play, agents, from_step, again
):
    run = play(booking, "gather")
    agents.advance(2)
    for type in ("hotel", "flight", "end"):
        run.deliver_event(type)
    run.wait()
    before = len(notes())
    run.restart(from_step)
    agents.advance(2)
    assert notes()[before:] == again


def test_restart_asks_which_branch_is_meant(booking, play, agents):
    run = play(booking, "gather")
    agents.advance(2)
    run.terminate()
    with pytest.raises(ValueError, match=r'Say "trip/.*/book" or "trip/.*/book"'):
        run.restart("book")


def test_pending_approvals_has_those_of_children_too(either, workflow, play):
    child = workflow(lambda self, event, step: step.wait_for_approval(title="Child"))

    @either
    def parent(self, event, step):
        yield step.start_workflow("start", child)
        yield step.gather("g", {"own": asking("Own")})

    run = play(parent)
    assert titles(run) == ["Child", "Own"]
    run.terminate()
    assert (titles(run), [one for one in heard() if "requested" not in one]) == ([], [])


def test_one_event_withdraws_every_request_that_it_cancels(either, play):
    @either
    def signing(self, event, step):
        ask = lambda step: step.wait_for_approval(cancel_on="stop")  # noqa: E731
        return len((yield step.gather("g", {"a": ask, "b": ask}, return_exceptions=True)))

    run = play(signing)
    run.deliver_event("stop")
    assert run.wait() == 2


def test_the_longest_names_fit_at_any_depth(either, play):
    long = "x" * 199

    @either
    def wordy(self, event, step):
        leaves = {long + n: lambda step, n=n: step.do(long, note, n) for n in "12"}
        ends = yield step.gather(long, {long: lambda step: step.gather(long, leaves)})
        return list(ends[long].values())

    assert play(wordy).result == ["1", "2"]


@pytest.mark.parametrize(
    ("kind", "branches", "message"),
    [
        ("gather", [print], "must be a dict of names and functions, not list"),
        ("gather", {"a": 3}, 'The branch "a" must be a function, not int'),
        ("gather", {1: print, "1": print}, "the same as text"),
        ("race", {}, "at least one branch"),
    ],
)
def test_bad_branches_are_refused_by_name(either, play, kind, branches, message):
    @either
    def mistaken(self, event, step):
        yield getattr(step, kind)("g", branches)

    assert message in play(mistaken).error


def test_a_race_whose_winner_a_deploy_removed_is_refused(workflow, play, agents):
    branches = {"old": lambda step: step.do("x", int)}

    @workflow
    def racing(self, event, step):
        step.race("r", branches)
        step.sleep("rest", 1)

    run = play(racing)
    branches["new"] = branches.pop("old")
    agents.advance(1, raise_errors=False)
    assert 'ReplayError: The race "r" was won by the branch "old"' in reloaded(run).error


def test_the_outer_step_is_refused_in_a_plain_branch(workflow, play):
    run = play(
        workflow(lambda self, event, step: step.race("r", {"a": lambda _: step.do("x", int)}))
    )
    assert "Use the one that the branch is given" in run.error


def test_an_async_branch_is_refused_in_a_plain_run(workflow, play):
    async def branch(step):
        pass

    assert (
        "Make run() `async def`"
        in play(workflow(lambda s, e, step: step.race("r", {1: branch}))).error
    )


def test_a_withdrawal_leaves_a_losers_step_that_has_just_finished(workflow, play, agents):
    def finish_the_loser():
        """As its own thread would, whose commit the run has yet to hear of."""
        StepRecord.objects.filter(name="r/slow/book").update(status="complete")

    @workflow
    def racing(self, event, step):
        slow = lambda step: step.do("book", fail, retry=Retry(2, delay=60))  # noqa: E731
        step.race("r", {"slow": slow, "quick": lambda step: step.do("win", finish_the_loser)})
        step.wait_for_event("go", "go")

    assert play(racing).steps.get(name="r/slow/book").status == "complete"


def test_a_withdrawal_that_is_heard_of_late_leaves_the_result_in_memory(agents):
    history = History(1)
    step = history.blank(StepKey("book", 0), kind="do")
    history.put(records.complete(step))
    history.put(records.withdrawn(step))
    assert history[step.key].status == "complete"


@pytest.mark.parametrize("is_nested", [False, True])
def test_the_steps_after_a_timely_event_beat_a_timer_on_a_late_worker(
    either, play, agents, is_nested
):
    def paid(step):
        yield step.wait_for_event("payment", "paid")
        yield step.do("check", note, "checked")
        yield step.do("book", note, "booked")

    def outcome(step):
        late = lambda step: step.sleep("offer", "14 days")  # noqa: E731
        return (yield step.race("outcome", {"paid": either.branch(paid), "late": late}))[0]

    @either
    def selling(self, event, step):
        if is_nested:
            return (yield step.gather("all", {"one": either.branch(outcome)}))["one"]
        return (yield from outcome(step))

    run = play(selling)
    run.deliver_event("paid")
    agents.travel_to(clock.now() + timedelta(days=15))
    assert (run.wait(), notes()) == ("paid", ["checked", "booked"])
