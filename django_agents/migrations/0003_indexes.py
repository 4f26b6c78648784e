"""Builds the indexes of 0.2 on the tables that were there before."""

from django.db import migrations
from django.db.models import Index, Q

from django_agents.database.fields import NarrowIndex
from django_agents.database.migrating import BuildIndex

ORDER = ["sort_priority", "due_at", "id"]
READY = Q(state=2)


def narrow(model: str, name: str, fields: list[str], where: Q | None = None) -> BuildIndex:
    """Without `where`, it holds the rows that have a value in its first field."""
    where = where or Q((f"{fields[0]}__isnull", False))
    return BuildIndex(model, NarrowIndex(name=name, fields=fields, where=where))


class Migration(migrations.Migration):
    atomic = False
    dependencies = [("django_agents", "0002_tables")]
    operations = [
        narrow("alarm", "agents_alarm_ready", ["state", "runs_on", "long_lived", *ORDER], READY),
        narrow(
            "alarm",
            "agents_alarm_ready_of_queue",
            ["state", "queue", "runs_on", "long_lived", *ORDER],
            READY,
        ),
        narrow(
            "alarm",
            "agents_alarm_line_of_queue",
            ["state", "queue", "long_lived", *ORDER],
            READY | Q(state=0),
        ),
        narrow(
            "alarm",
            "agents_alarm_of_owner",
            ["state", "runs_on", "long_lived", "sort_priority", "owner", "due_at", "id"],
            Q(state=2, owner__isnull=False),
        ),
        narrow("alarm", "agents_alarm_of_bucket", ["bucket", "state", "queue", *ORDER]),
        narrow(
            "alarm",
            "agents_alarm_next_due",
            ["state", "due_at"],
            Q(state=1) | Q(state=5) | Q(state=6) | Q(state=8),
        ),
        narrow("alarm", "agents_alarm_by_expiry", ["expires_at"]),
        narrow("alarm", "agents_alarm_by_lookup", ["lookup", "key"]),
        narrow("alarm", "agents_alarm_retimed", ["former_lookup"]),
        narrow("alarm", "agents_alarm_failing", ["failed_runs"], Q(failed_runs__gt=0)),
        narrow("workflowrun", "agents_run_rounds", ["continued_as", "id"]),
        narrow("workflowrun", "agents_run_latest", ["id"], Q(continued_as__isnull=True)),
        BuildIndex(
            "fiber", Index(name="agents_fiber_by_key", fields=["key", "owner", "finished_at"])
        ),
        narrow("taskrecord", "agents_task_by_unique_key", ["unique_key", "finished_at"]),
        narrow("approval", "agents_approval_by_requester", ["requester_pk", "id"]),
        narrow("approval", "agents_approval_by_tenant", ["tenant", "status"]),
        narrow("approver", "agents_approver_by_urgency", ["inbox_order", "approval"]),
        narrow(
            "approver",
            "agents_approver_inbox",
            ["kind", "value", "inbox_order", "approval"],
            Q(inbox_order__isnull=False),
        ),
    ]
