from django.db import models

from django_agents.database.clock import clock
from django_agents.models.base import Rows, Table


class WatchRows(Rows["Watch"]):
    def current(self) -> "WatchRows":
        return self.filter(expires_at__gt=clock.now())


class Watch(Table):
    """A web process's request for the frames of an instance, on behalf of all its sockets."""

    agent_id = models.CharField(max_length=32)
    reader = models.BigIntegerField()
    expires_at = models.DateTimeField()

    objects = WatchRows.as_manager()  # type: ignore[misc]

    class Meta(Table.Meta):
        default_permissions = ()
        constraints = [models.UniqueConstraint(name="agents_watch", fields=["agent_id", "reader"])]
        indexes = [models.Index(name="agents_watch_of_reader", fields=["reader"])]

    def __str__(self) -> str:
        return f"watch {self.pk}"
