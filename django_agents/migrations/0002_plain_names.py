"""Changes only what Django believes about the tables. It sends no SQL."""

from typing import Any

from django.db import migrations, models
from django.db.models import Q

from django_agents.database.fields import NarrowIndex
from django_agents.database.readable import Readable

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

changes: list[migrations.operations.base.Operation] = []
for table in TABLES:
    name = f"agents_{table}_readable"
    changes.append(migrations.AlterConstraint(table, name, Readable(name=name)))
for table, name, field in RENAMED:
    changes.append(migrations.RenameField(table, str(field.db_column), name))
    changes.append(migrations.AlterField(table, name, field))
for index in INDEXES:
    changes += [migrations.RemoveIndex("alarm", index.name), migrations.AddIndex("alarm", index)]


class Migration(migrations.Migration):
    dependencies = [("django_agents", "0001_initial")]
    operations = [migrations.SeparateDatabaseAndState(state_operations=changes)]
