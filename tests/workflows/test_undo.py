import pytest

from django_agents import InvalidTransition, Retry, StepError, current
from tests.workflows.scripting import fail, heard, note, notes, reloaded, undo


@pytest.fixture
def trip(workflow):
    @workflow
    def trip(self, event, step):
        step.do("flight", note, "flight", undo=undo)
        step.atomic("hotel", note, "hotel", undo=undo)
        if step.wait_for_event("verdict", ["go", "fail"]).type == "fail":
            step.do("car", fail, undo=undo)

    return trip


def test_an_error_undoes_the_finished_steps_newest_first(trip, play, agents):
    run = play(trip)
    run.deliver_event("fail")
    with pytest.raises(StepError):
        agents.drain()
    assert notes() == ["flight", "hotel", "undo hotel", "undo flight"]
    assert heard() == [f"error {reloaded(run).error!a}"]


def test_a_run_that_completes_undoes_nothing(trip, play):
    run = play(trip)
    run.deliver_event("go")
    run.wait()
    assert notes() == ["flight", "hotel"]


@pytest.mark.parametrize(("wanted", "undone"), [(True, ["undo hotel", "undo flight"]), (False, [])])
def test_terminate_undoes_only_on_request_and_calls_no_hook(trip, play, agents, wanted, undone):
    run = play(trip)
    run.deliver_event("go")
    run.terminate(undo=wanted)
    assert run.status == "terminated"
    agents.drain()
    assert (notes()[2:], heard(), reloaded(run).status) == (undone, [], "terminated")


def test_a_run_cannot_be_restarted_or_deleted_until_it_is_undone(trip, play, agents):
    run = play(trip)
    run.terminate(undo=True)
    for control in (run.restart, run.delete):
        with pytest.raises(InvalidTransition, match="still undoing"):
            control()
    agents.drain()
    assert run.delete()[0] == 1


def test_an_undone_run_cannot_go_on_from_the_middle(trip, play, agents):
    run = play(trip)
    run.deliver_event("fail")
    agents.drain(raise_errors=False)
    with pytest.raises(InvalidTransition, match="Use restart"):
        run.retry()
    with pytest.raises(InvalidTransition, match='"flight" has been undone'):
        run.restart(from_step="hotel")
    run.restart(from_step="flight")
    agents.drain()
    assert notes()[4:] == ["flight", "hotel"]


@pytest.mark.parametrize("ending", ["errored", "terminated"])
def test_an_undo_that_fails_is_shown_and_the_rest_still_run(workflow, play, agents, ending):
    @workflow
    def trip(self, event, step):
        step.do("flight", note, "flight", undo=undo)
        step.do("hotel", note, "hotel", undo=lambda _: fail("no refunds"))
        step.wait_for_event("never", "never", timeout=1)

    run = play(trip)
    if ending == "terminated":
        run.terminate(undo=True)
    agents.advance(1, raise_errors=False)
    run = reloaded(run)
    assert (run.status, notes()[-1]) == (ending, "undo flight")
    assert run.error.endswith('The step "hotel" could not be undone: ValueError: no refunds')


def test_undoing_is_durable_and_never_turns_forward_again(workflow, play, agents):
    is_broken = [True]

    async def cancel(result):
        if current().attempt == 1:
            fail()

    @workflow(retry=Retry(2, delay=10))
    def trip(self, event, step):
        step.do("flight", note, "flight", undo=cancel)
        step.do("hotel", note, "hotel", undo=undo)
        if is_broken:
            fail("a bug")
        step.do("car", note, "car")

    run = play(trip)
    assert run.waiting_for == 'attempt 2 of the step "undo flight"'
    is_broken.clear()
    agents.advance(10, raise_errors=False)
    assert reloaded(run).error == "ValueError: a bug"
    assert notes() == ["flight", "hotel", "undo hotel"]
