"""Gives each executor a ready queue, and notes on an alarm what became of its process."""

from django.db import migrations, models

from django_agents.database.fields import NarrowIndex
from django_agents.database.readable import AddColumn

ORDER = ["runs_on", "long_lived", "sort_priority", "due_at", "id"]
INDEXES = {
    "agents_alarm_ready": ["state", *ORDER],
    "agents_alarm_ready_of_queue": ["state", "queue", *ORDER],
}


class Migration(migrations.Migration):
    dependencies = [("django_agents", "0002_plain_names")]
    operations = [
        AddColumn("alarm", "runs_on", models.SmallIntegerField(default=0, db_default=0)),
        AddColumn("alarm", "suspect_token", models.BigIntegerField(null=True)),
        AddColumn("alarm", "encoded_verdict", models.TextField(null=True)),
        *(
            migrations.AddIndex("alarm", NarrowIndex(name=name, fields=on, where=models.Q(state=2)))
            for name, on in INDEXES.items()
        ),
    ]
