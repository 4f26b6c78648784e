"""Adds versions, extra outcomes, delegation, comments and requesters, and the inbox's indexes."""

from django.db import migrations, models

from django_agents.database.fields import ExactTextField, NarrowIndex
from django_agents.database.readable import AddChoice, AddColumn

STATUSES = [
    ("pending", "Pending"),
    ("approved", "Approved"),
    ("rejected", "Rejected"),
    ("expired", "Expired"),
    ("cancelled", "Cancelled"),
    ("decided", "Other outcome"),
]
ACTIONS = [
    ("requested", "Requested"),
    ("approved", "Approved"),
    ("rejected", "Rejected"),
    ("reminded", "Reminded"),
    ("escalated", "Escalated"),
    ("expired", "Expired"),
    ("cancelled", "Cancelled"),
    ("decided", "Decided"),
    ("delegated", "Delegated"),
    ("commented", "Commented"),
    ("superseded", "Superseded"),
]
IS_OPEN = models.Q(inbox_order__isnull=False)


class Migration(migrations.Migration):
    dependencies = [("django_agents", "0005_flow_control")]
    operations = [
        AddColumn("approval", "encoded_changes", models.TextField(null=True)),
        AddColumn("approval", "encoded_outcomes", models.TextField(null=True)),
        AddColumn("approval", "outcome", models.TextField(null=True)),
        AddColumn("approval", "requester_pk", ExactTextField(max_length=255, null=True)),
        AddColumn("approval", "version", models.IntegerField(default=1, db_default=1)),
        AddColumn("approvalentry", "encoded_facts", models.TextField(null=True)),
        AddColumn(
            "approver", "has_delegated", models.BooleanField(default=False, db_default=False)
        ),
        # In two steps, so that the default is for new rows only.
        AddColumn("approver", "inbox_order", models.BigIntegerField(null=True)),
        migrations.AlterField(
            "approver", "inbox_order", models.BigIntegerField(null=True, db_default=2**62)
        ),
        AddChoice(
            "approval",
            "status",
            models.CharField("status", max_length=12, choices=STATUSES, default="pending"),
        ),
        AddChoice("approvalentry", "action", models.CharField(max_length=12, choices=ACTIONS)),
        migrations.AddIndex(
            "approval",
            NarrowIndex(
                name="agents_approval_by_requester",
                fields=["requester_pk", "id"],
                where=models.Q(requester_pk__isnull=False),
            ),
        ),
        migrations.AddIndex(
            "approver",
            NarrowIndex(
                name="agents_approver_inbox",
                fields=["kind", "value", "inbox_order", "approval"],
                where=IS_OPEN,
            ),
        ),
        migrations.AddIndex(
            "approver",
            NarrowIndex(
                name="agents_approver_by_urgency", fields=["inbox_order", "approval"], where=IS_OPEN
            ),
        ),
    ]
