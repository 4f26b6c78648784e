"""What a run tells its agent and the agent's clients."""

import pytest

from django_agents import StepError
from tests.workflows.scripting import fail, heard, note, reloaded


def test_returning_reports_completion(workflow, play):
    play(workflow(lambda self, event, step: (1, 2)))
    assert heard() == ["complete (1, 2)"]


def test_reports_are_told_once_in_order_and_do_not_end_the_run(workflow, play, agents):
    @workflow
    def telling(self, event, step):
        step.send_event({"n": 1})
        step.report_error("a hiccup")
        step.report_complete("early")
        step.sleep("rest", 1)
        step.send_event({"n": 2})
        return "late"

    run = play(telling)
    agents.advance(1)
    assert run.wait() == "late"
    assert heard() == ["event {'n': 1}", "error 'a hiccup'", "complete 'early'", "event {'n': 2}"]


@pytest.mark.parametrize(
    ("reported", "told"),
    [
        (ValueError("same"), ["ValueError: same"]),
        ("same", ["same"]),
        ("other", ["other", "ValueError: same"]),
    ],
)
def test_raising_reports_the_error_unless_that_one_was_reported(workflow, play, reported, told):
    @workflow
    def failing(self, event, step):
        step.report_error(reported)
        fail("same")

    play(failing)
    assert heard() == [f"error {text!a}" for text in told]


def test_what_was_said_of_a_failure_does_not_silence_the_retry(workflow, play):
    outcomes = [fail, fail, str]

    @workflow
    def paying(self, event, step):
        try:
            step.do("pay", lambda: outcomes.pop(0)())
        except StepError:
            step.report_error("failed")
            step.send_event("failed")
            raise
        step.send_event("paid")

    run = play(paying)
    run.retry()
    with pytest.raises(Exception, match="out of stock"):
        run.wait()
    run.retry()
    run.wait()
    assert heard().count("error 'failed'") == 2
    assert heard()[-2:] == ["event 'paid'", "complete None"]


def test_the_agent_hears_of_a_run_that_was_deleted_meanwhile(workflow, desk, agents):
    run = desk.run_workflow(workflow(lambda self, event, step: step.send_event("x") or "done"))
    worker = agents._worker
    worker.run(worker.claim_next())
    run.delete()
    agents.drain()
    assert heard() == ["event 'x'", "complete 'done'"]


def test_state_steps_take_effect_once(workflow, play, desk, agents):
    @workflow
    def changing(self, event, step):
        step.update_agent_state({"a": 1})
        step.merge_agent_state({"b": 2})
        step.sleep("rest", 1)
        seen = step.do("look", self.agent.get_state)
        step.reset_agent_state()
        return seen

    run = play(changing)
    assert desk.state == {"a": 1, "b": 2}
    desk.set_state({"edited": True})
    agents.advance(1)
    assert (run.wait(), desk.state) == ({"edited": True}, {"open": True})


def test_a_state_that_the_agent_refuses_fails_the_step(workflow, play, desk):
    run = play(workflow(lambda self, event, step: step.merge_agent_state({"forbidden": 1})))
    assert "That key is forbidden." in run.error
    assert desk.state == {"open": True}


def test_a_run_without_an_agent_can_report_but_has_no_state(workflow, agents):
    @workflow
    def alone(self, event, step):
        self.report_progress({"agent": self.agent})
        self.broadcast_to_clients("nobody")
        step.send_event("nobody")
        step.reset_agent_state()

    run = alone.start()
    with pytest.raises(Exception, match="needs an agent"):
        agents.drain()
    assert reloaded(run).progress == {"agent": None}


def test_a_replay_repeats_broadcasts_and_not_progress(workflow, play, desk, agents):
    @workflow
    def showing(self, event, step):
        self.broadcast_to_clients({"type": "hello"})
        self.report_progress("first")
        step.do("work", note, "work")
        self.report_progress("second")
        step.sleep("rest", 1)
        self.report_progress("third")

    play(showing)
    agents.advance(1)
    frames = agents.frames(desk)
    assert [f["progress"] for f in frames if "progress" in f] == ["first", "second", "third"]
    assert frames.count({"type": "hello"}) == 2
    assert heard() == ["progress 'second'", "progress 'third'", "complete None"]


def test_clients_see_each_status_and_no_payload_or_result(workflow, play, desk, agents):
    play(workflow(lambda self, event, step: step.sleep("rest", 1) or event.payload), "secret")
    agents.advance(1)
    statuses = [frame["status"] for frame in agents.frames(desk)]
    assert statuses == ["queued", "running", "waiting", "running", "complete"]
    assert "secret" not in str(agents.frames(desk))
