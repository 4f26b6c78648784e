"""Gives each executor a ready queue, and notes on an alarm what became of its process."""

from django.db import migrations, models

from django_agents.database.fields import NarrowIndex


class Migration(migrations.Migration):
    dependencies = [("django_agents", "0002_plain_names")]
    operations = [
        migrations.AddField("alarm", "runs_on", models.SmallIntegerField(default=0, db_default=0)),
        migrations.AddField("alarm", "suspect_token", models.BigIntegerField(null=True)),
        migrations.AddField("alarm", "encoded_verdict", models.TextField(null=True)),
        migrations.AddIndex(
            "alarm",
            NarrowIndex(
                name="agents_alarm_ready",
                fields=["state", "runs_on", "long_lived", "sort_priority", "due_at", "id"],
                where=models.Q(state=2),
            ),
        ),
    ]
