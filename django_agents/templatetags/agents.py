"""The template tags of `{% load agents %}`."""

import json
from typing import Any

from django import template
from django.conf import settings
from django.urls import get_script_prefix

from django_agents.core.errors import InvalidType
from django_agents.core.names import kebab, type_name
from django_agents.models import Fiber, WorkflowRun

register = template.Library()

MOST_COUNTED = 99


@register.simple_tag(takes_context=True)
def approval_count(context: template.Context, user: Any = None) -> int | str:
    """How many requests wait for the signed-in user, or for `user`. Past 99 it is "99+"."""
    # Tag libraries are loaded before the check that says that auth is missing.
    from django_agents.workflows.approvals import inbox

    if user is None:
        user = getattr(getattr(context, "request", None), "user", None) or context.get("user")
    count = len(inbox.waiting_for(user, MOST_COUNTED + 1))
    return count if count <= MOST_COUNTED else f"{MOST_COUNTED}+"


def agent_progress(job: WorkflowRun | Fiber | str | None) -> dict[str, Any]:
    """A progress bar for a run or a fiber, which keeps itself up to date."""
    if job is None or job == "":
        return {}
    if not isinstance(job, WorkflowRun | Fiber):
        raise InvalidType(f"agent_progress takes a run or a fiber, not {type_name(job)}.")
    progress = job.progress
    report = progress if isinstance(progress, dict) else {"message": progress}
    percent, message = report.get("percent"), report.get("message")
    fraction = min(max(percent, 0), 1) if type(percent) in (int, float) else 0  # type: ignore[type-var]
    # Django sets the script prefix per thread, so it is missing outside a request.
    prefix = settings.FORCE_SCRIPT_NAME or get_script_prefix()
    return {
        "job": job,
        "url": f"{prefix.rstrip('/')}/agents/",
        "kind": job.kind,
        # As text, which no locale formats.
        "id": str(job.public_id),
        "value": str(1 if job.status == "complete" else fraction),
        "agent": kebab(job.agent_label),
        "message": message if isinstance(message, str) else "",
        "labels": json.dumps({status.value: str(status.label) for status in job.Status}),
    }


@register.inclusion_tag("django_agents/progress.html", takes_context=True, name="agent_progress")
def _progress_bar(context: template.Context, job: Any) -> dict[str, Any]:
    return agent_progress(job) | {"csp_nonce": context.get("csp_nonce")}
