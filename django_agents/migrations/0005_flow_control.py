"""Adds limits, turns among instances, locks for keys, expiry and unique tasks."""

from django.db import migrations, models

from django_agents.database.fields import ExactTextField, NarrowIndex
from django_agents.database.readable import AddChoice, AddColumn, Readable


class Migration(migrations.Migration):
    dependencies = [
        ("django_agents", "0004_branches_and_rounds"),
    ]

    operations = [
        migrations.CreateModel(
            name="Bucket",
            fields=[
                ("id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("name", ExactTextField(max_length=200)),
                ("key", ExactTextField(max_length=200, null=True)),
                ("encoded_starts", models.TextField(default="[]")),
                ("wakes_at", models.DateTimeField()),
                ("active_at", models.DateTimeField()),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="KeyLock",
            fields=[
                ("id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("used_at", models.DateTimeField()),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="LimitRecord",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", ExactTextField(max_length=200, verbose_name="name")),
                ("encoded_figures", models.TextField()),
            ],
            options={
                "verbose_name": "limit",
                "verbose_name_plural": "limits",
                "abstract": False,
                "default_permissions": ("view",),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="PermitRecord",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("bucket", models.BigIntegerField()),
                ("ticket", models.BigIntegerField()),
                ("alarm_id", models.BigIntegerField()),
                ("token", models.BigIntegerField()),
                ("has_started", models.BooleanField(default=False)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        AddColumn(
            model_name="alarm",
            name="bucket",
            field=models.BigIntegerField(null=True),
        ),
        AddColumn(
            model_name="alarm",
            name="encoded_limit",
            field=models.TextField(null=True),
        ),
        AddColumn(
            model_name="alarm",
            name="format",
            field=models.SmallIntegerField(db_default=1, default=1),
        ),
        AddColumn(
            model_name="alarm",
            name="owner",
            field=models.BigIntegerField(null=True),
        ),
        AddColumn(
            model_name="fiber",
            name="encoded_limit",
            field=models.TextField(null=True),
        ),
        AddColumn(
            model_name="alarm",
            name="expires_at",
            field=models.DateTimeField(null=True),
        ),
        AddColumn(
            model_name="fiber",
            name="expires_at",
            field=models.DateTimeField(null=True, verbose_name="expires"),
        ),
        AddColumn(
            model_name="taskrecord",
            name="encoded_progress",
            field=models.TextField(null=True),
        ),
        AddColumn(
            model_name="taskrecord",
            name="expires_at",
            field=models.DateTimeField(null=True, verbose_name="expires"),
        ),
        AddColumn(
            model_name="taskrecord",
            name="has_expired",
            field=models.BooleanField(db_default=False, default=False),
        ),
        AddColumn(
            model_name="taskrecord",
            name="unique_key",
            field=models.CharField(max_length=32, null=True),
        ),
        AddColumn(
            model_name="fiber",
            name="owner",
            field=models.BigIntegerField(null=True),
        ),
        migrations.RemoveIndex(model_name="fiber", name="agents_fiber_by_key"),
        migrations.AddIndex(
            model_name="fiber",
            index=models.Index(fields=["key", "owner", "finished_at"], name="agents_fiber_by_key"),
        ),
        AddChoice(
            model_name="fiber",
            name="status",
            field=models.CharField(
                choices=[
                    ("queued", "Queued"),
                    ("running", "Running"),
                    ("complete", "Complete"),
                    ("errored", "Errored"),
                    ("cancelled", "Cancelled"),
                    ("expired", "Expired"),
                ],
                default="queued",
                max_length=12,
                verbose_name="status",
            ),
        ),
        AddChoice(
            model_name="alarm",
            name="state",
            field=models.SmallIntegerField(
                choices=[
                    (1, "Due later"),
                    (2, "Due"),
                    (3, "Waiting for its turn"),
                    (4, "Running"),
                    (5, "Paused"),
                    (6, "Failed"),
                    (7, "Waiting for a limit"),
                    (8, "Expired"),
                ],
                db_column="stage",
            ),
        ),
        migrations.AddIndex(
            model_name="alarm",
            index=NarrowIndex(
                fields=["state", "runs_on", "long_lived", "sort_priority", "owner", "due_at", "id"],
                name="agents_alarm_of_owner",
                where=models.Q(("owner__isnull", False), ("state", 2)),
            ),
        ),
        migrations.AddIndex(
            model_name="alarm",
            index=NarrowIndex(
                fields=["bucket", "state", "queue", "sort_priority", "due_at", "id"],
                name="agents_alarm_of_bucket",
                where=models.Q(("bucket__isnull", False)),
            ),
        ),
        migrations.AddIndex(
            model_name="bucket",
            index=models.Index(fields=["wakes_at"], name="agents_bucket_next_due"),
        ),
        migrations.AddIndex(
            model_name="bucket",
            index=models.Index(fields=["name", "id"], name="agents_bucket_of_limit"),
        ),
        migrations.AddConstraint(
            model_name="bucket",
            constraint=Readable(name="agents_bucket_readable"),
        ),
        migrations.AddConstraint(
            model_name="limitrecord",
            constraint=models.UniqueConstraint(fields=("name",), name="agents_limit_name"),
        ),
        migrations.AddConstraint(
            model_name="limitrecord",
            constraint=Readable(name="agents_limitrecord_readable"),
        ),
        migrations.AddIndex(
            model_name="permitrecord",
            index=models.Index(fields=["bucket"], name="agents_permit_of_bucket"),
        ),
        migrations.AddConstraint(
            model_name="permitrecord",
            constraint=Readable(name="agents_permitrecord_readable"),
        ),
        migrations.AddIndex(
            model_name="keylock",
            index=models.Index(fields=["used_at", "id"], name="agents_keylock_to_prune"),
        ),
        migrations.AddConstraint(
            model_name="keylock",
            constraint=Readable(name="agents_keylock_readable"),
        ),
        migrations.AddIndex(
            model_name="alarm",
            index=NarrowIndex(
                fields=["expires_at"],
                name="agents_alarm_by_expiry",
                where=models.Q(("expires_at__isnull", False)),
            ),
        ),
        migrations.RemoveIndex(model_name="alarm", name="agents_alarm_by_lookup"),
        migrations.AddIndex(
            model_name="alarm",
            index=NarrowIndex(
                fields=["lookup", "key"],
                name="agents_alarm_by_lookup",
                where=models.Q(("lookup__isnull", False)),
            ),
        ),
        migrations.RemoveIndex(model_name="alarm", name="agents_alarm_next_due"),
        migrations.AddIndex(
            model_name="alarm",
            index=NarrowIndex(
                fields=["state", "due_at"],
                name="agents_alarm_next_due",
                where=models.Q(
                    ("state", 1), ("state", 5), ("state", 6), ("state", 8), _connector="OR"
                ),
            ),
        ),
        migrations.AddIndex(
            model_name="taskrecord",
            index=NarrowIndex(
                fields=["unique_key", "finished_at"],
                name="agents_task_by_unique_key",
                where=models.Q(("unique_key__isnull", False)),
            ),
        ),
    ]
