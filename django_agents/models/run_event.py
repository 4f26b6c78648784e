from django.db import models

from django_agents.models.base import Table, link
from django_agents.models.fields import ExactTextField


class RunEvent(Table):
    """An event sent to a run. It stays after it is consumed, so that its key is remembered."""

    run = link("WorkflowRun", "events")
    type = ExactTextField(max_length=200)
    key = ExactTextField(max_length=200, null=True)
    encoded_payload = models.TextField(default="null")
    consumed = models.BooleanField(default=False)
    created_at = models.DateTimeField()

    class Meta(Table.Meta):
        default_permissions = ()
        indexes = [
            models.Index(name="agents_event_unread", fields=["run", "consumed", "type", "id"]),
            models.Index(name="agents_event_by_key", fields=["run", "key"]),
        ]

    def __str__(self) -> str:
        return f"event {self.pk}"
