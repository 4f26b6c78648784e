"""Adds the table of conversations."""

from django.db import migrations, models

from django_agents.database.fields import ExactTextField
from django_agents.database.readable import Readable

ROLES = [("user", "User"), ("assistant", "Assistant")]
STATUSES = [("open", "Open"), ("complete", "Complete"), ("stopped", "Stopped")]


class Migration(migrations.Migration):
    dependencies = [("django_agents", "0010_operations")]
    operations = [
        migrations.CreateModel(
            name="ChatMessage",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("agent_label", ExactTextField(default="", max_length=100)),
                ("agent_name", ExactTextField(default="", max_length=200)),
                ("role", models.CharField(choices=ROLES, max_length=12)),
                ("status", models.CharField(choices=STATUSES, max_length=12)),
                ("workflow_id", ExactTextField(max_length=200)),
                ("encoded_content", models.TextField(default="[]")),
                ("error", models.TextField(default="")),
                ("model_calls", models.IntegerField(default=0)),
                ("open_calls", models.IntegerField(default=0)),
                ("created_at", models.DateTimeField()),
            ],
            options={"abstract": False, "default_permissions": (), "base_manager_name": "objects"},
        ),
        migrations.AddIndex(
            "chatmessage",
            models.Index(fields=["agent_label", "agent_name", "id"], name="agents_chat_of_agent"),
        ),
        migrations.AddIndex(
            "chatmessage", models.Index(fields=["workflow_id"], name="agents_chat_of_run")
        ),
        migrations.AddConstraint("chatmessage", Readable(name="agents_chatmessage_readable")),
    ]
