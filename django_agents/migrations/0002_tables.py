"""Adds the tables, columns and choices of 0.2."""

from typing import Any

from django.db import migrations, models
from django.db.models import Q

from django_agents.database.fields import ExactTextField, NarrowIndex
from django_agents.database.migrating import AlterTable, CreateTable
from django_agents.database.readable import Readable

# New names for what is there. They change only what Django believes, and send no SQL.
TABLES = """agentinstance alarm approval approvalentry approver declaration eventcounter fiber frame
lanelock runevent runtag sentevent steprecord streamhead streampart taskrecord watch worker
workflowrun""".split()  # noqa: SIM905
STATES = [
    (1, "Due later"),
    (2, "Due"),
    (3, "Waiting for its turn"),
    (4, "Running"),
    (5, "Paused"),
    (6, "Failed"),
]
RENAMED: "list[tuple[str, str, models.Field[Any, Any]]]" = [
    ("alarm", "state", models.SmallIntegerField(choices=STATES, db_column="stage")),
    ("alarm", "sort_priority", models.SmallIntegerField(default=0, db_column="rank")),
    ("alarm", "crash_count", models.SmallIntegerField(default=0, db_column="losses")),
    ("alarm", "disconnect_count", models.SmallIntegerField(default=0, db_column="outages")),
    ("taskrecord", "signature", models.CharField(max_length=64, db_column="seal")),
    ("worker", "is_isolated", models.BooleanField(default=False, db_column="runs_apart")),
]
ORDER = ["sort_priority", "due_at", "id"]
INDEXES = [
    NarrowIndex(name="agents_alarm_line", fields=["state", "long_lived", *ORDER], where=Q(state=2)),
    NarrowIndex(
        name="agents_alarm_line_of_queue",
        fields=["state", "queue", "long_lived", *ORDER],
        where=Q(state=2),
    ),
    NarrowIndex(
        name="agents_alarm_next_due",
        fields=["state", "due_at"],
        where=Q(state=1) | Q(state=5) | Q(state=6),
    ),
    models.Index(name="agents_alarm_lane", fields=["lane", "state", *ORDER]),
]

renames: list[migrations.operations.base.Operation] = []
for model in TABLES:
    name = f"agents_{model}_readable"
    renames.append(migrations.AlterConstraint(model, name, Readable(name=name)))
for model, name, field in RENAMED:
    renames.append(migrations.RenameField(model, str(field.db_column), name))
    renames.append(migrations.AlterField(model, name, field))
for index in INDEXES:
    renames += [migrations.RemoveIndex("alarm", index.name), migrations.AddIndex("alarm", index)]

