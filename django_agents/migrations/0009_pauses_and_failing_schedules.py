"""Adds paused queues, and the count of a recurring schedule's failed runs."""

from typing import Any

from django.db import migrations, models

from django_agents.database.fields import ExactTextField, NarrowIndex
from django_agents.database.readable import AddColumn, Readable


def count_last_failures(apps: Any, editor: Any) -> None:
    """Or a monthly schedule that has just failed would look healthy for a month."""
    alarms = apps.get_model("django_agents", "Alarm").objects.using(editor.connection.alias)
    for outcome in ("failed", "hung"):
        failed = alarms.filter(encoded_record__contains=f'"outcome": "{outcome}"')
        failed.filter(lookup__isnull=False).update(failed_runs=1)
    alarms.filter(state=6, type__in=["cron", "cron+", "interval", "interval+"]).update(
        failed_runs=1
    )


class Migration(migrations.Migration):
    dependencies = [
        ("django_agents", "0008_revocations"),
    ]

    operations = [
        migrations.CreateModel(
            name="Queue",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", ExactTextField(max_length=200, verbose_name="name")),
                ("paused_at", models.DateTimeField(null=True, verbose_name="paused")),
                ("encoded_pauses", models.TextField(default="[]")),
            ],
            options={
                "verbose_name": "queue",
                "verbose_name_plural": "queues",
                "abstract": False,
                "default_permissions": ("view", "change"),
                "base_manager_name": "objects",
            },
        ),
        migrations.AddConstraint(
            model_name="queue",
            constraint=models.UniqueConstraint(fields=("name",), name="agents_queue_name"),
        ),
        migrations.AddConstraint(
            model_name="queue",
            constraint=Readable(name="agents_queue_readable"),
        ),
        AddColumn(
            model_name="alarm",
            name="failed_runs",
            field=models.IntegerField(db_default=0, default=0),
        ),
        migrations.AddIndex(
            model_name="alarm",
            index=NarrowIndex(
                fields=["failed_runs"],
                name="agents_alarm_failing",
                where=models.Q(("failed_runs__gt", 0)),
            ),
        ),
        migrations.RemoveIndex(model_name="alarm", name="agents_alarm_line_of_queue"),
        migrations.AddIndex(
            model_name="alarm",
            index=NarrowIndex(
                fields=["state", "queue", "long_lived", "sort_priority", "due_at", "id"],
                name="agents_alarm_line_of_queue",
                where=models.Q(("state", 2), ("state", 0), _connector="OR"),
            ),
        ),
        migrations.RunPython(count_last_failures, migrations.RunPython.noop),
    ]
