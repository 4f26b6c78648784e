"""Calls to models and tools as steps: their options, their retries and their errors."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any, NamedTuple, Self

from django_agents.contrib.llm import stopping
from django_agents.contrib.llm.calls import is_in_a_tool
from django_agents.core import logs, values
from django_agents.core.errors import AgentsError, InvalidArgument, ReplayError
from django_agents.core.limits import Limit, check_limit
from django_agents.core.names import quoted, suggest
from django_agents.core.options import INHERIT, Timeout, check_retry, check_timeout
from django_agents.core.retry import Retry, RetryAfter
from django_agents.execution.context import current
from django_agents.workflows.async_step import AsyncStep, step_at_hand


@dataclass(frozen=True)
class Options:
    """Those of `step.do`. What is left out comes from the workflow."""

    retry: Retry | None = None
    timeout: Timeout = INHERIT
    limit: Limit | None = None

    def __post_init__(self) -> None:
        if self.retry is not None:
            check_retry(self.retry)
        if self.timeout is not INHERIT:
            check_timeout(self.timeout)
        check_limit(self.limit)

    @classmethod
    def of_tool(cls, tool: str, given: Mapping[str, Any]) -> Self:
        known = [one.name for one in fields(cls)]
        for name in given.keys() - known:
            raise InvalidArgument(
                f"The tool {quoted(tool)} has the unknown option {quoted(str(name))}. Choose from "
                f"{', '.join(known)}.{suggest(str(name), known)}"
            )
        return cls(**given)


class Advice(NamedTuple):
    """What a library knows of an error."""

    may_succeed: bool = True
    retry_after: float | None = None


Advise = Callable[[BaseException], Advice]


class AdvisedRetry(Retry):
    """A policy that also heeds the provider. The record keeps the provider's own error."""

    _retries_expected_errors = True
    _advise: Advise

    def __init__(self, policy: Retry, advise: Advise) -> None:
        vars(self).update(vars(policy), _advise=advise)

    def next_attempt_at(self, error: BaseException, attempt: int, now: datetime) -> datetime | None:
        advice = Advice(False) if isinstance(error, stopping.Stopped) else self._advise(error)
        usual = super().next_attempt_at(error, attempt, now) if advice.may_succeed else None
        if usual is not None and advice.retry_after is not None:
            with suppress(InvalidArgument):  # A header can say anything.
                return super().next_attempt_at(RetryAfter(advice.retry_after), attempt, now)
        return usual


def model_step(agent: str) -> str:
    """Without the model's name, so that changing that repeats no call of a waiting run."""
    return f"{agent}: model"


def tool_step(agent: str, tool: str) -> str:
    return f"{agent}: {tool}"


async def take_step(
    step: AsyncStep,
    name: str,
    call: Callable[[], Awaitable[Any]],
    options: Options,
    advise: Advise,
    raises: tuple[type[Exception], ...],
    *,
    is_model: bool = False,
) -> Any:
    """After its last attempt, an error in `raises` comes as itself, for the library to handle."""
    # Outside a tool, a stop ends the run itself.
    switch = stopping.switch.get() if is_in_a_tool.get() else None

    async def check_wanted() -> None:
        if switch is not None and await switch.is_stopped():
            raise stopping.Stopped(stopping.MESSAGE)

    async def attempt() -> Any:
        try:
            if is_model or current().attempt > 1:
                await check_wanted()
            result = await call()
            if is_model:
                await check_wanted()  # Or the tools that it has just called would run.
        except raises as error:
            _drop_what_cannot_be_stored(error)
            raise
        return result

    return await step.do(
        name,
        attempt,
        retry=AdvisedRetry(options.retry or step._loaded.workflow.retry, advise),
        timeout=options.timeout,
        limit=options.limit,
        raises=(*raises, stopping.Stopped),
    )


def _drop_what_cannot_be_stored(error: Exception) -> None:
    for name, value in list(vars(error).items()):
        vars(error)[name] = None
        with suppress(AgentsError):
            # A library's class could be gone after an upgrade, and would then hold up the run.
            vars(error)[name] = value if values.is_built_in(value) else None


def step_for_an_agent() -> AsyncStep | None:
    """None where an agent is to run as usual: outside a workflow, or inside a step."""
    step, execution = step_at_hand(), logs.execution.get()
    if step is None and execution is not None and execution.work().kind == "workflow":
        raise ReplayError(
            "run() called an LLM agent outside its own event loop, so every replay would call the "
            "model again. Write `async def run`, and await the agent there."
        )
    return step
