from django.db import models

from django_agents.models.base import Table


class LaneLock(Table):
    """One of a fixed number of rows that workers lock to change a lane. It holds no data."""

    id = models.SmallIntegerField(primary_key=True)

    class Meta(Table.Meta):
        default_permissions = ()

    def __str__(self) -> str:
        return f"lane lock {self.pk}"
