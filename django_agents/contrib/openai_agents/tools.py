"""Function tools whose calls are steps."""

import copy
import json
from collections.abc import Awaitable, Callable
from functools import partial, wraps
from typing import Any

from agents import (
    ApplyPatchTool,
    ComputerTool,
    CustomTool,
    FunctionTool,
    LocalShellTool,
    ModelBehaviorError,
    ShellTool,
    Tool,
    ToolOutputFileContent,
    ToolOutputImage,
    ToolOutputText,
    UserError,
)
from pydantic_core import to_jsonable_python

from django_agents.contrib.llm import approvals
from django_agents.contrib.llm.arguments import with_defaults
from django_agents.contrib.llm.calls import calling
from django_agents.contrib.llm.steps import Advice, Options, take_step, tool_step
from django_agents.contrib.openai_agents.calls import ToolCalls, parse, request_for
from django_agents.core import values
from django_agents.core.errors import InvalidArgument, InvalidType
from django_agents.core.limits import Limit
from django_agents.core.names import quoted, type_name
from django_agents.core.options import INHERIT, Timeout, check_flag
from django_agents.core.retry import Retry
from django_agents.workflows.async_step import current_step

Invoke = Callable[[Any, str], Awaitable[Any]]

OPTIONS = "_django_agents_options"  # On a tool. None if it is no step.
MISTAKES = (ModelBehaviorError, UserError)
STRUCTURED = (ToolOutputText, ToolOutputImage, ToolOutputFileContent)
RUN_LOCALLY = (ApplyPatchTool, ComputerTool, CustomTool, LocalShellTool, ShellTool)


def options(
    *,
    durable: bool = True,
    retry: Retry | None = None,
    timeout: Timeout = INHERIT,
    limit: Limit | None = None,
) -> Callable[[FunctionTool], FunctionTool]:
    """Goes above `@function_tool`, and gives the options of the tool's step.

    With `durable=False` the tool is no step but part of `run`, and can take steps of its own.
    """
    check_flag(durable, "durable")
    given = Options(retry, timeout, limit)
    if not durable and given != Options():
        raise InvalidArgument(
            "A tool with durable=False is no step. Give options to its own steps."
        )

    def decorate(tool: FunctionTool) -> FunctionTool:
        if not isinstance(tool, FunctionTool):
            raise InvalidType(f"@options goes above @function_tool, not on {type_name(tool)}.")
        setattr(tool, OPTIONS, given if durable else None)
        return tool

    return decorate


def as_step(tool: Tool, agent: str, calls: ToolCalls) -> Tool:
    if isinstance(tool, RUN_LOCALLY) and getattr(tool, "executor", True) is not None:
        raise InvalidArgument(
            f"The {type_name(tool)} of the agent {quoted(agent)} would run again on every replay. "
            "Make it a function tool, or run this agent inside step.do."
        )
    if not isinstance(tool, FunctionTool):
        return tool  # The provider runs it, as a part of the model's call.
    tool = copy.copy(tool)
    # Inside the SDK's own handling of errors, which would hide them from the step's retries.
    invoker: Any = tool.on_invoke_tool
    if hasattr(invoker, "_invoke_tool_impl"):
        invoker._invoke_tool_impl = _wrap(invoker._invoke_tool_impl, tool, agent, calls)
    else:
        tool.on_invoke_tool = _wrap(invoker, tool, agent, calls)
    return tool


def _wrap(invoke: Invoke, tool: FunctionTool, agent: str, calls: ToolCalls) -> Invoke:
    # An agent that is used as a tool takes steps of its own.
    given = getattr(tool, OPTIONS, None if tool._is_agent_tool else Options())

    async def attempt(context: Any, arguments: str) -> Any:
        result = await invoke(context, arguments)
        return to_jsonable_python(result) if tool.output_json_schema else _storable(result)

    @wraps(invoke)
    async def call(context: Any, arguments: str) -> Any:
        step, name, schema = current_step(), tool.qualified_name, tool.params_json_schema
        id = calls.id_of(getattr(context, "tool_call_id", ""), arguments)
        if id not in calls.answers and approvals.record_of(step, agent, name, id):
            await calls.ask_about(
                [request_for(id, agent, name, arguments, schema, context.context)]
            )
        answer = calls.answers.get(id) or approvals.Answer(scope=id.scope())
        if answer.denial is not None:
            return answer.denial
        if answer.arguments is not None:
            arguments = json.dumps(to_jsonable_python(answer.arguments, fallback=str))
            context._function_tool_arguments = None  # The SDK may have validated the model's.
        if not answer.allows(with_defaults(parse(arguments), schema)):
            return approvals.CHANGED
        async with calling(step, id, answer.scope):
            if given is None:
                return await invoke(context, arguments)
            function = partial(attempt, context, arguments)
            return await take_step(step, tool_step(agent, name), function, given, _advise, MISTAKES)

    return call


def _storable(result: Any) -> Any:
    """The model gets the same from this as from the result itself."""
    if isinstance(result, STRUCTURED):
        return result.model_dump(exclude_none=True)
    if isinstance(result, list | tuple) and any(isinstance(one, STRUCTURED) for one in result):
        return [_storable(one) for one in result]
    return result if values.is_built_in(result) else str(result)


def _advise(error: BaseException) -> Advice:
    return Advice(not isinstance(error, MISTAKES))
