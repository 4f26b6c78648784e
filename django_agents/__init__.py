"""Schedules, durable workflows with human approval, and checkpointed fibers for Django."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from django_agents.core.errors import (
    AgentsError,
    ApprovalCancelled,
    ApprovalNotPending,
    ClaimLost,
    FiberStopped,
    InvalidTransition,
    LimitExceeded,
    NonRetryableError,
    ReplayError,
    RpcError,
    StepError,
    WorkerCrashedError,
    WorkflowConflict,
    WorkflowFailedError,
    WorkflowNotFound,
    WorkflowRejectedError,
    WorkflowTimeoutError,
    WorkTimeoutError,
)

if TYPE_CHECKING:
    from django_agents.agent import Agent
    from django_agents.agent.decorators import rpc
    from django_agents.core.logs import LogFilter
    from django_agents.core.retry import Retry
    from django_agents.core.work import Middleware, Work
    from django_agents.execution.context import current
    from django_agents.live.connection import Connection
    from django_agents.schedules.decorators import cron, every
    from django_agents.testing.mixin import AgentsTestMixin
    from django_agents.workflows.approvals.terms import SYSTEM, Approvers, Decision, Escalation
    from django_agents.workflows.step import Step
    from django_agents.workflows.waits import Event
    from django_agents.workflows.workflow import Workflow, WorkflowEvent

# These need the models, which cannot be imported while Django is still loading the apps.
_LAZY = {
    "Agent": "agent",
    "AgentsTestMixin": "testing.mixin",
    "Approvers": "workflows.approvals.terms",
    "Connection": "live.connection",
    "Decision": "workflows.approvals.terms",
    "Escalation": "workflows.approvals.terms",
    "Event": "workflows.waits",
    "LogFilter": "core.logs",
    "Middleware": "core.work",
    "Retry": "core.retry",
    "SYSTEM": "workflows.approvals.terms",
    "Step": "workflows.step",
    "Work": "core.work",
    "Workflow": "workflows.workflow",
    "WorkflowEvent": "workflows.workflow",
    "cron": "schedules.decorators",
    "current": "execution.context",
    "every": "schedules.decorators",
    "rpc": "agent.decorators",
}

__all__ = [
    "SYSTEM",
    "Agent",
    "AgentsError",
    "AgentsTestMixin",
    "ApprovalCancelled",
    "ApprovalNotPending",
    "Approvers",
    "ClaimLost",
    "Connection",
    "Decision",
    "Escalation",
    "Event",
    "FiberStopped",
    "InvalidTransition",
    "LimitExceeded",
    "LogFilter",
    "Middleware",
    "NonRetryableError",
    "ReplayError",
    "Retry",
    "RpcError",
    "Step",
    "StepError",
    "Work",
    "WorkTimeoutError",
    "WorkerCrashedError",
    "Workflow",
    "WorkflowConflict",
    "WorkflowEvent",
    "WorkflowFailedError",
    "WorkflowNotFound",
    "WorkflowRejectedError",
    "WorkflowTimeoutError",
    "cron",
    "current",
    "every",
    "rpc",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
