"""The table of conversations."""

from django.db import models

from django_agents.database.fields import ExactTextField
from django_agents.database.models import AgentsWork


class ChatMessage(AgentsWork):
    """A question, or the answer to it. The two are made together, and share a `workflow_id`."""

    class Role(models.TextChoices):
        USER = "user"
        ASSISTANT = "assistant"

    class Status(models.TextChoices):
        OPEN = "open"  # Its run tells the rest, since staff can pause, end or retry that.
        COMPLETE = "complete"
        STOPPED = "stopped"

    role = models.CharField(max_length=12, choices=Role)
    status = models.CharField(max_length=12, choices=Status)
    workflow_id = ExactTextField(max_length=200)
    encoded_content = models.TextField(default="[]")  # The library's messages, as JSON.
    error = models.TextField(default="")
    model_calls = models.IntegerField(default=0)  # How many of the run's it accounts for.
    open_calls = models.IntegerField(default=0)  # Above 0 from the call of tools until they end.
    created_at = models.DateTimeField()

    class Meta(AgentsWork.Meta):
        indexes = [
            models.Index(name="agents_chat_of_agent", fields=["agent_label", "agent_name", "id"]),
            models.Index(name="agents_chat_of_run", fields=["workflow_id"]),
        ]
