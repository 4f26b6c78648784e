"""Lets a run take steps side by side, start late, have a deadline, continue as new, and fork."""

from typing import Any

from django.db import migrations, models

from django_agents.database.fields import ExactTextField, NarrowIndex
from django_agents.database.readable import AddColumn


def link(related_name: str) -> Any:
    return models.ForeignKey(
        "django_agents.workflowrun",
        models.DO_NOTHING,
        related_name,
        db_constraint=False,
        db_index=False,
        null=True,
    )


class Migration(migrations.Migration):
    dependencies = [("django_agents", "0003_executors")]
    operations = [
        AddColumn("steprecord", "branch", models.TextField(null=True)),
        AddColumn("steprecord", "sequence", models.IntegerField(null=True)),
        AddColumn("workflowrun", "encoded_failures", models.TextField(null=True)),
        AddColumn("workflowrun", "starts_at", models.DateTimeField(null=True)),
        AddColumn("workflowrun", "deadline", models.DateTimeField("deadline", null=True)),
        AddColumn("workflowrun", "encoded_parking", models.TextField(null=True)),
        AddColumn("workflowrun", "is_awaited", models.BooleanField(null=True)),
        AddColumn("workflowrun", "revision", models.IntegerField(default=0, db_default=0)),
        AddColumn("workflowrun", "round", models.IntegerField("round", default=1, db_default=1)),
        AddColumn("workflowrun", "continued_as", link("earlier_rounds")),
        AddColumn("workflowrun", "forked_from", link("+")),
        AddColumn("workflowrun", "forked_from_step", ExactTextField(max_length=200, null=True)),
        migrations.AddIndex(
            "workflowrun",
            NarrowIndex(
                name="agents_run_rounds",
                fields=["continued_as", "id"],
                where=models.Q(continued_as__isnull=False),
            ),
        ),
    ]
