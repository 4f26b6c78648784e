"""The frames that the app sends by itself. They carry no payloads, results or tracebacks."""

from typing import Any

from django_agents.models import Approval, Fiber, WorkflowRun

FrameData = dict[str, Any]


def state(value: Any) -> FrameData:
    return {"type": "cf_agent_state", "state": value}


def status(job: WorkflowRun | Fiber) -> FrameData:
    return _about(job, "status") | {"status": job.status}


def progress(job: WorkflowRun | Fiber, value: Any) -> FrameData:
    return _about(job, "progress") | {"progress": value}


def workflow_event(run: WorkflowRun, event: Any) -> FrameData:
    return _about(run, "event") | {"event": event}


def approval_status(approval: Approval) -> FrameData:
    return {
        "type": "approval_status",
        "workflow_id": approval.workflow_id,
        "approval": approval.pk,
        "status": approval.status,
        "title": approval.title,
    }


def _about(job: WorkflowRun | Fiber, topic: str) -> FrameData:
    if isinstance(job, Fiber):
        return {"type": f"fiber_{topic}", "fiber_id": job.pk}
    return {"type": f"workflow_{topic}", "workflow_id": job.workflow_id}
