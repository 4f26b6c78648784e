from django.db import models

from django_agents.models.base import Table


class Frame(Table):
    """Mail for one reader: frames of one instance. The reader deletes what it has passed on.

    Ids commit out of order, so no cursor could tell what is new. Here, whatever is there is new.
    """

    reader = models.BigIntegerField()
    agent_id = models.CharField(max_length=32)
    text = models.TextField()

    class Meta(Table.Meta):
        default_permissions = ()
        indexes = [models.Index(name="agents_frame_of_reader", fields=["reader", "id"])]

    def __str__(self) -> str:
        return f"frame {self.pk}"
