"""Schedules, durable workflows with human approval, and checkpointed fibers for Django."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from django_agents.core.errors import (
    AgentsError,
    ApprovalCancelled,
    ApprovalChanged,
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
    from django_agents.core.limits import Limit
    from django_agents.core.logs import LogFilter
    from django_agents.core.retry import Retry, RetryAfter, Snooze
    from django_agents.core.secrets import Secret
    from django_agents.core.work import Middleware, Work
    from django_agents.execution.context import current
    from django_agents.live.connection import Connection
    from django_agents.queue.pauses import apause_queue, aresume_queue, pause_queue, resume_queue
    from django_agents.schedules.decorators import cron, every
    from django_agents.testing.mixin import AgentsTestMixin
    from django_agents.workflows.approvals.terms import (
        SYSTEM,
        Approvers,
        Decision,
        Escalation,
        FieldValue,
    )
    from django_agents.workflows.async_step import AsyncStep, current_step
    from django_agents.workflows.step import Step
    from django_agents.workflows.waits import Event
    from django_agents.workflows.workflow import Workflow, WorkflowEvent

# These need the models, which cannot be imported while Django is still loading the apps.
_LAZY = {
    "agent": ["Agent"],
    "agent.decorators": ["rpc"],
    "execution.context": ["current"],
    "live.connection": ["Connection"],
    "queue.pauses": ["apause_queue", "aresume_queue", "pause_queue", "resume_queue"],
    "schedules.decorators": ["cron", "every"],
    "testing.mixin": ["AgentsTestMixin"],
    "workflows.approvals.terms": ["SYSTEM", "Approvers", "Decision", "Escalation", "FieldValue"],
    "workflows.async_step": ["AsyncStep", "current_step"],
    "workflows.step": ["Step"],
    "workflows.waits": ["Event"],
    "workflows.workflow": ["Workflow", "WorkflowEvent"],
    "core.logs": ["LogFilter"],
    "core.limits": ["Limit"],
    "core.retry": ["Retry", "RetryAfter", "Snooze"],
    "core.secrets": ["Secret"],
    "core.work": ["Middleware", "Work"],
}

__all__ = [
    "SYSTEM",
    "Agent",
    "AgentsError",
    "AgentsTestMixin",
    "ApprovalCancelled",
    "ApprovalChanged",
    "ApprovalNotPending",
    "Approvers",
    "AsyncStep",
    "ClaimLost",
    "Connection",
    "Decision",
    "Escalation",
    "Event",
    "FiberStopped",
    "FieldValue",
    "InvalidTransition",
    "Limit",
    "LimitExceeded",
    "LogFilter",
    "Middleware",
    "NonRetryableError",
    "ReplayError",
    "Retry",
    "RetryAfter",
    "RpcError",
    "Secret",
    "Snooze",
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
    "apause_queue",
    "aresume_queue",
    "cron",
    "current",
    "current_step",
    "every",
    "pause_queue",
    "resume_queue",
    "rpc",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _LAZY.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
