"""`current_step()`, by which code that `run` awaits finds its `step`."""

import asyncio

import pytest

from django_agents import AgentsError, current, current_step


def test_it_is_the_step_of_the_run_or_branch_in_any_task(workflow, play):
    async def find(_=None):
        return current_step()

    @workflow
    async def Finding(self, event, step):
        async def branch(own):
            return await asyncio.create_task(find()) is own

        in_branches = await step.gather("both", {"a": branch, "b": branch})
        return in_branches, await asyncio.create_task(find()) is step

    assert play(Finding).result == ({"a": True, "b": True}, True)


@pytest.mark.parametrize("is_async", [False, True])
def test_inside_a_step_it_is_refused(is_async, workflow, play):
    async def inside():
        current_step()

    @workflow
    async def Nesting(self, event, step):
        await step.do("outer", inside if is_async else current_step)

    assert "not inside a step" in play(Nesting).error


def test_outside_a_run_it_is_refused():
    with pytest.raises(AgentsError, match="only in an `async def run`"):
        current_step()


def test_a_step_knows_its_run(workflow, play):
    @workflow
    def Asking(self, event, step):
        return step.do("ask", lambda: current().workflow_id)

    assert play(Asking, workflow_id="order-7").result == "order-7"
