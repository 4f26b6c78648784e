"""Adds open attempts, bulk actions and receipts, and what the admin must remember or find."""

from django.db import migrations, models

from django_agents.database.fields import ExactTextField, NarrowIndex
from django_agents.database.readable import AddColumn, Readable


class Migration(migrations.Migration):
    dependencies = [
        ("django_agents", "0009_pauses_and_failing_schedules"),
    ]

    operations = [
        migrations.CreateModel(
            name="OpenAttempt",
            fields=[
                ("id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("name", ExactTextField(max_length=200)),
                ("occurrence", models.IntegerField(default=0)),
                ("item", models.IntegerField(default=-1)),
                ("is_undo", models.BooleanField(default=False)),
                ("kind", models.CharField(max_length=30)),
                ("branch", models.TextField(null=True)),
                ("position", models.IntegerField()),
                ("number", models.IntegerField()),
                ("token", models.BigIntegerField()),
                ("started_at", models.DateTimeField()),
                (
                    "ending",
                    models.CharField(
                        choices=[("", "Unknown"), ("timeout", "Timed Out"), ("stopped", "Stopped")],
                        default="",
                        max_length=12,
                    ),
                ),
                ("ended_at", models.DateTimeField(null=True)),
                (
                    "run",
                    models.ForeignKey(
                        "django_agents.workflowrun",
                        models.DO_NOTHING,
                        "+",
                        db_constraint=False,
                        db_index=False,
                    ),
                ),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Operation",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("model", models.CharField(max_length=100)),
                ("action", models.CharField(max_length=100)),
                ("encoded_user_pk", models.TextField()),
                ("encoded_ids", models.TextField()),
                ("total", models.IntegerField()),
                ("created_at", models.DateTimeField()),
                ("encoded_arguments", models.TextField(default="{}")),
                ("history_message", models.TextField(default="")),
                ("started_at", models.DateTimeField(null=True)),
                ("position", models.IntegerField(default=0)),
                ("encoded_tally", models.TextField(default="{}")),
                ("error", models.TextField(default="")),
                ("finished_at", models.DateTimeField(null=True)),
                ("changed_at", models.DateTimeField()),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Receipt",
            fields=[
                ("id", models.CharField(max_length=32, primary_key=True, serialize=False)),
                ("encoded_answer", models.TextField(default="null")),
                ("created_at", models.DateTimeField()),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        AddColumn(
            model_name="alarm",
            name="former_lookup",
            field=models.CharField(max_length=40, null=True),
        ),
        AddColumn(
            model_name="limitrecord",
            name="has_keys",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddIndex(
            model_name="alarm",
            index=NarrowIndex(
                fields=["former_lookup"],
                name="agents_alarm_retimed",
                where=models.Q(("former_lookup__isnull", False)),
            ),
        ),
        migrations.AddIndex(
            model_name="workflowrun",
            index=NarrowIndex(
                fields=["id"],
                name="agents_run_latest",
                where=models.Q(("continued_as__isnull", True)),
            ),
        ),
        migrations.AddIndex(
            model_name="operation",
            index=models.Index(fields=["changed_at", "id"], name="agents_operation_to_prune"),
        ),
        migrations.AddConstraint(
            model_name="operation",
            constraint=Readable(name="agents_operation_readable"),
        ),
        migrations.AddIndex(
            model_name="receipt",
            index=models.Index(fields=["created_at", "id"], name="agents_receipt_to_prune"),
        ),
        migrations.AddConstraint(
            model_name="receipt",
            constraint=Readable(name="agents_receipt_readable"),
        ),
        migrations.AddIndex(
            model_name="openattempt",
            index=models.Index(fields=["run", "started_at"], name="agents_attempt_of_run"),
        ),
        migrations.AddConstraint(
            model_name="openattempt",
            constraint=Readable(name="agents_openattempt_readable"),
        ),
    ]
