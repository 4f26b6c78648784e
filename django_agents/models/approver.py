from django.db import models

from django_agents.models.base import Table, link
from django_agents.models.fields import ExactTextField


class Approver(Table):
    """One rule about who may decide an approval. It is text, as users may live elsewhere."""

    class Kind(models.TextChoices):
        USER = "user"  # By primary key.
        GROUP = "group"  # By name.
        PERMISSION = "permission"  # As "app_label.codename".
        EXCLUDED = "excluded"  # A user, by primary key.

    approval = link("Approval", "approvers")
    kind = models.CharField(max_length=12, choices=Kind)
    value = ExactTextField(max_length=255)

    class Meta(Table.Meta):
        default_permissions = ()
        indexes = [
            models.Index(name="agents_approver_of_approval", fields=["approval"]),
            models.Index(name="agents_approver_by_value", fields=["kind", "value", "approval"]),
        ]

    def __str__(self) -> str:
        return f"{self.kind} {self.value}"