ALARM_STATES = [*STATES, (7, "Waiting for a limit"), (8, "Expired")]
FIBER_STATUSES = [
    ("queued", "Queued"),
    ("running", "Running"),
    ("complete", "Complete"),
    ("errored", "Errored"),
    ("cancelled", "Cancelled"),
    ("expired", "Expired"),
]
APPROVAL_STATUSES = [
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
ENDINGS = [("", "Unknown"), ("timeout", "Timed Out"), ("stopped", "Stopped")]
ROLES = [("user", "User"), ("assistant", "Assistant")]
MESSAGE_STATUSES = [("open", "Open"), ("complete", "Complete"), ("stopped", "Stopped")]


def table(model: str, /, meta: dict[str, Any], **fields: Any) -> CreateTable:
    serial = models.BigAutoField("ID", auto_created=True, primary_key=True, serialize=False)
    options = {"abstract": False, "default_permissions": (), "base_manager_name": "objects"} | meta
    check = Readable(name=f"agents_{model.lower()}_readable")
    options["constraints"] = [*meta.get("constraints", ()), check]
    return CreateTable(model, list(({"id": serial} | fields).items()), options)


def indexes(**fields: list[str]) -> dict[str, Any]:
    return {"indexes": [models.Index(name=name, fields=on) for name, on in fields.items()]}


def link(related_name: str, **options: Any) -> Any:
    return models.ForeignKey(
        "django_agents.workflowrun",
        models.DO_NOTHING,
        related_name,
        db_constraint=False,
        db_index=False,
        **options,
    )


class Migration(migrations.Migration):
    atomic = False
    dependencies = [("django_agents", "0001_initial")]
    operations = [
        migrations.SeparateDatabaseAndState(state_operations=renames),
        table(
            "Bucket",
            indexes(agents_bucket_next_due=["wakes_at"], agents_bucket_of_limit=["name", "id"]),
            id=models.BigIntegerField(primary_key=True, serialize=False),
            name=ExactTextField(max_length=200),
            key=ExactTextField(max_length=200, null=True),
            encoded_starts=models.TextField(default="[]"),
            wakes_at=models.DateTimeField(),
            active_at=models.DateTimeField(),
        ),
        table(
            "KeyLock",
            indexes(agents_keylock_to_prune=["used_at", "id"]),
            id=models.BigIntegerField(primary_key=True, serialize=False),
            used_at=models.DateTimeField(),
        ),
        table(
            "LimitRecord",
            {
                "verbose_name": "limit",
                "verbose_name_plural": "limits",
                "default_permissions": ("view",),
                "constraints": [models.UniqueConstraint(fields=["name"], name="agents_limit_name")],
            },
            name=ExactTextField("name", max_length=200),
            encoded_figures=models.TextField(),
            has_keys=models.BooleanField(default=False, db_default=False),
        ),
        table(
            "PermitRecord",
            indexes(agents_permit_of_bucket=["bucket"]),
            bucket=models.BigIntegerField(),
            ticket=models.BigIntegerField(),
            alarm_id=models.BigIntegerField(),
            token=models.BigIntegerField(),
            has_started=models.BooleanField(default=False),
        ),
        table(
            "Queue",
            {
                "verbose_name": "queue",
                "verbose_name_plural": "queues",
                "default_permissions": ("view", "change"),
                "constraints": [models.UniqueConstraint(fields=["name"], name="agents_queue_name")],
            },
            name=ExactTextField("name", max_length=200),
            paused_at=models.DateTimeField("paused", null=True),
            encoded_pauses=models.TextField(default="[]"),
        ),
        table(
            "Revocation",
            indexes(agents_revocation_by_expiry=["expires_at"]),
            id=models.CharField(max_length=32, primary_key=True, serialize=False),
            token=models.BigIntegerField(),
            expires_at=models.DateTimeField(),
        ),
        table(
            "OpenAttempt",
            indexes(agents_attempt_of_run=["run", "started_at"]),
            id=models.BigIntegerField(primary_key=True, serialize=False),
            name=ExactTextField(max_length=200),
            occurrence=models.IntegerField(default=0),
            item=models.IntegerField(default=-1),
            is_undo=models.BooleanField(default=False),
            kind=models.CharField(max_length=30),
            branch=models.TextField(null=True),
            position=models.IntegerField(),
            number=models.IntegerField(),
            token=models.BigIntegerField(),
            started_at=models.DateTimeField(),
            ending=models.CharField(choices=ENDINGS, default="", max_length=12),
            ended_at=models.DateTimeField(null=True),
            run=link("+"),
        ),
        table(
            "Operation",
            indexes(agents_operation_to_prune=["changed_at", "id"]),
            model=models.CharField(max_length=100),
            action=models.CharField(max_length=100),
            encoded_user_pk=models.TextField(),
            encoded_ids=models.TextField(),
            total=models.IntegerField(),
            created_at=models.DateTimeField(),
            encoded_arguments=models.TextField(default="{}"),
            history_message=models.TextField(default=""),
            started_at=models.DateTimeField(null=True),
            position=models.IntegerField(default=0),
            encoded_tally=models.TextField(default="{}"),
            error=models.TextField(default=""),
            finished_at=models.DateTimeField(null=True),
            changed_at=models.DateTimeField(),
        ),
        table(
            "Receipt",
            indexes(agents_receipt_to_prune=["created_at", "id"]),
            id=models.CharField(max_length=32, primary_key=True, serialize=False),
            encoded_answer=models.TextField(default="null"),
            created_at=models.DateTimeField(),
        ),
        table(
            "ChatMessage",
            indexes(
                agents_chat_of_agent=["agent_label", "agent_name", "id"],
                agents_chat_of_run=["workflow_id"],
            ),
            agent_label=ExactTextField(default="", max_length=100),
            agent_name=ExactTextField(default="", max_length=200),
            role=models.CharField(choices=ROLES, max_length=12),
            status=models.CharField(choices=MESSAGE_STATUSES, max_length=12),
            workflow_id=ExactTextField(max_length=200),
            encoded_content=models.TextField(default="[]"),
            error=models.TextField(default=""),
            model_calls=models.IntegerField(default=0),
            open_calls=models.IntegerField(default=0),
            created_at=models.DateTimeField(),
        ),
        AlterTable(
            "steprecord",
            branch=models.TextField(null=True),
            sequence=models.IntegerField(null=True),
        ),
        AlterTable(
            "workflowrun",
            models.CheckConstraint(
                name="agents_run_needs_newer_worker",
                condition=Q(guarded_status=None)
                | Q(guarded_status=models.F("status"))
                | Q(status__in=["queued", "waiting", "paused", "terminated"]),
            ),
            guarded_status=models.CharField(max_length=12, null=True),
            format=models.SmallIntegerField(default=1, db_default=1),
            encoded_failures=models.TextField(null=True),
            starts_at=models.DateTimeField(null=True),
            deadline=models.DateTimeField("deadline", null=True),
            encoded_parking=models.TextField(null=True),
            is_awaited=models.BooleanField(null=True),
            revision=models.IntegerField(default=0, db_default=0),
            round=models.IntegerField("round", default=1, db_default=1),
            continued_as=link("earlier_rounds", null=True),
            forked_from=link("+", null=True),
            forked_from_step=ExactTextField(max_length=200, null=True),
        ),
        AlterTable(
            "taskrecord",
            encoded_progress=models.TextField(null=True),
            expires_at=models.DateTimeField("expires", null=True),
            has_expired=models.BooleanField(default=False, db_default=False),
            unique_key=models.CharField(max_length=32, null=True),
        ),
        AlterTable(
            "approver",
            has_delegated=models.BooleanField(default=False, db_default=False),
            inbox_order=models.BigIntegerField(null=True),
        ),
        # A second step, so that the default is for new rows only.
        AlterTable("approver", inbox_order=models.BigIntegerField(null=True, db_default=2**62)),
        AlterTable(
            "approval",
            status=models.CharField(
                "status", max_length=12, choices=APPROVAL_STATUSES, default="pending"
            ),
            encoded_changes=models.TextField(null=True),
            encoded_outcomes=models.TextField(null=True),
            outcome=models.TextField(null=True),
            requester_pk=ExactTextField(max_length=255, null=True),
            tenant=ExactTextField(max_length=255, null=True),
            version=models.IntegerField(default=1, db_default=1),
        ),
        AlterTable(
            "approvalentry",
            action=models.CharField(max_length=12, choices=ACTIONS),
            encoded_facts=models.TextField(null=True),
        ),
        AlterTable(
            "fiber",
            status=models.CharField(
                "status", max_length=12, choices=FIBER_STATUSES, default="queued"
            ),
            encoded_limit=models.TextField(null=True),
            expires_at=models.DateTimeField("expires", null=True),
            owner=models.BigIntegerField(null=True),
        ),
        AlterTable(
            "alarm",
            state=models.SmallIntegerField(choices=ALARM_STATES, db_column="stage"),
            runs_on=models.SmallIntegerField(default=0, db_default=0),
            suspect_token=models.BigIntegerField(null=True),
            encoded_verdict=models.TextField(null=True),
            bucket=models.BigIntegerField(null=True),
            encoded_limit=models.TextField(null=True),
            format=models.SmallIntegerField(default=1, db_default=1),
            owner=models.BigIntegerField(null=True),
            expires_at=models.DateTimeField(null=True),
            failed_runs=models.IntegerField(default=0, db_default=0),
            former_lookup=models.CharField(max_length=40, null=True),
        ),
        *(
            migrations.AlterModelManagers(
                name, [("objects", models.Manager()), ("all_tenants", models.Manager())]
            )
            for name in ("approval", "approvalentry")
        ),
        migrations.AlterModelOptions(
            "approval",
            {
                "base_manager_name": "all_tenants",
                "default_permissions": ("view", "delete"),
                "permissions": [("decide_approval", "Can decide approvals that name no approvers")],
                "verbose_name": "approval",
                "verbose_name_plural": "approvals",
            },
        ),
        migrations.AlterModelOptions(
            "approvalentry",
            {"base_manager_name": "all_tenants", "default_permissions": (), "ordering": ["id"]},
        ),
    ]
