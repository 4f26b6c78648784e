from django.db import models

from django_agents.models.base import Table


class Frame(Table):
    """A message on its way to an instance's clients."""

    agent_id = models.CharField(max_length=32)
    text = models.TextField()
    created_at = models.DateTimeField()

    class Meta(Table.Meta):
        default_permissions = ()

    def __str__(self) -> str:
        return f"frame {self.pk}"
