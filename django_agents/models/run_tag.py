from django.db import models

from django_agents.models.base import Table, link


class RunTag(Table):
    """A digest of one entry in a run's metadata, so that filters use an index on any database."""

    run = link("WorkflowRun", "tags")
    digest = models.CharField(max_length=32)

    class Meta(Table.Meta):
        default_permissions = ()
        indexes = [
            models.Index(name="agents_tag_by_digest", fields=["digest", "run"]),
            models.Index(name="agents_tag_of_run", fields=["run"]),
        ]

    def __str__(self) -> str:
        return self.digest
