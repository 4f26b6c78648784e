import pytest

from django_agents import Retry, current
from django_agents.workflows import history
from tests.workflows.scripting import fail, note, notes, undo


def test_results_come_in_the_order_of_the_items(workflow, play):
    async def double(number):
        return 2 * number

    @workflow
    def doubling(self, event, step):
        return step.map("double", double, (n for n in (3, 1, 2))), step.map("none", double, [])

    assert play(doubling).result == ([6, 2, 4], [])


def test_only_the_item_that_failed_is_tried_again(workflow, play, agents):
    def send(item):
        note(item)
        return fail() if (item, current().attempt) == ("b", 1) else item

    @workflow(retry=Retry(2, delay=10))
    def sending(self, event, step):
        return step.map("send", send, list("abc"))

    run = play(sending)
    assert run.waiting_for == 'attempt 2 of the step "send [1]"'
    agents.advance(10)
    assert (run.wait(), notes()) == (list("abc"), list("abcb"))


def test_a_failed_map_names_its_item_and_undoes_the_finished_ones(workflow, play):
    @workflow
    def sending(self, event, step):
        step.map(
            "send", lambda item: note(item) if item else fail(), ["a", "b", "", "d"], undo=undo
        )

    assert play(sending).error.endswith("ValueError: out of stock (item 2)")
    assert notes() == ["a", "b", "undo b", "undo a"]


def test_retry_keeps_the_finished_items_and_a_later_restart_forgets_them(workflow, play):
    broken = {"b"}

    @workflow
    def sending(self, event, step):
        return step.map("send", lambda item: fail() if item in broken else note(item), list("abc"))

    run = play(sending)
    broken.clear()
    run.retry()
    assert (run.wait(), notes()) == (list("abc"), list("abc"))
    run.restart(from_step="send")
    assert (run.wait(), notes()) == (list("abc"), list("abcabc"))


def test_a_replay_with_another_number_of_items_is_refused(workflow, play, agents):
    items = ["a"]

    @workflow
    def drifting(self, event, step):
        step.map("send", note, items)
        step.sleep("rest", 1)

    play(drifting)
    items.append("b")
    with pytest.raises(Exception, match="recorded with 1 items, and now has 2"):
        agents.advance(1)


@pytest.mark.parametrize("items", [{"a", "b"}, "ab", 2], ids=["set", "text", "number"])
def test_items_without_a_fixed_order_are_refused(workflow, play, items):
    run = play(workflow(lambda self, event, step: step.map("send", note, items)))
    assert "items must be a list" in run.error


def test_a_map_beyond_the_limit_on_steps_is_refused_before_any_item(workflow, play, monkeypatch):
    monkeypatch.setattr(history, "MOST_STEPS", 3)
    run = play(workflow(lambda self, event, step: step.map("send", note, list("abc"))))
    assert (run.error.split(":")[0], notes()) == ("LimitExceeded", [])
