from django.db import models

from django_agents.models.base import Table


class Declaration(Table):
    """Ties an `@cron` or `@every` in the code to the schedule that it made."""

    id = models.CharField(primary_key=True, max_length=32)
    schedule_id = models.BigIntegerField(null=True)
    version = models.CharField(max_length=32, default="")
    # Earlier versions. A worker that still declares one of these runs old code.
    superseded = models.JSONField(default=list)

    class Meta(Table.Meta):
        default_permissions = ()

    def __str__(self) -> str:
        return f"declaration of schedule {self.schedule_id}"
