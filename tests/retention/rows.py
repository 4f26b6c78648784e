"""Old rows in bulk, and a sweep on the test's own connection."""

import uuid
from datetime import timedelta

from django.utils import timezone

from django_agents.execution.handler import handlers
from django_agents.models import Worker, WorkflowRun
from django_agents.retention import policy
from django_agents.retention.rules import Expiry


def old_runs(count, *, days=40, status="complete", workflow="PrunedOrder", **columns):
    """They all end at one instant, which is the hard case for paging."""
    ended = timezone.now() - timedelta(days=days)
    prefix = uuid.uuid4().hex
    WorkflowRun.objects.bulk_create(
        WorkflowRun(
            workflow_id=f"{prefix}-{number}",
            workflow=workflow,
            status=status,
            created_at=ended,
            finished_at=ended,
            **columns,
        )
        for number in range(count)
    )
    return WorkflowRun.objects.filter(workflow_id__startswith=prefix)


def worker_row(id, expires_in=timedelta(seconds=30), **columns):
    now = timezone.now()
    times = {"started_at": now, "beat_at": now, "expires_at": now + expires_in}
    return Worker.objects.create(id=id, host="web", pid=id, threads=8, **times, **columns)


def expiries():
    """The policy's rules as they are now, by table."""
    rules = policy.automatic(timezone.now())
    return {rule.model.__name__: rule for rule in rules if isinstance(rule, Expiry)}


def look():
    """What a starting worker does."""
    handlers["prune"].maintain(is_starting=True)


def prune(agents):
    look()
    agents.drain(raise_errors=False)


def exists(row):
    return type(row)._base_manager.filter(pk=row.pk).exists()
