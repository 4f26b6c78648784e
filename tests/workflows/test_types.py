import re
import subprocess
import sys

import pytest

from tests.support.processes import REPOSITORY

USER_CODE = """
import asyncio
from decimal import Decimal
from typing import Any, assert_type

from django_agents import Agent, AsyncStep, Secret, Step, Workflow, WorkflowEvent
from django_agents.models import WorkflowRun

def price(order: int, currency: str) -> Decimal: return Decimal(order)
async def fetch(url: str) -> bytes: return b""
def refund(amount: Decimal) -> None: pass

def run(step: Step) -> None:
    assert_type(step.do("a", price, 1, "EUR", undo=refund), Decimal)
    assert_type(step.do("b", fetch, "url"), bytes)
    assert_type(step.atomic("c", price, 1, "EUR"), Decimal)
    assert_type(step.map("d", fetch, ["url"]), list[bytes])
    step.do("e", price, "1", "EUR")  # wrong
    step.do("f", price, 1)  # wrong
    step.do("g", fetch, "url", undo=refund)  # wrong
    step.atomic("h", price, 1, 2)  # wrong
    step.map("i", fetch, [1])  # wrong
    assert_type(step.do("j", price, 1, "EUR", raises=(KeyError, OSError)), Decimal)
    assert_type(step.map("k", fetch, ["url"], return_exceptions=True), list[bytes | Exception])
    assert_type(step.gather("l", {"a": run}, return_exceptions=True), dict[str, Any])
    assert_type(step.race("m", {1: lambda step: step.sleep("n", 1)}), tuple[int, Any])
    step.do("o", fetch, "url", raises="KeyError")  # wrong
    step.gather("p", [run])  # wrong
    step.gather("q", {"a": arun})  # wrong
    step.race("r", {"a": lambda step: step.slep("s", 1)})  # wrong

async def arun(step: AsyncStep) -> None:
    assert_type(await step.do("a", price, 1, "EUR", undo=refund), Decimal)
    assert_type(await step.do("b", fetch, "url"), bytes)
    assert_type(await step.atomic("c", price, 1, "EUR"), Decimal)
    assert_type(await step.map("d", fetch, ["url"], concurrency=2), list[bytes])
    pages = await step.map("e", fetch, ["url"], return_exceptions=True)
    assert_type(pages, list[bytes | Exception])
    assert_type(await step.gather("f", {"a": arun}, return_exceptions=True), dict[str, Any])
    assert_type(await step.race("g", {1: lambda step: step.sleep("h", 1)}), tuple[int, Any])
    both = asyncio.gather(step.do("i", fetch, "url"), step.do("i", price, 1, "EUR"))
    assert_type(await both, tuple[bytes, Decimal])
    assert_type((await step.wait_for_event("j", "paid")).type, str)
    assert_type(await step.patch("k"), bool)
    await step.do("l", price, "1", "EUR")  # wrong
    await step.do("m", fetch, "url", undo=refund)  # wrong
    await step.map("n", fetch, [1])  # wrong
    await step.map("o", fetch, ["url"], concurency=2)  # wrong
    await step.gather("p", {"a": run})  # wrong
    await step.wait_for_approval(titel="Refund")  # wrong
    step.sleep("not awaited", 1)  # wrong

class Typed(Workflow[int, Decimal]):
    def run(self, event: WorkflowEvent[int], step: Step) -> Decimal:
        step.start_workflow("a", Typed, "1")  # wrong
        return step.do("b", price, assert_type(event.payload, int), "EUR")

class Awaited(Workflow[Secret[str], bytes]):
    async def run(self, event: WorkflowEvent[Secret[str]], step: AsyncStep) -> bytes:
        return await step.do("a", fetch, assert_type(event.payload.reveal(), str))

class Bare(Workflow):
    def run(self, event: WorkflowEvent, step: Step) -> int:
        return int(assert_type(event.payload, Any))

class WrongPayload(Workflow[int]):
    def run(self, event: WorkflowEvent[str], step: Step) -> None: pass  # wrong

class WrongResult(Workflow[int, Decimal]):
    def run(self, event: WorkflowEvent[int], step: Step) -> str: return ""  # wrong

async def start(agent: Agent, any_run: WorkflowRun) -> WorkflowRun:
    assert_type(Typed.start(1).wait(), Decimal)
    assert_type(agent.run_workflow(Typed, 1).wait(), Decimal)
    assert_type((await agent.arun_workflow(Typed, 1)).wait(), Decimal)
    assert_type(await (await Awaited.astart(Secret("url"))).await_result(), bytes)
    assert_type(Bare.start().wait(), Any)
    assert_type(agent.run_workflow(Bare, {"any": 1}).status, str)
    assert_type(any_run.status, str)
    Typed.start("1")  # wrong
    agent.run_workflow(Typed, "1")  # wrong
    return Typed.start(1)
"""


@pytest.mark.slow
@pytest.mark.timeout(400)  # With no cache, mypy reads all of Django's stubs.
@pytest.mark.sqlite  # Once is enough.
def test_steps_and_workflows_keep_their_argument_and_return_types(tmp_path):
    (tmp_path / "user.py").write_text(USER_CODE)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "user.py"]
    output = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True).stdout
    flagged = {int(line) for line in re.findall(r"user\.py:(\d+): error", output)}
    lines = enumerate(USER_CODE.splitlines(), 1)
    assert flagged == {number for number, line in lines if line.endswith("# wrong")}, output
